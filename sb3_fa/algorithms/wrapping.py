"""From the env that a user passes to the VecEnv that a model steps."""

from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.util import dict_to_obs

from sb3_fa.algorithms.masks import report_final_masks


class _DummyVecEnv(DummyVecEnv):
    def _obs_from_buf(self) -> Any:
        # SB3's `deepcopy` of these arrays takes as long as a step of a small env.
        return dict_to_obs(self.observation_space, {key: array.copy() for key, array in self.buf_obs.items()})


def as_vec_env(env: Any, verbose: int, monitor_wrapper: bool) -> VecEnv:
    """SB3's own wrappers, and the one that action masks need."""
    vec_env = BaseAlgorithm._wrap_env(env, verbose, monitor_wrapper)
    if not isinstance(env, VecEnv):
        vec_env.unwrapped.__class__ = _DummyVecEnv
    report_final_masks(vec_env)
    return vec_env
