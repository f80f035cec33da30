"""Policies as the learner sees them."""

from typing import NamedTuple, Protocol

import numpy as np

from sb3_fa.jit import jit_helper, jit_leaf, jit_methods
from sb3_fa.rules.values import Values


class Situation(NamedTuple):
    """A state, with all that an actor or a target may read of it."""

    moment: int  # NOW or FINAL
    env: int
    observation: np.ndarray
    q: np.ndarray
    allowed: np.ndarray
    epsilon: float
    is_first: bool  # of its episode
    online_q: np.ndarray  # where `q` is a frozen copy's


class Actor(Protocol):
    def act(self, situation: Situation, draw: float) -> tuple[int, float]:
        """Turn a uniform draw into an action and its importance ratio."""

    def expect(self, situation: Situation) -> float:
        """The mean of `situation.q` under the policy whose values are learnt."""


class Odds(Protocol):
    def weigh(self, situation: Situation, probabilities: np.ndarray) -> None: ...


@jit_helper
def best_value(q: np.ndarray, allowed: np.ndarray) -> float:
    best = -np.inf
    for action in range(len(q)):
        if allowed[action] and q[action] > best:
            best = q[action]
    return best


@jit_helper
def mean_value(q: np.ndarray, allowed: np.ndarray) -> float:
    total, n_allowed = 0.0, 0
    for action in range(len(q)):
        if allowed[action]:
            total, n_allowed = total + q[action], n_allowed + 1
    return total / n_allowed


@jit_helper
def act_greedily(q: np.ndarray, allowed: np.ndarray, epsilon: float, draw: float) -> int:
    """ε-greedy among the allowed actions, with ties broken at random. One draw serves both choices."""
    explores = draw < epsilon
    best, picked, n_ties = -np.inf, 0, 0
    for action in range(len(q)):
        score = 0.0 if explores else q[action]
        if allowed[action] and score >= best:
            best, picked, n_ties = score, action, 1 if score > best else n_ties + 1
    if n_ties > 1:
        rank = int(n_ties * (draw / epsilon if explores else (draw - epsilon) / (1.0 - epsilon)))
        for action in range(picked):
            if allowed[action] and (explores or q[action] == best):
                if rank == 0:
                    return action
                rank -= 1
    return picked


@jit_helper
def weigh_greedily(q: np.ndarray, allowed: np.ndarray, deterministic: bool, epsilon: float, out: np.ndarray) -> None:
    """The probabilities of `act_greedily`, or of the first best action if `deterministic`. `out` may be `q`."""
    best, first_best = best_value(q, allowed), act_greedily(q, allowed, 0.0, 0.0)
    n_allowed = n_best = 0
    for action in range(len(q)):
        n_allowed += allowed[action]
        n_best += allowed[action] and q[action] == best
    for action in range(len(q)):
        share = epsilon / n_allowed + (1.0 - epsilon) * (q[action] == best) / max(n_best, 1)
        out[action] = 1.0 * (action == first_best) if deterministic else allowed[action] * share


@jit_leaf
def act_on_rows(q: np.ndarray, allowed: np.ndarray, epsilon: float, draws: np.ndarray, actions: np.ndarray) -> None:
    for row in range(len(q)):
        actions[row] = act_greedily(q[row], allowed[row], epsilon, draws[row])


@jit_leaf
def weigh_rows(q: np.ndarray, allowed: np.ndarray, deterministic: bool, epsilon: float) -> None:
    """Replace the values by their probabilities."""
    for row in range(len(q)):
        weigh_greedily(q[row], allowed[row], deterministic, epsilon, q[row])


@jit_methods
class GreedyActor(NamedTuple):
    """ε-greedy on the values being learnt."""

    unused: bool = False  # Numba has no empty NamedTuple

    def act(self, situation: Situation, draw: float) -> tuple[int, float]:
        return act_greedily(situation.q, situation.allowed, situation.epsilon, draw), 1.0

    def expect(self, situation: Situation) -> float:
        best = best_value(situation.q, situation.allowed)
        return best + situation.epsilon * (mean_value(situation.q, situation.allowed) - best)


@jit_methods
class FixedActor(NamedTuple):
    """Follows given odds."""

    odds: Odds
    #: The share of its choices that are uniform among the allowed actions.
    exploration: float
    probabilities: np.ndarray  # scratch

    def weigh(self, situation: Situation) -> None:
        self.odds.weigh(situation, self.probabilities)
        if self.exploration:
            n_allowed = 0
            for action in range(len(situation.allowed)):
                n_allowed += situation.allowed[action]
            for action in range(len(situation.allowed)):
                uniform = situation.allowed[action] / n_allowed
                self.probabilities[action] += self.exploration * (uniform - self.probabilities[action])

    def act(self, situation: Situation, draw: float) -> tuple[int, float]:
        picked = 0
        if len(situation.allowed) > 1:
            self.weigh(situation)
            for action in range(len(situation.allowed)):
                # Rounding must never select an impossible action.
                if (draw >= 0.0) & (self.probabilities[action] > 0.0):
                    picked = action
                draw -= self.probabilities[action]
        return picked, 1.0

    def expect(self, situation: Situation) -> float:
        if len(situation.q) == 1:  # a state value
            return situation.q[0]
        self.weigh(situation)
        total = 0.0
        for action in range(len(situation.q)):
            total += self.probabilities[action] * situation.q[action]
        return total


UNCOVERED = (
    "`behavior_policy` never takes an action that `target_policy` can take, so no ratio can correct for it. "
    "Give it as probabilities, or as a model that explores."
)


@jit_methods
class OffPolicyActor(NamedTuple):
    """Acts by one policy, on behalf of another."""

    behavior: FixedActor
    target: FixedActor

    def act(self, situation: Situation, draw: float) -> tuple[int, float]:
        action, _ = self.behavior.act(situation, draw)
        if len(situation.allowed) == 1:
            return action, 1.0
        self.target.weigh(situation)
        for other in range(len(situation.allowed)):
            if self.target.probabilities[other] > 0.0 and self.behavior.probabilities[other] == 0.0:
                raise ValueError(UNCOVERED)
        return action, self.target.probabilities[action] / self.behavior.probabilities[action]

    def expect(self, situation: Situation) -> float:
        return self.target.expect(situation)


@jit_methods
class TableOdds(NamedTuple):
    """A row of probabilities per discrete state, or one row for all when the strides are 0."""

    table: np.ndarray
    low: np.ndarray  # per dimension
    strides: np.ndarray

    def weigh(self, situation: Situation, probabilities: np.ndarray) -> None:
        state = 0.0
        for dimension in range(len(self.strides)):
            state += (situation.observation[dimension] - self.low[dimension]) * self.strides[dimension]
        for action in range(len(probabilities)):
            probabilities[action] = self.table[int(state), action]


@jit_methods
class LinearOdds(NamedTuple):
    """Another linear agent, acting as its `predict` does."""

    values: Values
    x: np.ndarray  # scratch
    deterministic: bool
    epsilon: float

    def weigh(self, situation: Situation, probabilities: np.ndarray) -> None:
        self.values.encode(situation.observation, self.x)
        self.values.outputs(self.x, probabilities)
        weigh_greedily(probabilities, situation.allowed, self.deterministic, self.epsilon, probabilities)


@jit_methods
class SuppliedOdds(NamedTuple):
    """Probabilities that Python code fills in before each step."""

    supplied: np.ndarray  # (2, n_envs, n_actions), like `Step.observations`

    def weigh(self, situation: Situation, probabilities: np.ndarray) -> None:
        for action in range(len(probabilities)):
            probabilities[action] = self.supplied[situation.moment, situation.env, action]
