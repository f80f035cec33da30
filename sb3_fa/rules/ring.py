"""A replay buffer's arrays, as compiled code adds to them and draws from them. A row is `time * n_envs + env`."""

from typing import NamedTuple

import numpy as np

from sb3_fa.jit import jit_methods
from sb3_fa.rules.batch import Batch
from sb3_fa.rules.priorities import add_up
from sb3_fa.step import FINAL, NOW, RUNNING, TRUNCATED, Step

#: Entries of `Timeline.place`.
POSITION, IS_FULL = range(2)


@jit_methods
class Timeline(NamedTuple):
    """Which rows follow from each other."""

    rewards: np.ndarray
    dones: np.ndarray
    timeouts: np.ndarray
    ends: np.ndarray
    place: np.ndarray
    n_envs: int

    def n_rows(self) -> int:
        return len(self.rewards) if self.place[IS_FULL] else self.place[POSITION] * self.n_envs

    def following(self, row: int) -> int:
        """The row of the step after this one, or −1 if the buffer holds none."""
        after = row + self.n_envs
        after -= len(self.rewards) if after >= len(self.rewards) else 0
        is_newest = 0 <= after - self.place[POSITION] * self.n_envs < self.n_envs
        # Rows that were written straight into SB3's arrays have only `dones`.
        return -1 if is_newest or self.ends[np.uint64(row)] or self.dones[np.uint64(row)] else after


def look_ahead(timeline: Timeline, rows: np.ndarray, window: np.ndarray, ends: np.ndarray) -> None:
    """Write the rewards from each row on into `window`, and into `ends` their count, last row and following row."""
    for i in range(len(rows)):
        after = rows[i]
        for k in range(window.shape[1]):
            window[i, k], ends[0, i], ends[1, i] = timeline.rewards[after], k + 1, after
            after = ends[2, i] = timeline.following(after)
            if after < 0:
                break


@jit_methods
class Seen(NamedTuple):
    """One part of the observations, whose dimensions begin at `first`."""

    before: np.ndarray  # (n_rows, size)
    after: np.ndarray
    first: int

    def write(self, row: int, earlier: int, before: np.ndarray, after: np.ndarray) -> bool:
        """Returns whether the step does not begin where the `earlier` one ended."""
        is_gap = False
        for i in range(self.before.shape[1]):
            self.before[row, i] = before[self.first + i]
            is_gap |= self.before[row, i] != self.after[earlier, i]
            self.after[row, i] = after[self.first + i]
        return is_gap

    def read(self, row: int, last: int, before: np.ndarray, after: np.ndarray) -> None:
        for i in range(self.before.shape[1]):
            at = np.uint64(self.first + i)
            before[at], after[at] = self.before[np.uint64(row), i], self.after[np.uint64(last), i]


@jit_methods
class SeenParts(NamedTuple):
    """The parts of a Dict or Tuple may differ in type, so they form a chain."""

    head: Seen | SeenParts
    tail: Seen

    def write(self, row: int, earlier: int, before: np.ndarray, after: np.ndarray) -> bool:
        return self.head.write(row, earlier, before, after) | self.tail.write(row, earlier, before, after)

    def read(self, row: int, last: int, before: np.ndarray, after: np.ndarray) -> None:
        self.head.read(row, last, before, after)
        self.tail.read(row, last, before, after)


@jit_methods
class Ring(NamedTuple):
    timeline: Timeline
    seen: Seen | SeenParts
    actions: np.ndarray
    first_action: int
    next_masks: np.ndarray  # (n_rows, n_actions), or no rows
    priorities: np.ndarray  # their tree, or empty
    notes_timeouts: bool
    gives_next_actions: bool
    n_steps: int
    gamma: float
    added: np.ndarray  # scratch, (n_envs,)

    def add(self, before: np.ndarray, step: Step, allowed: np.ndarray) -> None:
        """Store the step that `step.actions` took from the observations `before`."""
        line, n_envs = self.timeline, self.timeline.n_envs
        first = line.place[POSITION] * n_envs
        for env in range(n_envs):
            row, earlier, ending = first + env, (first or len(line.rewards)) - n_envs + env, step.endings[env]
            moment = NOW if ending == RUNNING else FINAL
            line.ends[earlier] |= self.seen.write(row, earlier, before[env], step.observations[moment, env])
            self.actions[row], line.rewards[row] = step.actions[env] + self.first_action, step.rewards[env]
            line.dones[row] = line.ends[row] = ending != RUNNING
            if self.notes_timeouts:
                line.timeouts[row] = ending == TRUNCATED
            for action in range(allowed.shape[2] if len(self.next_masks) else 0):
                self.next_masks[row, action] = allowed[moment, env, action]
            if len(self.priorities):
                self.added[env], self.priorities[len(self.priorities) // 2 + row] = row, self.priorities[0]
        if len(self.priorities):
            add_up(self.priorities, self.added)
        line.place[POSITION] += 1
        if first + n_envs == len(line.rewards):
            line.place[POSITION], line.place[IS_FULL] = 0, True

    def sample(self, rows: np.ndarray, batch: Batch, drawn: np.ndarray) -> None:
        """Fill in the n-step transitions from these rows, with their observations in `drawn`."""
        line, n_actions = self.timeline, batch.q.shape[1]
        for i in range(len(rows)):
            last, total, discount = rows[i], np.float64(line.rewards[np.uint64(rows[i])]), self.gamma
            for _ in range(self.n_steps - 1):
                after = line.following(last)
                if after < 0:
                    break
                last, total, discount = after, total + discount * line.rewards[np.uint64(after)], discount * self.gamma
            self.seen.read(rows[i], last, drawn[0, i], drawn[1, i])
            batch.outputs[i], batch.returns[i] = np.int64(self.actions[np.uint64(rows[i])]) - self.first_action, total
            batch.discounts[i] = discount * (line.dones[np.uint64(last)] <= line.timeouts[np.uint64(last)])
            batch.next_outputs[i] = -1
            if self.gives_next_actions and line.following(last) >= 0:
                next_action = np.int64(self.actions[line.following(last)]) - self.first_action
                batch.next_outputs[i] = min(max(next_action, -1), n_actions - 1)
            for action in range(n_actions if len(self.next_masks) else 0):
                batch.next_allowed[i, action] = self.next_masks[last, action]
