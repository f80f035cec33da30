"""`Values` in terms of a network's passes, which run in the interpreter."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import update_learning_rate
from torch import nn

from sb3_fa.jit import specialise
from sb3_fa.policies.network import ROWS_PER_PASS
from sb3_fa.rules.values import Direction, Optimizer


class NetworkValues(ABC):
    """The inputs are a batch of codes for one of our policies, and a batch of observations for one of SB3's."""

    #: Bounds the memory of the activations. A longer batch goes through twice, in parts.
    _most_rows: float = ROWS_PER_PASS

    def __init__(self, network: Any, owner: Any) -> None:
        self._network, self._owner, self._parameters = network, owner, list(network.parameters())
        self.n_outputs = int(network.n_outputs if hasattr(network, "n_outputs") else network.action_space.n)
        self._modules = list(network.modules())
        self._has_hooks = has_hooks(self._modules)
        #: What must stay as it is: a dict, a key in it, and the object found there.
        self._watched: list[tuple[dict, object, object]] = []
        self._watch({} if owner in (None, network) else owner._modules)
        for module in self._modules:
            self._watch(module._modules)
            self._watch(module._parameters)

    def _watch(self, entries: dict) -> None:
        self._watched += [(entries, key, value) for key, value in entries.items()]

    def is_current(self) -> bool:
        """Whether the network still has the parts that were found. A user's code may have replaced one."""
        for entries, key, value in self._watched:
            if entries.get(key) is not value:
                return False
        return has_hooks(self._modules) == self._has_hooks

    @abstractmethod
    def evaluate(self, inputs: Any, learns: bool = False) -> np.ndarray:
        """All outputs of a batch. If it `learns`, the pass is kept for `_differentiate`."""

    @abstractmethod
    def _differentiate(self, slopes: np.ndarray) -> None:
        """Work out the gradient, given the derivative by each output of the kept pass."""

    @abstractmethod
    def _gradient(self) -> np.ndarray:
        """Of all the parameters, as one vector. It is valid until the next `_differentiate`."""

    @abstractmethod
    def _set_gradient(self, gradient: np.ndarray) -> None: ...

    @abstractmethod
    def _step(self, max_norm: float) -> None: ...

    def encode(self, observation: np.ndarray, x: np.ndarray) -> None:
        x[:] = self._network.encode(observation)

    def outputs(self, x: np.ndarray, q: np.ndarray) -> None:
        q[:] = self.evaluate(x[None])[0]

    def estimate(self, x: np.ndarray, output: int) -> float:
        return self.evaluate(x[None], learns=True).item(output)

    def nudge(self, x: np.ndarray, output: int, step_size: float, error: float) -> None:
        self._differentiate_one(output, -error)
        self.descend(step_size)

    def add_gradient(self, vector: np.ndarray, x: np.ndarray, output: int, amount: float) -> None:
        self._differentiate_one(output, 1.0)
        vector += self._gradient() if amount == 1 else float(amount) * self._gradient()

    def write_gradient(self, vector: np.ndarray, x: np.ndarray, output: int) -> None:
        vector[:] = self._gradient()

    def _differentiate_one(self, output: int, slope: float) -> None:
        slopes = np.zeros((1, self.n_outputs))
        slopes[0, output] = slope
        self._differentiate(slopes)

    def move_along(self, vector: np.ndarray, step_size: float, error: float, decay: float) -> None:
        self._set_gradient(vector * -float(error))
        self.descend(step_size)
        vector *= float(decay)

    @th.no_grad()
    def step_by(self, optimizer: Optimizer, direction: Direction, error: float, step_size: float) -> None:
        weights = th.cat([parameter.ravel() for parameter in self._parameters]).cpu().double()
        arguments = optimizer, weights.numpy(), direction, float(error), float(step_size)
        specialise(_step_by, *arguments)(*arguments)
        for parameter, part in zip(self._parameters, self._by_parameter(weights), strict=True):
            if parameter.requires_grad:
                parameter.copy_(part)

    def _by_parameter(self, vector: th.Tensor) -> list[th.Tensor]:
        parts = vector.split([parameter.numel() for parameter in self._parameters])
        return [part.view(parameter.shape) for parameter, part in zip(self._parameters, parts, strict=True)]

    def forward(self, inputs: Any, codes: np.ndarray, wanted: np.ndarray, q: np.ndarray, learns: bool) -> None:
        parts = self._parts_of(inputs)
        if learns:
            self._inputs = inputs
        elif not np.count_nonzero(wanted):
            return
        for rows in parts:
            q[rows] = self.evaluate(inputs[rows])
        if not parts:
            q[:] = self.evaluate(inputs, learns)

    def backward(self, outputs: np.ndarray, slopes: np.ndarray) -> None:
        spread, total = slopes[:, None], np.float32(0.0)
        if self.n_outputs > 1:
            spread = np.zeros((len(outputs), self.n_outputs))
            spread[np.arange(len(outputs)), outputs] = slopes
        if not (parts := self._parts_of(self._inputs)):
            return self._differentiate(spread)
        for rows in parts:
            self.evaluate(self._inputs[rows], learns=True)
            self._differentiate(spread[rows])
            total = total + self._gradient()
        self._set_gradient(np.asarray(total))

    def _parts_of(self, inputs: object) -> list[slice]:
        if not isinstance(inputs, np.ndarray) or len(inputs) <= self._most_rows:
            return []
        return [slice(first, first + ROWS_PER_PASS) for first in range(0, len(inputs), ROWS_PER_PASS)]

    def descend(self, step_size: float, max_norm: float = math.inf) -> None:
        """With a step size of NaN, the optimiser keeps the rates that it has."""
        if not math.isnan(step_size):
            update_learning_rate(self._owner.optimizer, float(step_size))
        self._step(max_norm)


def _step_by(optimizer: Optimizer, weights: np.ndarray, direction: Direction, error: float, step_size: float) -> None:
    optimizer.step(weights, direction, error, step_size)


def has_hooks(modules: list[nn.Module]) -> bool:
    """Whether a user's code would be left out by not calling these modules."""
    for module in modules:
        own = vars(module)
        if own["_forward_hooks"] or own["_forward_pre_hooks"] or own["_backward_hooks"] or "forward" in own:
            return True
    return False
