"""Steps the copies of a compiled plain env. Its code is called by address, so one loop serves every such env."""

from typing import NamedTuple

import numpy as np

from sb3_fa.envs.simulator import count_step
from sb3_fa.jit import jit_methods
from sb3_fa.linking import call_at
from sb3_fa.step import FINAL, NOW, RUNNING, TERMINATED, Step


@jit_methods
class PlainSimulator(NamedTuple):
    address: int  # of `Program.advance`
    handles: np.ndarray  # (n_envs,)
    step_limit: int
    #: (n_actions, n_dimensions): what a learner's indices stand for. With no rows, `last_actions` are taken.
    table: np.ndarray
    last_actions: np.ndarray  # (n_envs, n_dimensions)
    outcome: np.ndarray  # scratch
    masks: np.ndarray  # (2, n_envs, size), as the env gives them
    #: (n_actions, n): the entries of such a mask that must allow each action.
    mask_entries: np.ndarray
    allowed: np.ndarray  # the learner's
    running: np.ndarray  # as in `Simulator`
    finished: np.ndarray
    n_finished: np.ndarray

    def advance(self, step: Step, restarts: bool) -> None:
        """Take `step.actions`. A reset that was asked for runs in Python, so `restarts` is never true."""
        for env in range(len(self.handles)):
            for i in range(self.table.shape[1] if len(self.table) else 0):
                self.last_actions[env, i] = self.table[step.actions[env], i]
            self.call(step, env, False)
            ending = count_step(self, env, self.outcome[0], self.outcome[1] != 0, self.outcome[2] != 0)
            step.rewards[env], step.endings[env] = np.float32(self.outcome[0]), ending
            if ending != RUNNING:
                for i in range(step.observations.shape[2]):
                    step.observations[FINAL, env, i] = step.observations[NOW, env, i]
                for i in range(self.masks.shape[2]):
                    self.masks[FINAL, env, i] = self.masks[NOW, env, i]
                if ending != TERMINATED:
                    self.allow(FINAL, env)
                self.call(step, env, True)
                self.running[env, 0] = self.running[env, 1] = 0.0
            self.allow(NOW, env)

    def call(self, step: Step, env: int, restarts: bool) -> None:
        outputs = step.observations[NOW, env], self.outcome, self.masks[NOW, env]
        call_at(self.address, (self.handles[env], restarts, self.last_actions[env], outputs[0], outputs[1], outputs[2]))

    def allow(self, moment: int, env: int) -> None:
        n_allowed = 0
        for action in range(len(self.mask_entries)):
            is_allowed = True
            for entry in self.mask_entries[action]:
                is_allowed &= self.masks[moment, env, entry]
            self.allowed[moment, env, action], n_allowed = is_allowed, n_allowed + is_allowed
        if len(self.mask_entries) and not n_allowed:
            raise ValueError("An action mask allows no action.")
