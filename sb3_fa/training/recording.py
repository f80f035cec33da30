"""Running a policy only to write its steps down."""

from typing import Any

import numpy as np

from sb3_fa.data.steps import Steps
from sb3_fa.rules.learner import WARMING_UP
from sb3_fa.rules.recording import NoValues, RecordingRule
from sb3_fa.step import RUNNING, TERMINATED, Step
from sb3_fa.training.checkpoint import prefixed, under
from sb3_fa.training.interrupts import Interrupts
from sb3_fa.training.run import Method, Run


class RecordingRun(Run):
    """Hands the model's `_absorb` each env's steps whenever the tapes are full, and when the episodes are abandoned.

    `_absorb` returns how many of the steps it has used. The others come again, ahead of the next ones.
    """

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._tapes = RecordingRule.empty(0, 0, 0)
        self._waiting: list[Steps] = []

    def prepare(self, method: Method, observations: Any, resumes: bool) -> None:
        model = self._model
        if not resumes:
            self.hand_over(is_last=True)
            capacity = max(model._block_size // model.n_envs, 1)
            self._tapes = RecordingRule.empty(model.n_envs, capacity, model.policy.layout.size)
        elif self._room == 0:  # the last hand-over failed
            self.hand_over(is_last=False)
        super().prepare(method, observations, resumes)

    def _new_values(self, step: Step) -> tuple[Any, np.ndarray, np.ndarray]:
        return NoValues(self._model.policy.n_actions), np.zeros(step.observations.shape[2]), step.observations

    def _new_rule(self, method: Method, values: Any) -> RecordingRule:
        return self._tapes

    @property
    def _room(self) -> int:
        return int(self._tapes.rewards.shape[1] - self._tapes.lengths.max())

    def steps_allowed(self) -> int:
        return min(super().steps_allowed(), self._room)

    def advance(self, n_steps: int, n_episodes: int, interrupts: Interrupts) -> dict[str, Any]:
        self._model._is_solved = False
        last_step = super().advance(n_steps, n_episodes, interrupts)
        if self._room == 0:
            self.hand_over(is_last=False)
        return last_step

    def set_rates(self, step_size: float, epsilon: float) -> None:
        """The steps of the warm-up are taped too, since a tape needs no ranges."""
        super().set_rates(step_size, epsilon)
        self._controls[WARMING_UP] = False

    def follow_ranges(self, observations: Any = None) -> None:
        """The tapes hold observations, which hold for any features."""
        self._model._is_solved = False

    def pending(self, is_last: bool = True) -> list[Steps]:
        """Each env's steps that the model has not used yet. If `is_last`, their episodes count as cut off."""
        tapes, streams = self._tapes, []
        for env, length in enumerate(tapes.lengths):
            observations, next_observations, actions, rewards, endings, ratios = (a[env, :length] for a in tapes[:-1])
            flags = endings == TERMINATED, endings != RUNNING
            taped = Steps(observations, next_observations, actions[:, None] * 1.0, rewards, *flags, ratios)
            streams.append(Steps.joined([*self._waiting[env : env + 1], taped]))
            streams[-1].ends[-1:] |= is_last
        return streams

    def hand_over(self, is_last: bool) -> None:
        streams = self.pending(is_last)
        n_used = self._model._absorb(streams)
        self._waiting = [] if is_last else [steps.rows(n) for steps, n in zip(streams, n_used, strict=True)]
        self._tapes.lengths[:] = 0

    def forget(self) -> None:
        self._waiting, self._tapes.lengths[:] = [], 0

    def snapshot(self) -> dict[str, np.ndarray]:
        longest = self._tapes.lengths.max(initial=0)
        tapes = {name: a if a.ndim == 1 else a[:, :longest] for name, a in self._tapes._asdict().items()}
        state = {**super().snapshot(), **prefixed("tapes/", tapes), "capacity": np.array(self._tapes.rewards.shape[1])}
        for env, steps in enumerate(self._waiting):
            state.update(prefixed(f"waiting/{env}/", steps._asdict()))
        return state

    def restore(self, state: dict[str, np.ndarray]) -> None:
        super().restore(state)
        saved = under("tapes/", state)
        (n_envs, longest), capacity = saved["rewards"].shape, int(state["capacity"])
        if n_envs and not (saved["lengths"].min() >= 0 and saved["lengths"].max() <= capacity):
            raise ValueError("The saved steps are damaged.")
        if n_envs != (self._shape or [0])[0]:
            raise ValueError("The saved steps do not fit the saved envs.")
        self._tapes = RecordingRule.empty(n_envs, capacity, self._model.policy.layout.size)
        for name, array in self._tapes._asdict().items():
            if n_envs:
                (array if array.ndim == 1 else array[:, :longest])[...] = saved[name]
        waiting = (under(f"waiting/{env}/", state) for env in range(n_envs))
        self._waiting = [Steps.restored(arrays) for arrays in waiting if arrays]
