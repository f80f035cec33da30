"""Exact values of tasks with few states."""

from typing import Any, NamedTuple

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

    @classmethod
    def of(cls, env: Any) -> TransitionTable | None:
        """The table of one of our textbook envs, or of one of Gymnasium's toy-text envs. Otherwise None."""
        if hasattr(env, "transition_table"):
            return env.transition_table()
        if not (hasattr(env, "P") and hasattr(env, "initial_state_distrib")):
            return None
        shape = len(env.P), len(env.P[0])
        moves, rewards = sparse.dok_array((shape[0] * shape[1], shape[0])), np.zeros(shape)
        for pair, (state, action) in enumerate(np.ndindex(shape)):
            for probability, next_state, reward, terminates in env.P[state][action]:
                rewards[state, action] += probability * reward
                moves[pair, next_state] += probability * (not terminates)
        return cls(moves.tocsr(), rewards, np.asarray(env.initial_state_distrib, dtype=np.float64))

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

    def _solve(self, policy: np.ndarray, gamma: float, right_side: np.ndarray, transpose: str) -> np.ndarray:
        n_states, n_pairs = len(self.start), policy.size
        choices = sparse.csr_array((policy.ravel(), np.arange(n_pairs), np.arange(0, n_pairs + 1, policy.shape[1])))
        return splu((sparse.eye_array(n_states) - gamma * (choices @ self.moves)).tocsc()).solve(right_side, transpose)
