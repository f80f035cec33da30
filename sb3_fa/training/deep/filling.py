"""Training on a replay buffer that the user has filled or loaded, and not `learn`."""

from typing import Any

from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from sb3_fa.data import as_transitions
from sb3_fa.training.deep.acting import Acting


class Filling(Acting):
    """Linear features take their ranges from such a buffer, as they do from the data of a `fit`."""

    replay_buffer: Any
    _is_in_learn, _n_drawn_since_review = False, 0

    def learn(self, *args: Any, **kwargs: Any) -> Any:
        try:
            self._is_in_learn = True
            return super().learn(*args, **kwargs)
        finally:
            self._is_in_learn = False

    def _prepare_to_train(self, n_samples: int) -> None:
        if self._is_in_learn:
            return
        if self.replay_buffer is None:
            raise ValueError("The model has no replay buffer, since it has no env. Pass `env`, or load a buffer.")
        if not hasattr(self, "_logger"):
            self._logger = Logger(None, [])
        self._match_normalization()
        self._n_drawn_since_review += n_samples
        # Reading the buffer then costs little beside the updates.
        is_due = (
            self._features is not None
            and self._features.ranges.follows_data
            and 4 * self._n_drawn_since_review >= self._n_stored
        )
        if self._is_warming_up or (is_due and self._n_stored):
            self._n_drawn_since_review = 0
            self._take_ranges_from_buffer()

    def _start_acting(self, env: VecEnv) -> None:
        super()._start_acting(env)
        if self._is_warming_up and self._n_stored >= self.policy.warmup_length(self.n_envs):
            self._take_ranges_from_buffer()

    @property
    def _n_stored(self) -> int:
        return self.replay_buffer.size() * self.n_envs

    def _take_ranges_from_buffer(self) -> None:
        observations, normalizer = as_transitions(self.replay_buffer).observations, self._vec_normalize_env
        rows = self.policy.layout.rows_of(normalizer.normalize_obs(observations) if normalizer else observations)
        self.policy.layout.check(rows)
        if self.policy.see_data([rows], reset=True):
            self._move_with_ranges()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_is_in_learn"]
