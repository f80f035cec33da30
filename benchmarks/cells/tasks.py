"""A task of any size, compiled and in NumPy: a point that drifts in a cube, and is paid for staying near its middle."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_fa.envs import CompiledEnv, CompiledVecEnv, jit_methods, uniform


@jit_methods
class Drift(NamedTuple):
    pace: float

    def reset(self, state: np.ndarray, rng: np.ndarray) -> None:
        for i in range(len(state)):
            state[i] = uniform(rng)

    def step(self, state: np.ndarray, action: int, rng: np.ndarray) -> tuple[float, bool]:
        state[0] += self.pace * ((action & 1) - 0.5)
        for i in range(len(state)):
            state[i] = min(max(state[i] + self.pace * (uniform(rng) - 0.5), 0.0), 1.0)
        return -abs(state[0] - 0.5), False

    def observe(self, state: np.ndarray, observation: np.ndarray) -> None:
        for i in range(len(state)):
            observation[i] = state[i]


def drift(n_dimensions: int, n_actions: int = 4, n_envs: int = 1, length: int = 500) -> CompiledVecEnv:
    env = CompiledEnv(Drift(0.05), n_dimensions, spaces.Box(0, 1, (n_dimensions,)), spaces.Discrete(n_actions))
    return CompiledVecEnv(gym.wrappers.TimeLimit(env, length), n_envs)


class PythonDrift(gym.Env):
    def __init__(self, n_dimensions: int = 20, n_actions: int = 100) -> None:
        self.observation_space, self.action_space = spaces.Box(0, 1, (n_dimensions,)), spaces.Discrete(n_actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.point, self.age = self.np_random.random(self.observation_space.shape, np.float32), 0
        return self.point, {}

    def step(self, action: Any) -> Any:
        moves = self.np_random.random(len(self.point), np.float32) - np.float32(0.5)
        moves[0] += action % 2 - 0.5
        self.point, self.age = (self.point + np.float32(0.05) * moves).clip(0, 1), self.age + 1
        return self.point, -abs(float(self.point[0]) - 0.5), False, self.age == 500, {}


def pairs(n_dimensions: int) -> dict[str, Any]:
    """Tiles over each two neighbouring dimensions."""
    return {"groups": [[i, i + 1] for i in range(0, n_dimensions, 2)]}
