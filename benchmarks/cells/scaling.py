"""What ten times the size costs, in time and in memory."""

import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.cells.fitting import random_play
from benchmarks.cells.tasks import PythonDrift, drift, pairs
from benchmarks.timing import duration, median_rates, repeating
from sb3_fa import DQN, LSTD, LSTDQ, MonteCarloControl, QLearning, Sarsa, TDPrediction, run_many

Sized = Callable[[int], Callable[[], Any]]


def _learning(algorithm: Any, env: Any, length: int, **kwargs: Any) -> Callable[[], Any]:
    return lambda: algorithm("TilePolicy", env, seed=0, **kwargs).learn(length)


def _fitting(algorithm: Any, data: Any, *args: Any, **kwargs: Any) -> Callable[[], Any]:
    return lambda: algorithm("TilePolicy", **kwargs).fit(data, *args)


def _asking(n_rows: int) -> Callable[[], Any]:
    model, points = Sarsa("FourierPolicy", PythonDrift(4, 4)), np.random.default_rng(0).random((n_rows, 4))
    return lambda: model.q_values(points)


def _traced(hash_size: int = 25_000, n_envs: int = 1) -> Callable[[], Any]:
    return _learning(Sarsa, drift(6, 4, n_envs), 100_000, trace_decay=0.9, policy_kwargs={"hash_size": hash_size})


#: What grows, its smaller size, by what factor the work must grow, and the job.
SIZES: list[tuple[str, int, int, Sized]] = [
    ("Steps of `Sarsa`(0.9)", 200_000, 10, lambda n: _learning(Sarsa, drift(2), n, trace_decay=0.9)),
    ("Tiles of `Sarsa`(0.9)", 250_000, 1, lambda n: _traced(hash_size=n)),
    ("Envs of `Sarsa`(0.9), for the same steps", 16, 1, lambda n: _traced(n_envs=n)),
    ("`n_steps` of `Sarsa`", 100, 1, lambda n: _learning(Sarsa, drift(2, length=10**5), 10**6, n_steps=n)),
    ("Actions of `QLearning`", 100, 10, lambda n: _learning(QLearning, drift(2, n), 200_000)),
    ("Dimensions, tiled in pairs", 20, 10, lambda n: _learning(Sarsa, drift(n), 50_000, policy_kwargs=pairs(n))),
    (
        "Episode length of `MonteCarloControl`",
        10**5,
        1,
        lambda n: _learning(MonteCarloControl, drift(2, length=n), 3 * 10**6),
    ),
    ("Data of `LSTD`", 500_000, 10, lambda n: _fitting(LSTD, random_play(n, 2))),
    ("`n_steps` of `LSTD`", 100, 1, lambda n: _fitting(LSTD, random_play(10**6, 2, length=10**5), n_steps=n)),
    (
        "Actions of `LSTDQ`",
        10,
        10,
        lambda n: _fitting(LSTDQ, random_play(100_000, 2, n), policy_kwargs={"n_tilings": 2, "n_tiles": 2}),
    ),
    ("Data of `TDPrediction`", 200_000, 10, lambda n: _fitting(TDPrediction, random_play(n, 2), 32, 3)),
    ("Observations of `q_values`", 100_000, 10, _asking),
    (
        "`DQN`'s prioritized buffer",
        10**5,
        1,
        lambda n: lambda: DQN("MlpPolicy", PythonDrift(), buffer_size=n, prioritized=True, device="cpu").learn(3000),
    ),
    (
        "Seeds of `run_many`",
        20,
        10,
        lambda n: lambda: run_many(Sarsa, "TilePolicy", "Acrobot-v1", 5000, seeds=n, n_jobs=1, progress_bar=False),
    ),
]


def _peak_megabytes(call: Callable[[], Any]) -> float:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def ten_times(words: str = "") -> None:
    print("\n### Ten times the size\n\n| What grows | From | Time | At 10x | Ratio | Work's ratio | MB | At 10x |")
    print(f"|---|{'--:|' * 7}")
    for name, size, factor, make_call in (row for row in SIZES if words in row[0]):
        calls = make_call(size), make_call(10 * size)
        calls[1]()
        small, large = median_rates(*(repeating(call, 1) for call in calls))
        times = f"{duration(1 / small)} | {duration(1 / large)} | {small / large:.1f} | {factor}"
        print(
            f"| {name} | {size:,} | {times} | {' | '.join(f'{_peak_megabytes(c):,.1f}' for c in calls)} |", flush=True
        )
