"""The Zoo judges a model by its reward, which a predictor does not change. These callbacks judge it by its error."""

import contextlib
import math
import os
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
from optuna import Trial
from rl_zoo3.callbacks import TrialEvalCallback
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.vec_env import VecEnv

from sb3_fa.analysis.errors import ReferenceValues, exact_values, extended_limit, rollout_values
from sb3_fa.callbacks import ValueErrorCallback
from sb3_fa.training.base import ValueAlgorithm
from sb3_fa.training.pacing import STEPS_UNTIL_DUE


class ZooValueError(ValueErrorCallback):
    """Writes `evaluations.npz` with minus the error as the result, so that more is better, as the Zoo assumes."""

    model: ValueAlgorithm

    def __init__(
        self, manager: ExperimentManager, eval_freq: int, folder: str | None, trial: Trial | None = None
    ) -> None:
        super().__init__(ReferenceValues([], np.zeros(0)), eval_freq, folder, verbose=int(trial is None))
        self._manager, self._trial = manager, trial
        self.is_pruned, self.last_mean_reward = False, -math.inf

    def _on_training_start(self) -> None:
        # One reference serves every trial, so that their errors can be compared.
        if not hasattr(self._manager, "sb3_fa_reference"):
            self._manager.sb3_fa_reference = _reference(self._manager, self.model)
        self.reference = self._manager.sb3_fa_reference

    def _on_event(self) -> bool:
        self.last_mean_reward = -self.errors[-1]
        if self.best_model_save_path is not None:
            path = os.path.join(self.best_model_save_path, "evaluations.npz")
            np.savez(path, timesteps=self.timesteps, results=-np.array(self.errors)[:, None])
        if self._trial is not None:
            self._trial.report(self.last_mean_reward, len(self.errors))
            self.is_pruned = self._trial.should_prune()
        return not self.is_pruned


STEPS_UNTIL_DUE[ZooValueError] = STEPS_UNTIL_DUE[ValueErrorCallback]


def _reference(manager: ExperimentManager, model: ValueAlgorithm) -> ReferenceValues:
    """Exact values where the task has a table that no wrapper has changed, and else those of rollouts."""
    kwargs = manager.eval_env_kwargs
    if not (manager.env_wrapper or manager.vec_env_wrapper):
        # An id may bring wrappers of its own, which `true_values` follows or refuses.
        with gym.make(manager.env_name.gym_id, **kwargs) as task, contextlib.suppress(ValueError):
            if exact := exact_values(model, task):
                return exact
    if (limit := kwargs.get("max_episode_steps", gym.spec(manager.env_name.gym_id).max_episode_steps) or -1) > 0:
        kwargs = {**kwargs, "max_episode_steps": extended_limit(limit, model.gamma)}
    with mock.patch.object(manager, "eval_env_kwargs", kwargs):
        env = manager.create_envs(1, eval_env=True)
    return rollout_values(env, model.target_policy, gamma=model.gamma, seed=0, deterministic=model.target_deterministic)


def trial_callback(eval_env: VecEnv, trial: Trial, **kwargs: Any) -> TrialEvalCallback | ZooValueError:
    """Stands in for the Zoo's `TrialEvalCallback`."""
    manager = getattr(trial, "sb3_fa_predictor", None)
    if manager is None:
        return TrialEvalCallback(eval_env, trial, **kwargs)
    return ZooValueError(manager, kwargs["eval_freq"], kwargs["log_path"], trial)
