"""What a back end does."""

import contextlib
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from stable_baselines3.common.utils import update_learning_rate
from torch import nn

from sb3_fa.jit import jit_helper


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
        """The online values, for the next `descend`."""

    @abstractmethod
    def descend(self, slopes: np.ndarray, max_norm: float) -> None:
        """Take an optimiser step, given the loss's derivative by each of the latest estimates."""

    def updating(self, batch_size: int) -> contextlib.AbstractContextManager:
        """The context for a series of updates."""
        return contextlib.nullcontext()


@jit_helper
def clipping_factor(norm: float, max_norm: float) -> float:
    """What torch's `clip_grad_norm_` multiplies a gradient by."""
    return min(max_norm / (norm + 1e-6), 1.0)


def has_hooks(modules: list[nn.Module]) -> bool:
    """Whether a user's code would be left out by not calling these modules."""
    for module in modules:
        own = vars(module)
        if own["_forward_hooks"] or own["_forward_pre_hooks"] or own["_backward_hooks"] or "forward" in own:
            return True
    return False
