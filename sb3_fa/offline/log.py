"""A data set as flat arrays, with its episodes, its step limit and the returns that its rewards allow."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_fa.data import Transitions
from sb3_fa.data.endings import ages_of
from sb3_fa.data.filling import filled
from sb3_fa.data.sources import check_in_order
from sb3_fa.data.steps import Steps, read_steps, rows_per_block
from sb3_fa.errors import check_count, check_memory
from sb3_fa.features.actions import Actions
from sb3_fa.features.layout import Layout

LEAST_EPISODES = 5
_MOST_HORIZON = 10**6


class Choices(NamedTuple):
    """A policy's probabilities: at the first observation of each stretch, and at each row's next one."""

    first: np.ndarray
    next: np.ndarray


class Log:
    """A stretch is a run of rows that join up. It is an episode if its first row begins one."""

    def __init__(self, data: Transitions, layout: Layout, actions: Actions) -> None:
        check_memory("A log's action probabilities", 24 * len(data) * actions.n, "Use fewer rows or actions.")
        data = filled(data)
        self.data, self.layout, self.n_actions = data, layout, actions.n
        steps = Steps.joined(read_steps(data, layout, actions, rows_per_block(layout)))
        self.steps = steps._replace(ends=steps.ends | np.append(data.episode_starts[1:], True))
        self.actions = steps.actions[:, 0].astype(np.int64) if actions.is_listed else np.zeros(len(data), np.int64)
        self.has_next = np.ones(len(data), bool) if data.has_next is None else data.has_next | steps.terminated
        self.ages = ages_of(self.steps.ends)
        self.firsts, self.lasts = np.flatnonzero(self.ages == 0), np.flatnonzero(self.steps.ends)
        self.stretches, self.is_episode = np.cumsum(self.ages == 0) - 1, data.episode_starts[self.firsts]
        self.masks, self.next_masks = actions.masks(data.action_masks), actions.masks(data.next_action_masks)
        if self.masks is not None and self.masks.shape[1] != actions.n:
            raise ValueError(f"`action_masks` has {self.masks.shape[1]} columns, but there are {actions.n} actions.")

    def __len__(self) -> int:
        return self.steps.size

    def check_episodes(self) -> None:
        check_in_order(self.data)
        if not self.is_episode.any():
            raise ValueError("The data begin no episode, so their start states are unknown.")

    @functools.cached_property
    def step_limit(self) -> float:
        """The length of the longest episodes, if two or more were cut off there."""
        lengths = self.ages[self.lasts[self.is_episode]] + 1
        is_cut = ~self.steps.terminated[self.lasts[self.is_episode]]
        longest = int(lengths.max(initial=0))
        return longest if (is_cut & (lengths == longest)).sum() > 1 else math.inf

    def horizon(self, given: float | None, gamma: float) -> float:
        horizon = self.step_limit if given is None else given
        if horizon == math.inf and gamma == 1 and not self.steps.terminated.any():
            raise ValueError("With `gamma=1` and no episode that terminates, the value needs a finite `horizon`.")
        return horizon if horizon == math.inf else check_count("horizon", horizon, high=_MOST_HORIZON)

    def choices(self, probabilities: Callable[..., np.ndarray]) -> Choices:
        """:param probabilities: of flat observations and their masks. It is not asked about terminal states."""
        is_asked, at_next = self.has_next & ~self.steps.terminated, np.zeros((len(self), self.n_actions), np.float32)
        for rows in np.array_split(np.flatnonzero(is_asked), len(self) * self.n_actions // 2**22 + 1):
            if len(rows):
                at_next[rows] = probabilities(self.steps.next_observations[rows], _of(self.next_masks, rows))
        first = probabilities(self.steps.observations[self.firsts], _of(self.masks, self.firsts))
        return Choices(first.astype(np.float32), at_next)

    def chances(self, choices: Choices) -> np.ndarray:
        """Of the logged actions."""
        chances = choices.next[np.arange(len(self)) - 1, self.actions].astype(np.float64)
        chances[self.firsts] = choices.first[np.arange(len(self.firsts)), self.actions[self.firsts]]
        return chances

    def bounds(self, gamma: float, horizons: np.ndarray | float) -> np.ndarray:
        """The least and the greatest return over so many steps, with rewards like these. An episode may end at once."""
        rewards, running = self.steps.rewards, self.steps.rewards[~self.steps.terminated]
        running, before = running if len(running) else np.zeros(1), np.asarray(horizons, np.float64) - 1
        ends = []
        for pick, extreme in ((np.minimum, np.min), (np.maximum, np.max)):
            last, usual = float(extreme(rewards)), float(extreme(running))
            ends.append(pick(last, (usual * span(gamma, before) if usual else 0.0) + gamma**before * last))
        return np.array(ends)


def span(gamma: float, n_steps: np.ndarray | float) -> np.ndarray:
    """1 + γ + γ² + …, for so many steps."""
    return (
        np.asarray(n_steps, np.float64) if gamma == 1 else (1 - gamma ** np.asarray(n_steps, np.float64)) / (1 - gamma)
    )


def _of(masks: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if masks is None else masks[rows]
