"""What a back end does."""

import contextlib
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from torch import nn

from sb3_fa.jit import jit_helper


class Backend(ABC):
    """Observations come in batches, as a VecEnv or a replay buffer gives them. Values are (batch, n_actions)."""

    @abstractmethod
    def values(self, observations: Any) -> np.ndarray:
        """The online values, as for acting."""

    @abstractmethod
    def target_values(self, observations: Any) -> np.ndarray: ...

    @abstractmethod
    def estimates(self, observations: Any) -> np.ndarray:
        """The online values, for the next `descend`."""

    @abstractmethod
    def descend(self, slopes: np.ndarray, learning_rate: float, max_norm: float) -> None:
        """Take an optimiser step, given the loss's derivative by each of the latest estimates."""

    def updating(self, batch_size: int) -> contextlib.AbstractContextManager:
        """The context for a series of updates."""
        return contextlib.nullcontext()

    def is_current(self) -> bool:
        """Whether the policy is still as this back end found it."""
        return True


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
