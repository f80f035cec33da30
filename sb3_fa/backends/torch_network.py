"""Any torch network, with any optimiser, on any device."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th

from sb3_fa.backends.base import NetworkBackend, clipping_factor
from sb3_fa.backends.convolutions import ImageNetwork
from sb3_fa.data.transitions import map_parts
from sb3_fa.policies.network import MlpPolicy


class TorchBackend(NetworkBackend):
    def __init__(self, policy: Any, online: Any, target: Any, is_online: bool = False) -> None:
        super().__init__(policy, target, is_online)
        self._device, self._parameters = policy.device, list(policy.parameters())
        self._online, self._target = self._caller(online), self._caller(target)
        # Switching modes takes as long as a small forward pass. These layers have but one, as do the on-line rules.
        self._has_modes = not (is_online or isinstance(self._online, ImageNetwork))

    def is_current(self, policy: Any) -> bool:
        return super().is_current(policy) and policy.device == self._device

    def _caller(self, network: Any) -> Callable[[Any], th.Tensor]:
        if isinstance(network, MlpPolicy):
            return lambda batch: network.outputs(self._codes(batch))
        if ImageNetwork.suits(network):
            return ImageNetwork(network)
        return lambda batch: network(map_parts(lambda part: th.as_tensor(part, device=self._device), batch))

    def _set_mode(self, is_training: bool) -> None:
        if self._has_modes and self._policy.training != is_training:
            self._policy.set_training_mode(is_training)

    def values(self, observations: Any) -> np.ndarray:
        self._set_mode(False)
        with th.no_grad():
            return self._online(observations).cpu().numpy()

    def target_values(self, observations: Any) -> np.ndarray:
        with th.no_grad():
            return self._target(observations).cpu().numpy()

    def estimates(self, observations: Any) -> np.ndarray:
        self._set_mode(True)
        with th.enable_grad():
            self._estimates = self._online(observations)
        return self._estimates.detach().cpu().numpy()

    def differentiate(self, slopes: np.ndarray) -> None:
        # A trace also reads the gradients of what the optimiser leaves out.
        (self._policy if self._is_online else self._policy.optimizer).zero_grad()
        self._estimates.backward(th.as_tensor(slopes).to(self._estimates))

    def gradient(self) -> np.ndarray:
        parts = [(th.zeros_like(p) if p.grad is None else p.grad).ravel() for p in self._parameters]
        return th.cat(parts).cpu().numpy()

    def set_gradient(self, gradient: np.ndarray) -> None:
        parts = th.as_tensor(gradient, device=self._device).split([p.numel() for p in self._parameters])
        for parameter, part in zip(self._parameters, parts, strict=True):
            if parameter.requires_grad:
                parameter.grad = th.empty_like(parameter).copy_(part.view(parameter.shape))

    def step(self, max_norm: float = math.inf) -> None:
        optimizer = self._policy.optimizer
        if max_norm < math.inf and self._device.type != "cpu":
            th.nn.utils.clip_grad_norm_(self._parameters, max_norm)
        elif max_norm < math.inf:
            # Dot products are several times faster than torch's norm, and most gradients need no scaling.
            gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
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
