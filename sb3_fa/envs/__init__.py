"""Envs whose dynamics are compiled, as Gymnasium envs and as SB3 VecEnvs."""

from sb3_fa.envs.atari import make_atari_vec_env
from sb3_fa.envs.atari_linear import AtariLinearWrapper, make_atari_linear_env
from sb3_fa.envs.compiled_env import CompiledEnv
from sb3_fa.envs.making import make_compiled_vec_env
from sb3_fa.envs.vec_env import CompiledVecEnv
from sb3_fa.jit import jit_helper, jit_methods
from sb3_fa.rng import uniform

__all__ = [
    "AtariLinearWrapper",
    "CompiledEnv",
    "CompiledVecEnv",
    "jit_helper",
    "jit_methods",
    "make_atari_linear_env",
    "make_atari_vec_env",
    "make_compiled_vec_env",
    "uniform",
]
