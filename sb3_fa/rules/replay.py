"""Mini-batch updates of state values over fixed data."""

from typing import NamedTuple

import numpy as np

from sb3_fa.jit import jit_leaf
from sb3_fa.rules.corrections import UNCORRECTED, Correction, Pair
from sb3_fa.rules.values import Values


class Targets(NamedTuple):
    """Step t's target is `returns[t] + discounts[t] × v̂(next observation of step lasts[t])`, weighted by a ratio."""

    returns: np.ndarray
    discounts: np.ndarray
    lasts: np.ndarray
    ratios: np.ndarray


@jit_leaf
def extend_targets(
    returns: np.ndarray,
    discounts: np.ndarray,
    lasts: np.ndarray,
    ratios: np.ndarray,
    ends: np.ndarray,
    lengths: np.ndarray,
) -> None:
    """Turn one-step `Targets` into ones of `lengths[t]` steps, or of the rest of the episode, in place."""
    first = 0
    for end in range(len(ends)):
        if ends[end] or end == len(ends) - 1:
            # From `tail` on, every target reaches the end, so each builds on the next in one backward pass.
            tail = end
            while tail > first and lengths[tail - 1] > end - tail + 1:
                tail -= 1
            for t in range(first, tail):
                for later in range(t + 1, t + min(lengths[t], end - t + 1)):
                    returns[t] += discounts[t] * returns[later]
                    discounts[t], lasts[t], ratios[t] = (
                        discounts[t] * discounts[later],
                        later,
                        ratios[t] * ratios[later],
                    )
            for t in range(end - 1, tail - 1, -1):
                returns[t] += discounts[t] * returns[t + 1]
                discounts[t], lasts[t], ratios[t] = discounts[t] * discounts[t + 1], end, ratios[t] * ratios[t + 1]
            first = end + 1


def replay(
    values: Values,
    correction: Correction,
    inputs: np.ndarray,
    next_inputs: np.ndarray,
    codes: np.ndarray,
    errors: np.ndarray,
    targets: Targets,
    order: np.ndarray,
    step_size: float,
    largest_error: float,
) -> bool:
    """Make the mean update of each batch of `len(errors)` steps in `order`. Returns False on divergence.

    `codes` is scratch for pairs of codes. If it has less room than a batch, the steps are encoded twice.
    """
    keeps_codes = len(codes) >= len(errors)
    for first in range(0, len(order), len(errors)):
        batch = order[first : first + len(errors)]
        for i in range(len(batch)):
            t, x, next_x = batch[i], codes[i * keeps_codes, 0], codes[i * keeps_codes, 1]
            values.encode(inputs[t], x)
            target = targets.returns[t]
            if targets.discounts[t]:
                values.encode(next_inputs[targets.lasts[t]], next_x)
                target += targets.discounts[t] * values.estimate(next_x, 0)
            errors[i, 0] = targets.ratios[t] * (target - values.estimate(x, 0))
            errors[i, 1] = correction.expected_error(x, 0)
            if not abs(errors[i, 0]) + abs(errors[i, 1]) <= largest_error:
                return False
        correction.regularise(step_size)
        for i in range(len(batch)):
            t, x, next_x = batch[i], codes[i * keeps_codes, 0], codes[i * keeps_codes, 1]
            if not keeps_codes:
                values.encode(inputs[t], x)
                if correction.kind != UNCORRECTED:
                    values.encode(next_inputs[targets.lasts[t]], next_x)
            pair = Pair(x, 0, next_x, 0, targets.discounts[t], targets.ratios[t])
            correction.apply(values, pair, errors[i, 0], errors[i, 1], step_size, 1.0 / len(batch))
    return True
