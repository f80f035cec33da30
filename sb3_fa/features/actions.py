"""Actions as the learners count them, from 0. Those of several dimensions count in C order."""

import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_fa.features.layout import Layout
from sb3_fa.features.ranges import counts_per_dimension

ANY_ACTIONS = (spaces.Discrete, spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary)
_MOST_ACTIONS, _MOST_JOINT_ACTIONS = 2**24, 10_000
#: How far off its grid a continuous action may be, as a share of its range. Logs round their numbers.
_TOLERANCE = 1e-4


class ActionSpaceError(ValueError, AssertionError):
    """SB3 raises the second for actions that an algorithm does not take."""


class Actions:
    """Maps those indices to the env's own actions.

    :param bins: how many values each dimension of a `Box` takes, ends included.
    :param needs_values: whether each action gets a value. If not, only `Discrete` ones are listed: the others are
        chosen in Python, and count as one.
    """

    def __init__(self, space: Any, bins: ArrayLike | None = None, needs_values: bool = True) -> None:
        self.space, self.bins, self.first, self.n = space, bins, 0, 1
        #: The values that each dimension takes, unless the actions are `Discrete`.
        self.levels: list[np.ndarray] = []
        if not isinstance(space, ANY_ACTIONS):
            raise ActionSpaceError(f"Actions must be Discrete, Box, MultiDiscrete or MultiBinary, not {space}.")
        if bins is not None and not (needs_values and isinstance(space, spaces.Box)):
            reason = f"on the actions {space}" if needs_values else "on state values, which take any action"
            raise ValueError(f"`action_bins` has no effect {reason}.")
        if isinstance(space, spaces.Discrete):
            self.first, self.n = int(space.start), int(space.n)
            if self.n > _MOST_ACTIONS:
                raise ValueError(f"{space} has too many actions; the limit is {_MOST_ACTIONS:,}.")
        elif needs_values:
            self.levels = _levels(space, bins)
            self.n = math.prod(map(len, self.levels))
        self.is_joint = bool(self.levels)
        self.is_listed = self.is_joint or isinstance(space, spaces.Discrete)

    @functools.cached_property
    def table(self) -> np.ndarray:
        """Every action, by its index."""
        if not self.is_joint:
            return (self.first + np.arange(self.n)).astype(self.space.dtype)
        return np.stack(np.meshgrid(*self.levels, indexing="ij"), axis=-1).reshape(self.n, *self.space.shape)

    @property
    def counted(self) -> spaces.Discrete:
        """The space that a replay buffer holds them in."""
        return spaces.Discrete(self.n) if self.is_joint else self.space

    def is_like(self, other: Actions) -> bool:
        return self.n == other.n and (not self.is_joint or np.array_equal(self.table, other.table))

    def at(self, indices: np.ndarray) -> np.ndarray:
        """A new array of the actions with these indices."""
        if self.is_joint:
            return self.table.take(indices, axis=0)
        return (indices + self.first if self.first else indices).astype(self.space.dtype)

    def indices_of(self, actions: ArrayLike) -> np.ndarray:
        """For a batch. An action that is not listed gets −1."""
        rows = np.asarray(actions, np.float64).reshape(-1, max(len(self.levels), 1))
        if not self.is_joint:
            shifted = rows[:, 0] - self.first
            return np.where((shifted >= 0) & (shifted < self.n) & (shifted % 1 == 0), shifted, -1).astype(np.int64)
        indices, is_listed = np.zeros(len(rows), np.int64), np.ones(len(rows), bool)
        for values, levels in zip(rows.T, (levels.astype(np.float64) for levels in self.levels), strict=True):
            nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, values)
            is_listed &= np.abs(values - levels[nearest]) <= _TOLERANCE * np.ptp(levels)
            indices = indices * len(levels) + nearest
        return np.where(is_listed, indices, -1)

    def describe(self) -> str:
        return f"{self.space} with action_bins={self.bins}" if self.bins is not None else str(self.space)

    def mask_entries(self, size: int) -> np.ndarray:
        """For each action, the entries of a mask of this size that must allow it.

        As in sb3-contrib, a mask may have the values of each dimension side by side.
        """
        counts = [len(levels) for levels in self.levels]
        if size == sum(counts):
            return np.column_stack(np.unravel_index(np.arange(self.n), counts)) + np.cumsum([0, *counts[:-1]])
        if size != self.n:
            raise ValueError(f"Expected action masks of {self.n} entries for {self.describe()}, but got {size}.")
        return np.arange(size)[:, None].copy()

    def masks(self, given: Any) -> Any:
        """With an entry for each action."""
        if given is None or not self.is_joint:
            return given
        given = np.atleast_1d(given).astype(bool)
        return given[..., self.mask_entries(given.shape[-1])].all(axis=-1)


def _levels(space: Any, bins: ArrayLike | None) -> list[np.ndarray]:
    layout, is_box = Layout(space), isinstance(space, spaces.Box)
    if is_box and bins is None:
        raise ActionSpaceError(f"The actions {space} need a grid. Give `action_bins`, such as action_bins=5.")
    if not np.isfinite([layout.low, layout.high]).all():
        raise ActionSpaceError(f"A grid of actions needs finite bounds, which {space} lacks.")
    counts = layout.counts if bins is None else counts_per_dimension("action_bins", bins, layout.size, _MOST_ACTIONS)
    if math.prod(counts) > _MOST_JOINT_ACTIONS:
        remedy = "Lower `action_bins`" if is_box else "Give the env fewer choices, or let it take them in turn"
        raise ActionSpaceError(
            f"{space} makes {math.prod(counts):,} joint actions; the limit is {_MOST_JOINT_ACTIONS:,}. {remedy}."
        )
    if any(n < 2 and low < high for n, low, high in zip(counts, layout.low, layout.high, strict=True)):
        raise ValueError("`action_bins` must be at least 2, since the grid has both ends.")
    grids = map(np.linspace, layout.low, layout.high, counts, strict=True)
    return [np.unique((grid if space.dtype.kind == "f" else grid.round()).astype(space.dtype)) for grid in grids]
