"""SB3 policies over linear features or networks."""

from sb3_fa.policies.atari import AtariLinearPolicy
from sb3_fa.policies.base import ValuePolicy
from sb3_fa.policies.bases import FourierPolicy, PolynomialPolicy, RbfPolicy
from sb3_fa.policies.network import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_fa.policies.plain import LinearPolicy
from sb3_fa.policies.tiles import TilePolicy

__all__ = [
    "POLICY_ALIASES",
    "AtariLinearPolicy",
    "CnnPolicy",
    "FourierPolicy",
    "LinearPolicy",
    "MlpPolicy",
    "MultiInputPolicy",
    "PolynomialPolicy",
    "RbfPolicy",
    "TilePolicy",
    "ValuePolicy",
]

_LINEAR = LinearPolicy, TilePolicy, FourierPolicy, PolynomialPolicy, RbfPolicy, AtariLinearPolicy
_NETWORKS = MlpPolicy, CnnPolicy, MultiInputPolicy
POLICY_ALIASES: dict[str, type[ValuePolicy]] = {policy.__name__: policy for policy in (*_LINEAR, *_NETWORKS)}
