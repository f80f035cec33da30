"""Steps several copies of compiled dynamics as a VecEnv does: with a step limit, resets and episode statistics."""

from typing import Any, NamedTuple

import numpy as np

from sb3_fa.envs.compiled_env import Dynamics
from sb3_fa.jit import jit_helper, jit_methods
from sb3_fa.step import FINAL, NOW, RUNNING, STARTED, TERMINATED, TRUNCATED, Step


@jit_helper
def count_step(simulator: Any, env: int, reward: float, terminated: bool, truncated: bool) -> int:
    """Add a step to its episode, and note the episode if it has ended. Returns the ending."""
    running, finished = simulator.running, simulator.finished
    running[env, 0] += reward
    running[env, 1] += 1
    if not (terminated or truncated or running[env, 1] >= simulator.step_limit):
        return RUNNING
    row = simulator.n_finished[0]
    finished[row, 0], finished[row, 1], simulator.n_finished[0] = running[env, 0], running[env, 1], row + 1
    return TERMINATED if terminated else TRUNCATED


@jit_methods
class Simulator(NamedTuple):
    dynamics: Dynamics
    first_action: int
    step_limit: int
    #: Scratch of the observation space's dtype, so that a learner sees the numbers that the VecEnv hands out.
    observation: np.ndarray
    states: np.ndarray  # (n_envs, state size)
    rngs: np.ndarray  # (n_envs, 4)
    last_actions: np.ndarray  # (n_envs,)
    running: np.ndarray  # (n_envs, 2): the return and length of the episode so far
    finished: np.ndarray  # (capacity, 2): the same, for the episodes that nobody has collected yet
    n_finished: np.ndarray  # (1,)

    def advance(self, step: Step, restarts: bool) -> None:
        """Take `step.actions`, or reset every env. `finished` must have room for one episode per env."""
        for env in range(len(self.states)):
            ending, reward = STARTED, 0.0
            if not restarts:
                action = self.last_actions[env] = step.actions[env] + self.first_action
                reward, terminated = self.dynamics.step(self.states[env], action, self.rngs[env])
                ending = count_step(self, env, reward, terminated, False)
                if ending != RUNNING:
                    self.show(env, step.observations[FINAL, env])
            if ending != RUNNING:
                self.dynamics.reset(self.states[env], self.rngs[env])
                self.running[env, 0] = self.running[env, 1] = 0.0
            self.show(env, step.observations[NOW, env])
            step.rewards[env], step.endings[env] = np.float32(reward), ending

    def show(self, env: int, observation: np.ndarray) -> None:
        self.dynamics.observe(self.states[env], self.observation)
        for i in range(len(observation)):
            # As in Python, `observe` finds zeros, and may write just the entries that are not.
            observation[i], self.observation[i] = self.observation[i], 0
