"""python kills.py FOLDER: train and save in a loop, kill that at 100 random moments, and load what each one left."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import numpy as np
import torch as th

from sb3_fa import DQN, LSTD, Sarsa, Transitions, collect

th.set_num_threads(1)
os.chdir(sys.argv[1])
CAR = "MountainCar-v0"
MODELS = [
    Sarsa("TilePolicy", CAR, trace_decay=0.9, policy_kwargs={"hash_size": 20_000}),
    LSTD("TilePolicy", CAR),
    DQN("MlpPolicy", CAR, buffer_size=5000),
]


def go_on(model):
    model.learn(120, reset_num_timesteps=False).save("model")
    if isinstance(model, DQN):
        model.save_replay_buffer("buffer")
    if isinstance(model, LSTD):
        data.save("data")


data, rng, n_saves_cut, n_advanced = collect(None, CAR, 20_000), random.Random(0), 0, 0
for model, n_kills in zip(MODELS, (34, 33, 33), strict=True):
    go_on(model)
    start = time.perf_counter()
    go_on(model)
    period = time.perf_counter() - start
    for _ in range(n_kills):
        ready, started = os.pipe()
        if (child := os.fork()) == 0:
            os.write(started, b".")
            while True:
                go_on(model)
        os.read(ready, 1)
        time.sleep(rng.uniform(0, 4 * period))
        os.kill(child, signal.SIGKILL)
        assert os.WTERMSIG(os.waitpid(child, 0)[1]) == signal.SIGKILL
        for partial in Path().glob(".*.partial"):
            n_saves_cut += 1
            partial.unlink()
        loaded = type(model).load("model", CAR)
        assert loaded.num_timesteps % 120 == 0 and np.isfinite(loaded.value([-0.5, 0]))
        n_advanced += loaded.num_timesteps > model.num_timesteps
        if isinstance(model, DQN):
            loaded.load_replay_buffer("buffer")
            assert loaded.replay_buffer.size() % 120 == 0
        if isinstance(model, LSTD):
            assert len(Transitions.load("data")) == len(data)
print(n_saves_cut, n_advanced)
