"""Optimizers: how an error and a direction change the weights."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from sb3_fa.jit import jit_helper, jit_methods
from sb3_fa.rules.batch import Batch, Draw
from sb3_fa.rules.traces import Trace
from sb3_fa.rules.values import BatchValues, Direction, LinearValues, Optimizer, Values

_PEAK_DECAY, _LEAST_PEAK = np.float32(0.99995), np.float32(1e-8)


class Descent(Protocol):
    """An optimizer as the rules call it: along the gradient of one estimate, or along a trace that holds it."""

    def nudge(self, values: Values, x: np.ndarray, output: int, step_size: float, error: float) -> None: ...

    def follow(
        self, values: Values, trace: Trace, env: int, x: np.ndarray, output: int, step_size: float, error: float
    ) -> float:
        """Returns the step size of the plain step that is left for the trace to take as it decays."""


def jit_optimizer[Class: type](cls: Class) -> Class:
    """`jit_methods` for an `Optimizer`, whose `step` may use NumPy freely."""
    return jit_methods(cls, allocates=True)


@jit_helper
def clipping_factor(norm: float, max_norm: float) -> float:
    """What torch's `clip_grad_norm_` multiplies a gradient by."""
    return min(1.0, max_norm / (norm + 1e-6))


@jit_methods
class Sgd(NamedTuple):
    """w += α δ z, in the pass that the rule makes anyway. A network's torch optimiser may make more of it."""

    max_norm: float = math.inf  # of a batch's gradient

    def nudge(self, values: Values, x: np.ndarray, output: int, step_size: float, error: float) -> None:
        values.nudge(x, output, step_size, error)

    def follow(
        self, values: Values, trace: Trace, env: int, x: np.ndarray, output: int, step_size: float, error: float
    ) -> float:
        return step_size

    def step_batch(self, values: BatchValues, batch: Batch, draw: Draw) -> bool:
        values.backward(draw.inputs, batch.codes, batch.outputs[: draw.size], batch.pulls[: draw.size])
        values.descend(draw.step_size, self.max_norm)
        return True


@jit_helper
def _nudge_by_trace(
    descent: Listed | Bounded, values: Values, x: np.ndarray, output: int, step_size: float, error: float
) -> None:
    descent.scratch.mark(values, 0, x, output, 1.0)
    descent.follow(values, descent.scratch, 0, x, output, step_size, error)
    descent.scratch.apply(values, 0, 0.0, 0.0, 0.0)


@jit_methods
class Bounded(NamedTuple):
    """m = max(βm, |δz|);  w += α δz / m, for each weight by itself. So none moves by more than α, in any units."""

    scratch: Trace  # of one env
    peaks: np.ndarray  # m

    def nudge(self, values: Values, x: np.ndarray, output: int, step_size: float, error: float) -> None:
        _nudge_by_trace(self, values, x, output, step_size, error)

    def follow(
        self, values: Values, trace: Trace, env: int, x: np.ndarray, output: int, step_size: float, error: float
    ) -> float:
        addresses, amounts = trace.entries(env)
        values.step_by(self, Direction(addresses, amounts, amounts[:0]), error, step_size)
        return 0.0

    def step(self, weights: np.ndarray, direction: Direction, error: float, step_size: float) -> None:
        """For a dense trace."""
        amounts, peaks = direction.amounts, self.peaks
        for i in range(len(peaks)):
            change = np.float32(error) * amounts[i]
            peaks[i] = peak = max(_PEAK_DECAY * peaks[i], abs(change), _LEAST_PEAK)
            weights[i] += np.float32(step_size) * change / peak


@jit_methods
class Listed(NamedTuple):
    """Any `Optimizer`, which is given the direction as lists."""

    optimizer: Optimizer
    scratch: Trace  # of one env
    gradient: np.ndarray  # scratch, as long as the weights

    def nudge(self, values: Values, x: np.ndarray, output: int, step_size: float, error: float) -> None:
        _nudge_by_trace(self, values, x, output, step_size, error)

    def follow(
        self, values: Values, trace: Trace, env: int, x: np.ndarray, output: int, step_size: float, error: float
    ) -> float:
        values.step_by(self.optimizer, trace.direction(values, env, x, output, self.gradient), error, step_size)
        return 0.0


@jit_methods
class SummedSgd(NamedTuple):
    """`Sgd.step_batch` for linear values. The gradient is summed in a trace, so that a sparse one stays sparse."""

    max_norm: float
    sums: Trace
    unscaled: LinearValues  # the same features, with step scales of 1
    step_scales: np.ndarray  # one per feature, or one for all

    def step_batch(self, values: LinearValues, batch: Batch, draw: Draw) -> bool:
        for row in range(draw.size):
            x = batch.codes[batch.recall(values, batch.codes, draw.inputs, row)]
            self.sums.mark(self.unscaled, 0, x, batch.outputs[row], batch.pulls[row] / draw.size)
        (addresses, amounts), squared_norm = self.sums.entries(0), 0.0
        for amount in amounts:
            squared_norm += amount * amount
        step_size, scales = draw.step_size * clipping_factor(math.sqrt(squared_norm), self.max_norm), self.step_scales
        for k in range(len(amounts)):
            values.weights[addresses[k]] += step_size * scales[addresses[k] % len(scales)] * amounts[k]
        self.sums.apply(values, 0, 0.0, 0.0, 0.0)
        return True
