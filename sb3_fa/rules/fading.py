"""Step sizes that fall with each visit, so that an estimate averages over many episodes.

The visits of one episode share their later rewards. At a constant step, the last few of them overwrite the rest.
"""

from typing import Any, NamedTuple

import numpy as np

from sb3_fa.jit import jit_methods
from sb3_fa.rules.updates import Outcome
from sb3_fa.rules.values import DenseValues, SparseValues
from sb3_fa.rules.window import Window
from sb3_fa.step import TERMINATED


@jit_methods
class FadedValues(NamedTuple):
    """What the rules need of `SparseValues`, with a factor on each weight's step."""

    plain: SparseValues
    weights: np.ndarray
    factors: np.ndarray

    def active(self, x: np.ndarray) -> tuple[np.ndarray, int]:
        return self.plain.active(x)

    def scale(self, n_active: int) -> float:
        return self.plain.scale(n_active)

    def address(self, feature: int, output: int) -> np.uint64:
        return self.plain.address(feature, output)

    def factor(self, address: np.uint64) -> float:
        return self.factors[address]

    def squared_length(self, x: np.ndarray, output: int) -> float:
        active, n = self.active(x)
        total = 0.0
        for i in range(n):
            total += self.factors[self.address(active[i], output)]
        return total * self.scale(n)

    def outputs(self, x: np.ndarray, q: np.ndarray) -> None:
        self.plain.outputs(x, q)

    def estimate(self, x: np.ndarray, output: int) -> float:
        return self.plain.estimate(x, output)

    def nudge(self, x: np.ndarray, output: int, step_size: float, error: float) -> None:
        active, n = self.active(x)
        change = step_size * self.scale(n) * error
        for i in range(n):
            address = self.address(active[i], output)
            self.weights[address] += change * self.factors[address]


@jit_methods
class SparseFading(NamedTuple):
    """A factor for each weight."""

    factors: np.ndarray

    def update(self, rule: Any, values: SparseValues, window: Window, env: int, outcome: Outcome) -> bool:
        return rule.update(FadedValues(values, values.weights, self.factors), window, env, outcome)

    def fade(self, values: SparseValues, x: np.ndarray, output: int, amount: float, reach: float) -> None:
        """Add `amount` to the inverse of the factors, to first order."""
        active, n = values.active(x)
        for i in range(n):
            address = values.address(active[i], output)
            self.factors[address] *= 1.0 - amount * self.factors[address]


@jit_methods
class DenseFading(NamedTuple):
    """One factor for all the weights, of which `n_sharing` share each visit.

    It stops at one over the steps that a target looks ahead: less would stall the directions that learn slowly.
    """

    factors: np.ndarray  # (1,)
    n_sharing: float

    def update(self, rule: Any, values: DenseValues, window: Window, env: int, outcome: Outcome) -> bool:
        ending, observation, bootstrap, output, carry, step_size, largest_error = outcome
        faded = Outcome(ending, observation, bootstrap, output, carry, step_size * self.factors[0], largest_error)
        return rule.update(values, window, env, faded)

    def fade(self, values: DenseValues, x: np.ndarray, output: int, amount: float, reach: float) -> None:
        if self.factors[0] * reach > 1.0:
            self.factors[0] *= 1.0 - amount / self.n_sharing * self.factors[0]


@jit_methods
class FadingRule(NamedTuple):
    """Another rule, with the step α / (1 + α × memory × visits). It remembers about the last `memory` of the visits.

    A visit counts for the share of its target that is not a bootstrap, since only that share brings news.
    """

    rule: Any
    fading: Any
    gamma: float
    memory: float
    #: The steps by which a trace lengthens the look ahead.
    trace_reach: float

    def update(self, values: Any, window: Window, env: int, outcome: Outcome) -> bool:
        length = window.lengths[env]
        is_sound = self.fading.update(self.rule, values, window, env, outcome)
        if window.lengths[env] < length:
            news = 1.0 if outcome.ending == TERMINATED else 1.0 - self.gamma ** ((length + 1) // 2)
            for age in range(window.lengths[env] - length, 0):
                place = window.place(env, age)
                x, output = window.codes[env, place], window.outputs[env, place]
                self.fading.fade(values, x, output, outcome.step_size * self.memory * news, length + self.trace_reach)
        return is_sound

    def snapshot(self) -> dict[str, np.ndarray]:
        return self.rule.snapshot() if hasattr(self.rule, "snapshot") else {}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        if hasattr(self.rule, "restore"):
            self.rule.restore(saved)
