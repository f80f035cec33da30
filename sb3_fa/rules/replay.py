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
