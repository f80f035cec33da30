"""Weights that give the same values as before, on features whose ranges have moved."""

import numpy as np
from scipy import linalg

from sb3_fa.features.tiles import Tiles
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
    sample, n = sample[:most], max(min(n_wanted, most - len(sample)), 0)
    columns = np.ascontiguousarray(sample.T)
    low, high = columns.min(axis=1, keepdims=True), columns.max(axis=1, keepdims=True)
    near = np.random.default_rng(0).random((len(columns), n)) - 0.5
    near *= 2 * _JITTER * (high - low) * is_continuous[:, None]
    near += columns.take(np.arange(n) % len(sample), axis=1)
    return np.concatenate([near.clip(low, high).T, sample])


def resample_table(tiles: Tiles, old_scaling: np.ndarray, weights: np.ndarray, start: float) -> None:
    """Give each tile of an exact table the mean weight of the old ones that it overlaps, but for those at `start`."""
    n_tilings, origins = tiles.offsets.shape[1], np.append(tiles.origins, len(weights))
    for (dimension, n_tiles, stride, _, first), offsets in zip(tiles.axes.tolist(), tiles.offsets, strict=True):
        (old_low, old_width), (low, width) = old_scaling[:, dimension], tiles.scaling[:, dimension]
        if (old_low, old_width) != (low, width):
            shape = n_tilings, -1, n_tiles + (n_tilings > 1), stride * weights.shape[1]
            group = weights[origins[first] : origins[first + n_tilings]].reshape(shape)
            _resample_axis(group, offsets / n_tilings, n_tiles, (low - old_low) / old_width, width / old_width, start)


@jit_standalone
def _resample_axis(group: np.ndarray, offsets: np.ndarray, n: int, shift: float, stretch: float, start: float) -> None:
    """Along axis 2, in units of the old tiles. The outermost old ones reach on for ever, as clipping had it."""
    n_tilings, n_before, extent, n_after = group.shape
    totals, lengths = np.empty(n_after), np.empty(n_after)
    for tiling in range(n_tilings):
        offset, old = offsets[tiling], group[tiling].copy()
        last = extent - 1 if offset else n - 1
        for tile in range(extent):
            left = shift * n + stretch * max(tile - offset, 0) + offset
            right = shift * n + stretch * min(tile + 1 - offset, n) + offset
            for before in range(n_before):
                totals[:] = lengths[:] = 0.0
                for old_tile in range(int(min(max(left, 0), last)), int(min(max(right, 0), last)) + 1):
                    overlap = (right if old_tile == last else min(right, old_tile + 1)) - (
                        left if old_tile == 0 else max(left, old_tile)
                    )
                    for after in range(n_after):
                        weight = old[before, old_tile, after]
                        totals[after] += overlap * (weight - start)
                        lengths[after] += overlap * (weight != start)
                for after in range(n_after):
                    mean = totals[after] / lengths[after] if lengths[after] > 0 else 0.0
                    group[tiling, before, tile, after] = start + mean


@jit_standalone
def take_tile_means(old_codes: np.ndarray, old: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> None:
    """Give each tile in `codes` the mean weight of the tiles that its tiling had in the same rows."""
    counts = np.zeros(len(weights), np.int32)
    for point in range(len(codes)):
        for tiling in range(codes.shape[1]):
            tile, old_tile = codes[point, tiling], old_codes[point, tiling]
            counts[tile] += 1
            for output in range(weights.shape[1]):
                weights[tile, output] += (old[old_tile, output] - weights[tile, output]) / counts[tile]


@jit_standalone
def correct_tiles(codes: np.ndarray, values: np.ndarray, weights: np.ndarray) -> None:
    """Step the weights towards giving each row of `codes` its `values`."""
    n_active = codes.shape[1]
    for number in range(_PASSES):
        for point in range(len(codes)):
            for output in range(weights.shape[1]):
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
