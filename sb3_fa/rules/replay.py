"""Replaying fixed data in mini-batches."""

import math
from typing import NamedTuple

import numpy as np

from sb3_fa.jit import jit_leaf, jit_methods
from sb3_fa.rules.batch import Batch, BatchOptimizer, Draw, batch_update
from sb3_fa.rules.targets import WholeTarget
from sb3_fa.rules.values import Values


class Targets(NamedTuple):
    """Step t's target is `returns[t] + discounts[t] × v̂(next observation of step lasts[t])`, weighted by a ratio."""

    returns: np.ndarray
    discounts: np.ndarray
    lasts: np.ndarray
    ratios: np.ndarray


@jit_leaf
def extend_targets(
    returns: np.ndarray, discounts: np.ndarray, lasts: np.ndarray, ratios: np.ndarray, ends: np.ndarray, n_steps: int
) -> None:
    """Turn one-step `Targets` into ones of `n_steps` steps, or of the rest of the episode, in place.

    An episode is cut into blocks of `n_steps`. A target is the rest of its own block, and the start of the next one.
    """
    first = 0
    for end in range(len(ends)):
        if ends[end] or end == len(ends) - 1:
            while first <= end:
                last = first + min(n_steps - 1, end - first)
                for t in range(last - 1, first - 1, -1):
                    returns[t] += discounts[t] * returns[t + 1]
                    discounts[t], lasts[t], ratios[t] = discounts[t] * discounts[t + 1], last, ratios[t] * ratios[t + 1]
                total, discount, ratio, later = 0.0, 1.0, 1.0, last
                for t in range(first + 1, last + 1 if last < end else 0):
                    if later < end:
                        later += 1
                        total += discount * returns[later]
                        discount, ratio = discount * discounts[later], ratio * ratios[later]
                    returns[t] += discounts[t] * total
                    discounts[t], lasts[t], ratios[t] = discounts[t] * discount, later, ratios[t] * ratio
                first = last + 1


@jit_methods
class Log(NamedTuple):
    """The states of a data set, in the form that the values take."""

    inputs: np.ndarray
    next_inputs: np.ndarray
    drawn: np.ndarray  # (2, batch size, n_inputs)

    def sample(self, targets: Targets, steps: np.ndarray, batch: Batch) -> None:
        for row in range(len(steps)):
            t = np.uint64(steps[row])
            batch.returns[row], batch.discounts[row] = targets.returns[t], targets.discounts[t]
            batch.weights[row] = targets.ratios[t]
            for i in range(self.inputs.shape[1]):
                self.drawn[0, row, i] = self.inputs[t, i]
            for i in range(self.inputs.shape[1] if targets.discounts[t] else 0):
                self.drawn[1, row, i] = self.next_inputs[np.uint64(targets.lasts[t]), i]


def replay(
    values: Values,
    target: WholeTarget,
    optimizer: BatchOptimizer,
    batch: Batch,
    log: Log,
    targets: Targets,
    order: np.ndarray,
    step_size: float,
) -> bool:
    """Make an update for each batch of the steps in `order`. Returns False on divergence."""
    for first in range(0, len(order), len(batch.errors)):
        steps = order[first : first + len(batch.errors)]
        log.sample(targets, steps, batch)
        draw = Draw(log.drawn[0, : len(steps)], log.drawn[1, : len(steps)], len(steps), step_size, 0.0)
        if batch_update(values, values, target, optimizer, batch, draw) == math.inf:
            return False
    return True
