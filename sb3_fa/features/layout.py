"""Observations of any supported space as flat rows of numbers."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_fa.jit import jit_leaf

LARGEST = np.finfo(np.float64).max
# Envs write "no bound" as the largest float32, int64 or int32 too.
_UNBOUNDED_FROM = 1e18
_INT32 = np.iinfo(np.int32)


class Part(NamedTuple):
    """One array of an observation: the whole of it, or an entry of a Dict or Tuple."""

    key: Hashable
    space: Any
    columns: slice


@jit_leaf
def first_invalid(row: np.ndarray, limits: np.ndarray, is_strict: bool) -> int:
    """The first dimension of `row` that is not finite or, if strict, not one of its discrete values; else -1."""
    for i in range(len(row)):
        value = row[i]
        if is_strict and limits[1, i] < LARGEST:
            if not limits[0, i] <= value <= limits[1, i] or value != np.floor(value):
                return i
        elif not abs(value) <= LARGEST:
            return i
    return -1


@jit_leaf
def first_invalid_row(rows: np.ndarray, limits: np.ndarray) -> int:
    for index in range(len(rows)):
        if first_invalid(rows[index], limits, True) >= 0:
            return index
    return -1


class Layout:
    """Maps observations to rows with one float64 per dimension. A discrete dimension holds its value."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.is_composite = isinstance(space, spaces.Dict | spaces.Tuple)
        self.parts: list[Part] = []
        self.size = 0
        entries = space.spaces if isinstance(space, spaces.Dict | spaces.Tuple) else {None: space}
        for key, subspace in entries.items() if isinstance(entries, Mapping) else enumerate(entries):
            size = math.prod(subspace.shape or ())
            self.parts.append(Part(key, subspace, slice(self.size, self.size + size)))
            self.size += size
        self._was_nested = any("/" in str(part.key) for part in self.parts)
        #: The declared bounds, infinite where there are none.
        self.low, self.high = np.concatenate([_bounds(part.space) for part in self.parts], axis=1)
        sizes = [part.columns.stop - part.columns.start for part in self.parts]
        self.discrete = np.repeat([not isinstance(part.space, spaces.Box) for part in self.parts], sizes)
        #: What `first_invalid` accepts. Envs often overshoot a Box's bounds, so those are not enforced.
        self.limits = np.where(self.discrete, [self.low, self.high], [[-LARGEST], [LARGEST]])

    @property
    def counts(self) -> list[int]:
        """The number of values of each dimension; 0 for a continuous one."""
        return [int(n) for n in np.where(self.discrete, self.high - self.low + 1, 0)]

    @property
    def shapes(self) -> dict[Hashable, spaces.Space | tuple[int, ...]]:
        """What must agree between two observation spaces: all but the bounds of a Box."""
        return {key: space.shape if isinstance(space, spaces.Box) else space for key, space, _ in self.parts}

    def flatten(self, observation: Any) -> tuple[np.ndarray, bool]:
        """New rows for one observation or a batch, and whether it was a batch. The values are not checked."""
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("This is the (observation, info) pair of Gymnasium's `reset`. Pass the observation alone.")
        if not self.is_composite:
            return _rows(observation, self.parts[0].space.shape, self.size)
        if isinstance(self.space, spaces.Tuple):
            if not isinstance(observation, tuple):
                return _rows(observation, (self.size,), self.size)
            is_complete = len(observation) == len(self.parts)
        else:
            observation = unnested(observation) if self._was_nested else observation
            is_complete = isinstance(observation, Mapping) and all(part.key in observation for part in self.parts)
        if not is_complete:
            raise ValueError(f"The observation does not have the entries of {self.space}.")
        blocks = [_rows(observation[key], space.shape, at.stop - at.start) for key, space, at in self.parts]
        if len({(len(rows), is_batch) for rows, is_batch in blocks}) > 1:
            raise ValueError(f"The entries of the observation differ in batch size: {[len(b[0]) for b in blocks]}.")
        return np.concatenate([rows for rows, _ in blocks], axis=1), blocks[0][1]

    def write(self, rows: np.ndarray, batch: Any) -> None:
        """Flatten a VecEnv's batch of observations into `rows`."""
        if not self.is_composite:
            rows[...] = batch.reshape(rows.shape)
            return
        for key, _, columns in self.parts:
            rows[:, columns] = batch[key].reshape(len(rows), -1)

    def rows_of(self, batch: Any) -> np.ndarray:
        """New rows for a batch from a VecEnv or a replay buffer."""
        rows = np.empty((len(batch[self.parts[0].key] if self.is_composite else batch), self.size))
        self.write(rows, batch)
        return rows

    def unflatten(self, rows: np.ndarray) -> Any:
        """The observation for one row, or the batch for several, as new arrays of the space's types."""
        if not self.is_composite:
            return _array(rows, self.space)
        arrays = {key: _array(rows[..., columns], space) for key, space, columns in self.parts}
        return arrays if isinstance(self.space, spaces.Dict) else tuple(arrays.values())

    def describe_invalid(self, row: np.ndarray) -> str:
        """Why `first_invalid` refuses this row."""
        i = first_invalid(row, self.limits, True)
        expected = f"a whole number from {self.low[i]:.0f} to {self.high[i]:.0f}" if self.discrete[i] else "finite"
        return f"dimension {i} is {row[i]:g}, but must be {expected} (not NaN or infinite)"

    def fault(self, rows: np.ndarray) -> tuple[int, str] | None:
        """The first invalid row, and why it is."""
        if rows.shape[1:] != (self.size,) or rows.dtype != np.float64:
            raise ValueError(f"Expected float64 rows of {self.size} numbers, but got {rows.dtype} of {rows.shape}.")
        index = first_invalid_row(rows, self.limits)
        return None if index < 0 else (index, self.describe_invalid(rows[index]))

    def check(self, rows: np.ndarray) -> None:
        """Raise a ValueError for the first invalid row."""
        if fault := self.fault(rows):
            raise ValueError("Observation {} is invalid: {}.".format(*fault))


def unnested(value: Any) -> Any:
    """The entries of a dict's dicts become its own, as "outer/inner"."""
    if not isinstance(value, Mapping):
        return value
    entries: dict[str, Any] = {}
    for key, part in value.items():
        entries |= (
            {f"{key}/{inner}": v for inner, v in unnested(part).items()} if isinstance(part, Mapping) else {key: part}
        )
    return entries


def _bounds(space: spaces.Space) -> np.ndarray:
    ends: list[ArrayLike]
    if isinstance(space, spaces.Box):
        ends = [space.low, space.high]
    elif isinstance(space, spaces.Discrete):
        ends = [space.start, space.start + space.n - 1]
    elif isinstance(space, spaces.MultiDiscrete):
        ends = [space.start, space.start + space.nvec - 1]
    elif isinstance(space, spaces.MultiBinary):
        ends = [np.zeros(space.shape), np.ones(space.shape)]
    else:
        raise ValueError(
            f"Observations of {space} are not supported. Use Box, Discrete, MultiDiscrete or MultiBinary, "
            "alone or in one Dict or Tuple."
        )
    bounds = np.array(ends, dtype=np.float64).reshape(2, -1)
    unbounded = (np.abs(bounds) >= _UNBOUNDED_FROM) | np.isin(bounds, [_INT32.min, _INT32.max])
    return np.where(unbounded, [[-np.inf], [np.inf]], bounds)


def _array(rows: np.ndarray, space: spaces.Space) -> np.ndarray | np.generic:
    array = rows.astype(space.dtype).reshape(rows.shape[:-1] + (space.shape or ()))
    return array if array.ndim else array[()]


def _rows(observation: object, shape: tuple[int, ...], size: int) -> tuple[np.ndarray, bool]:
    array = np.array(observation, dtype=np.float64, order="C")
    if array.shape == shape:
        return array.reshape(1, size), False
    if array.shape[1:] == shape:
        return array.reshape(-1, size), True
    if len(shape) == 3 and array.ndim in (3, 4) and array.shape[-3:] == (*shape[1:], shape[0]):
        # SB3 moves an image's channels to the front for training, and accepts both orders afterwards.
        return _rows(np.moveaxis(array, -1, -3), shape, size)
    raise ValueError(f"Expected an observation of shape {shape}, or a batch of them, but got shape {array.shape}.")
