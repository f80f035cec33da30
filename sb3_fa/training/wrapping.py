"""From the env that a user passes to the VecEnv that a model steps."""

import functools
import warnings
from collections.abc import Hashable
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs
from stable_baselines3.common.vec_env.util import dict_to_obs

from sb3_fa.envs.making import compiled_if_possible
from sb3_fa.envs.monitor import keep_returns_exact
from sb3_fa.features.layout import Layout
from sb3_fa.final_steps import keep_final_steps
from sb3_fa.training.masks import report_final_masks


class _DummyVecEnv(DummyVecEnv):
    def _obs_from_buf(self) -> VecEnvObs:
        # SB3's `deepcopy` of these arrays takes as long as a step of a small env.
        return dict_to_obs(self.observation_space, {key: array.copy() for key, array in self.buf_obs.items()})


DUMMY_VEC_ENVS = DummyVecEnv, _DummyVecEnv


def as_vec_env(env: GymEnv, verbose: int, monitor_wrapper: bool) -> VecEnv:
    """SB3's own wrappers, and what keeps the observation and the action mask of an episode's last step."""
    vec_env = BaseAlgorithm._wrap_env(env, verbose, monitor_wrapper)
    if not isinstance(env, VecEnv):
        vec_env.unwrapped.__class__ = _DummyVecEnv
        keep_returns_exact(vec_env)
    report_final_masks(vec_env)
    keep_final_steps(vec_env)
    return vec_env


def check_env_fits(model: Any) -> None:
    """SB3 checks an env in `set_env` and `load`, but not one that is assigned, nor a policy that is."""
    env, policy = model.env, model.policy
    ours, theirs = policy.observation_space, env.observation_space
    looks_alike = ours is theirs or Layout(ours).shapes == Layout(theirs).shapes
    if not (looks_alike and env.num_envs == model.n_envs and env.action_space == policy.action_space):
        raise ValueError(
            f"The model is for {model.n_envs} env(s) with {ours} and {policy.action_space}, but has {env.num_envs} "
            f"with {theirs} and {env.action_space}. For another number of envs, save it and `load` it with them."
        )


def normalized_keys(normalizer: VecNormalize | None) -> list[Hashable]:
    """The keys of the parts of an observation that a `VecNormalize` rescales, if there is one."""
    return [] if normalizer is None or not normalizer.norm_obs else ([*(normalizer.norm_obs_keys or ())] or [None])


def vec_env_for(env: GymEnv | str, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
    """`as_vec_env`, with an id compiled where that is possible."""
    return as_vec_env(made_if_named(env, verbose), verbose, monitor_wrapper)


def made_if_named[Env](env: Env | str, verbose: int) -> Env | GymEnv:
    return compiled_if_possible(_make_env(env, verbose)) if isinstance(env, str) else env


def copies_of(env_id: str, n_envs: int) -> VecEnv:
    """Compiled, where that is possible."""
    if isinstance(template := compiled_if_possible(_make_env(env_id, 0), n_envs), VecEnv):
        return template
    template.close()
    keep_returns_exact(env := make_vec_env(functools.partial(_make_env, env_id, 0), n_envs))
    return env


def _make_env(env_id: str, verbose: int) -> gym.Env:
    """An env that can draw pictures, as in SB3. Not so LunarLander, which would pile up exhaust and run 7x slower."""
    if env_id.startswith("LunarLander"):
        return gym.make(env_id)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*render_mode='rgb_array'")
        return maybe_make_env(env_id, verbose)  # type: ignore[return-value]
