"""From an Atari id to the env that a model reads."""

import functools
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.atari_wrappers import WarpFrame
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_fa.envs.atari import make_atari_vec_env
from sb3_fa.envs.atari_ids import is_atari, noted_preprocessing, shows_screen
from sb3_fa.envs.atari_linear import AtariLinearWrapper, make_atari_linear_env
from sb3_fa.features.atari import DEFAULT_FEATURES
from sb3_fa.policies import AtariLinearPolicy, CnnPolicy
from sb3_fa.training.checkpoint import Checkpoint


def _is_a(policy: object, cls: type) -> bool:
    return issubclass(policy, cls) if isinstance(policy, type) else policy == cls.__name__


def built_if_atari[Env](
    env: Env, policy: object = None, policy_kwargs: Mapping[str, object] | None = None, /, **settings: Any
) -> Env | VecEnv:
    """For an Atari id, the env that a new policy of this name or class reads. Anything else stays as it is.

    That is the linear agents' env for `AtariLinearPolicy`, and else DQN's if the id shows the screen.
    """
    if not isinstance(env, str | EnvSpec):
        return env
    if _is_a(policy, AtariLinearPolicy):
        return make_game(env, **{"features": (policy_kwargs or {}).get("features", DEFAULT_FEATURES), **settings})
    return make_game(env, **settings) if shows_screen(env) else env


def game_for[Env](policy: object, policy_kwargs: Mapping[str, object] | None, env: Env) -> Env | VecEnv:
    """`built_if_atari`, for a model whose other policies take a game as it is."""
    is_linear = _is_a(policy, AtariLinearPolicy)
    if is_linear and _shows_grey(env):
        raise ValueError("AtariLinearPolicy needs the screen in colour, but the env shows it in grey. Give its id.")
    return built_if_atari(env, policy, policy_kwargs) if is_linear or _is_a(policy, CnnPolicy) else env


def _shows_grey(env: object) -> bool:
    """Its space does not tell, since three grey frames have the shape of one in colour."""
    if isinstance(env, VecEnv):
        return isinstance(env.unwrapped, DummyVecEnv) and _shows_grey(env.unwrapped.envs[0])
    if isinstance(env, AtariLinearWrapper):
        return False
    if isinstance(env, gym.Wrapper):
        is_grey = isinstance(env, gym.wrappers.GrayscaleObservation | WarpFrame) or vars(env).get("grayscale_obs")
        return bool(is_grey) or _shows_grey(env.env)
    return getattr(env, "_obs_type", None) == "grayscale"


def make_game(env_id: str | EnvSpec, n_envs: int = 1, **settings: Any) -> VecEnv:
    """The linear agents' env if `features` is among the settings, and else DQN's."""
    if "features" in settings:
        return make_vec_env(functools.partial(make_atari_linear_env, env_id, **settings), n_envs)
    return make_atari_vec_env(env_id, n_envs, **settings)


def game_as_before[Env](env: Env, observation_space: gym.Space | None, n_envs: int = 1) -> Env | VecEnv:
    """For an Atari id, an env like the one of ours that had this space. Anything else stays as it is."""
    if isinstance(env, str) and is_atari(env) and (settings := noted_preprocessing(observation_space, env)):
        return make_game(env, n_envs, **settings)
    return env


def game_as_saved(env: object, checkpoint: Checkpoint) -> Any:
    """`game_as_before`, for the model in an open checkpoint."""
    if not isinstance(env, str):
        return env
    return game_as_before(env, *map(checkpoint.decoded, ("observation_space", "n_envs")))
