"""The mini-batch TD update of DQN and of `fit`, for any values, target and optimizer."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from sb3_fa.jit import jit_helper, jit_methods
from sb3_fa.rules.actors import Situation
from sb3_fa.rules.targets import WholeTarget
from sb3_fa.rules.values import Values
from sb3_fa.step import NOW

_MOST_KEPT_CODE_NUMBERS = 2**20


class Loss(NamedTuple):
    """factor × δ²/2 up to |δ| = clip, and linear beyond."""

    clip: float = math.inf
    factor: float = 1.0


#: As in torch.
LOSSES = {"huber": Loss(clip=1.0), "mse": Loss(factor=2.0)}


class Draw(NamedTuple):
    """The states of one batch, in the form that its values take, and what holds for its update."""

    inputs: Any
    next_inputs: Any
    size: int
    step_size: float
    epsilon: float


@jit_methods
class Batch(NamedTuple):
    """Room for transitions of one or more steps, with a row each. The caller fills in the first six arrays."""

    outputs: np.ndarray
    returns: np.ndarray
    discounts: np.ndarray  # 0 at termination
    weights: np.ndarray
    next_outputs: np.ndarray  # −1 where no action followed
    next_allowed: np.ndarray
    #: With fewer rows than the batch, these keep nothing, and the states are encoded twice.
    codes: np.ndarray
    next_codes: np.ndarray
    q: np.ndarray
    next_q: np.ndarray
    online_q: np.ndarray
    errors: np.ndarray  # δ
    pulls: np.ndarray  # weight × the loss's slope at δ
    loss: Loss
    largest_loss: float

    @classmethod
    def empty(cls, size: int, n_outputs: int, code: np.ndarray, loss: Loss, largest_loss: float) -> Batch:
        (outputs, next_outputs), floats = np.zeros((2, size), np.int64), np.zeros((4, size))
        given = outputs, floats[0], floats[1], np.ones(size), next_outputs, np.ones((size, n_outputs), bool)
        codes = np.zeros((2, size if size * len(code) <= _MOST_KEPT_CODE_NUMBERS else 1, len(code)), code.dtype)
        q = np.zeros((3, size, n_outputs))
        return cls(*given, codes[0], codes[1], q[0], q[1], q[2], floats[2], floats[3], loss, largest_loss)

    def recall(self, values: Values, codes: np.ndarray, inputs: np.ndarray, row: int) -> int:
        """The place in `codes` that holds this row's code."""
        if len(codes) == len(self.errors):
            return row
        values.encode(inputs[row], codes[0])
        return 0

    def find_errors(self, target: WholeTarget, size: int, epsilon: float, unit: float) -> float:
        """δ = (return + discount × bootstrap − q̂) / unit. Returns the mean loss."""
        total = 0.0
        for row in range(size):
            goal = self.returns[row]
            if self.discounts[row]:
                q, allowed, online_q = self.next_q[row], self.next_allowed[row], self.online_q[row]
                situation = Situation(NOW, 0, self.errors[:0], q, allowed, epsilon, False, online_q)
                goal += self.discounts[row] * target.bootstrap(situation, self.next_outputs[row])
            error = self.errors[row] = (goal - self.q[row, np.uint64(self.outputs[row])]) / unit
            clipped = min(max(error, -self.loss.clip), self.loss.clip)
            self.pulls[row] = self.weights[row] * (self.loss.factor * clipped)
            total += self.pulls[row] * (error - clipped / 2)
        return total / size


class BatchOptimizer(Protocol):
    def step_batch(self, values: Any, batch: Batch, draw: Draw) -> bool:
        """Take the mean step of the batch's `pulls`. Returns False, with no step, if its own state has diverged."""


@jit_helper
def batch_update(
    values: Values, frozen: Values, target: WholeTarget, optimizer: BatchOptimizer, batch: Batch, draw: Draw
) -> float:
    """Move `values` towards targets that bootstrap from `frozen`. Returns the loss, or ∞ and no step on divergence."""
    size, bootstraps = draw.size, batch.discounts[: draw.size]
    frozen.forward(draw.next_inputs, batch.next_codes, bootstraps, batch.next_q[:size], False)
    if target.reads_online_values():
        values.forward(draw.next_inputs, batch.next_codes, bootstraps, batch.online_q[:size], False)
    values.forward(draw.inputs, batch.codes, bootstraps, batch.q[:size], True)
    loss = batch.find_errors(target, size, draw.epsilon, values.unit())
    return loss if loss <= batch.largest_loss and optimizer.step_batch(values, batch, draw) else math.inf
