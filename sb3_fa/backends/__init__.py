"""The `Values` of a torch network. Each works on the network's own weights."""

import contextlib

from stable_baselines3.common.policies import BasePolicy

from sb3_fa.backends.base import NetworkValues
from sb3_fa.backends.mlp import MlpValues
from sb3_fa.backends.torch_network import TorchValues
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.rules.values import Values

__all__ = ["NetworkValues", "updating", "values_of"]


def values_of(network: BasePolicy, owner: BasePolicy | None, switches_modes: bool = False) -> Values:
    """The fastest values that compute just what a linear policy, or plain torch, would.

    :param owner: the policy whose optimiser trains the network, or None if it is frozen.
    :param switches_modes: put the owner in training mode to learn, as SB3 does.
    """
    if isinstance(network, FeaturePolicy):
        return network.new_values()
    return MlpValues(network, owner) if MlpValues.suits(network, owner) else TorchValues(network, owner, switches_modes)


def updating(values: Values, batch_size: int) -> contextlib.AbstractContextManager:
    """The context for a series of updates."""
    return values.limiting_threads(batch_size) if isinstance(values, MlpValues) else contextlib.nullcontext()
