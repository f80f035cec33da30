"""Adds our algorithms to rl_zoo3. It has no plugin hook, so its tables and its manager are extended in place."""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from optuna import Trial
from rl_zoo3 import ALGOS, exp_manager
from rl_zoo3.callbacks import TrialEvalCallback
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_fa.algorithms import ALGORITHMS, DQN
from sb3_fa.envs.making import compiled, compiled_if_possible
from sb3_fa.envs.monitor import keep_returns_exact
from sb3_fa.envs.simulated import has_step_limit
from sb3_fa.training.pacing import STEPS_UNTIL_DUE
from sb3_fa.zoo import atari, predictors, reading, search

#: Where a task has no step limit, a greedy policy may never finish an evaluation episode.
EVALUATION_STEP_LIMIT = 10_000


@functools.cache
def install() -> None:
    ALGOS.update(ALGORITHMS)
    for name in ALGORITHMS:
        HYPERPARAMS_SAMPLER[name] = functools.partial(_sample, name)
        HYPERPARAMS_CONVERTER[name] = search.convert_deep if issubclass(ALGORITHMS[name], DQN) else search.convert
    STEPS_UNTIL_DUE[TrialEvalCallback] = STEPS_UNTIL_DUE[EvalCallback]
    _extend("read_hyperparameters", reading.read_ours, others=reading.read_stock)
    _extend("setup_experiment", _setup_experiment)
    _extend("_load_pretrained_agent", _load_pretrained_agent)
    exp_manager.TrialEvalCallback = predictors.trial_callback
    _extend("create_callbacks", _create_callbacks)
    _extend("create_envs", _create_envs)
    _extend("objective", _objective)


def _extend(method_name: str, ours: Callable[..., object], others: Callable[..., object] = operator.call) -> None:
    """Send the manager's method through `ours` for our algorithms, and by default leave it as it is for the others."""
    stock = getattr(ExperimentManager, method_name)

    @functools.wraps(stock)
    def method(manager: ExperimentManager, *args: object, **kwargs: object) -> object:
        return (ours if manager.algo in ALGORITHMS else others)(stock, manager, *args, **kwargs)

    setattr(ExperimentManager, method_name, method)


def _setup_experiment[T](stock: Callable[..., T], manager: ExperimentManager) -> T:
    result = stock(manager)
    if result is None:
        # Tuning would meet a bad setting only inside its first trial.
        with contextlib.closing(manager.create_envs(manager.n_envs, no_log=True)) as env:
            ALGORITHMS[manager.algo](env=env, device=manager.device, **manager._hyperparams)
    return result


def _load_pretrained_agent(stock: Callable[..., Any], manager: ExperimentManager, *args: object) -> object:
    """The Zoo counts a continued run from 0, which would start its exploration all over again."""
    model = stock(manager, *args)
    if not (model.num_timesteps and hasattr(model, "exploration_initial_eps")):
        return model
    if "exploration_initial_eps" not in (manager.custom_hyperparams or {}):
        model.exploration_initial_eps = model.exploration_rate
    if isinstance(model, DQN):
        model.exploration_schedule.start = model.exploration_rate = model.exploration_initial_eps  # type: ignore[attr-defined]
        model._starts_at_random = model.num_timesteps < model.learning_starts
    return model


def _create_callbacks(stock: Callable[..., None], manager: ExperimentManager) -> None:
    stock(manager)
    if _predicts(manager) and manager.eval_freq > 0 and not manager.optimize_hyperparameters:
        manager.callbacks[-1] = predictors.ZooValueError(manager, manager.eval_freq, manager.save_path)


def _predicts(manager: ExperimentManager) -> bool:
    return getattr(ALGORITHMS[manager.algo], "state_values", False)


def _limit_evaluation(manager: ExperimentManager) -> None:
    with gym.make(manager.env_name.gym_id, **manager.eval_env_kwargs) as env:
        if not has_step_limit(env):
            print(f"The task has no step limit, so evaluation episodes end after {EVALUATION_STEP_LIMIT} steps.")
            manager.eval_env_kwargs = {**manager.eval_env_kwargs, "max_episode_steps": EVALUATION_STEP_LIMIT}


def _create_envs(
    stock: Callable[..., VecEnv], manager: ExperimentManager, n_envs: int, eval_env: bool = False, no_log: bool = False
) -> VecEnv:
    if eval_env and not (manager._is_atari or _predicts(manager)):
        _limit_evaluation(manager)
    env_kwargs = manager.eval_env_kwargs if eval_env else manager.env_kwargs
    monitor_dir = None if eval_env or no_log else manager.save_path
    if (native := atari.native_env(manager, n_envs, env_kwargs, monitor_dir)) is not None:
        return native
    wrappers = (manager.env_wrapper, manager.vec_env_wrapper, manager.frame_stack, manager.monitor_kwargs)
    is_bare, must_compile = not any(wrappers) and manager.vec_env_class is DummyVecEnv, vars(manager).get("compile_env")
    if must_compile and not is_bare:
        raise ValueError("`compile_env` does not combine with wrappers, `frame_stack`, `monitor_kwargs` or --vec-env.")
    if is_bare:
        template = gym.make(manager.env_name.gym_id, **env_kwargs)
        if isinstance(
            env := (compiled if must_compile else compiled_if_possible)(template, n_envs, monitor_dir), VecEnv
        ):
            env.seed(manager.seed)
            return manager._maybe_normalize(env, eval_env)
        template.close()
    wrapped = stock(manager, n_envs, eval_env=eval_env, no_log=no_log)
    keep_returns_exact(wrapped)
    atari.note_wrappers(manager, wrapped, env_kwargs)
    return wrapped


def _objective(stock: Callable[..., float], manager: ExperimentManager, trial: Trial) -> float:
    # The Zoo does not show the config to a sampler, but it does hand on the trial.
    vars(trial).update(sb3_fa_config=manager._hyperparams, sb3_fa_predictor=manager if _predicts(manager) else None)
    return stock(manager, trial)


def _sample(algorithm: str, trial: Trial, *details: object) -> dict[str, object]:
    config = getattr(trial, "sb3_fa_config", {})
    is_deep = issubclass(ALGORITHMS[algorithm], DQN)
    return search.sample_deep(config, trial, *details) if is_deep else search.sample(algorithm, config, trial)
