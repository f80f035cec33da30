"""Telling true ends of episodes from step limits, and true steps from the rows of a reset."""

import numpy as np

#: A pattern that is less likely than this, by chance, has a cause.
_BY_CHANCE = 1e-3


def ages_of(ends: np.ndarray) -> np.ndarray:
    """For each row, the rows before it in its stretch."""
    rows = np.arange(len(ends))
    return rows - np.maximum.accumulate(np.where(np.append(True, ends[:-1]), rows, 0))


def at_limit(ends: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The last rows of the longest episodes, if too many have that length for it to be chance."""
    ages = ages_of(ends)
    is_whole = starts[np.arange(len(ends)) - ages]
    oldest = ages[is_whole].max(initial=0)
    is_last = is_whole & (ages == oldest)
    before = is_whole & (ages >= oldest // 2) & (ages < oldest)
    hazard = (ends[before].sum() + 1) / (before.sum() + 2)
    return is_last & (is_last.sum() > 1 and hazard ** int(is_last.sum()) < _BY_CHANCE)


def limit_marks(rows: np.ndarray, dones: np.ndarray, ends: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The `dones` that only mark the step limit. If the observation tells the last step from all others, none do."""
    marks = at_limit(ends, starts) & dones
    return marks & (bool(marks.any()) and not ends.all() and not tells_apart(rows[marks], rows[~ends]))


def tells_apart(lasts: np.ndarray, others: np.ndarray) -> bool:
    """Whether one column does, as a count of the steps would."""
    for last, other in zip(lasts.T, others.T, strict=True):
        is_counted = len(np.unique(last)) * 2 <= len(last)
        if last.min() > other.max() or last.max() < other.min() or (is_counted and not np.isin(last, other).any()):
            return True
    return False


def reset_rows(
    rows: np.ndarray, next_rows: np.ndarray, rewards: np.ndarray, terminations: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """The rows that a Gymnasium vector env adds: after each end, a step from the last state to a first one, for 0."""
    suspects = np.append(False, ends[:-1])
    joins = (rows[suspects] == next_rows[np.flatnonzero(suspects) - 1]).all(axis=1)
    # Where one env's rows follow another's, the end is only the log's.
    if joins.sum() <= len(joins) / 2:
        return np.zeros_like(ends)
    suspects[suspects] = joins
    if rewards[suspects].any() or terminations[suspects].any():
        return np.zeros_like(ends)
    is_unlikely = np.mean(rewards[~suspects] == 0) ** int(suspects.sum()) < _BY_CHANCE
    # Among whole numbers, nobody else acts in a terminal state.
    terminal = {row.tobytes() for row in rows[suspects & np.append(False, terminations[:-1])]}
    is_only_there = bool(terminal) and not (rows % 1).any() and len(terminal) < suspects.sum()
    return suspects & (is_unlikely or (is_only_there and terminal.isdisjoint(map(np.ndarray.tobytes, rows[~suspects]))))
