"""A torch network as a compiled `Mlp`, which works on the memory of torch's own tensors."""

import functools
import itertools
import threading
import weakref
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.dqn.policies import QNetwork
from torch import nn

from sb3_fa.data.transitions import parts_of, space_parts
from sb3_fa.features.layout import Layout
from sb3_fa.jit import specialise
from sb3_fa.policies.deep import Dueling
from sb3_fa.policies.scaling import ScaledInputs, ScaledOutputs, units_of
from sb3_fa.policies.watch import has_hooks
from sb3_fa.rules.networks.adam import Adam
from sb3_fa.rules.networks.layers import Layers
from sb3_fa.rules.networks.mlp import COLUMN, FACTOR, ORIGIN, Mlp, evaluate_block

#: Bounds the memory of a network's activations.
ROWS_PER_PASS = 4096
#: The optimisers that are compiled, and their options that are not.
_UNCOMPILED_OPTIONS = {
    th.optim.Adam: ("weight_decay", "amsgrad", "maximize", "differentiable"),
    th.optim.SGD: ("weight_decay", "momentum", "maximize", "differentiable"),
}
_NO_MOMENTS = np.zeros((2, 0), np.float32), np.zeros(0, np.float32), (0.0, 0.0), 0.0
_moving_tensors = threading.Lock()
#: By their addresses. The tensors that view one keep it alive.
_blocks = weakref.WeakValueDictionary[int, Any]()


def is_plain(network: nn.Module) -> bool:
    """Whether an `Mlp` computes just what this network of SB3's does."""
    if type(network) is not QNetwork or type(network.q_net) is not nn.Sequential or not flattens(network):
        return False
    layers = _between_ends(network)
    linears: list[Any] = [layer for layer in layers if type(layer) is nn.Linear]
    kinds, parameters = list(map(_kind, layers)), list(network.parameters())
    hidden = kinds[: layers.index(linears[1]) if len(linears) > 1 else 0]
    return (
        kinds == hidden * (len(linears) - 1) + [("linear", 0.0)]
        and [name for name, _ in hidden] in ([], ["linear", "relu"], ["linear", "norm", "relu"])
        and [id(p) for layer in linears for p in (layer.weight, layer.bias)] == list(map(id, parameters))
        and all(layer.bias.shape == layer.weight.shape[:1] for layer in linears)
        and all(after.weight.shape[1:] == before.bias.shape for before, after in itertools.pairwise(linears))
        and linears[0].weight.shape[1] == spaces.flatdim(network.observation_space)
        and len(linears[-1].bias) == network.action_space.n + any(type(layer) is Dueling for layer in network.q_net)
        and all(p.dtype == th.float32 and p.device.type == "cpu" and not p.is_shared() for p in parameters)
        and not has_hooks(list(network.modules()))
    )


def flattens(network: Any) -> bool:
    """Whether its features are only the observation's numbers, with the discrete ones one-hot."""
    extractor = network.features_extractor
    if type(extractor) is CombinedExtractor:
        return all(type(part) is nn.Flatten for part in extractor.extractors.values())
    return type(extractor) is FlattenExtractor


def _between_ends(network: Any) -> list[nn.Module]:
    layers = list(network.q_net)
    if type(layers[0]) is ScaledInputs and type(layers[-1]) is ScaledOutputs:
        layers = layers[1:-1]
    return layers[: -1 if type(layers[-1]) is Dueling else None]


def _kind(layer: nn.Module) -> tuple[str, float]:
    if type(layer) is nn.LayerNorm and len(layer.normalized_shape) == 1 and layer.eps > 0:
        return "norm", layer.eps
    if type(layer) in (nn.ReLU, nn.LeakyReLU):
        return "relu", getattr(layer, "negative_slope", 0.0)
    return "linear" if type(layer) is nn.Linear else "other", 0.0


def steps_plainly(owner: BasePolicy | None, parameters: list[nn.Parameter]) -> bool:
    """Whether an `Mlp` takes just the step of the owner's optimiser."""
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


def input_plan(network: Any, layout: Layout) -> np.ndarray:
    """`Mlp.inputs`, for a network that `flattens`."""
    plan, column, space = np.zeros((3, layout.size)), 0, network.observation_space
    by_key = {str(part.key): part for part in layout.parts}
    for key in space.spaces if layout.is_composite else [None]:
        _, part, dimensions = by_key[str(key)]
        is_one_hot = isinstance(part, spaces.Discrete | spaces.MultiDiscrete)
        widths = np.array(layout.counts[dimensions]) if is_one_hot else np.ones(dimensions.stop - dimensions.start)
        plan[COLUMN, dimensions], column = column + widths.cumsum() - widths, column + widths.sum()
        plan[FACTOR, dimensions] = (not is_one_hot) / (255 if network.normalize_images and is_image_space(part) else 1)
    if column != spaces.flatdim(space) or len(by_key) != len(parts_of(space_parts(space))):
        raise ValueError(f"The network is for observations of {space}, not of {layout.space}.")
    plan[ORIGIN] = np.where(layout.discrete, layout.low, 0.0)
    return plan


def mlp_of(network: Any, layout: Layout, owner: BasePolicy | None, n_rows: int) -> Mlp:
    """For a network that `is_plain`, and an owner that `steps_plainly`, or None if it is not to learn."""
    parameters, layers = list(network.parameters()), _between_ends(network)
    weights, gradient, adam = _end_to_end(parameters), np.zeros(0, np.float32), Adam(*_NO_MOMENTS)
    if owner is not None:
        for parameter in (parameter for parameter in parameters if parameter.grad is None):
            parameter.grad = th.zeros_like(parameter)
        gradient = _end_to_end([parameter.grad for parameter in parameters])
        adam = (
            _adam_of(owner.optimizer, parameters)
            if type(owner.optimizer) is th.optim.Adam
            else Adam.around(*_NO_MOMENTS)
        )
    widths = [parameters[0].shape[1], *map(len, parameters[1::2])]
    settings = {"relu": 0.0, "norm": 0.0} | dict(map(_kind, layers))
    stack = Layers.around(weights, gradient, widths, n_rows, settings["relu"], settings["norm"])
    return Mlp(stack, input_plan(network, layout), units_of(network), adam, int(network.action_space.n))


def _adam_of(optimizer: th.optim.Optimizer, parameters: list[nn.Parameter]) -> Adam:
    """Gives it the state that its own first step would."""
    states, names, group = (
        [optimizer.state[p] for p in parameters],
        ("exp_avg", "exp_avg_sq"),
        optimizer.param_groups[0],
    )
    for parameter, state in zip(parameters, states, strict=True):
        # Loading leaves the count wherever the file was read to.
        state["step"] = state.get("step", th.tensor(0.0)).cpu().float()
        for name in names:
            moment = state[name] = state[name].float() if name in state else th.zeros_like(parameter)
            moment.data = moment.reshape(parameter.shape)
    moments = _end_to_end([state[name] for name in names for state in states]).reshape(2, -1)
    first, second = map(float, group["betas"])
    return Adam.around(moments, _end_to_end([state["step"] for state in states]), (first, second), float(group["eps"]))


def _end_to_end(tensors: list[Any]) -> np.ndarray:
    """One array of all their numbers. The tensors are first made views of one block of memory, unless they are."""
    *starts, size = itertools.accumulate((tensor.numel() for tensor in tensors), initial=0)
    with _moving_tensors:
        first = tensors[0].data_ptr()
        places = [t.data_ptr() - first if t.is_contiguous() else -1 for t in tensors]
        if len(block := _blocks.get(first, ())) != size or places != [4 * start for start in starts]:
            block = th.empty(size, dtype=th.float32).numpy()  # for torch's alignment
            for tensor, part in zip(tensors, np.split(block, starts[1:]), strict=True):
                # With a storage of its own. Torch's savers mishandle tensors that share one.
                tensor.data = th.from_numpy(part).view(tensor.shape).copy_(tensor.detach())
            _blocks[block.ctypes.data] = block
    return block


class Evaluator:
    """Gives a plain network's outputs for flat observations, to any thread."""

    def __init__(self, network: nn.Module, layout: Layout) -> None:
        parts = mlp_of(network, layout, None, ROWS_PER_PASS), np.zeros((1, layout.size), np.float32)
        self._lock, self._n_outputs = threading.Lock(), parts[0].n_outputs
        self._evaluate = functools.partial(
            specialise(evaluate_block, *parts, np.zeros((0, 0)), np.zeros((0, 0))), *parts
        )

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        q = np.empty((len(rows), self._n_outputs))
        with self._lock:
            self._evaluate(rows, q)
        return q
