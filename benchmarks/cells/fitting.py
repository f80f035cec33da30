"""The cells of `fit`."""

import functools
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from benchmarks.cells.floors import layer_products, tile_replay
from benchmarks.cells.tasks import drift, pairs
from benchmarks.timing import Job, Jobs, repeating
from sb3_fa import LSPI, LSTD, LSTDQ, MonteCarloPrediction, TDPrediction, Transitions, collect
from sb3_fa.solvers.equations import stream_terms

PRODUCTS = "SciPy's product of ready rows"


@functools.cache
def random_play(n_steps: int, n_dimensions: int, n_actions: int = 4, length: int = 500) -> Transitions:
    return collect(None, drift(n_dimensions, n_actions, length=length), n_steps, seed=0)


def _products(model: Any, data: Transitions) -> Job:
    """Zᵀ D, with no features to compute and nothing to solve."""
    blocks = stream_terms(model.fit(data)._recipe(), model._blocks(data))
    terms = [(z, d) for block in blocks for z, d, _ in block]
    return repeating(lambda: [z.T @ d for z, d in terms], 1, len(data))


def least_squares(algorithm: Any, policy: str, data: Transitions, **kwargs: Any) -> Jobs:
    job = repeating(lambda: algorithm(policy, **kwargs).fit(data), 1, len(data))
    return job, _products(algorithm(policy, **kwargs), data)


def from_replay_buffer() -> Jobs:
    data = random_play(10**6, 2)
    buffer = ReplayBuffer(len(data), data.observation_space, data.action_space, "cpu")
    buffer.observations[:, 0], buffer.next_observations[:, 0] = data.observations, data.next_observations
    buffer.actions[:, 0, 0], buffer.rewards[:, 0], buffer.full = data.actions, data.rewards, True
    buffer.dones[:, 0] = buffer.timeouts[:, 0] = data.truncations
    return repeating(lambda: LSTD("TilePolicy").fit(buffer), 1, len(data)), _products(LSTD("TilePolicy"), data)


def policy_iteration(n_iterations: int = 3) -> Jobs:
    data, settings = random_play(300_000, 2), {"policy_kwargs": {"n_tiles": 4}}
    job = repeating(
        lambda: LSPI("TilePolicy", n_iterations=n_iterations, **settings).fit(data), 1, n_iterations * len(data)
    )
    greedy = LSPI("TilePolicy", n_iterations=1, **settings).fit(data)
    return job, _products(LSTDQ("TilePolicy", target_policy=greedy, **settings), data)


def replay(algorithm: Any, data: Transitions, n_epochs: int = 3, **kwargs: Any) -> Jobs:
    job = repeating(lambda: algorithm("TilePolicy", **kwargs).fit(data, n_epochs=n_epochs), 1, n_epochs * len(data))
    return job, tile_replay(algorithm("TilePolicy", **kwargs).fit(data, n_epochs=1).policy, data)


def network_replay() -> Jobs:
    data = random_play(50_000, 20)
    job = repeating(lambda: TDPrediction("MlpPolicy", device="cpu").fit(data, n_epochs=1), 1, len(data))
    return job, layer_products([20, 64, 64, 1], 32, 5000)


def small_set() -> Jobs:
    data = random_play(1000, 2)
    features = LSTD("FourierPolicy").fit(data).policy.features

    def by_hand() -> None:
        x, next_x = features(data.observations), features(data.next_observations)
        np.linalg.lstsq(x.T @ (x - 0.99 * next_x), x.T @ data.rewards)

    model = LSTD("FourierPolicy")
    return repeating(lambda: model.fit(data, reset=True), 200, len(data)), repeating(by_hand, 200, len(data))


CELLS = [
    ("`LSTD`, 1,000 steps, 16 Fourier features", "NumPy by hand", small_set),
    ("`LSTD`, 1M steps from a replay buffer", PRODUCTS, from_replay_buffer),
    (
        "`LSTD`(0.9), episodes of 100,000 steps",
        PRODUCTS,
        lambda: least_squares(LSTD, "TilePolicy", random_play(200_000, 2, length=10**5), trace_decay=0.9),
    ),
    (
        "`LSTD`, 231 monomials of 20 dimensions",
        "NumPy's product of ready rows",
        lambda: least_squares(LSTD, "PolynomialPolicy", random_play(200_000, 20), policy_kwargs={"degree": 2}),
    ),
    (
        "`LSTDQ`, 100 actions",
        PRODUCTS,
        lambda: least_squares(
            LSTDQ, "TilePolicy", random_play(100_000, 2, 100), policy_kwargs={"n_tilings": 2, "n_tiles": 2}
        ),
    ),
    ("`LSPI`, 300,000 steps", PRODUCTS, policy_iteration),
    (
        "`TDPrediction`, 20 dimensions in 80 tilings",
        "bare loop",
        lambda: replay(TDPrediction, random_play(200_000, 20), policy_kwargs=pairs(20)),
    ),
    (
        "`MonteCarloPrediction`, episodes of 100,000 steps",
        "bare loop",
        lambda: replay(MonteCarloPrediction, random_play(10**6, 2, length=10**5)),
    ),
    ("`TDPrediction`, `MlpPolicy`", "NumPy's matrix products", network_replay),
]
