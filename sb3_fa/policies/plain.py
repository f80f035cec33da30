"""The linear policy without a basis: a table, the observation itself, or a user's features."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sb3_fa.features.bases import Flat, Lookup, check_size
from sb3_fa.features.ranges import Ranges
from sb3_fa.features.tiles import LARGEST_EXACT_TABLE, make_tiles
from sb3_fa.policies.linear import FeaturePolicy

_FAR = 1000


class LinearPolicy(FeaturePolicy):
    """A table for discrete observations; otherwise the flat observation, then a constant 1.

    Beside continuous dimensions, or with over 2**20 joint values, each discrete dimension is one-hot by itself.
    Continuous ones are used as they are, unless `low` or `high` is given.

    :param features: a function from one observation to a vector, used as it is. For a `Discrete` observation it may
        be a matrix with a row per state, which needs no Python on each step.
    """

    def __init__(self, *args: Any, features: Callable[..., ArrayLike] | ArrayLike | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        counts, discrete = self.layout.counts, self.layout.discrete
        is_given = ~np.isnan(self._given_bounds)
        self._is_scaled = bool(is_given.any())
        if self._is_scaled and (features is not None or is_given[:, discrete].any()):
            raise ValueError("`low` and `high` scale continuous dimensions, and do not apply to `features`.")
        self._is_raw = features is None and not self._is_scaled and not discrete.all()
        if features is not None:
            self.ranges = Ranges(np.zeros(self.layout.size), np.ones(self.layout.size))
            if callable(features):
                self._build_from_function(features)
            else:
                self._build_from_matrix(features)
        elif discrete.all() and (len(counts) == 1 or math.prod(counts) <= LARGEST_EXACT_TABLE):
            self._make_ranges(discrete_margin=0.5)
            table, n = make_tiles(self.ranges.scaling, 1, counts, [range(len(counts))], [False] * len(counts), 0)
            self._build_sparse(table, n, n_active=1)
            self.default_learning_rate = 0.1
        else:
            n = check_size("This observation", sum(max(count, 1) for count in counts) + 1, "the number of values")
            self._make_ranges()
            if not self._is_scaled:
                low = np.where(discrete, self.layout.low, 0.0)
                self.ranges = Ranges(low, low + 1)
            self.ranges.known[1, discrete] = self.layout.high[discrete] + 1
            self.ranges.refresh()
            self._build_flat(Flat(self.ranges.scaling, np.array(counts)), n, constant=-1)

    def _build_from_function(self, function: Callable[..., ArrayLike]) -> None:
        self._function = function
        with np.errstate(all="ignore"):
            n = np.size(function(self.layout.unflatten(np.clip(0.0, self.layout.low, self.layout.high))))
        self.make_inputs = self._call_function
        # Every weight starts at the initial value, which is exact for features that sum to 1.
        self._build_flat(Flat(np.array([np.zeros(n), np.ones(n)]), np.zeros(n, dtype=np.int64)), n, slice(None))

    def _build_from_matrix(self, matrix: ArrayLike) -> None:
        table = np.array(matrix)
        is_numeric = table.dtype.kind in "biuf" and table.size and np.isfinite(table).all()
        if not (is_numeric and table.ndim == 2 and [len(table)] == self.layout.counts):
            raise ValueError(
                "`features` must be a function from an observation to a vector or, for a Discrete observation, "
                f"a matrix of finite numbers with a row per state. It has the shape {table.shape}."
            )
        lookup = Lookup(np.ascontiguousarray(table, dtype=np.float64), int(self.layout.low[0]))
        self._build_dense(lambda: lookup, np.ones(table.shape[1]), slice(None))
        self.default_learning_rate = 0.1 / max((lookup.table**2).sum(axis=1).max(), 1)

    def _build_flat(self, flat: Flat, n_features: int, constant: int | slice) -> None:
        self._build_dense(lambda: flat, np.ones(n_features), constant)
        self.default_learning_rate = 0.1 / (len(flat.counts) + 1)

    def _call_function(self, rows: np.ndarray) -> np.ndarray:
        vectors = np.empty((len(rows), self.n_features))
        for row, vector in zip(rows, vectors, strict=True):
            result = np.ravel(self._function(self.layout.unflatten(row)))
            if len(result) != self.n_features or not np.isfinite(result).all():
                raise ValueError(f"`features` must give {self.n_features} finite numbers, but gave {result} for {row}.")
            vector[:] = result
        return vectors

    def centre_on(self, rows: np.ndarray) -> None:
        """Squared, a number such as a timestamp would leave no digits for its changes."""
        if self._is_raw and len(rows):
            low, spread = self.ranges.known[0], np.ptp(rows, axis=0)
            is_far = ~self.layout.discrete & (np.abs(rows[0] - low) > _FAR * spread) & (spread > 0)
            self.ranges.move_to(np.where(is_far, [rows[0], rows[0] + 1], self.ranges.known))

    def forget_bounds(self, keys: Iterable[Hashable]) -> None:
        if self._is_scaled:
            super().forget_bounds(keys)
