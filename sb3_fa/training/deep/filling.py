"""Training on a replay buffer that the user has filled or loaded, and not `learn`."""

from typing import Any

import numpy as np
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from sb3_fa.data import Transitions, as_transitions
from sb3_fa.policies.scaling import note_steps, units_of
from sb3_fa.rules.networks.units import COUNT
from sb3_fa.training.deep.acting import Acting


class Filling(Acting):
    """Features take their ranges from such a buffer, and a scaled network its units, as they do in a `fit`."""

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
        self._take_units_from_buffer()

    def _start_acting(self, env: VecEnv) -> None:
        super()._start_acting(env)
        if self._is_warming_up and self._n_stored >= self.policy.warmup_length(self.n_envs):
            self._take_ranges_from_buffer()
        self._take_units_from_buffer()

    @property
    def _n_stored(self) -> int:
        return self.replay_buffer.size() * self.n_envs

    def _take_ranges_from_buffer(self) -> None:
        if self.policy.see_data([self._rows_seen(as_transitions(self.replay_buffer))], reset=True):
            self._move_with_ranges()

    def _take_units_from_buffer(self) -> None:
        """If it holds over twice the steps that they come from."""
        if (units := units_of(self.policy)).is_on and self._n_stored > 2 * units.rewards[COUNT]:
            data, normalizer = as_transitions(self.replay_buffer), self._vec_normalize_env
            rewards = normalizer.normalize_reward(data.rewards) if normalizer else data.rewards
            note_steps(self.policy, self._rows_seen(data), rewards)

    def _rows_seen(self, data: Transitions) -> np.ndarray:
        normalizer = self._vec_normalize_env
        rows = self._layout.rows_of(normalizer.normalize_obs(data.observations) if normalizer else data.observations)
        self._layout.check(rows)
        return rows

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_is_in_learn"]
