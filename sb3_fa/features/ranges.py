"""The range of each observation dimension that features are scaled to."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sb3_fa.errors import check_count
from sb3_fa.jit import jit_methods


@jit_methods
class Extremes(NamedTuple):
    seen: np.ndarray  # rows least and greatest

    def note(self, observation: np.ndarray) -> None:
        for i in range(len(observation)):
            self.seen[0, i] = min(self.seen[0, i], observation[i])
            self.seen[1, i] = max(self.seen[1, i], observation[i])


class Ranges:
    """Bounds per dimension. Missing ones are taken from the first observations, and then frozen.

    :param low: the lower bounds, infinite where unknown.
    :param high: the upper bounds, likewise.
    """

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        #: Rows low and high; infinite entries wait for `freeze`.
        self.known = np.array([low, high], dtype=np.float64)
        #: The least and greatest value seen in the warm-up.
        self.seen = np.array([np.full(len(low), np.inf), np.full(len(low), -np.inf)])
        self.recorder = Extremes(self.seen)
        self.n_seen = np.zeros(1, dtype=np.int64)
        #: Rows low and width, always finite. Compiled features read this array.
        self.scaling = np.empty_like(self.known)
        self.refresh()

    def freeze(self) -> None:
        """Fix the missing bounds at the extremes seen."""
        self.known[:] = self._completed(np.where(np.isfinite(self.known), self.known, self.seen))
        self.refresh()

    def see(self, rows: np.ndarray) -> None:
        self.seen[:] = np.minimum(self.seen[0], rows.min(axis=0)), np.maximum(self.seen[1], rows.max(axis=0))

    def freeze_around(self, observations: Iterable[np.ndarray]) -> None:
        """Freeze, having seen these blocks of flat observations too. If one of them fails, nothing changes."""
        self.see(np.concatenate([[rows.min(axis=0), rows.max(axis=0)] for rows in observations]))
        self.freeze()

    def refresh(self) -> None:
        """Bring `scaling` and `is_frozen` up to date with `known`."""
        self.is_frozen = bool(np.isfinite(self.known).all())
        low, high = self._completed(self.known)
        self.scaling[:] = low, high - low

    @staticmethod
    def _completed(bounds: np.ndarray) -> np.ndarray:
        """Give a width to the dimensions that never varied, or have not been seen yet."""
        low, high = bounds
        anchor = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, 0.0))
        margin = np.where(anchor == 0, 1.0, np.abs(anchor))
        is_sound = np.isfinite(bounds).all(axis=0) & (low < high)
        return np.where(is_sound, bounds, [anchor - margin, anchor + margin])


def per_dimension(name: str, value: Any, size: int) -> np.ndarray:
    """One float per observation dimension, from one value for all of them or one each. None becomes NaN."""
    try:
        array = np.array(value, dtype=np.float64).ravel()
        return np.broadcast_to(array, size) if np.ndim(value) == 0 else array.reshape(size)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"`{name}` must be one number, or one for each of the {size} observation dimensions, not {value!r}."
        ) from error


def counts_per_dimension(name: str, value: Any, size: int, high: int) -> list[int]:
    """Like `per_dimension`, for whole numbers from 1 to `high`."""
    return [check_count(name, count, high=high) for count in per_dimension(name, value, size).tolist()]
