"""The speed and memory of prediction and least squares."""

import time
from typing import Any

import numpy as np
from gymnasium import spaces

from benchmarks.control import CAR, learning
from benchmarks.timing import Job, compare, figures, heading, megabytes, repeating, stepping
from sb3_fa import LSTD, LSTDQ, MonteCarloPrediction, TDPrediction, Transitions, collect

WALK = "sb3_fa/RandomWalk-v0"


def fitting(data: Transitions, policy: str = "TilePolicy", algorithm: Any = LSTD, **kwargs: Any) -> Job:
    return repeating(lambda: algorithm(policy, **kwargs).fit(data), 1, len(data))


def outer_products(data: Transitions, n_rows: int = 1000) -> Job:
    """LSTD as it is usually written, with the dense features given for free."""
    features = LSTD("TilePolicy", CAR).policy.features
    rows = features(data.observations[:n_rows]), features(data.next_observations[:n_rows]), data.rewards[:n_rows]

    def job() -> float:
        a, b = np.zeros((648, 648)), np.zeros(648)
        for x, next_x, reward in zip(*rows, strict=True):
            a += np.outer(x, x - 0.99 * next_x)
            b += reward * x
        return n_rows

    return job


def prediction() -> None:
    heading("Prediction, in transitions")
    walk, groups = stepping(WALK), {"gamma": 1, "policy_kwargs": {"n_tilings": 1, "n_tiles": 10}}
    compare(
        "TD(0), random walk, 10 groups", learning(2e7, WALK, algorithm=TDPrediction, **groups), walk, "env alone", 200
    )
    compare("TD(0), 8 tilings", learning(2e7, WALK, algorithm=TDPrediction), walk, "env alone", 200)
    compare("Monte Carlo", learning(1e7, WALK, algorithm=MonteCarloPrediction, **groups), walk, "env alone")
    compare("TDRC", learning(1e7, WALK, algorithm=TDPrediction, correction="tdrc", **groups), walk, "env alone")
    compare("`LSTD.learn`", learning(5e6, WALK, algorithm=LSTD, **groups), walk, "env alone")
    compare("`collect`", lambda: len(collect(None, WALK, 5e6)), walk, "env alone")

    data = collect(None, CAR, 10**6, seed=0)
    loop = outer_products(data)
    compare("`LSTD.fit`, 1M steps, 648 tiles", fitting(data), loop, "NumPy outer products", 50)
    compare("The same, λ = 0.9", fitting(data, trace_decay=0.9), loop, "NumPy outer products")
    compare("`LSTDQ.fit`, the same", fitting(data, algorithm=LSTDQ), loop, "NumPy outer products")
    x, d = np.random.default_rng(0).normal(size=(2, 100_000, 256))
    product = repeating(lambda: x.T @ d, 10, len(x))
    dense = fitting(data, "FourierPolicy", policy_kwargs={"order": 15})
    compare("`LSTD.fit`, 256 Fourier features", dense, product, "bare matrix product", 0.5)
    replay = repeating(lambda: TDPrediction("TilePolicy").fit(data, n_epochs=3), 1, 3 * len(data))
    compare("`TDPrediction.fit`, 648 tiles", replay, stepping(CAR), "env alone")


def fit_large(n_steps: int) -> None:
    """Random walks in a square, which reach all of 100,352 tiles."""
    rng, square = np.random.default_rng(0), spaces.Box(0, 1, (2,))
    points = rng.random((n_steps, 2), dtype=np.float32)
    moved = np.clip(points + 0.01 * rng.standard_normal((n_steps, 2), dtype=np.float32), 0, 1)
    never = np.zeros(n_steps, dtype=bool)
    known = {"observation_space": square, "action_space": spaces.Discrete(1)}
    data = Transitions(points, never, points[:, 0].copy(), moved, never, never, **known)
    model = LSTD("TilePolicy", gamma=0.9, policy_kwargs={"n_tiles": 111})
    before, start = megabytes("VmRSS"), time.perf_counter()
    model.fit(data)
    print(model.policy.n_features, megabytes() - before, time.perf_counter() - start)


def large_lstd() -> None:
    print("\n### Large least squares\n")
    for n_steps in (10**6, 10**7):
        n, size, seconds = figures(f"from benchmarks.prediction import fit_large; fit_large({n_steps})")
        print(f"- {n_steps:,} steps, {n:,.0f} tiles: {seconds:.0f} s, {size:,.0f} MB beyond the data (target ≤ 2,000).")


SECTIONS = [prediction, large_lstd]
