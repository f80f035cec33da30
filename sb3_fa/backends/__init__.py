"""The `Values` of a policy. Each works on the policy's own weights."""

import contextlib
import functools

import numpy as np
import threadpoolctl
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from sb3_fa.backends.torch_network import TorchValues
from sb3_fa.features.layout import Layout
from sb3_fa.policies import ValuePolicy
from sb3_fa.policies.compiled import is_plain, mlp_of, steps_plainly
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.policies.network import MlpPolicy
from sb3_fa.policies.watch import Watch
from sb3_fa.rules.networks.layers import WIDTH
from sb3_fa.rules.networks.mlp import Mlp
from sb3_fa.rules.values import Values

__all__ = ["TorchValues", "inputs_for", "is_compiled", "updating", "uses_blas", "values_of", "watch_for"]

# With fewer multiplications, BLAS starts threads that cost more than they save.
_LEAST_FOR_THREADS = 2**25


def values_of(network: BasePolicy, owner: BasePolicy | None, layout: Layout, n_rows: int = 1) -> Values:
    """The fastest values that compute just what a linear policy, or plain torch, would.

    :param owner: the policy whose optimiser trains the network, or None if it is frozen.
    :param n_rows: the size of a batch.
    """
    if isinstance(network, FeaturePolicy):
        return network.new_values()
    if is_compiled(network, owner):
        return mlp_of(_inner(network), layout, owner, n_rows)
    return TorchValues(network, owner, switches_modes=False)


def is_compiled(network: BasePolicy, owner: BasePolicy | None) -> bool:
    """Whether its values are."""
    if isinstance(network, FeaturePolicy):
        return True
    return is_plain(_inner(network)) and steps_plainly(owner, list(network.parameters()))


def _inner(network: BasePolicy) -> nn.Module:
    return network.q_net if isinstance(network, MlpPolicy) and not network.has_own_outputs else network


def watch_for(values: object, network: BasePolicy, owner: BasePolicy | None) -> Watch | None:
    """What tells when these values must be made again, if they are a network's."""
    if not isinstance(values, Mlp | TorchValues):
        return None
    return Watch(network, owner, with_state=isinstance(values, Mlp))


def inputs_for(values: Values, policy: ValuePolicy, rows: np.ndarray) -> np.ndarray:
    """Flat observations, in the form that the values take a batch in."""
    return np.ascontiguousarray(rows) if isinstance(values, Mlp) else policy.inputs_of(rows)


def uses_blas(values: Values) -> bool:
    return isinstance(values, Mlp) and values.layers.is_large


def updating(values: Values) -> contextlib.AbstractContextManager:
    """The context for a series of updates."""
    if isinstance(values, Mlp) and uses_blas(values):
        widths = values.layers.plan[:, WIDTH]
        if values.layers.most_rows * (widths[1:] * widths[:-1]).max() < _LEAST_FOR_THREADS:
            return _blas().limit(limits=1)
    return contextlib.nullcontext()


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")
