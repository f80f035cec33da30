"""Exact values of tasks with few states."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

# Visits are counted with this discount, which gives an endless task its stationary distribution.
_ALMOST_ONE = 1 - 1e-12


class TransitionTable(NamedTuple):
    """A finite task. Row `state * n_actions + action` of `moves` lacks the probability of terminating."""

    moves: sparse.csr_array  # (n_states * n_actions, n_states)
    rewards: np.ndarray  # (n_states, n_actions), expected
    start: np.ndarray  # (n_states,)
    #: Where several states show as one observation: (n_observations, n_states), with each one's share at a reset.
    shown: np.ndarray | None = None

    @property
    def n_observations(self) -> int:
        return len(self.start if self.shown is None else self.shown)

    def values(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        """v of each state, under a table of action probabilities."""
        values = self._solve(policy, gamma * _ALMOST_ONE, (policy * self.rewards).sum(axis=1), "N")
        if np.abs(values[self.distribution(policy) > 0]).max() > 1e10 * np.abs(self.rewards).max():
            raise ValueError("This policy's episodes do not all end, so its values need a `gamma` below 1.")
        return values

    def distribution(self, policy: np.ndarray) -> np.ndarray:
        """μ: the share of time that the policy spends in each state, with no step limit."""
        visits = self._solve(policy, _ALMOST_ONE, self.start, "T").clip(min=0)
        return visits / visits.sum()

    def as_observed(self, policy: np.ndarray, behavior: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
        """v and μ of each observation. The states behind one count by the time that `behavior` spends in them."""
        if self.shown is None:
            return self.values(policy, gamma), self.distribution(behavior)
        behind = np.sign(self.shown)
        values, times = self.values(behind.T @ policy, gamma), self.distribution(behind.T @ behavior)
        shares = behind @ times
        return np.divide(behind @ (times * values), shares, out=self.shown @ values, where=shares > 0), shares

    def _solve(self, policy: np.ndarray, gamma: float, right_side: np.ndarray, transpose: str) -> np.ndarray:
        n_states, n_pairs = len(self.start), policy.size
        choices = sparse.csr_array((policy.ravel(), np.arange(n_pairs), np.arange(0, n_pairs + 1, policy.shape[1])))
        return splu((sparse.eye_array(n_states) - gamma * (choices @ self.moves)).tocsc()).solve(right_side, transpose)
