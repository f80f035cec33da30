"""Weights that give the same values as before, on features whose ranges have moved."""

import numpy as np
from scipy import linalg

from sb3_fa.jit import jit_standalone

_MOST_POINTS, _MOST_NUMBERS = 2**15, 2**22
#: How far a point may lie from its observation, as a share of the sample's extent.
_JITTER = 1 / 24
_PASSES = 2
#: Relative to the features' squared length. It keeps the weights small in directions that the points hardly show.
_RIDGE = 1e-7


def points_around(sample: np.ndarray, is_continuous: np.ndarray, n_wanted: int, code_size: int) -> np.ndarray:
    """Up to `n_wanted` points near the sample, and then the sample, so that a fit also reaches what lies between."""
    most = max(min(_MOST_POINTS, _MOST_NUMBERS // max(code_size, sample.shape[1])), 1)
    return _jittered(sample[:most], is_continuous, max(min(n_wanted, most - len(sample)), 0), np.random.default_rng(0))


def _jittered(sample: np.ndarray, is_continuous: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    columns = np.ascontiguousarray(sample.T)
    low, high = columns.min(axis=1, keepdims=True), columns.max(axis=1, keepdims=True)
    near = rng.random((len(columns), n)) - 0.5
    near *= 2 * _JITTER * (high - low) * is_continuous[:, None]
    near += columns.take(np.arange(n) % len(sample), axis=1)
    return np.concatenate([near.clip(low, high).T, sample])


@jit_standalone
def carry_over_tiles(old_codes: np.ndarray, old: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> None:
    """Set the `weights` of the tiles in `codes`, so that each row has the values that it has in the old ones."""
    (n_points, n_active), n_outputs = codes.shape, weights.shape[1]
    values, counts = np.zeros((n_points, n_outputs)), np.zeros(len(weights), np.int32)
    # A tile starts with the mean weight of the tiles that its tiling had in that place.
    for point in range(n_points):
        for tiling in range(n_active):
            tile, old_tile = np.uint64(codes[point, tiling]), np.uint64(old_codes[point, tiling])
            counts[tile] += 1
            share = 1.0 / counts[tile]
            for output in range(n_outputs):
                values[point, output] += old[old_tile, output]
                weights[tile, output] += share * (old[old_tile, output] - weights[tile, output])
    for number in range(_PASSES):
        for point in range(n_points):
            for output in range(n_outputs):
                error = values[point, output]
                for tiling in range(n_active):
                    error -= weights[np.uint64(codes[point, tiling]), output]
                change = error / (n_active * (2 + 2 * number))
                for tiling in range(n_active):
                    weights[np.uint64(codes[point, tiling]), output] += change


def dense_weights(features: np.ndarray, values: np.ndarray, step_scales: np.ndarray) -> np.ndarray:
    """The least-squares fit of each column of `values`, with the least weight on the features that learn slowly."""
    scales = np.sqrt(step_scales)
    scaled = features * scales
    is_tall = len(scaled) >= len(scales)
    products = scaled.T @ scaled if is_tall else scaled @ scaled.T
    products[np.diag_indices(len(products))] += _RIDGE * products.trace() + np.finfo(float).tiny
    solution = linalg.cho_solve(linalg.cho_factor(products), scaled.T @ values if is_tall else values)
    return scales[:, None] * (solution if is_tall else scaled.T @ solution)
