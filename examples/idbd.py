"""A step size per weight: IDBD (Sutton, 1992) for TD(λ) (Kearney et al., 2018), scaled so that units do not matter."""

from typing import NamedTuple

import numpy as np

from sb3_fa import TDPrediction
from sb3_fa.rules import jit_optimizer


@jit_optimizer
class Idbd(NamedTuple):
    factors: np.ndarray  # e^β: each weight's step over the `learning_rate`
    memory: np.ndarray  # h: its recent changes
    peaks: np.ndarray  # the recent greatest |δ x h|
    meta_rate: float = 0.01

    def step(self, weights, direction, error, step_size):
        for i, z, x in zip(direction.addresses, direction.amounts, direction.gradient):  # noqa: B905
            agreement = error * x * self.memory[i]
            self.peaks[i] = max(abs(agreement), 0.99 * self.peaks[i], 1e-300)
            self.factors[i] *= np.exp(self.meta_rate * agreement / self.peaks[i])
            step = step_size * self.factors[i] * z
            weights[i] += step * error
            self.memory[i] = self.memory[i] * max(1.0 - step * x, 0.0) + step * error


class IdbdTD(TDPrediction):
    def new_optimizer(self, setup):
        return Idbd(setup.per_weight("factors", 1.0), setup.per_weight("memory"), setup.per_weight("peaks"))
