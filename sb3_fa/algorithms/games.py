"""From an Atari id to the env that a model reads."""

import functools
from typing import Any

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

from sb3_fa.algorithms.checkpoint import Checkpoint
from sb3_fa.envs.atari import is_atari, make_atari_vec_env, noted_preprocessing
from sb3_fa.envs.atari_linear import make_atari_linear_env
from sb3_fa.features.atari import DEFAULT_FEATURES
from sb3_fa.policies import AtariLinearPolicy, CnnPolicy


def _is_a(policy: Any, cls: type) -> bool:
    return issubclass(policy, cls) if isinstance(policy, type) else policy == cls.__name__


def game_settings(policy: Any, policy_kwargs: dict[str, Any] | None) -> dict[str, Any]:
    """What a new model needs of its env, given its policy's name or class."""
    is_linear = _is_a(policy, AtariLinearPolicy)
    return {"features": (policy_kwargs or {}).get("features", DEFAULT_FEATURES)} if is_linear else {}


def game_for(policy: Any, policy_kwargs: dict[str, Any] | None, env: Any) -> Any:
    """For an Atari id, the env that a policy for screens reads. Anything else stays as it is."""
    if isinstance(env, str) and (settings := game_settings(policy, policy_kwargs)):
        return make_game(env, **settings)
    return built_if_atari(env) if _is_a(policy, CnnPolicy) else env


def built_if_atari(env: Any) -> Any:
    """The standard preprocessed env for an Atari id. Anything else stays as it is."""
    return make_atari_vec_env(env) if isinstance(env, str) and is_atari(env) else env


def make_game(env_id: str, n_envs: int = 1, **settings: Any) -> VecEnv:
    """The linear agents' env if `features` is among the settings, and else DQN's."""
    if "features" in settings:
        return make_vec_env(functools.partial(make_atari_linear_env, env_id, **settings), n_envs)
    return make_atari_vec_env(env_id, n_envs, **settings)


def game_as_before(env: Any, observation_space: Any, n_envs: int = 1) -> Any:
    """For an Atari id, an env like the one of ours that had this space. Anything else stays as it is."""
    settings = noted_preprocessing(observation_space)
    return make_game(env, n_envs, **settings) if settings and isinstance(env, str) and is_atari(env) else env


def game_as_saved(env: Any, checkpoint: Checkpoint) -> Any:
    """`game_as_before`, for the model in an open checkpoint."""
    if not isinstance(env, str):
        return env
    return game_as_before(env, *map(checkpoint.decoded, ("observation_space", "n_envs")))
