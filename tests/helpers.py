"""Small envs and callbacks that the tests share."""

import copy
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

GREEDY = {"exploration_initial_eps": 0.0, "exploration_final_eps": 0.0}


def exhaustive(*values):
    """A case that compiles a loop of its own, from parts that other cases cover. `make test-all` runs it."""
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def constant_epsilon(epsilon):
    return {"exploration_initial_eps": epsilon, "exploration_final_eps": epsilon}


def weights_of(model):
    return model.policy.parameters_to_vector()


class Script(gym.Env):
    """Plays the given (observation, reward, terminated, truncated) steps in every episode, whatever the actions."""

    def __init__(self, space, first, steps, n_actions=1):
        self.observation_space, self.action_space = space, spaces.Discrete(n_actions)
        self.first, self.steps = first, steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.remaining = iter(self.steps)
        return self.first, {}

    def step(self, action):
        return *next(self.remaining), {}


class Noise(gym.Env):
    """Random observations and rewards, in episodes that end at random."""

    def __init__(self, space=None, action_space=None, p_terminate=0.06, p_truncate=0.04):
        self.observation_space = copy.deepcopy(space) or spaces.Box(0, 1, (2,))
        self.action_space = action_space or spaces.Discrete(3)
        self.p_terminate, self.p_truncate = p_terminate, p_truncate

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float(np.float32(self.np_random.normal(np.sum(action))))
        terminated, truncated = self.np_random.random(2) < (self.p_terminate, self.p_truncate)
        return self.observation_space.sample(), reward, bool(terminated), bool(truncated), {}


class Transition(NamedTuple):
    observation: object
    action: object
    reward: float
    next_observation: object
    terminated: bool
    truncated: bool


class Recorder(gym.Wrapper):
    """Keeps every transition in `log`."""

    def __init__(self, env):
        super().__init__(env)
        self.log = []

    def reset(self, **kwargs):
        self.last, info = self.env.reset(**kwargs)
        return self.last, info

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.log.append(Transition(self.last, action, reward, observation, terminated, truncated))
        self.last = observation
        return observation, reward, terminated, truncated, info


class EveryStep(BaseCallback):
    """A callback of a type that the library does not know. It calls `action(self)`, and stops if that gives False."""

    def __init__(self, action=lambda callback: None):
        super().__init__()
        self.action = action

    def _on_step(self):
        return self.action(self) is not False


def lake_q_values(env, policy, gamma):
    """A policy's action values, by sweeps over a toy-text env's own table."""
    table = env.unwrapped.P
    q = np.zeros_like(policy)
    for _ in range(400):
        v = (policy * q).sum(axis=1)
        for s, a in np.ndindex(q.shape):
            q[s, a] = sum(p * (r + gamma * v[next_s] * (not ends)) for p, next_s, r, ends in table[s][a])
    return q


class Sprites(Noise):
    """Images of a fixed background with one small square somewhere on it."""

    def __init__(self, shape=(2, 40, 44)):
        super().__init__(spaces.Box(0, 255, shape, np.uint8))
        self.background = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)

    def image(self):
        image = self.background.copy()
        channel, y, x = self.np_random.integers(image.shape)
        image[channel, y : y + 5, x : x + 5] = 255
        return image

    def reset(self, **kwargs):
        super().reset(**kwargs)
        return self.image(), {}

    def step(self, action):
        return self.image(), *super().step(action)[1:]
