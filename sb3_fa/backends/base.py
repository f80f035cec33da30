"""What a back end does."""

import contextlib
import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from stable_baselines3.common.utils import update_learning_rate
from torch import nn


class Backend(ABC):
    """Observations come in batches, as a VecEnv or a replay buffer gives them. Values are (batch, n_actions)."""

    def __init__(self, policy: Any, target: Any) -> None:
        self._policy, self._modules = policy, list(dict.fromkeys([*policy.modules(), *target.modules()]))
        self._has_hooks = has_hooks(self._modules)
        #: What must stay as it is: a dict, a key in it, and the object found there.
        self._watched: list[tuple[dict, Any, Any]] = []
        for module in self._modules:
            self._watch(module._modules)
            self._watch(module._parameters)

    def _watch(self, entries: dict) -> None:
        self._watched += [(entries, key, value) for key, value in entries.items()]

    def is_current(self, policy: Any) -> bool:
        """Whether a model's policy is still the one that this back end found, with the same parts."""
        for entries, key, value in self._watched:
            if entries.get(key) is not value:
                return False
        return policy is self._policy and has_hooks(self._modules) == self._has_hooks

    def set_learning_rate(self, learning_rate: float) -> None:
        update_learning_rate(self._policy.optimizer, learning_rate)

    @abstractmethod
    def values(self, observations: Any) -> np.ndarray:
        """The online values, as for acting."""

    @abstractmethod
    def target_values(self, observations: Any) -> np.ndarray: ...

    @abstractmethod
    def estimates(self, observations: Any) -> np.ndarray:
        """The online values, for the next `differentiate`."""

    @abstractmethod
    def differentiate(self, slopes: np.ndarray) -> None:
        """Work out the gradient, given the loss's derivative by each of the latest estimates."""

    @abstractmethod
    def step(self, max_norm: float = math.inf) -> None:
        """Clip the gradient, and take an optimiser step against it."""

    def updating(self, batch_size: int) -> contextlib.AbstractContextManager:
        """The context for a series of updates."""
        return contextlib.nullcontext()


class NetworkBackend(Backend):
    """For a torch network. With `is_online`, it serves the on-line rules: an `MlpPolicy` is given its codes."""

    def __init__(self, policy: Any, target: Any, is_online: bool) -> None:
        super().__init__(policy, target)
        self._is_online = is_online

    def _codes(self, observations: Any) -> np.ndarray:
        return observations if self._is_online else self._policy.encode(self._policy.layout.rows_of(observations))

    @abstractmethod
    def gradient(self) -> np.ndarray:
        """Of all the parameters, as one vector. It is valid until the next `differentiate`."""

    @abstractmethod
    def set_gradient(self, gradient: np.ndarray) -> None: ...


def clipping_factor(norm: float, max_norm: float) -> float:
    """What torch's `clip_grad_norm_` multiplies a gradient by."""
    return min(1.0, max_norm / (norm + 1e-6))


def has_hooks(modules: list[nn.Module]) -> bool:
    """Whether a user's code would be left out by not calling these modules."""
    for module in modules:
        own = vars(module)
        if own["_forward_hooks"] or own["_forward_pre_hooks"] or own["_backward_hooks"] or "forward" in own:
            return True
    return False
