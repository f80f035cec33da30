"""A rule that writes the steps down, for methods that learn from many at once."""

from typing import NamedTuple

import numpy as np

from sb3_fa.jit import jit_methods
from sb3_fa.rules.actors import FixedActor, Situation
from sb3_fa.rules.updates import Outcome
from sb3_fa.rules.window import Window


@jit_methods
class NoValues(NamedTuple):
    """Stands in for a value function. An observation is its own code."""

    n_outputs: int

    def encode(self, observation: np.ndarray, x: np.ndarray) -> None:
        for i in range(len(observation)):
            x[i] = observation[i]

    def outputs(self, x: np.ndarray, q: np.ndarray) -> None:
        pass


@jit_methods
class NotingActor(NamedTuple):
    """Gives each action's probability in place of its ratio, and notes the masks beside a `RecordingRule`'s tapes."""

    actor: FixedActor
    lengths: np.ndarray  # the tapes'
    masks: np.ndarray  # (2, n_envs, capacity + 1, n_actions or 0), by NOW and FINAL

    def act(self, situation: Situation, draw: float) -> tuple[int, float]:
        action, _ = self.actor.act(situation, draw)
        # It acts before the step that led here is taped.
        t = self.lengths[situation.env] + (not situation.is_first)
        for other in range(self.masks.shape[3]):
            self.masks[situation.moment, situation.env, t, other] = situation.allowed[other]
        return action, min(self.actor.probabilities[action], 1.0) if len(situation.allowed) > 1 else 1.0

    def expect(self, situation: Situation) -> float:
        return 0.0


@jit_methods
class RecordingRule(NamedTuple):
    """A tape per env. The caller must empty it before it overflows."""

    observations: np.ndarray  # (n_envs, capacity, n_dimensions)
    next_observations: np.ndarray
    actions: np.ndarray  # (n_envs, capacity)
    rewards: np.ndarray
    endings: np.ndarray
    ratios: np.ndarray
    lengths: np.ndarray  # (n_envs,)

    @classmethod
    def empty(cls, n_envs: int, capacity: int, n_dimensions: int) -> RecordingRule:
        shape = (n_envs, capacity)
        observations, next_observations = np.zeros((2, *shape, n_dimensions))
        actions, endings = np.zeros((2, *shape), dtype=np.int64)
        lengths = np.zeros(n_envs, dtype=np.int64)
        return cls(observations, next_observations, actions, np.zeros(shape), endings, np.zeros(shape), lengths)

    def update(self, values: NoValues, window: Window, env: int, outcome: Outcome) -> bool:
        place, t = window.place(env, 0), self.lengths[env]
        values.encode(window.codes[env, place], self.observations[env, t])
        values.encode(outcome.observation, self.next_observations[env, t])
        self.actions[env, t], self.rewards[env, t] = window.outputs[env, place], window.rewards[env, place]
        self.endings[env, t], self.ratios[env, t] = outcome.ending, window.ratios[env, place]
        self.lengths[env] = t + 1
        window.drop(env, 1)
        return True
