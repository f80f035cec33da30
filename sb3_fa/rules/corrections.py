"""One-step updates that also move the next state's estimate, on-line or in a batch.

residual:  w += α ρ δ (x − γ x′)                                              (Baird, 1995)
tdc, tdrc: w += α ρ (δ x − γ (h·x) x′);  h += α_h ((ρ δ − h·x) x − β h)       (Sutton et al., 2009, with β = 0;
                                                                               Ghiassian et al., 2020, with β = 1)
"""

from typing import NamedTuple

import numpy as np

from sb3_fa.jit import jit_methods
from sb3_fa.rules.batch import Batch, Draw
from sb3_fa.rules.values import LinearValues, Values

UNCORRECTED, RESIDUAL, TDC, TDRC = range(4)
CORRECTIONS = {"residual": RESIDUAL, "tdc": TDC, "tdrc": TDRC}


class Pair(NamedTuple):
    """The two estimates in one TD error."""

    x: np.ndarray
    output: int
    next_x: np.ndarray
    next_output: int
    discount: float
    ratio: float


@jit_methods
class Correction(NamedTuple):
    kind: int
    #: h is `factor` times this second value function, so that shrinking it does not touch the whole table.
    helper: LinearValues
    factor: np.ndarray  # (1,)
    #: α_h, or −1 to follow α.
    learning_rate: float
    mean_step_scale: float

    def rate(self, step_size: float) -> float:
        return step_size if self.learning_rate < 0.0 else self.learning_rate

    def expected_error(self, x: np.ndarray, output: int) -> float:
        """h·x."""
        return self.factor[0] * self.helper.estimate(x, output) if self.kind >= TDC else 0.0

    def regularise(self, step_size: float) -> None:
        """The term −β h, once per update."""
        if self.kind == TDRC:
            self.factor[0] *= 1.0 - self.rate(step_size) * self.mean_step_scale
            if not 1e-100 < abs(self.factor[0]) <= 1.0:
                for i in range(len(self.helper.weights)):
                    self.helper.weights[i] *= self.factor[0]
                self.factor[0] = 1.0

    def apply(self, values: Values, pair: Pair, error: float, expected: float, step_size: float, share: float) -> None:
        """The other terms, for one sample with this `share` of the update. `error` is ρ δ."""
        values.nudge(pair.x, pair.output, share * step_size, error)
        if self.kind != UNCORRECTED and pair.discount:
            along_next = error if self.kind == RESIDUAL else pair.ratio * expected
            values.nudge(pair.next_x, pair.next_output, share * step_size, -pair.discount * along_next)
        if self.kind >= TDC:
            self.helper.nudge(pair.x, pair.output, share * self.rate(step_size) / self.factor[0], error - expected)

    def step_batch(self, values: Values, batch: Batch, draw: Draw) -> bool:
        """A sample at a time, from the errors before any of them. It is for state values."""
        expected = batch.q[:, 0]  # which the errors no longer need
        for row in range(draw.size if self.kind >= TDC else 0):
            expected[row] = self.expected_error(batch.codes[batch.recall(values, batch.codes, draw.inputs, row)], 0)
            if not expected[row] ** 2 <= batch.largest_loss:
                return False
        self.regularise(draw.step_size)
        for row in range(draw.size):
            x = next_x = batch.codes[batch.recall(values, batch.codes, draw.inputs, row)]
            if self.kind != UNCORRECTED and batch.discounts[row]:
                next_x = batch.next_codes[batch.recall(values, batch.next_codes, draw.next_inputs, row)]
            pair = Pair(x, 0, next_x, 0, batch.discounts[row], batch.weights[row])
            self.apply(values, pair, batch.pulls[row], expected[row], draw.step_size, 1.0 / draw.size)
        return True
