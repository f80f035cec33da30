"""The speed of the control algorithms, through the calls that users make."""

import importlib.util
import tempfile
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.peers import fused_sarsa, mushroom_sarsa
from benchmarks.timing import Job, compare, figures, heading, repeating, stepping
from sb3_fa import MonteCarloControl, QLearning, Sarsa, make_compiled_vec_env

CAR = "MountainCar-v0"


def learning(length: float, env: Any = CAR, policy: str = "TilePolicy", algorithm: Any = Sarsa, **kwargs: Any) -> Job:
    """Building the model and `learn`, with default settings but for `kwargs`."""
    callbacks = kwargs.pop("callbacks", lambda: None)
    return lambda: algorithm(policy, env, seed=0, **kwargs).learn(length, callbacks()).num_timesteps


def compiled() -> None:
    heading("`learn` on compiled envs, in steps")
    car = stepping(CAR)
    compare("Sarsa, MountainCar, 8 tilings", learning(1e7), car, "env alone", 200)
    compare("The same", learning(1e7), lambda: fused_sarsa(10**7), "bare fused loop")
    compare("The same, 500,000 steps", learning(5e5), car, "env alone")
    compare("Sarsa(0.9)", learning(5e6, trace_decay=0.9), car, "env alone", 50)
    if importlib.util.find_spec("mushroom_rl"):
        compare("Sarsa(0.9)", learning(5e6, trace_decay=0.9), lambda: mushroom_sarsa(5000), "MushroomRL", 2)
    hashed = {"hash_size": 2**22}
    compare("Sarsa(0.9), 4M hashed tiles", learning(5e6, trace_decay=0.9, policy_kwargs=hashed), car, "env alone")
    compare("8-step Sarsa", learning(5e6, n_steps=8), car, "env alone")
    compare("Q-learning", learning(5e6, algorithm=QLearning), car, "env alone")
    compare("Monte Carlo", learning(5e6, algorithm=MonteCarloControl), car, "env alone")
    compare(
        "Sarsa, 64 Fourier features", learning(2e6, CAR, "FourierPolicy", policy_kwargs={"order": 7}), car, "env alone"
    )
    compare("Sarsa, 16 envs", learning(5e6, make_compiled_vec_env(CAR, 16)), stepping(CAR, 16), "envs alone")
    for env_id in ("CartPole-v1", "Acrobot-v1"):
        compare(f"Sarsa, {env_id}", learning(2e6, env_id), stepping(env_id), "env alone")
    with tempfile.TemporaryDirectory() as folder:

        def stock() -> list[Any]:
            evaluation = EvalCallback(make_compiled_vec_env(CAR), eval_freq=10**6, verbose=0)
            return [evaluation, CheckpointCallback(10**6, folder)]

        compare("Sarsa, evaluated and saved every 1M steps", learning(1e7, callbacks=stock), car, "env alone")
    each_step = learning(5e4, callbacks=lambda: lambda *_: True)
    compare("Sarsa, a callback on every step", each_step, car, "env alone")


def python_envs() -> None:
    heading("`learn` on Python envs, in steps")
    for env_id, policy, n_envs, options, target in [
        (CAR, "TilePolicy", 1, {}, 0.75),
        (CAR, "TilePolicy", 1, {"trace_decay": 0.9}, 0.75),
        (CAR, "TilePolicy", 16, {}, 0.75),
        ("FrozenLake-v1", "LinearPolicy", 1, {}, 0.75),
        ("Taxi", "LinearPolicy", 1, {}, 0.75),
        ("Blackjack-v1", "LinearPolicy", 1, {}, 0.75),
        (CAR, "MlpPolicy", 1, {}, None),
    ]:
        name = f"Sarsa{'(0.9)' if options else ''}, {policy}, {n_envs} × {env_id}"
        job = learning(3e4, make_vec_env(env_id, n_envs), policy, **options)
        compare(name, job, stepping(env_id, n_envs), "env alone", target)


def queries() -> None:
    heading("Using a model, in observations")
    model, car = Sarsa("TilePolicy", CAR, seed=0).learn(10**5), stepping(CAR)
    space = model.observation_space
    batch = np.random.default_rng(0).uniform(space.low, space.high, (100_000, 2)).astype(np.float32)
    one = batch[0]
    for name, call, target in [
        ("`predict`, greedy", lambda: model.predict(one, deterministic=True), 2),
        ("`predict`, ε-greedy", lambda: model.predict(one), 2),
        ("`value`", lambda: model.value(one), None),
    ]:
        compare(name, repeating(call, 50_000), car, "env steps", target)
    compare("`q_values`, 100,000 at once", repeating(lambda: model.q_values(batch), 50, len(batch)), car, "env steps")


_FIRST_RUN = """
import time
from sb3_fa import Sarsa
def run():
    start = time.perf_counter()
    Sarsa("TilePolicy", "MountainCar-v0").learn(1000).predict([0, 0])
    return time.perf_counter() - start
print(run() - run())
"""
_PEAK_MEMORY = """
import sb3_fa
from benchmarks.timing import megabytes
for n_steps in (10**7, 10**8):
    sb3_fa.Sarsa("TilePolicy", "MountainCar-v0", trace_decay=0.9).learn(n_steps)
    print(megabytes())
"""


def start_up() -> None:
    print("\n### Compiling and memory\n")
    with tempfile.TemporaryDirectory() as cache:
        [first], [later] = (figures(_FIRST_RUN, NUMBA_CACHE_DIR=cache) for _ in range(2))
    print(f"- Compiling adds {first:.1f} s to the first run ever (target ≤ 10), and {later:.2f} s afterwards (≤ 1).")
    print(
        "- Peak memory of Sarsa(0.9): {:.0f} MB after 10M steps, {:.0f} MB after 100M.".format(*figures(_PEAK_MEMORY))
    )


SECTIONS = [compiled, python_envs, queries, start_up]
