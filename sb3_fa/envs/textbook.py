"""Prediction tasks whose true values are known."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from scipy import sparse

from sb3_fa.envs.compiled_env import CompiledEnv, Dynamics
from sb3_fa.envs.tabular import TransitionTable
from sb3_fa.errors import check_count
from sb3_fa.jit import jit_methods
from sb3_fa.rng import uniform


class TextbookEnv(CompiledEnv):
    """A finite task with its standard set-up: `gamma`, `features`, and the two policies as probabilities."""

    gamma = 1.0

    def __init__(self, dynamics: Dynamics, n_states: int, n_actions: int, render_mode: str | None) -> None:
        super().__init__(dynamics, 1, spaces.Discrete(n_states), spaces.Discrete(n_actions), render_mode)
        self.n_states = n_states
        self.target_policy = self.behavior_policy = np.full(n_actions, 1 / n_actions)

    @property
    @abstractmethod
    def features(self) -> np.ndarray:
        """The usual features, a row per state, for `LinearPolicy`."""

    @abstractmethod
    def transition_table(self) -> TransitionTable: ...

    def true_values(self, gamma: float | None = None) -> np.ndarray:
        """The value of each state under `target_policy`."""
        policy = np.tile(self.target_policy, (self.n_states, 1))
        return self.transition_table().values(policy, self.gamma if gamma is None else gamma)

    def state_distribution(self) -> np.ndarray:
        """The share of time spent in each state under `behavior_policy`."""
        return self.transition_table().distribution(np.tile(self.behavior_policy, (self.n_states, 1)))


@jit_methods
class RandomWalk(NamedTuple):
    n_states: int
    max_jump: int

    def observe(self, state: np.ndarray, observation: np.ndarray) -> None:
        observation[0] = state[0]

    def reset(self, state: np.ndarray, rng: np.ndarray) -> None:
        state[0] = (self.n_states - 1) // 2

    def step(self, state: np.ndarray, action: int, rng: np.ndarray) -> tuple[float, bool]:
        jump = int(uniform(rng) * 2 * self.max_jump) - self.max_jump
        landing = state[0] + (jump + (jump >= 0))
        if 0 <= landing < self.n_states:
            state[0] = landing
            return 0.0, False
        state[0] = 0 if landing < 0 else self.n_states - 1
        return -1.0 if landing < 0 else 1.0, True


class RandomWalkEnv(TextbookEnv):
    """Sutton & Barto's example 9.1: from the middle, jump either way until falling off an end, for −1 or +1.

    The book's state i is observation i − 1. The features are ten groups of neighbouring states.

    :param n_states: the number of states.
    :param max_jump: a jump is uniform from 1 to this. By default, a tenth of `n_states`.
    """

    def __init__(self, n_states: int = 1000, max_jump: int | None = None, render_mode: str | None = None) -> None:
        n_states = check_count("n_states", n_states)
        self.max_jump = max(n_states // 10, 1) if max_jump is None else check_count("max_jump", max_jump)
        super().__init__(RandomWalk(n_states, self.max_jump), n_states, 1, render_mode)

    @property
    def features(self) -> np.ndarray:
        n_groups = min(self.n_states, 10)
        return np.eye(n_groups)[(2 * np.arange(self.n_states) + 1) * n_groups // (2 * self.n_states)]

    def transition_table(self) -> TransitionTable:
        n, share = self.n_states, 0.5 / self.max_jump
        reach = min(self.max_jump, n - 1)
        jumps = np.arange(-reach, reach + 1)
        moves = sparse.diags_array(list(share * (jumps != 0)), offsets=jumps, shape=(n, n), format="csr")
        falls_left = share * np.maximum(self.max_jump - np.arange(n), 0)
        return TransitionTable(moves, (falls_left[::-1] - falls_left)[:, None], np.eye(1, n, (n - 1) // 2)[0])


_BOYAN_END = 12


@jit_methods
class BoyanChain(NamedTuple):
    end: int

    def observe(self, state: np.ndarray, observation: np.ndarray) -> None:
        observation[0] = state[0]

    def reset(self, state: np.ndarray, rng: np.ndarray) -> None:
        state[0] = 0

    def step(self, state: np.ndarray, action: int, rng: np.ndarray) -> tuple[float, bool]:
        if state[0] >= self.end - 1:
            state[0] = self.end
            return -2.0, True
        state[0] += 1 + (uniform(rng) < 0.5)
        return -3.0, state[0] == self.end


class BoyanChainEnv(TextbookEnv):
    """Boyan's (2002) 13 states: one or two ahead for −3, but the last move is one ahead for −2.

    The four features interpolate between every fourth state, and the true weights are (−24, −16, −8, 0).
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(BoyanChain(_BOYAN_END), _BOYAN_END + 1, 1, render_mode)

    @property
    def features(self) -> np.ndarray:
        return (1 - np.abs(np.arange(self.n_states)[:, None] / 4 - np.arange(4))).clip(min=0)

    def transition_table(self) -> TransitionTable:
        n = self.n_states
        moves = (np.eye(n, k=1) + np.eye(n, k=2)) / 2
        moves[:, _BOYAN_END] = 0
        rewards = np.array([-3.0] * (n - 2) + [-2.0, 0.0])
        return TransitionTable(sparse.csr_array(moves), rewards[:, None], np.eye(n)[0])


_SOLID = 1


@jit_methods
class Baird(NamedTuple):
    n_upper: int

    def observe(self, state: np.ndarray, observation: np.ndarray) -> None:
        observation[0] = state[0]

    def reset(self, state: np.ndarray, rng: np.ndarray) -> None:
        state[0] = int(uniform(rng) * (self.n_upper + 1))

    def step(self, state: np.ndarray, action: int, rng: np.ndarray) -> tuple[float, bool]:
        state[0] = self.n_upper if action == _SOLID else int(uniform(rng) * self.n_upper)
        return 0.0, False


class BairdEnv(TextbookEnv):
    """Baird's counterexample (Sutton & Barto, section 11.2), on which off-policy TD diverges. It never ends.

    Action 0 (dashed) leads to one of the six upper states, and action 1 (solid) to the seventh. Every reward is 0.
    """

    gamma, is_endless = 0.99, True

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(Baird(6), 7, 2, render_mode)
        self.target_policy, self.behavior_policy = np.array([0.0, 1.0]), np.array([6 / 7, 1 / 7])
        #: The book's first weights.
        self.initial_weights = np.array([1.0, 1, 1, 1, 1, 1, 10, 1])

    @property
    def features(self) -> np.ndarray:
        return np.column_stack([np.diag([2.0] * 6 + [1]), [1] * 6 + [2]])

    def transition_table(self) -> TransitionTable:
        by_action = np.array([[1 / 6] * 6 + [0], [0] * 6 + [1]])
        return TransitionTable(sparse.csr_array(np.tile(by_action, (7, 1))), np.zeros((7, 2)), np.full(7, 1 / 7))
