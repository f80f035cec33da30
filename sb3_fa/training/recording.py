"""A run that writes its steps down, for the methods that learn from many at once."""

from collections.abc import Callable

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_fa.data.steps import Steps, rows_per_block
from sb3_fa.features.layout import Layout
from sb3_fa.features.ranges import Ranges
from sb3_fa.rules.actors import Actor
from sb3_fa.rules.learner import WARMING_UP, Learner
from sb3_fa.rules.recording import NoValues, RecordingRule
from sb3_fa.rules.targets import NextValue, checked_target
from sb3_fa.rules.window import Window
from sb3_fa.step import RUNNING, TERMINATED, Step
from sb3_fa.training.checkpoint import prefixed, under
from sb3_fa.training.interrupts import Interrupts
from sb3_fa.training.pacing import NEVER
from sb3_fa.training.roles import Roles
from sb3_fa.training.run import Parts, Run
from sb3_fa.training.steppers import LastStep, Progress


def new_tapes(layout: Layout, n_envs: int, most_steps: int = NEVER) -> RecordingRule:
    return RecordingRule.empty(n_envs, min(max(rows_per_block(layout) // n_envs, 1), most_steps), layout.size)


def recording_learner(
    tapes: RecordingRule, roles: Roles, actor: Actor, step: Step, layout: Layout, controls: np.ndarray, ranges: Ranges
) -> Learner:
    window = Window.empty(roles.env.num_envs, 1, np.zeros(layout.size))
    shared = controls, roles.rng, step.observations, roles.allowed, layout.limits, ranges.recorder
    target, q = checked_target(NextValue()), np.zeros(roles.actions.n)
    return Learner(NoValues(roles.actions.n), actor, target, tapes, window, *shared, q)  # type: ignore[arg-type]


def taped_steps(tapes: RecordingRule) -> list[Steps]:
    """Views of each env's."""
    streams = []
    for env, length in enumerate(tapes.lengths):
        observations, next_observations, actions, rewards, endings, ratios = (a[env, :length] for a in tapes[:-1])
        flags = endings == TERMINATED, endings != RUNNING
        streams.append(Steps(observations, next_observations, actions[:, None] * 1.0, rewards, *flags, ratios))
    return streams


class RecordingRun(Run):
    """Hands `absorb` each env's steps whenever the tapes are full, and when the episodes are abandoned.

    :param absorb: returns how many of the steps it has used. The others come again, ahead of the next ones.
    :param on_news: is called when the steps or the features change.
    """

    def __init__(self, layout: Layout, absorb: Callable[[list[Steps]], list[int]], on_news: Callable[[], None]) -> None:
        super().__init__()
        self._layout, self._absorb, self._on_news = layout, absorb, on_news
        self._tapes = RecordingRule.empty(0, 0, 0)
        self._waiting: list[Steps] = []

    def prepare(self, parts: Parts, observations: VecEnvObs | None) -> bool:
        n_envs = parts.setup.n_envs
        if observations is None or self._shape[:1] != [n_envs]:
            self.hand_over(is_last=True)
            self._tapes = new_tapes(self._layout, n_envs)
        elif self._room == 0:  # the last hand-over failed
            self.hand_over(is_last=False)
        return super().prepare(parts, observations)

    def _new_learner(self, parts: Parts, step: Step) -> Learner:
        actor, ranges = parts.setup.actor, parts.policy.ranges
        return recording_learner(self._tapes, parts.roles, actor, step, self._layout, self._controls, ranges)

    @property
    def _room(self) -> int:
        return int(self._tapes.rewards.shape[1] - self._tapes.lengths.max())

    def steps_allowed(self) -> int:
        return min(super().steps_allowed(), self._room)

    def advance(self, progress: Progress, n_steps: int, n_episodes: int, interrupts: Interrupts) -> LastStep:
        self._on_news()
        last_step = super().advance(progress, n_steps, n_episodes, interrupts)
        if self._room == 0:
            self.hand_over(is_last=False)
        return last_step

    def set_rates(self, step_size: float, epsilon: float) -> None:
        """The steps of the warm-up are taped too, since a tape needs no ranges."""
        super().set_rates(step_size, epsilon)
        self._controls[WARMING_UP] = False

    def follow_ranges(self, observations: VecEnvObs | None = None, timestep: int = 0) -> None:
        """The tapes hold observations, which hold for any features."""
        self._on_news()

    @property
    def has_pending(self) -> bool:
        return bool(self._tapes.lengths.any()) or any(steps.size for steps in self._waiting)

    def pending(self, is_last: bool = True) -> list[Steps]:
        """Each env's steps that the model has not used yet. If `is_last`, their episodes count as cut off."""
        streams = [Steps.joined([*self._waiting[i : i + 1], steps]) for i, steps in enumerate(taped_steps(self._tapes))]
        for steps in streams:
            steps.ends[-1:] |= is_last
        return streams

    def hand_over(self, is_last: bool) -> None:
        streams = self.pending(is_last)
        n_used = self._absorb(streams)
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
        self._tapes = RecordingRule.empty(n_envs, capacity, self._layout.size)
        for name, array in self._tapes._asdict().items():
            if n_envs:
                (array if array.ndim == 1 else array[:, :longest])[...] = saved[name]
        waiting = (under(f"waiting/{env}/", state) for env in range(n_envs))
        self._waiting = [Steps.restored(arrays) for arrays in waiting if arrays]
