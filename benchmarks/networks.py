"""Small networks in the compiled loop, against SB3 and rejax. For one core, run it under `taskset -c 0`."""

import importlib.util
import tempfile
from typing import Any

import gymnasium as gym
import stable_baselines3 as sb3

from benchmarks.control import CAR, learning
from benchmarks.timing import Job, compare, figures, heading, stepping
from sb3_fa import DQN, DeepSarsa, QLearning, Sarsa

ALL_FOUR = {"double": True, "dueling": True, "prioritized": True, "n_steps": 3}
_FIRST_RUN = """
import time
from sb3_fa import *
def run():
    model = {}
    start = time.perf_counter()
    model.learn(3000)
    return time.perf_counter() - start
print(run() - run())
"""


def rejax_dqn(n_steps: int, buffer_size: int) -> Job:
    """SB3's settings, in rejax's quickest form: four envs and one update a step, a small buffer, and no evaluation."""
    import jax
    import rejax

    settings = {"num_envs": 4, "num_epochs": 1, "batch_size": 32, "fill_buffer": 100, "buffer_size": buffer_size}
    settings |= {"total_timesteps": n_steps, "eval_freq": n_steps, "target_update_freq": 10_000, "polyak": 0.0}
    algorithm = rejax.DQN.create(env=CAR, ddqn=False, agent_kwargs={"activation": "relu"}, **settings)
    train = jax.jit(algorithm.replace(eval_callback=lambda *_: 0).train)

    def job() -> float:
        return int(train(jax.random.key(0))[0].global_step)

    job()
    return job


def networks() -> None:
    heading("`learn` with 64×64 networks on MountainCar, in steps")

    def dqn(length: int, env: Any = CAR, algorithm: Any = DQN, **options: Any) -> Job:
        return learning(length, env, "MlpPolicy", algorithm, device="cpu", **options)

    ours, stock = dqn(200_000), dqn(4000, algorithm=sb3.DQN)
    stock()
    compare("`DQN`, SB3's defaults", ours, stock, "SB3", 40)
    if importlib.util.find_spec("rejax"):
        for size in (1000, 5000):
            compare("The same", ours, rejax_dqn(40_000, size), f"rejax, a buffer of {size:,}", 2.5)
    compare("With all four options", dqn(200_000, **ALL_FOUR), ours, "our defaults", 0.5)
    compare("`DeepSarsa`", dqn(200_000, algorithm=DeepSarsa), ours, "our defaults")
    compare("`DQN`, `auto`", lambda: DQN.from_preset("auto", CAR).learn(200_000).num_timesteps, ours, "our defaults")
    compare("`DQN`, `TilePolicy`", learning(500_000, algorithm=DQN), ours, "our defaults")
    compare("`DQN`, Gymnasium's env", dqn(30_000, gym.make(CAR)), stock, "SB3", 10)
    compare("`DQN`, a callback on every step", dqn(15_000, callbacks=lambda: lambda *_: True), stock, "SB3")
    for algorithm in (Sarsa, QLearning):
        job = learning(200_000, CAR, "MlpPolicy", algorithm, trace_decay=0.8)
        compare(f"Streaming `{algorithm.__name__}`(0.8)", job, stepping(CAR), "env alone", 4)


def networks_start_up() -> None:
    print("\n| Model | Compiling, the first time ever | Afterwards |\n|---|--:|--:|")
    for model in (
        f'DQN("MlpPolicy", "{CAR}")',
        f'DeepSarsa.from_preset("auto", "{CAR}")',
        f'Sarsa("MlpPolicy", "{CAR}", trace_decay=0.8)',
    ):
        with tempfile.TemporaryDirectory() as cache:
            [first], [later] = (figures(_FIRST_RUN.format(model), NUMBA_CACHE_DIR=cache) for _ in range(2))
        print(f"| `{model}` | {first:.1f} s | {later:.2f} s |", flush=True)


SECTIONS = [networks, networks_start_up]
