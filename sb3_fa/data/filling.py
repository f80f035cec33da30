"""Standing in for what a log's last rows lack, by the nearest rows that have it."""

import numpy as np
from scipy.spatial import KDTree

from sb3_fa.data.transitions import Transitions, flat, map_parts

_MOST_DIMENSIONS, _MOST_DONORS = 64, 2**18
#: In standard deviations: the noise that breaks ties, and how far apart two actions count.
_JITTER, _ACTION_WEIGHT = 1e-7, 100.0


def filled(data: Transitions) -> Transitions:
    """A row that was cut off goes on as a like row did. Dropping it would make episodes seem to terminate more often.

    Among discrete observations, only the same one counts as like.
    """
    if data.has_next is None or data.has_next.all():
        return data
    observations, lacking = flat(data.observations), np.flatnonzero(~data.has_next)
    donors = np.flatnonzero(data.has_next & ~data.terminations)
    if not len(donors) or observations.shape[1] > _MOST_DIMENSIONS:
        return data
    found, is_same = nearest(observations, flat(data.actions), donors, lacking)
    is_like = is_same | (observations.dtype.kind == "f")
    sources, has_next = np.arange(len(data)), data.has_next.copy()
    sources[lacking[is_like]], has_next[lacking[is_like]] = found[is_like], True
    masks = None if data.next_action_masks is None else data.next_action_masks[sources]
    ahead = map_parts(lambda array: array[sources], data.next_observations)
    return data.replaced(next_observations=ahead, next_action_masks=masks, has_next=has_next)


def with_next_observations(data: Transitions) -> Transitions:
    """`filled`, less the rows that still lack one. The step before such a row is then cut off."""
    if (data := filled(data)).has_next is None or data.has_next.all():
        return data
    if not data.has_next.any():
        raise ValueError("No row has a next observation. If each episode is one step, give `terminations`.")
    is_cut = np.append(~data.has_next[1:], False) & ~data.terminations
    return data.replaced(data.has_next, truncations=data.truncations | is_cut)


def nearest(
    observations: np.ndarray, actions: np.ndarray, donors: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each of the `rows`: one of the nearest `donors`, with its action if there is one; and whether it is equal."""
    rng, points = np.random.default_rng(0), np.hstack([observations, actions], dtype=np.float64)
    donors = rng.choice(donors, _MOST_DONORS, replace=False) if len(donors) > _MOST_DONORS else donors
    deviations = points.std(axis=0)
    scaled = (points - points[0]) / np.where(deviations > 0, deviations, 1.0)
    scaled[:, observations.shape[1] :] *= _ACTION_WEIGHT
    scaled += _JITTER * rng.random(scaled.shape)
    found = donors[KDTree(scaled[donors], balanced_tree=False).query(scaled[rows], eps=0.5)[1]]
    return found, (points[found] == points[rows]).all(axis=1)
