"""DQN on linear features: plain SGD, with the features' own step scales."""

import math
from typing import Any

import numpy as np

from sb3_fa.backends.base import Backend, clipping_factor
from sb3_fa.policies.linear import FeaturePolicy


class LinearBackend(Backend):
    def __init__(self, online: FeaturePolicy, target: FeaturePolicy) -> None:
        super().__init__(online, target)
        self._online, self._target = online, target

    def set_learning_rate(self, learning_rate: float) -> None:
        self._learning_rate = learning_rate

    def values(self, observations: Any) -> np.ndarray:
        return self._online.evaluate(self._online.layout.rows_of(observations))

    def target_values(self, observations: Any) -> np.ndarray:
        return self._target.evaluate(self._online.layout.rows_of(observations))

    def estimates(self, observations: Any) -> np.ndarray:
        self._rows = self._online.layout.rows_of(observations)
        return self._online.evaluate(self._rows)

    def differentiate(self, slopes: np.ndarray) -> None:
        gradients = self._online.gradients(self._rows, slopes)
        if self._online.is_sparse:
            self._touched, places = np.unique(gradients.indices, return_inverse=True)
            self._gradient = np.bincount(places, gradients.data)
        else:
            self._touched, self._gradient = np.arange(gradients.shape[1]), gradients.sum(axis=0)

    def step(self, max_norm: float = math.inf) -> None:
        policy, touched, gradient = self._online, self._touched, self._gradient
        step_size = self._learning_rate * clipping_factor(float(np.linalg.norm(gradient)), max_norm)
        policy.flat_weights[touched] -= step_size * policy.step_scales[touched % policy.n_features] * gradient
