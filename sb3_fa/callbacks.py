"""SB3 callbacks for value estimates."""

import math
import os
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, EventCallback
from stable_baselines3.common.logger import Figure
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_fa import plots
from sb3_fa.analysis import ReferenceValues, value_error
from sb3_fa.analysis.errors import Model
from sb3_fa.data.transitions import map_parts, space_parts
from sb3_fa.errors import check_count, require_extra
from sb3_fa.replay import ArrayReplayBuffer
from sb3_fa.training.pacing import STEPS_UNTIL_DUE, every

__all__ = ["MeanMaxQCallback", "ValueErrorCallback", "ValueSurfaceCallback"]


class ValueErrorCallback(EventCallback):
    """Measures the value error now and then, logs it as `eval/value_error`, and keeps the best model.

    :param reference: from `true_values` or `rollout_values`, or your own.
    :param eval_freq: vector steps between measurements.
    :param best_model_save_path: the folder for `best_model.zip`.
    :param callback_after_eval: called after each measurement. It may stop the run.
    :param verbose: 1 prints each error.
    """

    model: Model

    def __init__(
        self,
        reference: ReferenceValues,
        eval_freq: int = 10_000,
        best_model_save_path: str | os.PathLike | None = None,
        callback_after_eval: BaseCallback | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(callback_after_eval, verbose)
        self.reference = reference
        self.eval_freq = check_count("eval_freq", eval_freq)
        self.best_model_save_path = best_model_save_path
        self.timesteps: list[int] = []
        self.errors: list[float] = []
        self.best_error = math.inf

    def _on_step(self) -> bool:
        if self.n_calls % self.eval_freq:
            return True
        error = value_error(self.model, self.reference)
        self.timesteps.append(self.num_timesteps)
        self.errors.append(error)
        if self.verbose:
            print(f"Eval num_timesteps={self.num_timesteps}, value_error={error:.4g}")
        self.logger.record("eval/value_error", error)
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)
        if error < self.best_error:
            self.best_error = error
            if self.best_model_save_path is not None:
                self.model.save(os.path.join(self.best_model_save_path, "best_model"))
        return self._on_event()


class MeanMaxQCallback(BaseCallback):
    """Logs `eval/mean_max_q`, the mean of max q̂ over fixed states, which rises more smoothly than the score.

    :param observations: the states. By default, a DQN's own from before it starts to learn.
    :param eval_freq: vector steps between measurements.
    :param n_states: how many states to take from the replay buffer.
    """

    def __init__(self, observations: VecEnvObs | None = None, eval_freq: int = 10_000, n_states: int = 500) -> None:
        super().__init__()
        self.observations = observations
        self.eval_freq, self.n_states = check_count("eval_freq", eval_freq), check_count("n_states", n_states)
        self.timesteps: list[int] = []
        self.values: list[float] = []

    def _init_callback(self) -> None:
        if self.observations is None and not isinstance(getattr(self.model, "replay_buffer", None), ArrayReplayBuffer):
            raise ValueError("The model has no replay buffer of ours to take states from. Give `observations`.")

    def _on_step(self) -> bool:
        model: Any = self.model
        if self.observations is None and self.num_timesteps > model.learning_starts and model.replay_buffer.size():
            n_rows = model.replay_buffer.size() * model.n_envs
            rows = np.linspace(0, n_rows - 1, min(self.n_states, n_rows)).astype(np.int64)
            batch = model.replay_buffer.batch(rows, 1, 0.0, model.get_vec_normalize_env())
            parts = space_parts(model.observation_space)
            self.observations = map_parts(lambda a, part: a.reshape(-1, *part.shape), batch.observations, parts)
        if self.observations is not None and self.n_calls % self.eval_freq == 0:
            self.timesteps.append(self.num_timesteps)
            self.values.append(float(model.q_values(self.observations).max(axis=-1).mean()))
            self.logger.record("eval/mean_max_q", self.values[-1])
        return True


class ValueSurfaceCallback(BaseCallback):
    """Sends `plots.cost_to_go` to TensorBoard, as the image `eval/cost_to_go`. It needs the `plots` extra.

    :param eval_freq: vector steps between pictures.
    :param kwargs: `dimensions` and `at`, for the plot.
    """

    model: Model

    def __init__(self, eval_freq: int = 100_000, **kwargs: Any) -> None:
        super().__init__()
        require_extra("plots", "matplotlib")
        self.eval_freq, self._kwargs = check_count("eval_freq", eval_freq), kwargs

    def _on_step(self) -> bool:
        from matplotlib import figure

        ranges = getattr(self.model.policy, "ranges", None)
        if self.n_calls % self.eval_freq == 0 and (ranges is None or ranges.is_warm):
            picture = figure.Figure(layout="constrained")
            plots.cost_to_go(self.model, ax=picture.add_subplot(projection="3d"), **self._kwargs)
            text_formats = ("stdout", "log", "json", "csv")
            self.logger.record("eval/cost_to_go", Figure(picture, close=False), exclude=text_formats)
            self.logger.dump(self.num_timesteps)
        return True


def _until_states_or_measurement(callback: Any) -> int:
    model, n_steps = callback.model, every(callback.eval_freq, callback)
    if callback.observations is not None:
        return n_steps
    return min(n_steps, int(model.learning_starts - model.num_timesteps) // model.n_envs + 1)


STEPS_UNTIL_DUE[MeanMaxQCallback] = _until_states_or_measurement
for _periodic in (ValueErrorCallback, ValueSurfaceCallback):
    STEPS_UNTIL_DUE[_periodic] = lambda callback: every(callback.eval_freq, callback)
