"""Any torch network, with any optimiser, on any device."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_fa.backends.base import NetworkValues
from sb3_fa.backends.convolutions import ImageNetwork
from sb3_fa.data.transitions import map_parts
from sb3_fa.policies.network import MlpPolicy
from sb3_fa.rules.optimizers import clipping_factor


class TorchValues(NetworkValues):
    def __init__(self, network: BasePolicy, owner: BasePolicy | None, switches_modes: bool) -> None:
        super().__init__(network, owner)
        self._device, self._owned = network.device, list((owner or network).parameters())
        self._call: Callable[[Any], th.Tensor] = network.outputs if isinstance(network, MlpPolicy) else self._call_sb3
        # Switching modes takes as long as a small forward pass, and these layers have but one.
        if ImageNetwork.suits(network):
            self._call, switches_modes = ImageNetwork(network), False
        self._switches_modes = switches_modes
        if switches_modes:
            self._most_rows = math.inf  # batch statistics are of the whole batch

    def is_current(self) -> bool:
        return super().is_current() and self._network.device == self._device

    def _call_sb3(self, observations: VecEnvObs) -> th.Tensor:
        return self._network(map_parts(lambda part: th.as_tensor(part, device=self._device), observations))

    def evaluate(self, inputs: VecEnvObs, learns: bool = False) -> np.ndarray:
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
        self._estimates.backward(th.as_tensor(slopes).to(self._estimates))

    def _gradient(self) -> np.ndarray:
        parts = [(th.zeros_like(p) if p.grad is None else p.grad).ravel() for p in self._parameters]
        return th.cat(parts).cpu().numpy()

    def _set_gradient(self, gradient: np.ndarray) -> None:
        parts = self._by_parameter(th.as_tensor(gradient, device=self._device))
        for parameter, part in zip(self._parameters, parts, strict=True):
            if parameter.requires_grad:
                parameter.grad = th.empty_like(parameter).copy_(part)

    def _step(self, max_norm: float) -> None:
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
