"""The envs of the files in `python311`, and the functions that those name. The files rely on them as they are."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

UNIT, IMAGE = spaces.Box(0, 1, (2,)), spaces.Box(0, 255, (1, 36, 36), np.uint8)
#: The space that each task declares, and the one that its observations come from, if that is another.
TASKS = {
    "unit": [UNIT],
    "unbounded": [spaces.Box(-np.inf, np.inf, (2,)), UNIT],
    "normalized": [UNIT],
    "loose": [spaces.Box(-1000, 1000, (2,)), UNIT],
    "eight": [spaces.Box(-2, 2, (8,)), spaces.Box(0, 1, (8,))],
    "states": [spaces.Discrete(4)],
    "dict": [spaces.Dict(point=UNIT, state=spaces.Discrete(4))],
    "tuple": [spaces.Tuple([UNIT, spaces.Discrete(4)])],
    "image": [IMAGE],
    "ram": [spaces.Box(0, 255, (128,), np.uint8)],
    "continuous": [UNIT],
    "masked": [UNIT],
}


class Task(gym.Env):
    """Random observations and rewards, in episodes that end at random."""

    def __init__(self, name):
        self.observation_space, self.source = TASKS[name][0], TASKS[name][-1]
        self.action_space = spaces.Box(-1, 1, (1,)) if name == "continuous" else spaces.Discrete(2)
        if name == "masked":
            self.action_masks = lambda: [True, self.observation[0] < 0.5]

    def _observe(self):
        self.source.seed(int(self.np_random.integers(2**31)))
        self.observation = self.source.sample()
        if self.source is IMAGE:
            self.observation[...] = self.observation[:, :, :1]
        return self.observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        terminated, truncated = (self.np_random.random(2) < 0.06).tolist()
        return self._observe(), float(self.np_random.normal(1 + np.sum(action))), terminated, truncated, {}


def make_task(name, n_envs=1):
    env = make_vec_env(lambda: Task(name), n_envs, seed=1)
    return VecNormalize(env) if name == "normalized" else env


def probes(name):
    """A batch of observations. For vectors, the last ones lie far outside all that a model has seen."""
    env = make_vec_env(lambda: Task(name), 8, seed=2)
    batch = env.reset()
    if isinstance(env.observation_space, spaces.Box) and batch.dtype == np.float32:
        batch[4:] = np.resize([-0.3, 1.2, 3, -4, 50, 0.5, -2000, 2000], batch[4:].shape)
    return batch


def lean(observation):
    return int(observation[0] > 0.5)


def squares(observation):
    return np.append(np.square(observation), 1.0)


def decay(progress_remaining):
    return 0.01 * progress_remaining
