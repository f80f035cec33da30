"""The range of each observation dimension that features are scaled to, and how it follows the data."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sb3_fa.errors import check_count
from sb3_fa.jit import jit_helper, jit_methods, jit_routine, jit_standalone

_MOST_ROWS, _LEAST_ROWS, _MOST_NUMBERS = 2048, 64, 2**16
#: This share of the observations at each end may be outliers. Where those are left out, they stretch a range by half
#: of the rest at most. That is so if they lie this many times as far out, with no declared bound to vouch for them.
_TAIL, _ABSURD = 0.005, 50
#: Shares of a range's width: by how much the data must overstep it, and what is then added for them to grow into.
#: Control needs its resolution more than it needs few moves.
_OVERSTEP, _ROOM, _ROOM_IN_CONTROL = 1 / 32, 1 / 4, 1 / 16
#: A range is loose if the data take up less of it than this share. A policy may go beyond a log, or beyond the steps of
#: its youth. Among many dimensions a feature sees only a few, which it can afford to cut finely.
_LOOSE, _LOOSE_FOR_A_POLICY_TO_COME, _LOOSE_AMONG_MANY, _YOUTH = 1 / 4, 1 / 12, 1 / 2, 100_000
MOST_JOINT_DIMENSIONS = 6
#: Few observations may be of a corner. Up to so many, the share is this at a glance, and a third of the usual early on.
_GLANCE, _LOOSE_AT_A_GLANCE, _EARLY = 100, 1 / 100, 8000
#: Declared bounds come back once the data take up the first share of them, and stay for good from the second.
_COMING_BACK, _TIGHT = 1 / 3, 0.6
#: The timesteps grow by this factor from one review to the next, and by the second while the data move outwards.
_REVIEW_GROWTH, _REVIEW_GROWTH_IN_MOTION = 1 + 1 / 4, 1 + 1 / 16
_OUTWARDS = np.array([[-1], [1]])
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# Entries of `Sampler.counts`.
_N_OFFERED, _NEXT_KEPT = range(2)


@jit_helper
def _note(rows: np.ndarray, counts: np.ndarray, seen: np.ndarray, observation: np.ndarray) -> None:
    for i in range(len(observation)):
        if observation[i] < seen[0, i]:
            seen[0, i] = observation[i]
        if observation[i] > seen[1, i]:
            seen[1, i] = observation[i]
    counts[_N_OFFERED] += 1
    if counts[_N_OFFERED] >= counts[_NEXT_KEPT]:
        _keep(rows, counts, observation)


@jit_routine
def _keep(rows: np.ndarray, counts: np.ndarray, observation: np.ndarray) -> None:
    """Reservoir sampling, which skips ahead to the next one to keep. Its draws are a hash of the count."""
    n = counts[_N_OFFERED]
    bits = np.uint64(n) * _GOLDEN
    bits = (bits ^ (bits >> np.uint64(32))) * _GOLDEN
    draw = np.int64(bits >> np.uint64(16))
    row = n - 1 if n <= len(rows) else draw % len(rows)
    counts[_NEXT_KEPT] = n + 1 + draw // len(rows) % max(2 * n // len(rows) - 1, 1)
    for i in range(len(observation)):
        rows[row, i] = observation[i]


@jit_standalone
def _note_all(rows: np.ndarray, counts: np.ndarray, seen: np.ndarray, observations: np.ndarray) -> None:
    for observation in observations:
        _note(rows, counts, seen, observation)


@jit_methods
class Sampler(NamedTuple):
    """Keeps the extremes of all the observations so far, and an even sample of them."""

    rows: np.ndarray
    counts: np.ndarray
    seen: np.ndarray  # rows least and greatest
    is_needed: np.ndarray  # (1,)

    def note(self, observation: np.ndarray, is_warming_up: bool) -> None:
        if self.is_needed[0]:
            _note(self.rows, self.counts, self.seen, observation)

    def note_reward(self, reward: float) -> None:
        pass


class Ranges:
    """Bounds per dimension. Missing ones wait for the first observations, and free ones follow all of them.

    :param low: the lower bounds, infinite where unknown.
    :param high: the upper bounds, likewise.
    :param is_free: for each of those, whether it may move. By default none does.
    """

    def __init__(self, low: np.ndarray, high: np.ndarray, is_free: np.ndarray | bool = False) -> None:
        #: Rows low and high: as they were at first, and as they are now. Infinite entries wait for `end_warm_up`.
        self.declared = np.array([low, high], dtype=np.float64)
        self.known, self._has_many = self.declared.copy(), len(low) > MOST_JOINT_DIMENSIONS
        self.is_free = np.broadcast_to(is_free, self.known.shape).copy()
        self.seen = np.array([np.full(len(low), np.inf), np.full(len(low), -np.inf)])
        self._seen_at_review = self.seen.copy()
        n_rows = min(max(_MOST_NUMBERS // len(low), _LEAST_ROWS), _MOST_ROWS) if self.is_free.any() else 1
        self.recorder = Sampler(
            np.zeros((n_rows, len(low))), np.zeros(2, dtype=np.int64), self.seen, np.ones(1, dtype=bool)
        )
        #: The timesteps so far, and those at which the next review is due if the warm-up is over by then.
        self.n_seen, self.next_review = np.zeros(1, dtype=np.int64), np.zeros(1, dtype=np.int64)
        #: Rows low and width, always finite. Compiled features read this array.
        self.scaling = np.empty_like(self.known)
        self.refresh()

    @property
    def n_observations(self) -> int:
        return int(self.recorder.counts[_N_OFFERED])

    @property
    def sample(self) -> np.ndarray:
        return self.recorder.rows[: self.n_observations]

    def see(self, observations: np.ndarray) -> None:
        _note_all(*self.recorder[:3], np.ascontiguousarray(observations))

    def forget_observations(self) -> None:
        self.recorder.counts[:], self.seen[0], self.seen[1] = 0, np.inf, -np.inf

    def end_warm_up(self) -> None:
        """Put the missing bounds at the extremes seen."""
        self.move_to(self._completed(np.where(np.isfinite(self.known), self.known, self.seen)))

    def review(self, is_for_control: bool, is_of_a_log: bool) -> np.ndarray | None:
        """The bounds that suit the observations so far, or None if the present ones do."""
        is_in_motion = (_OUTWARDS * self.seen > _OUTWARDS * self._seen_at_review + _OVERSTEP * self.scaling[1]).any()
        self.next_review[:] = (_REVIEW_GROWTH_IN_MOTION if is_in_motion else _REVIEW_GROWTH) * self.n_seen + 1
        self._seen_at_review[:] = self.seen
        if not (n := self.n_observations):
            return None
        known = self.known
        wanted = np.where(self.is_free, self._taken_up(is_for_control and self._has_many), known)
        width, wanted_width = known[1] - known[0], wanted[1] - wanted[0]
        is_overstepped = _OUTWARDS * (wanted - known) > _OVERSTEP * width
        room = _ROOM_IN_CONTROL if is_for_control and not self._has_many else _ROOM
        widened = self._widened(wanted, is_overstepped, room) if is_overstepped.any() else known
        share = _LOOSE_FOR_A_POLICY_TO_COME if is_for_control and (is_of_a_log or n < _YOUTH) else _LOOSE
        share = _LOOSE_AMONG_MANY if self._has_many else share
        share = _LOOSE_AT_A_GLANCE if n < _GLANCE else share / 3 if n < _EARLY else share
        is_loose = (wanted_width > 0) & (wanted_width < share * (widened[1] - widened[0]))
        if is_loose.any() or widened is not known:
            return np.where(is_loose, wanted, widened)
        if n >= _GLANCE and ((known == self.declared) & (wanted_width >= _TIGHT * width))[self.is_free].all():
            self.stop_following()
        return None

    def stop_following(self) -> None:
        self.is_free[:] = False
        self.refresh()

    def tolerated(self) -> np.ndarray:
        """How far observations may go before a range should follow them."""
        return self.known + _OUTWARDS * np.where(self.is_free, _OVERSTEP * self.scaling[1], np.inf)

    def _widened(self, wanted: np.ndarray, is_overstepped: np.ndarray, room: float) -> np.ndarray:
        known, declared, wanted_width = self.known, self.declared, wanted[1] - wanted[0]
        roomy = wanted + _OUTWARDS * room * np.maximum(wanted_width, known[1] - known[0])
        # A declared bound that the data keep to needs no room beyond it, and may only have looked loose.
        was_not_loose = wanted_width >= (_TIGHT if self._has_many else _COMING_BACK) * (declared[1] - declared[0])
        is_reached = is_overstepped & (_OUTWARDS * (roomy - declared) > 0)
        comes_back = (_OUTWARDS * (wanted - declared) <= 0) & (is_reached | was_not_loose & is_overstepped.any(axis=0))
        return np.where(comes_back, declared, np.where(is_overstepped, roomy, known))

    def _taken_up(self, favours_the_bulk: bool) -> np.ndarray:
        """The extremes seen, but for outliers: all of them if it `favours_the_bulk`, and else absurd ones."""
        ordered = np.sort(self.sample[:: 1 if favours_the_bulk else len(self.sample) // 256 or 1].T)
        n_outliers = int(_TAIL * ordered.shape[1])
        bulk = ordered[:, [n_outliers, -1 - n_outliers]].T
        extent = bulk[1] - bulk[0]
        is_absurd = (_OUTWARDS * (self.seen - bulk) > _ABSURD * extent) & np.isinf(self.declared)
        # A value that is nearly always the same says nothing of how far off an outlier is.
        is_left_out = (is_absurd | favours_the_bulk) & (extent > 0) & (n_outliers > 0)
        return self.seen.clip(*(bulk + _OUTWARDS * np.where(is_left_out, extent / 2, np.inf)))

    def move_to(self, bounds: np.ndarray) -> None:
        self.known[:] = bounds
        self.refresh()

    def refresh(self) -> None:
        """Bring `scaling` and the flags up to date with the arrays."""
        self.is_warm, self.follows_data = bool(np.isfinite(self.known).all()), bool(self.is_free.any())
        self.recorder.is_needed[:] = self.follows_data or not self.is_warm
        low, high = self._completed(self.known)
        self.scaling[:] = low, high - low

    def snapshot(self) -> dict[str, np.ndarray]:
        """What following the data needs, beside `known`, `seen` and `n_seen`."""
        if not self.follows_data:
            return {"is_free": self.is_free}
        # At least one row, since torch cannot export an empty tensor.
        sample = {"counts": self.recorder.counts, "sample": self.recorder.rows[: max(self.n_observations, 1)]}
        reviews = {"next_review": self.next_review, "seen_at_review": self._seen_at_review}
        return {"is_free": self.is_free, "declared": self.declared, **reviews, **sample}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        """Ranges that were saved with none of `snapshot` stay where they are."""
        self.is_free[:] = saved.get("is_free", False)
        if self.is_free.any():
            if saved["counts"].min() < 0 or len(saved["sample"]) > len(self.recorder.rows):
                raise ValueError("The saved ranges are damaged, or are for other `low` and `high` than this policy's.")
            self.declared[:], self.next_review[:] = saved["declared"], saved["next_review"]
            self.recorder.counts[:], self._seen_at_review[:] = saved["counts"], saved["seen_at_review"]
            self.recorder.rows[: len(saved["sample"])] = saved["sample"]
        self.refresh()

    @staticmethod
    def _completed(bounds: np.ndarray) -> np.ndarray:
        """Give a width to the dimensions that never varied, or have not been seen yet."""
        low, high = bounds
        anchor = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, 0.0))
        margin = np.where(anchor == 0, 1.0, np.abs(anchor))
        is_sound = np.isfinite(bounds).all(axis=0) & (low < high)
        return np.where(is_sound, bounds, [anchor - margin, anchor + margin])


def per_dimension(name: str, value: ArrayLike | None, size: int) -> np.ndarray:
    """One float per observation dimension, from one value for all of them or one each. None becomes NaN."""
    try:
        array = np.array(value, dtype=np.float64)
        return np.broadcast_to(array, size) if array.ndim == 0 else array.reshape(size)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"`{name}` must be one number, or one for each of the {size} dimensions, not {value!r}."
        ) from error


def counts_per_dimension(name: str, value: ArrayLike, size: int, high: int) -> list[int]:
    """Like `per_dimension`, for whole numbers from 1 to `high`."""
    return [check_count(name, count, high=high) for count in per_dimension(name, value, size).tolist()]
