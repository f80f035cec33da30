"""Adds our algorithms to rl_zoo3. It has no plugin hook, so its tables and its manager are extended in place."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
from rl_zoo3 import ALGOS, exp_manager
from rl_zoo3.callbacks import TrialEvalCallback
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_fa.algorithms import ALGORITHMS, DQN, load_agent
from sb3_fa.algorithms.pacing import STEPS_UNTIL_DUE
from sb3_fa.configs import CONFIG_FOLDER, atari_wrapper_settings, with_classes, with_numbers
from sb3_fa.envs.vec_env import CompiledVecEnv, has_step_limit, is_compilable
from sb3_fa.zoo import atari, predictors, search
from sb3_fa.zoo.config import check_config

#: Where a task has no step limit, a greedy policy may never finish an evaluation episode.
EVALUATION_STEP_LIMIT = 10_000


@functools.cache
def install() -> None:
    ALGOS.update(ALGORITHMS)
    for name in ALGORITHMS:
        is_deep = issubclass(ALGORITHMS[name], DQN)
        HYPERPARAMS_SAMPLER[name] = HYPERPARAMS_SAMPLER["dqn"] if is_deep else functools.partial(_sample, name)
        HYPERPARAMS_CONVERTER[name] = HYPERPARAMS_CONVERTER["dqn"] if is_deep else search.convert
    STEPS_UNTIL_DUE[TrialEvalCallback] = STEPS_UNTIL_DUE[EvalCallback]
    _extend("read_hyperparameters", _read_hyperparameters)
    exp_manager.TrialEvalCallback = predictors.trial_callback
    _extend("create_callbacks", _create_callbacks)
    _extend("create_envs", _create_envs)
    _extend("objective", _objective)


def _extend(method_name: str, ours: Callable[..., Any]) -> None:
    """Send the manager's method through `ours` for our algorithms, and leave it as it is for the others."""
    stock = getattr(ExperimentManager, method_name)

    @functools.wraps(stock)
    def method(manager: Any, *args: Any, **kwargs: Any) -> Any:
        call = functools.partial(ours, stock) if manager.algo in ALGORITHMS else stock
        return call(manager, *args, **kwargs)

    setattr(ExperimentManager, method_name, method)


def _read_hyperparameters(stock: Any, manager: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    path = Path(manager.config)
    # With no --conf-file, the manager looks among the Zoo's own files.
    if path.parts[-2:] == ("hyperparams", f"{manager.algo}.yml") and path.is_absolute() and not path.exists():
        manager.config = str(CONFIG_FOLDER / path.name)
    if path.parent.parent == CONFIG_FOLDER / "presets":
        is_deep = path.parent.name == "dqn"
        if not manager._is_atari or is_deep != issubclass(ALGORITHMS[manager.algo], DQN):
            raise ValueError(
                f"--preset {path.stem} is for an Atari game, with --algo {'fa_dqn' if is_deep else 'sarsa'}."
            )
    try:
        config, saved = stock(manager)
    except AttributeError as error:
        if error.name != "keys":
            raise
        raise ValueError(f"{manager.config} must map env ids to settings, but it or an entry is empty.") from error
    config = with_numbers(config)
    check_config(config, ALGORITHMS[manager.algo], has_n_timesteps=manager.n_timesteps > 0)
    manager.sb3_fa_atari = atari_wrapper_settings(config) if manager._is_atari else None
    if manager.sb3_fa_atari is not None and manager.sb3_fa_atari.get("frame_skip", 4) > 1:
        # An ALE/…-v5 id skips frames by itself, which the wrapper would multiply.
        config["env_kwargs"] = {"frameskip": 1, **config.get("env_kwargs", {}), **manager.env_kwargs}
        manager.eval_env_kwargs = manager.eval_env_kwargs and {"frameskip": 1, **manager.eval_env_kwargs}
        if getattr(manager.args, "env_kwargs", None):
            manager.args.env_kwargs = config["env_kwargs"]  # which `enjoy` prefers to the config's
    # Without this, evaluation would miss a config's step limit, and a greedy policy could loop for ever.
    manager.eval_env_kwargs = manager.eval_env_kwargs or config.get("env_kwargs", {})
    saved.update(with_numbers(config))
    config.setdefault("n_timesteps", manager.n_timesteps)
    for name in ("target_policy", "behavior_policy"):
        if isinstance(config.get(name), str):
            config[name] = load_agent(config[name])
    if isinstance(config.get("policy_kwargs"), dict):
        config["policy_kwargs"] = with_classes(config["policy_kwargs"])
    return config, saved


def _create_callbacks(stock: Any, manager: Any) -> None:
    stock(manager)
    if _predicts(manager) and manager.eval_freq > 0 and not manager.optimize_hyperparameters:
        stock_callback = manager.callbacks.pop()
        manager.callbacks.append(predictors.ZooValueError(manager, stock_callback.eval_env, manager.eval_freq))


def _predicts(manager: Any) -> bool:
    return getattr(ALGORITHMS[manager.algo], "state_values", False)


def _limit_evaluation(manager: Any) -> None:
    with gym.make(manager.env_name.gym_id, **manager.eval_env_kwargs) as env:
        if not has_step_limit(env):
            print(f"The task has no step limit, so evaluation episodes end after {EVALUATION_STEP_LIMIT} steps.")
            manager.eval_env_kwargs = {**manager.eval_env_kwargs, "max_episode_steps": EVALUATION_STEP_LIMIT}


def _create_envs(stock: Any, manager: Any, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
    if eval_env and not (manager._is_atari or _predicts(manager)):
        _limit_evaluation(manager)
    env_kwargs = manager.eval_env_kwargs if eval_env else manager.env_kwargs
    monitor_dir = None if eval_env or no_log else manager.save_path
    if (native := atari.native_env(manager, n_envs, env_kwargs, monitor_dir)) is not None:
        return native
    wrappers = (manager.env_wrapper, manager.vec_env_wrapper, manager.frame_stack, manager.monitor_kwargs)
    if not any(wrappers) and manager.vec_env_class is DummyVecEnv:
        template = gym.make(manager.env_name.gym_id, **env_kwargs)
        if is_compilable(template):
            env = CompiledVecEnv(template, n_envs, monitor_dir)
            env.seed(manager.seed)
            return manager._maybe_normalize(env, eval_env)
        template.close()
    return stock(manager, n_envs, eval_env=eval_env, no_log=no_log)


def _objective(stock: Any, manager: Any, trial: Any) -> float:
    # The Zoo does not show the config to a sampler, but it does hand on the trial.
    trial.sb3_fa_config = manager._hyperparams
    trial.sb3_fa_predictor = manager if _predicts(manager) else None
    return stock(manager, trial)


def _sample(algorithm: str, trial: Any, *_zoo_details: Any) -> dict[str, Any]:
    return search.sample(algorithm, getattr(trial, "sb3_fa_config", {}), trial)
