"""A plain ReLU network with Adam or SGD, compiled over BLAS. It works on the memory of torch's own tensors."""

import contextlib
import functools
import itertools
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import threadpoolctl
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn.policies import QNetwork
from torch import nn

from sb3_fa.backends import mlp_kernels
from sb3_fa.backends.base import NetworkValues, has_hooks
from sb3_fa.jit import specialise
from sb3_fa.policies.deep import Dueling
from sb3_fa.policies.network import ROWS_PER_PASS, MlpPolicy
from sb3_fa.rules.optimizers import clipping_factor

# Between these numbers of multiplications, BLAS starts threads that cost more than they save.
_TOO_SMALL_FOR_THREADS = range(2**18, 2**25)
#: The optimisers that are compiled, and their options that are not.
_UNCOMPILED_OPTIONS = {
    th.optim.Adam: ("weight_decay", "amsgrad", "maximize", "differentiable"),
    th.optim.SGD: ("weight_decay", "momentum", "maximize", "differentiable"),
}


class _Pass:
    """One use of a network, with its layers' outputs."""

    def __init__(self, network: QNetwork) -> None:
        layers = [layer for layer in network.q_net if type(layer) is nn.Linear]
        self.weights = tuple(layer.weight.detach().numpy() for layer in layers)
        self._biases = tuple(layer.bias.detach().numpy() for layer in layers)
        self.inputs, self.outputs = self.weights[0][:0], self.weights
        parts = self.inputs, self.weights, self._biases, self.outputs
        self._forward = specialise(mlp_kernels.forward, *parts, allocates=True)
        self._n_rows = -1

    def __call__(self, observations: np.ndarray | th.Tensor) -> np.ndarray:
        n_rows = len(observations)
        if n_rows != self._n_rows:
            self._n_rows, self.outputs = n_rows, tuple(np.empty((n_rows, len(b)), np.float32) for b in self._biases)
        self.inputs = np.ascontiguousarray(observations, np.float32).reshape(n_rows, self.weights[0].shape[1])
        self._forward(self.inputs, self.weights, self._biases, self.outputs)
        return self.outputs[-1]


class MlpValues(NetworkValues):
    def __init__(self, network: nn.Module, owner: BasePolicy | None) -> None:
        super().__init__(network, owner)
        self._q_network, self._lock = _q_network(network), threading.Lock()
        self._acting, self._learning = _Pass(self._q_network), _Pass(self._q_network)
        space, head = self._q_network.observation_space, self._q_network.q_net[-1]
        self._is_raw = isinstance(space, spaces.Box) and not is_image_space(space)
        #: A dueling head is a fixed matrix on the last layer's outputs.
        self._mixing = head(th.eye(len(self._acting.weights[-1]))).numpy() if type(head) is Dueling else None
        self._backward: Callable[..., float] | None = None
        self._found = self._fingerprint()

    @staticmethod
    def suits(network: nn.Module, owner: BasePolicy | None) -> bool:
        return _is_plain(_q_network(network)) and _steps_plainly(owner, list(network.parameters()))

    def _fingerprint(self) -> list[int]:
        optimizer = [id(self._owner.optimizer), id(self._owner.optimizer.state)] if self._owner is not None else []
        return optimizer + [parameter.data_ptr() for parameter in self._parameters]

    def is_current(self) -> bool:
        is_same = super().is_current() and self._fingerprint() == self._found
        return is_same and _steps_plainly(self._owner, self._parameters)

    def evaluate(self, inputs: Any, learns: bool = False) -> np.ndarray:
        if not self._is_raw:
            network = self._q_network
            if network is not self._network:
                inputs = inputs.reshape(len(inputs), *network.observation_space.shape)
            inputs = network.extract_features(th.as_tensor(inputs), network.features_extractor)
        with self._lock:  # a server may predict from several threads
            outputs = (self._learning if learns else self._acting)(inputs)
            return outputs.copy() if self._mixing is None else outputs @ self._mixing

    def limiting_threads(self, batch_size: int) -> contextlib.AbstractContextManager:
        n_products = min(batch_size, ROWS_PER_PASS) * max(weight.size for weight in self._learning.weights)
        is_small = n_products in _TOO_SMALL_FOR_THREADS
        return _blas().limit(limits=1) if is_small else contextlib.nullcontext()

    def _bind_optimizer(self) -> Callable[..., float]:
        """Give the parameters their gradients, which lie end to end in one vector. Returns the backward pass."""
        parameters, weights = self._parameters, self._learning.weights
        flat, self._settings = th.zeros(sum(p.numel() for p in parameters), dtype=th.float32), np.zeros(6, np.float32)
        self._flat_gradient, gradients = flat.numpy(), []
        for parameter, gradient in zip(parameters, self._by_parameter(flat), strict=True):
            parameter.grad = gradient
            gradients.append(gradient.numpy())
        self._counts: list[np.ndarray] = []
        tensors = ((p.detach(), p.grad, *self._moments(p)) for p in parameters)
        arrays = tuple(tuple(tensor.numpy().ravel() for tensor in group) for group in tensors), self._settings
        self._watch(self._owner.optimizer.state)
        step = specialise(mlp_kernels.adam if self._counts else mlp_kernels.sgd, *arrays, allocates=True)
        self._step_kernel = functools.partial(step, *arrays)
        self._parts = weights, tuple(gradients[::2]), tuple(gradients[1::2])
        return specialise(mlp_kernels.backward, weights[0], weights[0], weights, *self._parts, allocates=True)

    def _moments(self, parameter: th.Tensor) -> list[th.Tensor]:
        """Give Adam the state that its own first step would. SGD has none."""
        if type(self._owner.optimizer) is th.optim.SGD:
            return []
        state, names = self._owner.optimizer.state[parameter], ("exp_avg", "exp_avg_sq")
        state["step"] = state.get("step", th.tensor(0.0)).cpu()  # loading leaves it wherever the file was read to
        self._counts.append(state["step"].numpy())
        for name in names:
            state[name] = state.get(name, th.zeros_like(parameter)).reshape(parameter.shape).float().contiguous()
        self._watch(state)
        return [state[name] for name in names]

    def _differentiate(self, slopes: np.ndarray) -> None:
        self._backward = self._backward or self._bind_optimizer()
        inputs, outputs = self._learning.inputs, self._learning.outputs
        slopes = np.ascontiguousarray(slopes if self._mixing is None else slopes @ self._mixing.T, np.float32)
        self._squared_norm = self._backward(slopes.reshape(outputs[-1].shape), inputs, outputs, *self._parts)

    def _gradient(self) -> np.ndarray:
        return self._flat_gradient

    def _set_gradient(self, gradient: np.ndarray) -> None:
        self._flat_gradient[:], self._squared_norm = gradient, math.nan

    def _step(self, max_norm: float) -> None:
        if max_norm < math.inf and math.isnan(self._squared_norm):
            self._squared_norm = float(self._flat_gradient @ self._flat_gradient)
        group = self._owner.optimizer.param_groups[0]
        factor = clipping_factor(math.sqrt(self._squared_norm), max_norm) if max_norm < math.inf else 1.0
        if self._counts:
            count, (first, second) = float(self._counts[0]) + 1, group["betas"]
            corrected = float(group["lr"]) / (1 - first**count), 1 - first, 1 - second, (1 - second**count) ** -0.5
            self._settings[:] = factor, *corrected, group["eps"]
            for counter in self._counts:
                counter[()] = count
        else:
            self._settings[0], self._settings[1] = factor, group["lr"]
        self._step_kernel()


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _steps_plainly(owner: BasePolicy | None, parameters: list[nn.Parameter]) -> bool:
    if owner is None:
        return True
    optimizer = owner.optimizer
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


def _is_plain(network: nn.Module) -> bool:
    if type(network) is not QNetwork or type(network.features_extractor) is not FlattenExtractor:
        return False
    layers: Any = list(network.q_net)[: -1 if type(network.q_net[-1]) is Dueling else None]
    return (
        [type(layer) for layer in layers] == [nn.Linear, nn.ReLU] * (len(layers) // 2) + [nn.Linear]
        and [id(p) for layer in layers[::2] for p in (layer.weight, layer.bias)] == list(map(id, network.parameters()))
        and all(layer.bias.shape == layer.weight.shape[:1] for layer in layers[::2])
        and all(after.weight.shape[1:] == before.bias.shape for before, after in itertools.pairwise(layers[::2]))
        and all(p.dtype == th.float32 and p.device.type == "cpu" and p.is_contiguous() for p in network.parameters())
        and not has_hooks(list(network.modules()))
    )
