"""Fitted action values: batches from a log, with returns that run on while its actions are the target's."""

import math
from typing import Any, NamedTuple

import numpy as np

from sb3_fa.jit import jit_methods
from sb3_fa.rng import uniform
from sb3_fa.rules.actors import Situation
from sb3_fa.rules.batch import Batch, BatchOptimizer, Draw, batch_update
from sb3_fa.rules.targets import jit_target
from sb3_fa.rules.values import Values

# Columns of `Expectation.lines`.
_KNOT, _SHARE, _LOW, _HIGH = range(4)


@jit_target
class Expectation(NamedTuple):
    """Σ π q̂, between two knots, and within what the rewards allow. An output is knot × n_actions + action."""

    shares: np.ndarray  # (batch size, n_actions)
    lines: np.ndarray  # (batch size, 4): the upper knot, its share, and the bounds
    acts_first: bool = False

    def bootstrap(self, situation: Situation, row: int) -> float:
        n, knot, upper, lower = self.shares.shape[1], int(self.lines[row, _KNOT]), 0.0, 0.0
        for action in range(n):
            upper += self.shares[row, action] * situation.q[knot * n + action]
            lower += self.shares[row, action] * situation.q[max(knot - 1, 0) * n + action]
        value = self.lines[row, _SHARE] * upper + (1 - self.lines[row, _SHARE]) * lower * (knot > 0)
        return min(max(value, self.lines[row, _LOW]), self.lines[row, _HIGH])


@jit_methods
class RowByRow(NamedTuple):
    """The plain step of linear values, for each row in turn."""

    share: float = 1.0  # of the step size

    def step_batch(self, values: Values, batch: Batch, draw: Draw) -> bool:
        for row in range(draw.size):
            x = batch.codes[batch.recall(values, batch.codes, draw.inputs, row)]
            values.nudge(x, batch.outputs[row], self.share * draw.step_size, batch.pulls[row])
        return True


@jit_methods
class Returns(NamedTuple):
    inputs: np.ndarray
    next_inputs: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    ends: np.ndarray
    choices: np.ndarray  # (n, n_actions): the target's, at the next observations
    steps_left: np.ndarray  # of each knot
    places: np.ndarray  # `Knots.places`
    bounds: np.ndarray  # (2, as many)
    most_steps: int
    drawn: np.ndarray  # (2, batch size, n_inputs)
    rng: np.ndarray

    def sample(self, rows: np.ndarray, batch: Batch, target: Expectation) -> None:
        for row in range(len(rows)):
            t, knot = rows[row], int(uniform(self.rng) * len(self.steps_left))
            batch.outputs[row], batch.next_outputs[row] = knot * self.choices.shape[1] + self.actions[t], row
            for i in range(self.inputs.shape[1]):
                self.drawn[0, row, i] = self.inputs[t, i]
            total, discount, left, passed = 0.0, 1.0, self.steps_left[knot], -1
            for n in range(self.most_steps):
                total, left = total + discount * self.rewards[t], left - 1
                discount *= self.discounts[t] * (left > 0)
                if discount == 0.0 or self.ends[t] or n == self.most_steps - 1:
                    break
                if uniform(self.rng) >= self.choices[t, self.actions[t + 1]]:
                    passed = self.actions[t + 1]  # the target has drawn another
                    break
                t += 1
            batch.returns[row], batch.discounts[row] = total, discount
            if discount:
                self.aim(row, t, min(left, len(self.places) - 1), passed, target)

    def aim(self, row: int, t: int, left: int, passed: int, target: Expectation) -> None:
        for i in range(self.inputs.shape[1]):
            self.drawn[1, row, i] = self.next_inputs[t, i]
        rest = 1.0 if passed < 0 else 1.0 - self.choices[t, passed]
        for action in range(self.choices.shape[1]):
            target.shares[row, action] = self.choices[t, action] * (action != passed) / rest
        knot = max(math.ceil(self.places[left]) - 1, 0)
        target.lines[row, _KNOT], target.lines[row, _SHARE] = knot, self.places[left] - knot
        target.lines[row, _LOW], target.lines[row, _HIGH] = self.bounds[0, left], self.bounds[1, left]


def fit_rows(
    values: Any,
    frozen: Any,
    target: Any,
    optimizer: BatchOptimizer,
    batch: Batch,
    returns: Returns,
    order: np.ndarray,
    step_size: float,
    tau: float,
) -> bool:
    """Make an update for each batch of `order`, and move `frozen` by τ after every fourth. False is divergence."""
    size = len(batch.errors)
    for number in range(len(order) // size):
        returns.sample(order[number * size : (number + 1) * size], batch, target)
        draw = Draw(returns.drawn[0], returns.drawn[1], size, step_size, 0.0)
        if batch_update(values, frozen, target, optimizer, batch, draw) == math.inf:
            return False
        if tau and number % 4 == 3:
            frozen.copy_from(values, tau)
    return True
