"""From a study's arguments to a checked setup for each point of its grid."""

import contextlib
import difflib
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_fa.algorithms import ALGORITHMS
from sb3_fa.analysis.errors import ReferenceValues, exact_values
from sb3_fa.backends import uses_blas
from sb3_fa.envs.atari_ids import game_spec, is_atari
from sb3_fa.envs.making import Compiling
from sb3_fa.envs.simulated import OWN_WRAPPERS, SimulatedVecEnv, has_step_limit
from sb3_fa.errors import check_count, check_flag, check_names
from sb3_fa.studies.identity import digest
from sb3_fa.studies.runs import Setup
from sb3_fa.studies.streams import alone
from sb3_fa.training.deep.base import ReplayAlgorithm
from sb3_fa.training.least_squares import LeastSquares
from sb3_fa.training.masks import ReportFinalMask
from sb3_fa.training.online import OnlineAlgorithm
from sb3_fa.training.steppers import CompiledStepper

_MOST_SEEDS = 2**24
_BY_NAME = {"a2c": A2C, "ddpg": DDPG, "dqn": DQN, "ppo": PPO, "sac": SAC, "td3": TD3, **ALGORITHMS}
#: Exact values, by a digest of their task and policies.
type References = dict[str, ReferenceValues | None]


def seed_list(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable) or isinstance(seeds, str):
        return list(range(check_count("seeds", seeds, high=_MOST_SEEDS)))
    listed = [check_count("seeds", seed, low=0) for seed in seeds]
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"`seeds` must be a count, or a list of different seeds, not {listed}.")
    return listed


def grid_points(grid: object) -> list[dict[str, object]]:
    """Every combination of a grid's values, or those of each grid in a list."""
    points = []
    for part in grid if isinstance(grid, list) and grid else [grid or {}]:
        if not isinstance(part, Mapping):
            raise ValueError(f"`grid` must map each parameter to a list of values, not {part!r}.")
        for name, values in part.items():
            if not isinstance(values, list | tuple | range | np.ndarray) or len(values) == 0:
                raise ValueError(f"`grid` needs a list of one or more values for `{name}`, not {values!r}.")
        points += [dict(zip(part, values, strict=True)) for values in itertools.product(*part.values())]
    if len({digest(point) for point in points}) < len(points):
        raise ValueError("`grid` has the same point twice.")
    return points


def setup_at(point: dict[str, object], shared: dict[str, Any], references: References) -> Setup:
    """Builds a model once, so that a bad setting shows before any run. It adds to `references`, for reuse."""
    settings = dict(shared)
    for name, value in point.items():
        outer, _, inner = name.partition(".")
        settings[outer] = {**(_mapping(outer, settings.get(outer)) if inner else {}), inner: value} if inner else value
    if "seed" in settings:
        raise ValueError("Each run has its own seed. Give `seeds`.")
    algo, policy, env = (settings.pop(name) for name in ("algo", "policy", "env"))
    if isinstance(algo, str):
        check_names("algorithm", [algo], _BY_NAME)
    if not isinstance(_BY_NAME.get(algo) if isinstance(algo, str) else algo, type):
        raise ValueError(f"`algo` must be an algorithm's class or its name, not {algo!r}.")
    env_kwargs, reference = _mapping("env_kwargs", settings.pop("env_kwargs")), settings.pop("reference")
    if env_kwargs and not (isinstance(env, str) or callable(env)):
        raise ValueError("`env_kwargs` need an id, or a function that makes the env.")
    lengths = [(name, settings.pop(name)) for name in ("total_timesteps", "n_episodes", "eval_every")]
    counts: Any = [None if value is None else check_count(name, value) for name, value in lengths]
    if counts[0] is None and counts[1] is None:
        # The likeliest cause is that one of them is misspelt.
        for name in settings:
            if difflib.get_close_matches(name, ("total_timesteps", "n_episodes"), cutoff=0.8):
                check_names("argument", [name], ("total_timesteps", "n_episodes"))
        raise ValueError("Give `total_timesteps` or `n_episodes`.")
    _mapping("policy_kwargs", settings.get("policy_kwargs"))
    env = _portable(env, env_kwargs)
    env = Compiling(env) if check_flag("compile_env", settings.pop("compile_env", False)) else env
    setup = Setup(_BY_NAME.get(algo, algo), policy, env, env_kwargs, settings, *counts)
    # Trying a policy must not move the generators that it draws from, which are part of the runs' names.
    with alone(0, functions.values()) if (functions := setup.policy_functions()) else contextlib.nullcontext():
        return _tried(setup, reference, references)


def _tried(setup: Setup, reference: ReferenceValues | None, references: References) -> Setup:
    model = setup.new_model(0)
    task = _plain_task(model.env)
    if setup.total_timesteps is None and getattr(task, "is_endless", False) and not has_step_limit(model.env):
        raise ValueError(f"{task} never ends. Give `total_timesteps`, or a `max_episode_steps` in `env_kwargs`.")
    if reference is None and getattr(model, "_target", None) is not None and task is not None:
        policies = model.target_policy, model.target_deterministic, getattr(model, "behavior_policy", None)
        key = digest([setup.env, setup.env_kwargs, policies, model.gamma])
        reference = references[key] if key in references else references.setdefault(key, exact_values(model, task))
    suits_threads = _runs_in_one_loop(model)
    model.env.close()
    return setup._replace(reference=reference, suits_threads=suits_threads)


def _runs_in_one_loop(model: object) -> bool:
    """And with no BLAS, whose sums depend on its threads."""
    stepper = None
    if isinstance(model, ReplayAlgorithm):
        stepper = model.learn(1)._stepper
    elif isinstance(model, OnlineAlgorithm) and not isinstance(model, LeastSquares):
        stepper = model.learn(0)._run.stepper
    return isinstance(stepper, CompiledStepper) and not uses_blas(stepper.learner.values)


def _mapping(name: str, value: object) -> Any:
    if not isinstance(value, Mapping | None):
        raise ValueError(f"`{name}` must map names to values, not {value!r}.")
    return value or {}


def _portable[Env](env: Env | str, env_kwargs: dict[str, Any]) -> Env | EnvSpec:
    """An id as its spec, since a worker may not know an env that the user's script has registered."""
    if not isinstance(env, str):
        return env
    if is_atari(env):
        return game_spec(env)
    made = gym.make(env, **env_kwargs)  # resolves "module:id" and ids with no version
    made.close()
    return gym.spec(made.spec.id)  # type: ignore[union-attr]


def _plain_task(env: VecEnv) -> gym.Env | None:
    """The env itself, if no wrapper changes its observations or rewards."""
    if isinstance(env, SimulatedVecEnv):
        return env.get_attr("unwrapped", 0)[0]
    task = env.envs[0] if isinstance(env, DummyVecEnv) else None
    while isinstance(task, (*OWN_WRAPPERS, Monitor, ReportFinalMask)):
        task = task.env
    return None if isinstance(task, gym.Wrapper) else task
