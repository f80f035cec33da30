"""Step sizes that fall with each visit, so that an estimate averages over many episodes.

The visits of one episode share their later rewards. At a constant step, the last few of them overwrite the rest.
After n visits the step is α / (1 + α × memory × n), which remembers about the last share `memory` of them.
"""

from typing import NamedTuple

import numpy as np

from sb3_fa.jit import jit_methods
from sb3_fa.rules.updates import Outcome, Rule
from sb3_fa.rules.values import SparseValues, Values
from sb3_fa.rules.window import Window
from sb3_fa.step import RUNNING, TERMINATED


@jit_methods
class FadedValues(NamedTuple):
    """What the rules need of `SparseValues`, with a factor on each weight's step."""

    plain: SparseValues
    weights: np.ndarray
    factors: np.ndarray
    #: What a visit adds to the inverse of a factor, to first order; and what a nudge does, if that is no visit.
    per_visit: float
    per_nudge: float

    def active(self, x: np.ndarray) -> tuple[np.ndarray, int]:
        return self.plain.active(x)

    def scale(self, n_active: int) -> float:
        return self.plain.scale(n_active)

    def address(self, feature: int, output: int) -> np.uint64:
        return self.plain.address(feature, output)

    def outputs(self, x: np.ndarray, q: np.ndarray) -> None:
        self.plain.outputs(x, q)

    def estimate(self, x: np.ndarray, output: int) -> float:
        return self.plain.estimate(x, output)

    def visit(self, address: np.uint64) -> float:
        factor = self.factors[address]
        self.factors[address] = factor - self.per_visit * factor * factor
        return factor

    def squared_length(self, x: np.ndarray, output: int) -> float:
        active, n = self.active(x)
        total = 0.0
        for i in range(n):
            total += self.factors[self.address(active[i], output)]
        return total * self.scale(n)

    def nudge(self, x: np.ndarray, output: int, step_size: float, error: float) -> None:
        active, n = self.active(x)
        change = step_size * self.scale(n) * error
        for i in range(n):
            address = self.address(active[i], output)
            factor = self.factors[address]
            self.weights[address] += change * factor
            self.factors[address] = factor - self.per_nudge * factor * factor


@jit_methods
class SparseFading(NamedTuple):
    """Another rule, with a factor on each weight's step.

    A visit counts for the share of its target that is no bootstrap, since only that brings news: the steps that it
    looks ahead, over those in which discounting and terminations wear a value away.
    """

    rule: Rule
    factors: np.ndarray
    tally: np.ndarray  # the steps so far, and the terminations
    memory: float
    gamma: float
    #: The steps by which a trace lengthens the look ahead, or 0 if there is none.
    trace_reach: float

    def update(self, values: SparseValues, window: Window, env: int, outcome: Outcome) -> bool:
        self.tally[0] += 1.0
        self.tally[1] += outcome.ending == TERMINATED
        news = 1.0
        if outcome.ending != TERMINATED:
            reach = (window.lengths[env] + 1) / 2 + self.trace_reach
            news = min(reach * (1.0 - self.gamma + self.tally[1] / self.tally[0]), 1.0)
        amount = outcome.step_size * self.memory * news
        faded = FadedValues(values, values.weights, self.factors, amount, 0.0 if self.trace_reach else amount)
        return self.rule.update(faded, window, env, outcome)


@jit_methods
class DenseFading(NamedTuple):
    """An n-step rule, with one factor on the steps of all weights, of which `n_sharing` share each visit.

    A smaller step stalls the directions that learn slowly. So it falls only as far as an episode's returns are left
    unexplained, and never below one over their number.
    """

    rule: Rule
    factors: np.ndarray  # (1,)
    memory: float
    n_sharing: float

    def update(self, values: Values, window: Window, env: int, outcome: Outcome) -> bool:
        faded = Outcome(*outcome[:6], outcome.step_size * self.factors[0], outcome.largest_error)
        length = window.lengths[env]
        if not self.rule.update(values, window, env, faded):
            return False
        if outcome.ending != RUNNING and self.factors[0] * length > 1.0:
            unexplained = min(2.0 * self.relative_error(values, window, env, length), 1.0) ** 2
            amount = outcome.step_size * self.memory * length * unexplained / self.n_sharing
            self.factors[0] /= 1.0 + amount * self.factors[0]
        return True

    def relative_error(self, values: Values, window: Window, env: int, length: int) -> float:
        """Σ (G − q̂)² / Σ G² over some of the steps just dropped, whose rewards the rule has replaced by returns."""
        errors = returns = 0.0
        for age in range(-length, 0, length // 16 + 1):
            place = window.place(env, age)
            total = window.rewards[env, place]
            errors += (total - values.estimate(window.codes[env, place], window.outputs[env, place])) ** 2
            returns += total**2
        return errors / returns if returns else 0.0


def unfaded(rule: Rule) -> Rule:
    return rule.rule if isinstance(rule, SparseFading | DenseFading) else rule
