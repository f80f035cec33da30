"""When callbacks are next due, so that many steps can run between two calls and none notices."""

import math
from collections.abc import Callable
from typing import Any

from stable_baselines3.common import callbacks as stock
from stable_baselines3.common.callbacks import BaseCallback

NEVER = 2**62
# A chunk of steps should last about this long, so that Ctrl-C and the progress bar stay prompt.
_CHUNK_SECONDS = 0.05


def next_budget(n_steps: int, seconds: float) -> int:
    """The most vector steps for the next chunk, after one of this length."""
    return max(min(int(n_steps * _CHUNK_SECONDS / max(seconds, 1e-9)), 8 * n_steps), 1)


def every(period: float, callback: BaseCallback) -> int:
    """The vector steps until `n_calls` is next a multiple of `period`."""
    return math.ceil(period - callback.n_calls % period) if period > 0 else NEVER


def _until_trigger(callback: stock.EveryNTimesteps) -> int:
    timesteps = callback.last_time_trigger + callback.n_steps - callback.model.num_timesteps
    return max(math.ceil(timesteps / callback.model.n_envs), 1)


#: For each exact type of callback that acts only now and then: the vector steps until it next does.
#: A subclass may act on any step, so it is called on all of them until it is added here.
STEPS_UNTIL_DUE: dict[type, Callable[[Any], int]] = {
    stock.CallbackList: lambda _: NEVER,
    stock.CheckpointCallback: lambda callback: every(callback.save_freq, callback),
    stock.ConvertCallback: lambda _: NEVER,  # with no function
    stock.EvalCallback: lambda callback: every(callback.eval_freq, callback),
    stock.EveryNTimesteps: _until_trigger,
    stock.LogEveryNTimesteps: _until_trigger,
    stock.ProgressBarCallback: lambda _: NEVER,
    stock.StopTrainingOnMaxEpisodes: lambda _: NEVER,
}
#: For those among them that count episodes: how many more until they act.
EPISODES_UNTIL_DUE: dict[type, Callable[[Any], int]] = {
    stock.StopTrainingOnMaxEpisodes: lambda callback: math.ceil(callback._total_max_episodes - callback.n_episodes),
}


class Pacer:
    """Plans the calls to one callback and to those that it lists. The child of an event is its parent's business."""

    def __init__(self, callback: BaseCallback) -> None:
        self._callbacks = _flattened(callback)
        self._episode_limits = [c for c in self._callbacks if type(c) is stock.StopTrainingOnMaxEpisodes]
        self.needs_every_step = any(map(_acts_on_every_step, self._callbacks))

    def steps_until_due(self) -> int:
        return min(STEPS_UNTIL_DUE[type(callback)](callback) for callback in self._callbacks)

    def episodes_until_due(self) -> int:
        counting = (callback for callback in self._callbacks if type(callback) in EPISODES_UNTIL_DUE)
        return min((EPISODES_UNTIL_DUE[type(callback)](callback) for callback in counting), default=NEVER)

    def skip(self, n_steps: int, n_episodes: int) -> None:
        """Do the counting of the calls that were left out."""
        for callback in self._callbacks:
            callback.n_calls += n_steps
            if type(callback) is stock.ProgressBarCallback:
                callback.pbar.update(n_steps * callback.model.n_envs)
        for limit in self._episode_limits:
            limit.n_episodes += n_episodes


def _acts_on_every_step(callback: BaseCallback) -> bool:
    if type(callback) is stock.ConvertCallback:
        return callback.callback is not None
    return type(callback) not in STEPS_UNTIL_DUE


def _flattened(callback: BaseCallback) -> list[BaseCallback]:
    children = callback.callbacks if type(callback) is stock.CallbackList else []
    return [callback, *(descendant for child in children for descendant in _flattened(child))]
