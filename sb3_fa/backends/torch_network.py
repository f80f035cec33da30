"""Any torch network, with any optimiser, on any device, as `Values` that run in the interpreter."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import update_learning_rate
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_fa.backends.convolutions import ImageNetwork
from sb3_fa.data.transitions import map_parts
from sb3_fa.jit import specialise
from sb3_fa.policies.compiled import ROWS_PER_PASS
from sb3_fa.policies.network import MlpPolicy
from sb3_fa.policies.scaling import units_of
from sb3_fa.rules.networks.units import UNIT
from sb3_fa.rules.optimizers import clipping_factor
from sb3_fa.rules.values import Direction, Optimizer


class TorchValues:
    """The inputs are a batch of codes for one of our policies, and a batch of observations for one of SB3's.

    :param switches_modes: put the owner in training mode to learn, as SB3 does.
    """

    def __init__(self, network: Any, owner: Any, switches_modes: bool) -> None:
        self._network, self._owner, self._parameters = network, owner, list(network.parameters())
        self.n_outputs = int(network.n_outputs if hasattr(network, "n_outputs") else network.action_space.n)
        self._device, self._owned = network.device, list((owner or network).parameters())
        self._call: Callable[[Any], th.Tensor] = network.outputs if isinstance(network, MlpPolicy) else self._call_sb3
        # Switching modes takes as long as a small forward pass, and these layers have but one.
        if ImageNetwork.suits(network):
            self._call, switches_modes = ImageNetwork(network), False
        self._switches_modes, self._rewards = switches_modes, units_of(network).rewards
        # A longer batch goes through twice, in parts. But batch statistics are of the whole batch.
        self._most_rows = math.inf if switches_modes else ROWS_PER_PASS

    def unit(self) -> float:
        return self._rewards.item(UNIT)

    def _call_sb3(self, observations: VecEnvObs) -> th.Tensor:
        return self._network(map_parts(lambda part: th.as_tensor(part, device=self._device), observations))

    def evaluate(self, inputs: VecEnvObs, learns: bool = False) -> np.ndarray:
        """All outputs of a batch. If it `learns`, the pass is kept for `_differentiate`."""
        if self._switches_modes and self._owner.training != learns:
            self._owner.set_training_mode(learns)
        with th.set_grad_enabled(learns):
            outputs = self._call(inputs)
        if learns:
            self._estimates = outputs
        return outputs.detach().cpu().numpy()

    def _differentiate(self, slopes: np.ndarray) -> None:
        self._owner.optimizer.zero_grad()
        for parameter in self._parameters:  # a trace also reads the gradients of what the optimiser leaves out
            parameter.grad = None
        self._estimates.backward(th.as_tensor(slopes / self.unit()).to(self._estimates))

    def _gradient(self) -> np.ndarray:
        parts = [(th.zeros_like(p) if p.grad is None else p.grad).ravel() for p in self._parameters]
        return th.cat(parts).cpu().numpy()

    def _set_gradient(self, gradient: np.ndarray) -> None:
        parts = self._by_parameter(th.as_tensor(gradient, device=self._device))
        for parameter, part in zip(self._parameters, parts, strict=True):
            if parameter.requires_grad:
                parameter.grad = th.empty_like(parameter).copy_(part)

    def encode(self, observation: np.ndarray, x: np.ndarray) -> None:
        x[:] = self._network.encode(observation)

    def outputs(self, x: np.ndarray, q: np.ndarray) -> None:
        q[:] = self.evaluate(x[None])[0]

    def estimate(self, x: np.ndarray, output: int) -> float:
        return self.evaluate(x[None], learns=True).item(output)

    def nudge(self, x: np.ndarray, output: int, step_size: float, error: float) -> None:
        self._differentiate_one(output, -error / self.unit())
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
        self._set_gradient(vector * float(-error / self.unit()))
        self.descend(step_size)
        vector *= float(decay)

    @th.no_grad()
    def step_by(self, optimizer: Optimizer, direction: Direction, error: float, step_size: float) -> None:
        weights = th.cat([parameter.ravel() for parameter in self._parameters]).cpu().double()
        arguments = optimizer, weights.numpy(), direction, float(error / self.unit()), float(step_size)
        specialise(_step_by, *arguments)(*arguments)
        for parameter, part in zip(self._parameters, self._by_parameter(weights), strict=True):
            if parameter.requires_grad:
                parameter.copy_(part)

    def _by_parameter(self, vector: th.Tensor) -> list[th.Tensor]:
        parts = vector.split([parameter.numel() for parameter in self._parameters])
        return [part.view(parameter.shape) for parameter, part in zip(self._parameters, parts, strict=True)]

    def forward(self, inputs: Any, codes: np.ndarray, wanted: np.ndarray, q: np.ndarray, learns: bool) -> None:
        parts = self._parts_of(inputs)
        if not (learns or np.count_nonzero(wanted)):
            return
        for rows in parts:
            q[rows] = self.evaluate(inputs[rows])
        if not parts:
            q[:] = self.evaluate(inputs, learns)

    def backward(self, inputs: Any, codes: np.ndarray, outputs: np.ndarray, pulls: np.ndarray) -> None:
        slopes = pulls / -len(pulls)
        spread, total = slopes[:, None], np.float32(0.0)
        if self.n_outputs > 1:
            spread = np.zeros((len(outputs), self.n_outputs))
            spread[np.arange(len(outputs)), outputs] = slopes
        if not (parts := self._parts_of(inputs)):
            return self._differentiate(spread)
        for rows in parts:
            self.evaluate(inputs[rows], learns=True)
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
        optimizer = self._owner.optimizer
        if max_norm < math.inf and self._device.type != "cpu":
            th.nn.utils.clip_grad_norm_(self._owned, max_norm)
        elif max_norm < math.inf:
            # Dot products are several times faster than torch's norm, and most gradients need no scaling.
            gradients = [parameter.grad for parameter in self._owned if parameter.grad is not None]
            factor = clipping_factor(math.sqrt(sum(float(g.ravel() @ g.ravel()) for g in gradients)), max_norm)
            for gradient in gradients if factor < 1 else ():
                gradient.mul_(factor)
        # The flag is set for the step alone, so that a checkpoint is the same as SB3's.
        can_fuse = type(optimizer) is th.optim.Adam and self._device.type == "cpu"
        groups = [g for g in optimizer.param_groups if can_fuse and g["fused"] is None and g["foreach"] is None]
        for state in optimizer.state.values() if groups else ():
            # The fused step counts on the parameters' device. The plain one, and loading, may have left it elsewhere.
            if "step" in state and state["step"].device != self._device:
                state["step"] = state["step"].to(self._device)
        try:
            for group in groups:
                group["fused"] = True
            optimizer.step()
        finally:
            for group in groups:
                group["fused"] = None


def _step_by(optimizer: Optimizer, weights: np.ndarray, direction: Direction, error: float, step_size: float) -> None:
    optimizer.step(weights, direction, error, step_size)
