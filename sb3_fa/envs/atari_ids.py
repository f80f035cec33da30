"""What an Atari id stands for, and the notes by which an env is built again from one."""

import importlib
import inspect
import re
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from sb3_fa.errors import require_extra

#: What makes one id of a game differ from another, beside its observations and actions.
_GAME_SETTINGS = ("mode", "difficulty", "repeat_action_probability", "max_num_frames_per_episode")


def is_atari(env_id: str | EnvSpec) -> bool:
    """Whether an id names an Atari game. The usual forms count before `ale_py` has registered them."""
    if isinstance(env_id, str) and re.fullmatch(r"(ale_py:)?(ALE/\w+-v\d|[A-Z]\w+NoFrameskip-v\d)", env_id):
        return True
    entry = getattr(gym.registry.get(env_id) if isinstance(env_id, str) else env_id, "entry_point", None)
    return str(entry).endswith((":AtariEnv", "ale_py.env.AtariEnv'>"))


def game_spec(env_id: str | EnvSpec) -> EnvSpec:
    require_extra("atari", "ale_py")
    importlib.import_module("ale_py")  # registers the ids
    spec = gym.spec(env_id.removeprefix("ale_py:")) if isinstance(env_id, str) else env_id
    if "game" not in spec.kwargs:
        raise ValueError(f"{spec.id} is not an Atari game.")
    return spec


def shows_screen(env_id: str | EnvSpec) -> bool:
    """Whether it is an Atari game that was not registered to show its RAM."""
    return is_atari(env_id) and game_spec(env_id).kwargs.get("obs_type") != "ram"


def id_settings(spec: EnvSpec) -> dict[str, Any]:
    """Every argument that `gym.make` would give the game, with the id's step limit as a limit on frames."""
    from ale_py.env import AtariEnv

    settings = {name: each.default for name, each in inspect.signature(AtariEnv).parameters.items()} | spec.kwargs
    if spec.max_episode_steps:
        limit = spec.max_episode_steps * mean_skip(settings["frameskip"])
        settings["max_num_frames_per_episode"] = min(settings["max_num_frames_per_episode"] or limit, limit)
    return settings


def mean_skip(frameskip: int | tuple[int, int]) -> int:
    """The frames in a step. A pair is a range to draw from, without its end."""
    return frameskip if isinstance(frameskip, int) else round((sum(frameskip) - 1) / 2)


def changed_settings(made: EnvSpec | None) -> dict[str, object]:
    """What `gym.make` was given beyond the id, by the spec of the env that it made."""
    if made is None or made.id not in gym.registry:
        return {}
    registered = gym.registry[made.id].kwargs
    return {name: made.kwargs[name] for name in _GAME_SETTINGS if made.kwargs.get(name) != registered.get(name)}


def note_preprocessing(space: spaces.Space, env_id: str | None, **settings: object) -> None:
    """Keep an env's arguments with its space, which any model saves, so that the env can be built again from an id."""
    vars(space).update(atari_id=env_id, atari_preprocessing=settings)


def noted_preprocessing(space: spaces.Space | None, env_id: str) -> dict[str, Any]:
    """The arguments for an env of this id. Another id than the model's own brings its own game settings."""
    is_same = getattr(space, "atari_id", None) == game_spec(env_id).id
    noted = getattr(space, "atari_preprocessing", {})
    return {name: value for name, value in noted.items() if is_same or name not in _GAME_SETTINGS}
