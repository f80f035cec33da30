"""The access-control queuing task (Sutton & Barto, 2nd ed., example 10.2)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_fa.envs.compiled_env import CompiledEnv
from sb3_fa.errors import check_count, check_number
from sb3_fa.jit import jit_methods
from sb3_fa.rng import uniform

_ACCEPT = 1


@jit_methods
class AccessControl(NamedTuple):
    n_servers: int
    free_probability: float
    rewards: np.ndarray

    def reset(self, state: np.ndarray, rng: np.ndarray) -> None:
        state[0], state[1] = self.n_servers, int(uniform(rng) * len(self.rewards))

    def step(self, state: np.ndarray, action: int, rng: np.ndarray) -> tuple[float, bool]:
        n_free, reward = int(state[0]), 0.0
        if action == _ACCEPT and n_free > 0:
            n_free, reward = n_free - 1, self.rewards[int(state[1])]
        for _ in range(self.n_servers - n_free):
            n_free += uniform(rng) < self.free_probability
        state[0], state[1] = n_free, int(uniform(rng) * len(self.rewards))
        return reward, False

    def observe(self, state: np.ndarray, observation: np.ndarray) -> None:
        observation[0], observation[1] = state[0], state[1]


class AccessControlEnv(CompiledEnv):
    """Customers of random priority ask for a server, one a step, for ever.

    The observation is (free servers, priority). Action 1 accepts the customer if a server is free; 0 rejects.

    :param n_servers: the number of servers.
    :param free_probability: the chance that a busy server comes free on a step.
    :param rewards: what a customer of each priority pays.
    """

    is_endless = True

    def __init__(
        self,
        n_servers: int = 10,
        free_probability: float = 0.06,
        rewards: Sequence[float] = (1, 2, 4, 8),
        render_mode: str | None = None,
    ) -> None:
        dynamics = AccessControl(
            check_count("n_servers", n_servers),
            check_number("free_probability", free_probability, 0, 1),
            np.array([check_number("rewards", reward) for reward in rewards]),
        )
        super().__init__(
            dynamics, 2, spaces.MultiDiscrete([dynamics.n_servers + 1, len(rewards)]), spaces.Discrete(2), render_mode
        )
