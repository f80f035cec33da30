"""SB3 callbacks for value estimates."""

import math
import os

from stable_baselines3.common.callbacks import BaseCallback, EventCallback

from sb3_fa.algorithms.pacing import STEPS_UNTIL_DUE, every
from sb3_fa.analysis import ReferenceValues, value_error
from sb3_fa.errors import check_count

__all__ = ["ValueErrorCallback"]


class ValueErrorCallback(EventCallback):
    """Measures the value error now and then, logs it as `eval/value_error`, and keeps the best model.

    :param reference: from `true_values` or `rollout_values`, or your own.
    :param eval_freq: vector steps between measurements.
    :param best_model_save_path: the folder for `best_model.zip`.
    :param callback_after_eval: called after each measurement. It may stop the run.
    :param verbose: 1 prints each error.
    """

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


STEPS_UNTIL_DUE[ValueErrorCallback] = lambda callback: every(callback.eval_freq, callback)
