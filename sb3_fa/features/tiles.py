"""Tile coding (Sutton & Barto, 2nd ed., section 9.5.4), as the indices of the active tiles."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_fa.features.ranges import MOST_JOINT_DIMENSIONS
from sb3_fa.jit import jit_methods

#: The most features that get a table entry each. Beyond it, tiles are hashed into a table of this size.
LARGEST_EXACT_TABLE = 2**20
# In dimensions and in cells. Beyond both, a joint tile is hardly ever visited twice; or, in control, with each action.
_JOINT_LIMITS, _SMALL_LIMITS = (MOST_JOINT_DIMENSIONS, 4096), (3, 2048)
_MOST_PAIRS, _MOST_GROUPS = 128, 1024
# Columns of `Tiles.axes`.
_DIMENSION, _N_TILES, _STRIDE, _WRAPS, _FIRST_TILING = range(5)
# Keeps a value that lies on a boundary from being rounded into the tile below.
NUDGE = 1e-9
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


@jit_methods
class Tiles(NamedTuple):
    """An axis is one dimension within one group. A tile's index is its tiling's origin plus Σ coordinate × stride."""

    scaling: np.ndarray  # (2, n_dimensions): low and width
    axes: np.ndarray  # (n_axes, 5)
    offsets: np.ndarray  # (n_axes, n_tilings), in units of 1 / n_tilings of a tile
    origins: np.ndarray  # (n_groups * n_tilings,)
    hash_size: int  # 0 for an exact table

    def encode(self, observation: np.ndarray, active: np.ndarray) -> None:
        n_tilings = self.offsets.shape[1]
        for tiling in range(len(active)):
            active[tiling] = self.origins[tiling]
        for axis in range(len(self.axes)):
            dimension, n_tiles = np.uint64(self.axes[axis, _DIMENSION]), self.axes[axis, _N_TILES]
            stride, wraps = self.axes[axis, _STRIDE], self.axes[axis, _WRAPS]
            shifted = observation[dimension] - self.scaling[0, dimension]
            position = shifted * (n_tiles / self.scaling[1, dimension]) + NUDGE
            if wraps:
                position %= n_tiles
            # This form also catches the NaN that an overflow leaves.
            position = min(position, n_tiles - 0.5 / n_tilings) if position > 0.0 else 0.0
            tile = int(position)
            to_next_tile = (tile + 1) * n_tilings - int(position * n_tilings)
            here = tile * stride
            beyond = 0 if wraps and tile == n_tiles - 1 else here + stride
            first = np.uint64(self.axes[axis, _FIRST_TILING])
            for tiling in range(n_tilings):
                active[first + np.uint64(tiling)] += beyond if self.offsets[axis, tiling] >= to_next_tile else here
        if self.hash_size:
            for tiling in range(len(active)):
                key = np.uint64(active[tiling])
                key = ((key ^ (key >> _HALF)) * GOLDEN) >> _HALF
                active[tiling] = (key * np.uint64(self.hash_size)) >> _HALF

    def active(self, code: np.ndarray) -> tuple[np.ndarray, int]:
        return code, len(code)

    def step_divisor(self, n_active: int) -> float:
        return 1.0


def default_groups(n_cells: Sequence[int], are_small: bool = False) -> list[Sequence[int]]:
    """The dimensions to tile together, from the number of cells that each one is cut into."""
    size, (most_dimensions, most_cells) = len(n_cells), _SMALL_LIMITS if are_small else _JOINT_LIMITS
    if size <= most_dimensions or np.log2(n_cells).sum() <= math.log2(most_cells):
        return [range(size)]
    if size > _MOST_PAIRS:
        return [part.tolist() for part in np.array_split(range(size), min(size, _MOST_GROUPS))]
    # Each dimension with the next few around a ring, which up to 16 dimensions makes every pair.
    reach = min(_MOST_PAIRS // size, size // 2)
    return [(i, j) for i, j in itertools.combinations(range(size), 2) if min(j - i, size + i - j) <= reach]


def make_tiles(
    scaling: np.ndarray,
    n_tilings: int,
    n_tiles: Sequence[int],
    groups: Sequence[Sequence[int]],
    wraps: Sequence[bool],
    hash_size: int | None,
) -> tuple[Tiles, int]:
    """The tiles and their number of features. A `hash_size` of None hashes only a large table, and 0 none."""
    # Shifted tilings need one more tile to cover the range, unless it wraps around.
    extents = [n + (n_tilings > 1 and not wrap) for n, wrap in zip(n_tiles, wraps, strict=True)]
    tiling_sizes = [size for group in groups for size in [math.prod(extents[d] for d in group)] * n_tilings]
    if hash_size is None and sum(tiling_sizes) > LARGEST_EXACT_TABLE:
        hash_size = LARGEST_EXACT_TABLE

    axes: list[tuple[int, ...]] = []
    offsets = []
    for number, group in enumerate(groups):
        n_beyond = tiling_sizes[number * n_tilings]
        for rank, d in enumerate(group):
            stride = _scrambled(2 * len(axes)) if hash_size else (n_beyond := n_beyond // extents[d])
            axes.append((d, n_tiles[d], stride, wraps[d], number * n_tilings))
            offsets.append(np.arange(n_tilings) * (2 * rank + 1) % n_tilings)
    if hash_size:
        origins = np.array([_scrambled(2 * tiling + 1) for tiling in range(len(tiling_sizes))])
    else:
        origins = np.cumsum([0, *tiling_sizes[:-1]])
    tiles = Tiles(scaling, np.array(axes), np.array(offsets), origins, hash_size or 0)
    return tiles, hash_size or sum(tiling_sizes)


def _scrambled(number: int) -> int:
    """A fixed, odd, random-looking 63-bit integer (SplitMix64). Saved models depend on these values."""
    bits = (number + 1) * int(GOLDEN) % 2**64
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> shift)) * multiplier % 2**64
    return (bits ^ (bits >> 31)) >> 1 | 1
