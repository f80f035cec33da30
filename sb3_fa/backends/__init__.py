"""The ways to compute a network's values and updates, and linear DQN's. Each works on the policy's own weights."""

from typing import Any

from sb3_fa.backends.base import Backend
from sb3_fa.backends.linear import LinearBackend
from sb3_fa.backends.mlp import MlpBackend
from sb3_fa.backends.torch_network import TorchBackend
from sb3_fa.policies.linear import FeaturePolicy

__all__ = ["Backend", "make_backend"]


def make_backend(policy: Any, online: Any, target: Any, is_online: bool = False) -> Any:
    """The fastest back end that computes just what plain torch would."""
    if isinstance(policy, FeaturePolicy):
        return LinearBackend(online, target)
    return (MlpBackend if MlpBackend.suits(policy, online, target) else TorchBackend)(policy, online, target, is_online)
