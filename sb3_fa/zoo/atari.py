"""A config's Atari wrapper: one frame skip, and the native env in its place where that does the same."""

import inspect
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.vec_env import VecEnv

from sb3_fa.configs import atari_wrapper_settings, listed
from sb3_fa.envs.atari import make_atari_vec_env
from sb3_fa.envs.atari_ids import game_spec, id_settings, mean_skip, note_preprocessing

_WRAPPERS_SKIP = 4
_NATIVE_ARGUMENTS = inspect.signature(make_atari_vec_env).parameters.keys()


def read_wrapper(manager: ExperimentManager, config: dict[str, Any]) -> None:
    """Keep the wrapper's settings if it is the only one, and make it the only one to skip frames if it does."""
    settings = atari_wrapper_settings(config) if manager._is_atari else None
    manager.sb3_fa_atari = settings if len(listed(config.get("env_wrapper"))) == 1 else None
    if settings is not None and settings.get("frame_skip", _WRAPPERS_SKIP) > 1:
        # An ALE/…-v5 id skips frames by itself, which the wrapper would multiply.
        config["env_kwargs"] = {"frameskip": 1, **config.get("env_kwargs", {}), **manager.env_kwargs}
        manager.eval_env_kwargs = manager.eval_env_kwargs and {"frameskip": 1, **manager.eval_env_kwargs}
        if getattr(manager.args, "env_kwargs", None):
            manager.args.env_kwargs = config["env_kwargs"]  # which `enjoy` prefers to the config's


def _settings(manager: ExperimentManager, env_kwargs: dict[str, object]) -> tuple[dict[str, Any], Any]:
    """As arguments of the native env, and the frames that the game skips by itself."""
    settings = {"frame_skip": _WRAPPERS_SKIP, **manager.sb3_fa_atari, **env_kwargs, "n_stack": manager.frame_stack or 1}
    return settings, settings.pop("frameskip", id_settings(game_spec(manager.env_name.gym_id))["frameskip"])


def native_env(
    manager: ExperimentManager, n_envs: int, env_kwargs: dict[str, object], monitor_dir: str | None
) -> VecEnv | None:
    """None if the config asks for something that only the wrappers do."""
    if manager.sb3_fa_atari is None or manager.vec_env_wrapper or manager.normalize or manager.monitor_kwargs:
        return None
    settings, own_skip = _settings(manager, env_kwargs)
    if own_skip != 1 or settings.keys() - _NATIVE_ARGUMENTS:
        return None
    return make_atari_vec_env(manager.env_name.gym_id, n_envs, manager.seed, monitor_dir=monitor_dir, **settings)


def note_wrappers(manager: ExperimentManager, env: VecEnv, env_kwargs: dict[str, object]) -> None:
    """So that a model that learns through the wrappers is scored at its own pace too."""
    if manager.sb3_fa_atari is not None:
        settings, own_skip = _settings(manager, env_kwargs)
        settings["frame_skip"] *= mean_skip(own_skip)
        known = {name: value for name, value in settings.items() if name in _NATIVE_ARGUMENTS}
        note_preprocessing(env.observation_space, manager.env_name.gym_id, **known)
