"""Policies as the learner sees them: `weigh` writes the probability of each action."""

from typing import Any, NamedTuple

import numpy as np

from sb3_fa.jit import jit_helper, jit_leaf, jit_methods


@jit_helper
def best_value(q: np.ndarray, allowed: np.ndarray) -> float:
    best = -np.inf
    for action in range(len(q)):
        best = max(best, q[action] if allowed[action] else -np.inf)
    return best


@jit_helper
def weigh_greedily(q: np.ndarray, allowed: np.ndarray, epsilon: float, probabilities: np.ndarray) -> None:
    """ε-greedy among the allowed actions, with the greedy share split evenly between ties."""
    best = best_value(q, allowed)
    n_allowed = n_best = 0
    for action in range(len(q)):
        n_allowed += allowed[action]
        n_best += allowed[action] & (q[action] == best)
    exploring, greedy = epsilon / n_allowed, (1.0 - epsilon) / max(n_best, 1)
    for action in range(len(q)):
        probabilities[action] = allowed[action] * (exploring + greedy * (q[action] == best))


@jit_helper
def pick(probabilities: np.ndarray, draw: float) -> int:
    """The action that a uniform draw selects. Rounding never selects an impossible one."""
    picked = 0
    for action in range(len(probabilities)):
        if (draw >= 0.0) & (probabilities[action] > 0.0):
            picked = action
        draw -= probabilities[action]
    return picked


@jit_helper
def weigh_as_predict(
    q: np.ndarray, allowed: np.ndarray, deterministic: bool, epsilon: float, probabilities: np.ndarray
) -> None:
    """All on the first best action if `deterministic`, else ε-greedy."""
    weigh_greedily(q, allowed, 0.0 if deterministic else epsilon, probabilities)
    if deterministic:
        first_best = pick(probabilities, 0.0)
        for action in range(len(probabilities)):
            probabilities[action] = action == first_best


@jit_leaf
def weigh_rows(q: np.ndarray, allowed: np.ndarray, deterministic: bool, epsilon: float, out: np.ndarray) -> None:
    """`weigh_as_predict` for each row."""
    for row in range(len(q)):
        weigh_as_predict(q[row], allowed[row], deterministic, epsilon, out[row])


@jit_leaf
def draw_greedily(q: np.ndarray, allowed: np.ndarray, epsilon: float, draws: np.ndarray, actions: np.ndarray) -> None:
    """An ε-greedy action for each row. `q` is overwritten."""
    for row in range(len(q)):
        weigh_greedily(q[row], allowed[row], epsilon, q[row])
        actions[row] = pick(q[row], draws[row])


class Situation(NamedTuple):
    """What an actor may base its choice on."""

    view: int
    env: int
    observation: np.ndarray
    q: np.ndarray
    allowed: np.ndarray
    epsilon: float


@jit_methods
class GreedyActor(NamedTuple):
    """ε-greedy on the values being learnt."""

    unused: bool = False  # Numba has no empty NamedTuple

    def weigh(self, situation: Situation, probabilities: np.ndarray) -> None:
        weigh_greedily(situation.q, situation.allowed, situation.epsilon, probabilities)


@jit_methods
class TableActor(NamedTuple):
    """A row of probabilities per discrete state, or one row for all when the strides are 0."""

    table: np.ndarray
    low: np.ndarray  # per dimension
    strides: np.ndarray

    def weigh(self, situation: Situation, probabilities: np.ndarray) -> None:
        state = 0.0
        for dimension in range(len(self.strides)):
            if self.strides[dimension]:
                state += (situation.observation[dimension] - self.low[dimension]) * self.strides[dimension]
        for action in range(len(probabilities)):
            probabilities[action] = self.table[int(state), action]


@jit_methods
class LinearActor(NamedTuple):
    """Another linear agent, acting as its `predict` does."""

    values: Any
    x: np.ndarray  # scratch
    q: np.ndarray
    deterministic: bool
    epsilon: float

    def weigh(self, situation: Situation, probabilities: np.ndarray) -> None:
        self.values.encode(situation.observation, self.x)
        self.values.outputs(self.x, self.q)
        weigh_as_predict(self.q, situation.allowed, self.deterministic, self.epsilon, probabilities)


@jit_methods
class SuppliedActor(NamedTuple):
    """Probabilities that Python code fills in before each step."""

    supplied: np.ndarray  # (2, n_envs, n_actions), like `Step.observations`

    def weigh(self, situation: Situation, probabilities: np.ndarray) -> None:
        for action in range(len(probabilities)):
            probabilities[action] = self.supplied[situation.view, situation.env, action]
