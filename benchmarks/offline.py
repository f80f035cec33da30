"""`evaluate_offline` against rollouts: python -m benchmarks.offline [--seed N] [--control] [TASK ...]

Its settings were chosen with seeds from 100 up, and without the last two tasks.
"""

import argparse
import functools
import itertools
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

import joblib
import numpy as np
import pandas as pd
from stable_baselines3.common.utils import LinearSchedule

import sb3_fa
from benchmarks.own_envs import bins_for
from benchmarks.tasks import TASKS as OTHERS
from examples.battery import Battery
from examples.inventory import Inventory
from sb3_fa import QLearning, Sarsa, Transitions, collect, evaluate_offline, make_compiled_vec_env
from sb3_fa.features.layout import Layout
from sb3_fa.policies.tiles import lean_tiles

#: The env, the discount, and the steps that the weaker policy learns for.
TASKS = {
    "FrozenLake": ("FrozenLake-v1", 0.99, 15_000),
    "Taxi": ("Taxi-v4", 0.99, 50_000),
    "CartPole": ("CartPole-v1", 0.99, 3000),
    "MountainCar": ("MountainCar-v0", 0.99, 40_000),
    "Acrobot": ("Acrobot-v1", 0.99, 15_000),
    "Inventory": (Inventory, 1.0, 15_000),
    "Battery": (Battery, 0.99, 15_000),
    "Pendulum": ("Pendulum-v1", 0.99, 30_000),
    "Bakery": (OTHERS["bakery"], 1.0, 15_000),
}
#: Steps, the share of random actions, and whether the probabilities are kept.
LOGS = (2000, 0.1, True), (10_000, 0.3, False), (40_000, 0.3, True), (50_000, 0.1, False)
FAR_LOGS = (200_000, 0.5, True), (50_000, 1.0, False), (10_000, 1.0, True)


def trained(env: Any, n_steps: int, seed: int) -> Any:
    if env.observation_space.shape == ():
        return QLearning("LinearPolicy", env, LinearSchedule(0.5, 0, 1), seed=seed).learn(n_steps)
    options = {"n_steps": 4, "action_bins": bins_for(env), "policy_kwargs": {"groups": "small"}}
    return Sarsa("TilePolicy", env, LinearSchedule(0.3, 0, 1), seed=seed, **options).learn(n_steps)


def mean_return(data: Transitions, gamma: float) -> float:
    """Of the episodes but the last, which is cut off."""
    episodes = np.split(data.rewards, np.flatnonzero(data.episode_starts)[1:])[:-1]
    return float(np.mean([rewards @ gamma ** np.arange(len(rewards)) for rewards in episodes]))


def logged(model: Any, env: Any, n_steps: int, epsilon: float, seed: int) -> Transitions:
    model.exploration_rate = epsilon
    return collect(model, env, n_steps, seed, deterministic=False)


def policies(task: str, seed: int) -> tuple[Any, dict[str, Any]]:
    env = make_compiled_vec_env(TASKS[task][0])
    return env, {"strong": trained(env, 10**6, seed), "weak": trained(env, TASKS[task][2], seed)}


def evaluations(task: str, seed: int) -> Iterator[dict[str, object]]:
    (env, models), gamma = policies(task, seed), TASKS[task][1]
    truths = {name: mean_return(collect(model, env, 10**6, seed + 1), gamma) for name, model in models.items()}
    plans = [*itertools.product(models, LOGS), *(("strong", log) for log in FAR_LOGS)]
    for number, (source, (n_steps, epsilon, has_probabilities)) in enumerate(plans):
        data = logged(models[source], env, n_steps, epsilon, 1000 * seed + 2 + number)
        data = data if has_probabilities else data.replaced(probabilities=None)
        for name in models if n_steps == 40_000 else [source]:
            start = time.perf_counter()
            row = evaluate_offline({name: models[name]}, data, gamma, seed=seed).loc[name]
            case = {"task": task, "policy": name, "source": source, "steps": n_steps, "epsilon": epsilon}
            yield case | {"truth": truths[name], "seconds": time.perf_counter() - start, **row}


def improvements(task: str, seed: int) -> Iterator[dict[str, object]]:
    (env, models), gamma = policies(task, seed), TASKS[task][1]
    for source, epsilon in (("strong", 0.1), ("weak", 0.3)):
        data = logged(models[source], env, 50_000, epsilon, 1000 * seed + 20)
        row: dict[str, object] = {"task": task, "source": source, "log": mean_return(data, gamma)}
        is_table = env.observation_space.shape == ()
        for name, policy in (("FittedQIteration", "MlpPolicy"), ("LSPI", "TilePolicy")):
            # Least squares take time with the square of the active tiles.
            size = Layout(env.observation_space).size
            tiles = lean_tiles(size) | ({"groups": [[i] for i in range(size)]} if size > 4 else {})
            tiles = tiles if name == "LSPI" and not is_table else None
            options = {"action_bins": bins_for(env), "policy_kwargs": tiles, "seed": seed}
            model = getattr(sb3_fa, name)("LinearPolicy" if is_table else policy, **options)
            start = time.perf_counter()
            try:
                row[name] = mean_return(collect(model.fit(data), env, 100_000, seed + 1), gamma)
            except sb3_fa.RefusedFit, sb3_fa.DivergenceError:
                row[name] = np.nan
            row[f"{name[0]} seconds"] = time.perf_counter() - start
        yield row


def _listed(cases: Any, task: str, seed: int) -> list:
    warnings.simplefilter("ignore")
    rows = list(cases(task, seed))
    print(task, "is done", file=sys.stderr)
    return rows


def summarise(cases: pd.DataFrame) -> None:
    size = cases.truth.abs()
    cases = cases.assign(
        covers=(cases.low - 1e-9 * size <= cases.truth) & (cases.truth <= cases.high + 1e-9 * size),
        error=(cases.estimate - cases.truth).abs() / size,
        width=(cases.high - cases.low) / 2 / size,
    )
    near = cases[(cases.policy == cases.source) & (cases.epsilon <= 0.3) & (cases.steps >= 40_000)]
    print("\n| Task | Cases | Covered | Supported | Of those | Near: supported | Median error | Half-width |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for task in (*cases.task.unique(), "All"):
        some, close = (frame if task == "All" else frame[frame.task == task] for frame in (cases, near))
        counts = len(some), some.covers.sum(), some.supported.sum(), (some.covers & some.supported).sum()
        figures = f"{close.supported.sum()} of {len(close)} | {close.error.median():.1%} | {close.width.median():.1%}"
        print(f"| {task} | {' | '.join(map(str, counts))} | {figures} |")
    large = cases[cases.supported & (cases.epsilon <= 0.3) & (cases.steps >= 40_000)]
    pairs = large[large.policy == "strong"].merge(large[large.policy == "weak"], on="task")
    pairs = pairs[(pairs.truth_x - pairs.truth_y).abs() > 0.1 * pairs[["truth_x", "truth_y"]].abs().min(axis=1)]
    is_right = (pairs.estimate_x > pairs.estimate_y) == (pairs.truth_x > pairs.truth_y)
    print(f"\nRanked rightly: {is_right.sum()} of {len(pairs)} pairs.")
    print(f"Longest on 50,000 steps: {cases[cases.steps == 50_000].seconds.max():.1f} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--control", action="store_true", help="the returns of policies that are learnt from logs")
    args = parser.parse_args()
    job = joblib.delayed(functools.partial(_listed, improvements if args.control else evaluations, seed=args.seed))
    frame = pd.DataFrame(itertools.chain(*joblib.Parallel(-1)(map(job, args.tasks))))
    print(
        frame.drop(columns=["gain", "gain_low", "gain_high", "shortfall"], errors="ignore").to_string(
            float_format="{:.4g}".format
        )
    )
    if not args.control:
        summarise(frame)
