"""The step of torch's Adam or SGD, on flat arrays."""

import math
from typing import NamedTuple

import numpy as np

from sb3_fa.jit import address_of, jit_methods
from sb3_fa.linking import call_at
from sb3_fa.rules.networks.lanes import product_sum
from sb3_fa.rules.optimizers import clipping_factor

#: Moments and traces decay into subnormal numbers, which are slow. Below this they count as 0.
TINY = np.float32(1e-30)


@jit_methods
class Adam(NamedTuple):
    """Torch's state. With no `counts`, the optimiser is plain SGD."""

    moments: np.ndarray  # (2, n_weights)
    counts: np.ndarray  # the steps so far, once for each of torch's parameters
    betas: tuple[float, float]
    epsilon: float
    address: int = 0  # of the machine code of its step

    @classmethod
    def around(cls, moments: np.ndarray, counts: np.ndarray, betas: tuple[float, float], epsilon: float) -> Adam:
        adam = cls(moments, counts, betas, epsilon)
        return adam._replace(address=address_of(_descend, counts, counts, adam, 0.0, 0.0))

    def descend(self, weights: np.ndarray, gradient: np.ndarray, step_size: float, max_norm: float) -> None:
        """Clip the gradient, and step against it."""
        call_at(self.address, (weights, gradient, self, np.float64(step_size), np.float64(max_norm)))


def _descend(weights: np.ndarray, gradient: np.ndarray, adam: Adam, step_size: float, max_norm: float) -> None:
    if max_norm < math.inf:
        norm = math.sqrt(product_sum((gradient, gradient, 0, len(gradient))))
        factor = np.float32(clipping_factor(norm, max_norm))
        for i in range(len(gradient) if factor < 1 else 0):
            gradient[i] *= factor
    if not len(adam.counts):
        for i in range(len(weights)):
            weights[i] -= np.float32(step_size) * gradient[i]
        return
    count, (first, second), means, squares = adam.counts[0] + 1.0, adam.betas, adam.moments[0], adam.moments[1]
    adam.counts.fill(count)
    rate, correction = np.float32(step_size / (1 - first**count)), np.float32((1 - second**count) ** -0.5)
    mean_share, square_share, epsilon = np.float32(1 - first), np.float32(1 - second), np.float32(adam.epsilon)
    for i in range(len(weights)):
        slope = gradient[i]
        mean = means[i] + mean_share * (slope - means[i])
        square = squares[i] + square_share * (slope * slope - squares[i])
        means[i] = mean if abs(mean) > TINY else np.float32(0.0)
        squares[i] = square if square > TINY else np.float32(0.0)
        weights[i] -= rate * mean / (np.sqrt(square) * correction + epsilon)
