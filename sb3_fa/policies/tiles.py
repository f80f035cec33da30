"""The tile-coding policy."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch as th

from sb3_fa.errors import check_count
from sb3_fa.features.layout import Layout
from sb3_fa.features.ranges import MOST_JOINT_DIMENSIONS, counts_per_dimension
from sb3_fa.features.tiles import default_groups, make_tiles
from sb3_fa.policies.base import FOLLOWING
from sb3_fa.policies.linear import FeaturePolicy

# A position counts in tiles times tilings, which must fit in 63 bits. Each tiling has an offset in each dimension.
_MOST_TILINGS, _MOST_TILES, _MOST_OFFSETS = 2**16, 2**46, 2**26
_N_TILES, _MOST_LEAN_PAIRED_DIMENSIONS = 8, 12


class TilePolicy(FeaturePolicy):
    """Tile coding. One tiling is state aggregation.

    :param n_tilings: how many shifted grids cover each group of dimensions.
    :param n_tiles: tiles across the range of a dimension: one number, or one per dimension.
    :param groups: lists of the dimensions that are tiled together. By default all of them or, beyond six, pairs.
        "small" makes pairs beyond three, which suits control on most tasks.
    :param wrap: the dimensions whose range is a circle: their indices, or True or False for each.
    :param hash_size: hash the tiles into this many features. By default only a table over 2**20 is hashed.
    """

    default_learning_rate = 0.1

    def __init__(
        self,
        *args: Any,
        n_tilings: int = 8,
        n_tiles: int | Sequence[int] = _N_TILES,
        groups: Sequence[Sequence[int]] | Literal["small"] | None = None,
        wrap: bool | Sequence[bool] | Sequence[int] | None = None,
        hash_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        size = self.layout.size
        n_tilings = check_count("n_tilings", n_tilings)
        tile_counts = counts_per_dimension("n_tiles", n_tiles, size, _MOST_TILES)
        #: Whether it has split the dimensions into small groups of its own accord.
        self.has_default_pairs = False
        if groups is None:
            groups = default_groups(_cells(self.layout, tile_counts))
            self.has_default_pairs = len(groups) > 1
        elif isinstance(groups, str):
            if groups != "small":
                raise ValueError(f"`groups` takes lists of dimensions, or 'small', not {groups!r}.")
            groups = default_groups(_cells(self.layout, tile_counts), are_small=True)
        else:
            groups = [_dimensions("groups", group, size) for group in groups]
        if not groups or not all(groups):
            raise ValueError("`groups` must hold one or more lists, each of one or more dimensions.")
        if n_tilings * len(groups) > _MOST_TILINGS:
            raise ValueError(f"`n_tilings` times the number of `groups` must be at most {_MOST_TILINGS:,}.")
        if n_tilings * sum(map(len, groups)) > _MOST_OFFSETS:
            raise ValueError(f"`n_tilings` times the dimensions that are tiled must be at most {_MOST_OFFSETS:,}.")
        wraps = _wraps(wrap, size)
        self._make_ranges(discrete_margin=0.5, is_fixed=wraps)
        for i in np.flatnonzero(wraps & ~np.isfinite(self.ranges.known).all(axis=0))[:1]:
            raise ValueError(f"Dimension {i} is unbounded, so `wrap` needs its period from `low` and `high`.")
        hash_size = None if hash_size is None else check_count("hash_size", hash_size)
        tiles, n_features = make_tiles(self.ranges.scaling, n_tilings, tile_counts, groups, wraps.tolist(), hash_size)
        self._build_sparse(tiles, n_features, n_active=len(tiles.origins))

    def _load_from_state_dict(self, state: dict[str, th.Tensor], prefix: str, *args: object) -> None:
        if self.has_default_pairs and not any(FOLLOWING in name for name in state):
            raise ValueError(
                "These weights are for one joint tiling, the default when they were saved. Open the file with `load`, "
                f"or give `policy_kwargs` groups=[range({self.layout.size})]."
            )
        super()._load_from_state_dict(state, prefix, *args)

    @classmethod
    def migrated_arguments(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """In format 1, any number of dimensions were tiled together by default."""
        size = Layout(arguments["observation_space"]).size
        if size <= MOST_JOINT_DIMENSIONS or arguments.get("groups") is not None:
            return {}
        # A subclass may choose the groups itself.
        return {"groups": [list(range(size))]} if cls is TilePolicy or cls(**arguments).has_default_pairs else {}


def is_grouped_by_default(layout: Layout) -> bool:
    return len(default_groups(_cells(layout, [_N_TILES] * layout.size))) > 1


def lean_tiles(size: int) -> dict[str, object]:
    """The arguments of small groups for least squares, whose time grows with the square of the active tiles."""
    groups = itertools.combinations(range(size), 2 if size <= _MOST_LEAN_PAIRED_DIMENSIONS else 1)
    return {"groups": list(groups), "n_tilings": 4, "n_tiles": 4}


def _cells(layout: Layout, tile_counts: list[int]) -> list[int]:
    return [min(n, n_values or n) for n, n_values in zip(tile_counts, layout.counts, strict=True)]


def _dimensions(name: str, indices: Any, size: int) -> list[int]:
    if np.ndim(indices) != 1 or any(i not in range(size) for i in indices) or len(set(indices)) < len(indices):
        raise ValueError(f"`{name}` takes lists of different dimensions from 0 to {size - 1}, not {indices!r}.")
    return [int(i) for i in indices]


def _wraps(wrap: bool | Sequence[int] | None, size: int) -> np.ndarray:
    flags = np.asarray(False if wrap is None else wrap)
    if flags.dtype != bool:
        if flags.shape == (size,) and set(flags.tolist()) == {0, 1}:
            raise ValueError(f"`wrap={wrap}` could be indices or flags. Give True or False for each dimension.")
        return np.isin(np.arange(size), _dimensions("wrap", wrap, size))
    if flags.shape not in ((), (size,)):
        raise ValueError(f"`wrap` needs True or False for each of the {size} dimensions, not {wrap!r}.")
    return np.broadcast_to(flags, size)
