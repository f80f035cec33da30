"""Choosing how an env is compiled: by its dynamics, or from its own source."""

import contextlib
import copy
import linecache
import os
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs import classic_control, toy_text
from gymnasium.envs.registration import EnvSpec

from sb3_fa.envs.plain.source import Refusal
from sb3_fa.envs.plain.vec_env import PlainVecEnv
from sb3_fa.envs.simulated import MOST_ENVS, SimulatedVecEnv, show_pictures, without_own_wrappers
from sb3_fa.envs.vec_env import CompiledVecEnv, has_dynamics
from sb3_fa.errors import check_count

#: The VecEnvs whose simulators a learner may step. A subclass may have a `step` of its own.
SIMULATED = CompiledVecEnv, PlainVecEnv
_PLAIN_BY_DEFAULT = (
    *(toy_text.BlackjackEnv, toy_text.CliffWalkingEnv, toy_text.FrozenLakeEnv, toy_text.TaxiEnv),
    *(classic_control.Continuous_MountainCarEnv, classic_control.PendulumEnv),
)

type Source = str | EnvSpec | gym.Env | Callable[..., gym.Env]


def compiled_if_possible(
    env: gym.Env, n_envs: int = 1, monitor_dir: str | os.PathLike | None = None
) -> gym.Env | SimulatedVecEnv:
    """For an env that is fresh from `gym.make`: a VecEnv if it is compiled by default, or else itself."""
    if has_dynamics(env) or (type(without_own_wrappers(env)) in _PLAIN_BY_DEFAULT and env.render_mode != "human"):
        with contextlib.suppress(Refusal):  # nobody asked for it, and some of its settings may not compile
            return compiled(env, n_envs, monitor_dir)
    return env


def compiled(
    template: gym.Env,
    n_envs: int = 1,
    monitor_dir: str | os.PathLike | None = None,
    new_env: Callable[[], gym.Env] | None = None,
) -> SimulatedVecEnv:
    """:param new_env: makes the further copies. By default, `gym.make` does."""
    if has_dynamics(template):
        return CompiledVecEnv(template, n_envs, monitor_dir)
    n_others = check_count("n_envs", n_envs, high=MOST_ENVS) - 1
    envs = [template, *(new_env() if new_env else gym.make(template.spec) for _ in range(n_others))]  # type: ignore[arg-type]
    for env in envs:
        show_pictures(env.unwrapped)
    return PlainVecEnv(envs, monitor_dir)


def make_compiled_vec_env(
    env_id: Source,
    n_envs: int = 1,
    seed: int | None = None,
    *,
    max_episode_steps: int | None = None,
    monitor_dir: str | os.PathLike | None = None,
    env_kwargs: dict[str, Any] | None = None,
) -> SimulatedVecEnv:
    """The compiled counterpart of SB3's `make_vec_env`. The same seed gives the same episodes, up to rounding.

    A plain Python env is compiled as it is written. What cannot be is a `ValueError` with its file and line.

    :param env_id: an id, an env's class, or a function that makes an env.
    :param n_envs: the number of copies.
    :param seed: env i gets `seed + i`.
    :param max_episode_steps: the step limit. None keeps the env's own, and -1 removes it, as in `gym.make`.
    :param monitor_dir: where to write a Monitor file.
    :param env_kwargs: further arguments for `gym.make`, the class or the function.
    """
    kwargs, limit = dict(env_kwargs or {}), max_episode_steps
    limit = limit if limit in (None, -1) else check_count("max_episode_steps", limit)

    def new_env() -> gym.Env:
        if isinstance(env_id, str | EnvSpec):
            return gym.make(env_id, **{"max_episode_steps": limit, **kwargs})
        env = (
            copy.deepcopy(env_id)
            if isinstance(env_id, gym.Env) and not kwargs
            else callable(env_id) and env_id(**kwargs)
        )
        if not isinstance(env, gym.Env):
            raise ValueError(
                f"`env_id` must be an id, an env's class, or a function that makes an env, not {env_id!r}."
            )
        env = env if limit is None else without_own_wrappers(env)
        return env if limit in (None, -1) else gym.wrappers.TimeLimit(env, limit)

    env = compiled(new_env(), n_envs, monitor_dir, new_env)
    if seed is not None:
        env.seed(seed)
    return env


class Compiling:
    """Makes a compiled env in any process. It takes along the source of a notebook's cells, which no file holds."""

    def __init__(self, env: Source) -> None:
        self.env = env
        self.sources = {
            file: entry for file, entry in linecache.cache.items() if len(entry) > 1 and not os.path.isfile(file)
        }

    def __call__(self, **env_kwargs: Any) -> SimulatedVecEnv:
        linecache.cache.update(self.sources)
        limit = env_kwargs.pop("max_episode_steps", None)
        return make_compiled_vec_env(self.env, max_episode_steps=limit, env_kwargs=env_kwargs)
