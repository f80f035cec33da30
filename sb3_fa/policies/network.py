"""Policies over SB3's torch networks."""

import math
from collections.abc import Callable, Collection
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    FlattenExtractor,
    NatureCNN,
)
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.dqn.policies import QNetwork

from sb3_fa.data.transitions import parts_of, space_parts
from sb3_fa.errors import check_flag
from sb3_fa.policies.base import ValuePolicy, count_weights
from sb3_fa.policies.compiled import ROWS_PER_PASS, Evaluator, flattens, input_plan, is_plain
from sb3_fa.policies.deep import with_dueling_head
from sb3_fa.policies.scaling import add_scaling, units_of
from sb3_fa.policies.watch import Watch
from sb3_fa.rules.networks.mlp import COLUMN, FACTOR
from sb3_fa.rules.networks.units import COUNT, Units
from sb3_fa.rules.traces import DenseTrace, Trace

#: The share of each unit's first weights that is 0 in a streaming network.
_SPARSITY = 0.9
_STREAMING_RATE = 1e-2
#: With any of these a network is not a streaming one, unless that is asked for.
_OWN_DESIGN = {"optimizer_class", "optimizer_kwargs", "features_extractor_class"}


class MlpPolicy(ValuePolicy):
    """SB3's Q-network, with an output per action. The arguments are those of SB3's `DQNPolicy`.

    The default optimiser is plain SGD, so that a step is the rule's own.

    :param dueling: the last layer gives a state value and advantages.
    :param layer_norm: normalise each hidden layer before its activation, with no gain or bias.
    :param scaled: standardise the inputs and scale the values by running statistics, which are part of the network.
    :param streaming: the default for those two, and also leaky ReLUs, sparse first weights and a bounded step.
        It is on by default in `Sarsa`, `QLearning` and `TDPrediction`, unless an optimiser or an extractor is given.
    """

    trace_kinds = ("accumulating",)
    default_learning_rate = 2e-4
    default_extractor: ClassVar[type[BaseFeaturesExtractor]] = FlattenExtractor
    _evaluator: tuple[Watch, Evaluator | None] | None = None

    def __init__(
        self,
        *args: Any,
        net_arch: list[int] | None = None,
        activation_fn: type[th.nn.Module] | None = None,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: Callable[..., th.optim.Optimizer] = th.optim.SGD,
        optimizer_kwargs: dict[str, object] | None = None,
        dueling: bool = False,
        layer_norm: bool | None = None,
        scaled: bool | None = None,
        streaming: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.is_streaming = streaming = check_flag("streaming", streaming)
        if streaming and (optimizer_class is not th.optim.SGD or optimizer_kwargs):
            raise ValueError("`streaming` has a step of its own, and so takes no `optimizer_class` or its arguments.")
        activation_fn = activation_fn or (th.nn.LeakyReLU if streaming else th.nn.ReLU)
        # SB3's networks know no Tuple, and count discrete values from 0.
        parts = {str(part.key): _network_space(part.space) for part in self.layout.parts}
        space = spaces.Dict(parts) if self.layout.is_composite else parts["None"]
        self._shapes = [part.shape for part in parts.values()]
        self._origin = np.where(self.layout.discrete, self.layout.low, 0.0)
        is_bytes = all(part.dtype == np.uint8 for part in parts.values())
        self.code = np.zeros(self.layout.size, dtype=np.uint8 if is_bytes else np.float32)

        extractor_class = features_extractor_class or (
            CombinedExtractor if self.layout.is_composite else self.default_extractor
        )
        extractor_kwargs = dict(features_extractor_kwargs or {})
        if not normalize_images and issubclass(extractor_class, NatureCNN | CombinedExtractor):
            extractor_kwargs["normalized_image"] = True
        extractor = extractor_class(space, **extractor_kwargs)
        if net_arch is None:
            net_arch = [] if extractor_class is NatureCNN else [64, 64]
        outputs = spaces.Discrete(self.n_outputs)
        self.q_net = QNetwork(
            space, outputs, extractor, extractor.features_dim, net_arch, activation_fn, normalize_images
        )
        if dueling:
            with_dueling_head(self.q_net)
        if streaming:
            self.default_learning_rate = _STREAMING_RATE
            _start_sparse(self.q_net.q_net)
        if streaming if layer_norm is None else check_flag("layer_norm", layer_norm):
            self.q_net.q_net = _with_layer_norm(self.q_net.q_net)
        if streaming if scaled is None else check_flag("scaled", scaled):
            self._add_scaling()
        self.optimizer = optimizer_class(self.parameters(), lr=self.default_learning_rate, **(optimizer_kwargs or {}))
        # Batch statistics mean nothing when every update has one sample.
        self.set_training_mode(False)

    def _add_scaling(self) -> None:
        if not flattens(self.q_net):
            raise ValueError(
                "`scaled` and `streaming` need a network that takes the observation's numbers as they are."
            )
        plan = input_plan(self.q_net, self.layout)
        dimensions = np.flatnonzero(~self.layout.discrete & (plan[FACTOR] == 1))
        add_scaling(self.q_net, dimensions, plan[COLUMN, dimensions].astype(np.int64))

    @classmethod
    def migrated_arguments(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return {"streaming": False} if cls in (MlpPolicy, MultiInputPolicy) and "streaming" not in arguments else {}

    @property
    def recorder(self) -> Units:
        return units_of(self.q_net)

    def __getstate__(self) -> dict[str, object]:
        # Its arrays would be copied apart from the tensors that they stand for.
        return {**super().__getstate__(), "_evaluator": None}

    @property
    def has_own_outputs(self) -> bool:
        """Whether its outputs are not just those of its network."""
        methods = type(self).outputs, type(self).encode
        n_outputs = getattr(getattr(self.q_net, "action_space", None), "n", None)
        return methods != (MlpPolicy.outputs, MlpPolicy.encode) or n_outputs != self.n_outputs

    def load_from_vector(self, vector: np.ndarray) -> None:
        if self.recorder.is_on and not self.recorder.rewards[COUNT]:
            raise ValueError("A vector lacks the units of a scaled network. Use `state_dict` and `load_state_dict`.")
        super().load_from_vector(vector)

    def _load_from_state_dict(self, state: dict[str, Any], *args: Any) -> None:
        if self.is_streaming and self.recorder.is_on and not any(name.endswith("statistics") for name in state):
            raise ValueError("These weights are a plain network's. Give the model policy_kwargs={'streaming': False}.")
        super()._load_from_state_dict(state, *args)

    def outputs(self, codes: np.ndarray | th.Tensor) -> th.Tensor:
        """The network's outputs for a batch of codes."""
        batch = th.as_tensor(codes, device=self.device)
        parts = {
            str(part.key): batch[:, part.columns].reshape(-1, *shape)
            for part, shape in zip(self.layout.parts, self._shapes, strict=True)
        }
        return self.q_net(parts if self.layout.is_composite else parts["None"])

    def tensor_values(self, observations: PyTorchObs) -> th.Tensor:
        if not self._origin.any():
            return self.outputs(
                self._tensor_rows(observations, th.uint8 if self.code.dtype == np.uint8 else th.float32)
            )
        rows = self._tensor_rows(observations, th.float64)
        return self.outputs((rows - rows.new_tensor(self._origin.tolist())).float())

    def as_q_net(self) -> th.nn.Module:
        return self.q_net if self.q_net.observation_space == self.observation_space else super().as_q_net()

    def encode(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self._origin).astype(self.code.dtype)

    def inputs_of(self, rows: np.ndarray) -> np.ndarray:
        return self.encode(rows)

    def new_trace(self, n_envs: int) -> Trace:
        dtype = next(self.parameters()).new_zeros(0, device="cpu").numpy().dtype
        return DenseTrace.zeros(n_envs, count_weights(self), dtype)

    def evaluate(self, rows: np.ndarray) -> np.ndarray:
        self.layout.check(rows)
        if (found := self._evaluator) is None or not found[0].is_current():
            is_compiled = not self.has_own_outputs and is_plain(self.q_net)
            evaluator = Evaluator(self.q_net, self.layout) if is_compiled else None
            found = self._evaluator = Watch(self, None), evaluator
        if found[1] is not None:
            return found[1](np.ascontiguousarray(rows))
        q = np.empty((len(rows), self.n_outputs))
        with th.no_grad():
            for first in range(0, len(rows), ROWS_PER_PASS):
                block = slice(first, first + ROWS_PER_PASS)
                q[block] = self.outputs(self.encode(rows[block])).cpu().numpy()
        return q


class CnnPolicy(MlpPolicy):
    """The Nature CNN, for images."""

    default_extractor = NatureCNN


class MultiInputPolicy(MlpPolicy):
    """A network over the entries of a Dict or Tuple observation."""


def suits_streaming(policy_class: type, policy_kwargs: Collection[str], space: spaces.Space) -> bool:
    """Whether these leave the design of an MLP to us."""
    is_ours = policy_class in (MlpPolicy, MultiInputPolicy)
    return is_ours and _OWN_DESIGN.isdisjoint(policy_kwargs) and not has_images(space)


def has_images(space: spaces.Space) -> bool:
    return any(map(is_image_space, parts_of(space_parts(space)).values()))


def _with_layer_norm(layers: th.nn.Sequential) -> th.nn.Sequential:
    hidden, result = [layer for layer in layers if isinstance(layer, th.nn.Linear)][:-1], th.nn.Sequential()
    for layer in layers:
        result.append(layer)
        if layer in hidden:
            result.append(th.nn.LayerNorm(layer.out_features, elementwise_affine=False))
    return result


@th.no_grad()
def _start_sparse(layers: th.nn.Sequential) -> None:
    """Each unit keeps at least one input."""
    for layer in (layer for layer in layers if isinstance(layer, th.nn.Linear)):
        n_zeros = min(math.ceil(_SPARSITY * layer.in_features), layer.in_features - 1)
        layer.weight.scatter_(1, th.rand_like(layer.weight).argsort()[:, :n_zeros], 0.0)


def _network_space(space: Any) -> Any:
    if is_image_space(space) and not is_image_space_channels_first(space):
        raise ValueError(f"A network needs the channels of {space} first. SB3 moves them in a Dict, not in a Tuple.")
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(space.n)
    if space.shape == ():
        return spaces.flatten_space(space)
    return spaces.MultiDiscrete(space.nvec.ravel()) if isinstance(space, spaces.MultiDiscrete) else space
