"""The first and the last module of a network that works in `Units` of its own."""

from typing import Any, Self

import numpy as np
import torch as th
from torch import nn

from sb3_fa.jit import specialise
from sb3_fa.rules.networks.units import GAIN, LARGEST_INPUT, MEAN, UNIT, Units, note_all


class _Statistics(nn.Module):
    statistics: th.Tensor

    def __init__(self, statistics: np.ndarray) -> None:
        super().__init__()
        if statistics.size:
            self.register_buffer("statistics", th.from_numpy(statistics))
        else:  # `torch.export.save` fails on an empty buffer
            self.statistics = th.from_numpy(statistics)

    def _apply(self, *_args: object, **_kwargs: object) -> Self:
        """Stay in float64 on the CPU, where each step adds to them."""
        return self


class ScaledInputs(_Statistics):
    """Standardises these columns of its input, which hold these dimensions of the observation."""

    def __init__(self, units: Units, columns: np.ndarray) -> None:
        super().__init__(units.inputs)
        self.dimensions, self._columns = units.dimensions, columns.tolist()

    def forward(self, features: th.Tensor) -> th.Tensor:
        if not self._columns:
            return features
        statistics, scaled = self.statistics.to(features.device), features.clone()
        standard = (features[:, self._columns] - statistics[MEAN]) * statistics[GAIN]
        scaled[:, self._columns] = standard.clamp(-LARGEST_INPUT, LARGEST_INPUT).to(features.dtype)
        return scaled


class ScaledOutputs(_Statistics):
    def forward(self, outputs: th.Tensor) -> th.Tensor:
        return outputs * self.statistics[UNIT].to(outputs)


def add_scaling(network: Any, dimensions: np.ndarray, columns: np.ndarray) -> None:
    units = Units.new(True, dimensions)
    network.q_net = nn.Sequential(ScaledInputs(units, columns), *network.q_net, ScaledOutputs(units.rewards))


def scaling_modules(network: nn.Module) -> list[Any]:
    """Of one of SB3's networks, or of a policy around one."""
    while not isinstance(network, nn.Sequential):
        if (network := network._modules.get("q_net")) is None:  # type: ignore[assignment]
            return []
    return [module for module in network if isinstance(module, _Statistics)]


def units_of(network: nn.Module) -> Units:
    """A view of its statistics. They are off if it has none."""
    if not (modules := scaling_modules(network)):
        return Units.new(False, np.zeros(0, np.int64))
    first, last = modules
    return Units(True, first.dimensions, first.statistics.numpy(), last.statistics.numpy())


def note_steps(network: nn.Module, rows: np.ndarray, rewards: np.ndarray) -> None:
    """Add flat observations and rewards to its statistics."""
    arguments = units_of(network), np.ascontiguousarray(rows, np.float64), np.array(rewards, np.float64)
    specialise(note_all, *arguments)(*arguments)
