"""Policies over SB3's torch networks."""

from collections.abc import Callable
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

from sb3_fa.policies.base import ValuePolicy, count_weights
from sb3_fa.policies.deep import with_dueling_head
from sb3_fa.rules.traces import DenseTrace, Trace

#: Bounds the memory of a network's activations.
ROWS_PER_PASS = 4096


class MlpPolicy(ValuePolicy):
    """SB3's Q-network, with an output per action. The arguments are those of SB3's `DQNPolicy`.

    The default optimiser is plain SGD, so that a step is the rule's own.

    :param dueling: the last layer gives a state value and advantages.
    """

    trace_kinds = ("accumulating",)
    default_learning_rate = 2e-4
    default_extractor: ClassVar[type[BaseFeaturesExtractor]] = FlattenExtractor

    def __init__(
        self,
        *args: Any,
        net_arch: list[int] | None = None,
        activation_fn: type[th.nn.Module] = th.nn.ReLU,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: Callable[..., th.optim.Optimizer] = th.optim.SGD,
        optimizer_kwargs: dict[str, object] | None = None,
        dueling: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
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
        self.optimizer = optimizer_class(self.parameters(), lr=self.default_learning_rate, **(optimizer_kwargs or {}))
        # Batch statistics mean nothing when every update has one sample.
        self.set_training_mode(False)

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


def _network_space(space: Any) -> Any:
    if is_image_space(space) and not is_image_space_channels_first(space):
        raise ValueError(f"A network needs the channels of {space} first. SB3 moves them in a Dict, not in a Tuple.")
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(space.n)
    if space.shape == ():
        return spaces.flatten_space(space)
    return spaces.MultiDiscrete(space.nvec.ravel()) if isinstance(space, spaces.MultiDiscrete) else space
