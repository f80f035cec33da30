"""A plain ReLU network with Adam or SGD, compiled over BLAS. It works on the memory of torch's own tensors."""

import contextlib
import functools
import itertools
import math
import threading
from typing import Any

import numpy as np
import threadpoolctl
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn.policies import QNetwork
from torch import nn

from sb3_fa.backends import mlp_kernels
from sb3_fa.backends.base import NetworkBackend, clipping_factor, has_hooks
from sb3_fa.jit import specialise
from sb3_fa.policies.deep import Dueling
from sb3_fa.policies.network import MlpPolicy

# Between these numbers of multiplications, BLAS starts threads that cost more than they save.
_TOO_SMALL_FOR_THREADS = range(2**18, 2**25)
#: The optimisers that are compiled, and their options that are not.
_UNCOMPILED_OPTIONS = {
    th.optim.Adam: ("weight_decay", "amsgrad", "maximize", "differentiable"),
    th.optim.SGD: ("weight_decay", "momentum", "maximize", "differentiable"),
}


class _Pass:
    """One use of a network, with its layers' outputs."""

    def __init__(self, network: Any) -> None:
        layers = [layer for layer in network.q_net if type(layer) is nn.Linear]
        self.weights = tuple(layer.weight.detach().numpy() for layer in layers)
        self._biases = tuple(layer.bias.detach().numpy() for layer in layers)
        self.inputs, self.outputs = self.weights[0][:0], self.weights
        parts = self.inputs, self.weights, self._biases, self.outputs
        self._forward = specialise(mlp_kernels.forward, *parts, allocates=True)
        self._n_rows = -1

    def __call__(self, observations: Any) -> np.ndarray:
        n_rows = len(observations)
        if n_rows != self._n_rows:
            self._n_rows, self.outputs = n_rows, tuple(np.empty((n_rows, len(b)), np.float32) for b in self._biases)
        self.inputs = np.ascontiguousarray(observations, np.float32).reshape(n_rows, self.weights[0].shape[1])
        self._forward(self.inputs, self.weights, self._biases, self.outputs)
        return self.outputs[-1]


class MlpBackend(NetworkBackend):
    def __init__(self, policy: Any, online: Any, target: Any, is_online: bool = False) -> None:
        super().__init__(policy, target, is_online)
        self._reads_codes, online, target = isinstance(online, MlpPolicy), _q_network(online), _q_network(target)
        self._network, self._lock = online, threading.Lock()
        self._parameters = list(online.parameters())
        self._tensors = [*self._parameters, *target.parameters()]
        self._acting, self._learning, self._target = _Pass(online), _Pass(online), _Pass(target)
        space = online.observation_space
        self._is_raw = isinstance(space, spaces.Box) and not is_image_space(space)
        #: A dueling head is a fixed matrix on the last layer's outputs.
        self._mixing = online.q_net[-1](th.eye(len(self._acting.weights[-1]))).numpy() if _is_dueling(online) else None
        self._backward: Any = None
        self._found = self._fingerprint()

    @staticmethod
    def suits(policy: Any, online: Any, target: Any) -> bool:
        online, target = _q_network(online), _q_network(target)
        return _is_plain(online) and _is_plain(target) and _steps_plainly(policy.optimizer, list(online.parameters()))

    def _fingerprint(self) -> tuple[Any, ...]:
        optimizer = self._policy.optimizer
        return id(optimizer), id(optimizer.state), [tensor.data_ptr() for tensor in self._tensors]

    def is_current(self, policy: Any) -> bool:
        is_same = super().is_current(policy) and self._fingerprint() == self._found
        return is_same and _steps_plainly(policy.optimizer, self._parameters)

    def _values(self, network: _Pass, observations: Any) -> np.ndarray:
        if self._reads_codes:
            observations = self._codes(observations)
            if not self._is_raw:
                observations = observations.reshape(len(observations), *self._network.observation_space.shape)
        if not self._is_raw:
            observations = self._network.extract_features(th.as_tensor(observations), self._network.features_extractor)
        return network(observations).copy() if self._mixing is None else network(observations) @ self._mixing

    def values(self, observations: Any) -> np.ndarray:
        with self._lock:  # a server may predict from several threads
            return self._values(self._acting, observations)

    def target_values(self, observations: Any) -> np.ndarray:
        return self._values(self._target, observations)

    def estimates(self, observations: Any) -> np.ndarray:
        return self._values(self._learning, observations)

    def updating(self, batch_size: int) -> contextlib.AbstractContextManager:
        is_small = batch_size * max(weight.size for weight in self._learning.weights) in _TOO_SMALL_FOR_THREADS
        return _blas().limit(limits=1) if is_small else contextlib.nullcontext()

    def _bind_optimizer(self) -> None:
        """Give the parameters their gradients, which lie end to end in one vector."""
        parameters, weights = self._parameters, self._learning.weights
        ends = np.cumsum([parameter.numel() for parameter in parameters])
        self._gradient, self._settings = np.zeros(ends[-1], np.float32), np.zeros(6, np.float32)
        gradients = [part.reshape(p.shape) for p, part in zip(parameters, np.split(self._gradient, ends), strict=False)]
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = th.from_numpy(gradient)
        self._counts: list[np.ndarray] = []
        tensors = ((p.detach(), p.grad, *self._moments(p)) for p in parameters)
        arrays = tuple(tuple(tensor.numpy().ravel() for tensor in group) for group in tensors), self._settings
        self._watch(self._policy.optimizer.state)
        step = specialise(mlp_kernels.adam if self._counts else mlp_kernels.sgd, *arrays, allocates=True)
        self._step = functools.partial(step, *arrays)
        self._parts = weights, tuple(gradients[::2]), tuple(gradients[1::2])
        self._backward = specialise(mlp_kernels.backward, weights[0], weights[0], weights, *self._parts, allocates=True)

    def _moments(self, parameter: th.Tensor) -> list[th.Tensor]:
        """Give Adam the state that its own first step would. SGD has none."""
        if type(self._policy.optimizer) is th.optim.SGD:
            return []
        state, names = self._policy.optimizer.state[parameter], ("exp_avg", "exp_avg_sq")
        state["step"] = state.get("step", th.tensor(0.0)).cpu()  # loading leaves it wherever the file was read to
        self._counts.append(state["step"].numpy())
        for name in names:
            state[name] = state.get(name, th.zeros_like(parameter)).reshape(parameter.shape).float().contiguous()
        self._watch(state)
        return [state[name] for name in names]

    def differentiate(self, slopes: np.ndarray) -> None:
        if self._backward is None:
            self._bind_optimizer()
        inputs, outputs = self._learning.inputs, self._learning.outputs
        slopes = np.ascontiguousarray(slopes if self._mixing is None else slopes @ self._mixing.T, np.float32)
        self._squared_norm = self._backward(slopes.reshape(outputs[-1].shape), inputs, outputs, *self._parts)

    def gradient(self) -> np.ndarray:
        return self._gradient

    def set_gradient(self, gradient: np.ndarray) -> None:
        self._gradient[:] = gradient

    def step(self, max_norm: float = math.inf) -> None:
        group, factor = self._policy.optimizer.param_groups[0], clipping_factor(math.sqrt(self._squared_norm), max_norm)
        if self._counts:
            count, (first, second) = float(self._counts[0]) + 1, group["betas"]
            corrected = float(group["lr"]) / (1 - first**count), 1 - first, 1 - second, (1 - second**count) ** -0.5
            self._settings[:] = factor, *corrected, group["eps"]
            for counter in self._counts:
                counter[()] = count
        else:
            self._settings[0], self._settings[1] = factor, group["lr"]
        self._step()


@functools.cache
def _blas() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _steps_plainly(optimizer: Any, parameters: list[th.Tensor]) -> bool:
    if type(optimizer) not in _UNCOMPILED_OPTIONS or len(optimizer.param_groups) != 1:
        return False
    group = optimizer.param_groups[0]
    return (
        not any(map(group.get, _UNCOMPILED_OPTIONS[type(optimizer)]))
        and not (optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)
        and list(map(id, group["params"])) == list(map(id, parameters))
        and all(parameter.requires_grad and not parameter._backward_hooks for parameter in parameters)
    )


def _q_network(network: Any) -> Any:
    """SB3's network within one of our policies, unless a subclass computes its outputs in another way."""
    return network.q_net if isinstance(network, MlpPolicy) and type(network).outputs is MlpPolicy.outputs else network


def _is_dueling(network: Any) -> bool:
    return type(network.q_net[-1]) is Dueling


def _is_plain(network: Any) -> bool:
    if type(network) is not QNetwork or type(network.features_extractor) is not FlattenExtractor:
        return False
    layers: Any = list(network.q_net)[: -1 if _is_dueling(network) else None]
    return (
        [type(layer) for layer in layers] == [nn.Linear, nn.ReLU] * (len(layers) // 2) + [nn.Linear]
        and [id(p) for layer in layers[::2] for p in (layer.weight, layer.bias)] == list(map(id, network.parameters()))
        and all(layer.bias.shape == layer.weight.shape[:1] for layer in layers[::2])
        and all(after.weight.shape[1:] == before.bias.shape for before, after in itertools.pairwise(layers[::2]))
        and all(p.dtype == th.float32 and p.device.type == "cpu" and p.is_contiguous() for p in network.parameters())
        and not has_hooks(list(network.modules()))
    )
