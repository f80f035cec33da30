"""Where a policy would spend its time, told by stitching logged steps together.

From each state, it goes on by the nearest logged steps that took its action. That gives each row a weight, like the
ratio of two occupancies, with no need for the logged probabilities. How far it has to jump tells the log's support.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from sb3_fa.offline.knots import Knots
from sb3_fa.offline.log import Choices, Log

#: The rows that one jump is spread over, and the share of logged steps that count as lying apart from the others.
_N_NEIGHBOURS, _APART = 8, 0.01
#: Of the actions that are less likely than this, one is drawn to stand for all.
_LEAST_LISTED = 0.1
_MOST_CALIBRATING, _MOST_EXACT_DIMENSIONS, _MOST_ONE_HOT = 5000, 6, 32
_NEGLIGIBLE = 1e-3
#: Discrete observations are a table if their pairs with actions are, on average, logged so many times.
_LEAST_REPEATS = 4


def distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each kind of row, and each row's kind."""
    keys = np.ascontiguousarray(rows + 0.0).view(f"V{8 * rows.shape[1]}").ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


class Flow(NamedTuple):
    #: (n, n_knots): each row's discounted weight, shared among the knots by the steps left before it and after it.
    before: np.ndarray
    after: np.ndarray
    weights: np.ndarray  # (n,)
    #: The discounted chance of coming to an action that the log lacks there. The flow ends with it.
    leak: float
    #: The share of its steps that lie apart from the log's, and where those and the lacking ones are.
    share_apart: float
    gaps: sparse.csr_array  # (n_states, n_actions)
    #: The discounted weight of each state at the horizon, or where the flow was given up.
    remaining: np.ndarray


class Neighbourhoods:
    """The log's distinct pairs of an observation and an action, and the states that they lead to."""

    def __init__(self, log: Log) -> None:
        self.log, steps = log, log.steps
        self.pairs, self.pair_of_row = distinct(np.column_stack([steps.observations, log.actions]))
        self.counts = np.bincount(self.pair_of_row)
        #: For each pair: the share of its rows that go on to an unknown state.
        self.unknown = np.bincount(self.pair_of_row, ~log.has_next) / self.counts
        self._going_on = np.flatnonzero(log.has_next & ~steps.terminated)
        reached = np.concatenate(
            [steps.observations[log.firsts[log.is_episode]], steps.next_observations[self._going_on]]
        )
        firsts, self._state_of = distinct(reached)
        self.states, n_starts = reached[firsts], log.is_episode.sum()
        self.starts = np.bincount(self._state_of[:n_starts], minlength=len(firsts)) / max(n_starts, 1)
        pairs = self.pair_of_row[self._going_on]
        self.state_of_row = np.zeros(len(log), np.int64)
        self.state_of_row[self._going_on] = self._state_of[n_starts:]
        self.start_states = self._state_of[:n_starts]
        #: (n_pairs, n_states)
        self.moves = _matrix(1 / self.counts[pairs], pairs, self._state_of[n_starts:], (len(self.pairs), len(firsts)))
        is_repeated = log.layout.size == 1 or len(log) >= _LEAST_REPEATS * len(self.pairs)
        self.is_table = bool(log.layout.discrete.all() and is_repeated)
        self._deviations = steps.observations.std(axis=0)
        points, actions = self._points(steps.observations[self.pairs]), log.actions[self.pairs]
        self._by_action = {int(action): np.flatnonzero(actions == action) for action in np.unique(actions)}
        self._trees = {
            action: KDTree(points[chosen], balanced_tree=False) for action, chosen in self._by_action.items()
        }
        self.radius = 0.0
        if not self.is_table:
            some = self.pair_of_row[:: len(log) // _MOST_CALIBRATING + 1]
            reaches = [self.near(a, points[some[actions[some] == a]], _N_NEIGHBOURS + 1)[2] for a in self._trees]
            self.radius = float(np.quantile(np.concatenate(reaches), 1 - _APART, method="higher"))

    def _points(self, rows: np.ndarray) -> np.ndarray:
        """In standard deviations. A category is equally far from all others."""
        layout = self.log.layout
        if self.is_table:
            return rows
        is_named = [part.space.shape == () and layout.discrete[part.columns.start] for part in layout.parts]
        named = [
            p.columns.start
            for p, is_so in zip(layout.parts, is_named, strict=True)
            if is_so and layout.counts[p.columns.start] <= _MOST_ONE_HOT
        ]
        # A column that never varies must still be met exactly.
        scaled = np.delete(rows / np.where(self._deviations > 0, self._deviations, 1e-6), named, axis=1)
        return np.hstack([scaled, *(rows[:, [i]] == layout.low[i] + np.arange(layout.counts[i]) for i in named)])

    def near(self, action: int, points: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each point: the nearest pairs with this action, their shares of `n` rows, and how far they reach."""
        pairs = self._by_action[action]
        roughly = 0.0 if self.is_table or points.shape[1] <= _MOST_EXACT_DIMENSIONS else points.shape[1] / 8
        distances, found = self._trees[action].query(points, np.arange(min(n, len(pairs))) + 1, eps=roughly)
        counts = self.counts[found := pairs[found]]
        counts = counts * (counts.cumsum(axis=1) - counts < n)
        return found, counts / counts.sum(axis=1, keepdims=True), (distances * (counts > 0)).max(axis=1, initial=0)

    def has_support(self, rows: np.ndarray) -> np.ndarray:
        """For each flat observation and action: whether the log has that action nearby."""
        result, points = np.zeros((len(rows), self.log.n_actions), bool), self._points(rows)
        for action, pairs in self._by_action.items():
            is_enough = self.is_table or self.counts[pairs].sum() >= _N_NEIGHBOURS
            result[:, action] = is_enough & (
                self.near(action, points, 1 if self.is_table else _N_NEIGHBOURS)[2] <= self.radius
            )
        return result

    @functools.cached_property
    def is_apart(self) -> np.ndarray:
        """For each row: whether it is among those with the fewest others around."""
        points, by_pair = self._points(self.log.steps.observations[self.pairs]), np.zeros(len(self.pairs), bool)
        for action, pairs in self._by_action.items():
            by_pair[pairs] = self.near(action, points[pairs], _N_NEIGHBOURS + 1)[2] > self.radius
        return by_pair[self.pair_of_row]

    def at_states(self, choices: Choices) -> np.ndarray:
        given = np.concatenate([choices.first[self.log.is_episode], choices.next[self._going_on]])
        weights = 1 / np.bincount(self._state_of)[self._state_of]
        return _matrix(weights, self._state_of, np.arange(len(given)), (len(self.states), len(given))) @ given

    def jumps(self, choices: Choices, rng: np.random.Generator) -> tuple[sparse.csr_array, sparse.csr_array]:
        """From the states to the pairs; and for each state and action, the chance of one that has no support."""
        shares, points = self.at_states(choices), self._points(self.states)
        if not self.is_table and (rare := np.where(shares < _LEAST_LISTED, shares, 0)).any():
            totals = rare.cumsum(axis=1)
            drawn = (totals > rng.random((len(rare), 1)) * totals[:, -1:]).argmax(axis=1)
            shares -= rare
            shares[np.arange(len(rare)), drawn] += totals[:, -1]
        entries, is_apart = [(np.zeros(0), np.zeros(0, int), np.zeros(0, int))], shares > 0
        for action in self._trees:
            states = np.flatnonzero(shares[:, action])
            pairs, weights, reach = self.near(action, points[states], 1 if self.is_table else _N_NEIGHBOURS)
            is_apart[states, action] = reach > self.radius
            weights = weights * (shares[states, action] * ((reach == 0) | (not self.is_table)))[:, None]
            entries.append((weights.ravel(), states.repeat(pairs.shape[1]), pairs.ravel()))
        weights, states, pairs = map(np.concatenate, zip(*entries, strict=True))
        return _matrix(weights, states, pairs, self.moves.shape[::-1]), sparse.csr_array(shares * is_apart)

    def flow(self, jumps: sparse.csr_array, gaps: sparse.csr_array, knots: Knots) -> Flow:
        forth, onward, mass = jumps.T.tocsr(), self.moves.T.tocsr(), self.starts
        sums, visits = np.zeros((2, len(knots), len(self.pairs))), np.zeros(len(mass))
        total, t = np.zeros(len(self.pairs)), 0
        most = knots.horizon if knots.horizon < np.inf or knots.gamma < 1 else 10 * (self.log.ages.max() + 1)
        while t < most and mass.sum() > _NEGLIGIBLE:
            visits += mass
            total += (weights := forth @ mass)
            shares = knots.shares(np.array([knots.horizon - t, knots.horizon - t - 1]))
            for side, knot in zip(*shares.nonzero(), strict=True):
                sums[side, knot] += shares[side, knot] * weights
            mass, t = knots.gamma * (onward @ weights), t + 1
        before, after, by_row = ((by_pair / self.counts).T[self.pair_of_row] for by_pair in (*sums, total))
        leak = max(visits.sum() - total.sum(), 0.0) + knots.gamma * sums[1].sum(axis=0) @ self.unknown
        gaps = gaps * visits[:, None]
        return Flow(before, after, by_row, leak, gaps.sum() / visits.sum(), gaps, mass)


def _matrix(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]) -> sparse.csr_array:
    (matrix := sparse.csr_array((values, (rows, columns)), shape=shape)).eliminate_zeros()
    return matrix
