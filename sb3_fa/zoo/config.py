"""Checking a Zoo config."""

import difflib
import re
from typing import Any

import gymnasium as gym

from sb3_fa.configs import NUMBER
from sb3_fa.errors import check_count, check_names

# The keys that the Zoo reads for itself, and the arguments that it takes from its own flags.
_ENV_KEYS = {"env_kwargs", "env_wrapper", "frame_stack", "monitor_kwargs", "n_envs", "normalize", "vec_env_wrapper"}
_ZOO_KEYS = {"callback", "compile_env", "n_timesteps", *_ENV_KEYS}
_FLAGS = {"device": "--device", "env": "--env", "seed": "--seed", "tensorboard_log": "-tb", "verbose": "--verbose"}
LINEAR_RATE = f"lin_{NUMBER}"


def check_entries(entries: object, path: str, env_id: str, is_atari: bool) -> None:
    """Make sure that the Zoo finds the entry that was meant for this env."""
    if not isinstance(entries, dict):
        raise ValueError(f"{path} must map env ids to settings, but it is empty or something else.")
    name = env_id if env_id in entries else "atari" if is_atari else "default"
    if name != env_id:
        # Another version of the id may well be listed for another installation.
        version = "".join(env_id.rpartition("-v")[1:])
        strangers = [str(key) for key in entries if key not in gym.registry]
        alike = [key for key in strangers if key.endswith(version) or "-v" not in key]
        for key in difflib.get_close_matches(env_id, alike, n=1, cutoff=0.88):
            raise ValueError(f"{path} has an entry `{key}`, which is no env's id. Did you mean `{env_id}`?")
    if name not in entries:
        raise ValueError(f"{path} has no entry `{env_id}` or `{name}`. It has: {', '.join(map(str, entries))}.")
    if not (isinstance(entries[name], dict) and all(isinstance(key, str) for key in entries[name])):
        raise ValueError(f"`{name}` in {path} is empty, or not indented lines such as `policy: TilePolicy`.")


def check_config(config: dict[str, Any], algorithm: Any, has_n_timesteps: bool) -> None:
    """Name what is wrong with a config, before the Zoo trips over it."""
    for key in _FLAGS.keys() & config.keys():
        raise ValueError(f"The Zoo takes `{key}` from its flag {_FLAGS[key]}, and not from the config.")
    check_names("config key", config, _ZOO_KEYS | algorithm.argument_names() - _FLAGS.keys())
    for key in ["policy"] if has_n_timesteps else ["policy", "n_timesteps"]:
        if config.get(key) is None:
            raise ValueError(f"The config needs `{key}`.")
    for key in {"n_timesteps", "n_envs"} & config.keys():
        config[key] = check_count(key, config[key])
    if getattr(algorithm, "state_values", False) and config.get("normalize"):
        raise ValueError("`normalize` would keep changing the values to be predicted. Features scale themselves.")
    for key, forms in (("env_kwargs", dict), ("policy_kwargs", dict | str | None)):
        if not isinstance(config.get(key, {}), forms):
            raise ValueError(f"`{key}` must map names to values, not {config[key]!r}.")
    rate = config.get("learning_rate")
    if isinstance(rate, str) and not re.fullmatch(LINEAR_RATE, rate):
        raise ValueError(f"`learning_rate` must be a number, or such as lin_0.1 for a fall to 0, not {rate!r}.")
