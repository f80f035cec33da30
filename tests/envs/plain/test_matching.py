"""Compiled plain envs against the same code in Python."""

import collections
import dataclasses
import enum
import heapq
import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import AcrobotEnv

from benchmarks.matching import both, greatest_difference
from benchmarks.tasks import TASKS
from tests.envs.plain.generating import generated_env
from tests.helpers import exhaustive


def assert_matches(source, n_steps=1500, n_envs=1):
    assert greatest_difference(*both(source, n_envs), n_steps) <= 1e-5


@pytest.mark.parametrize(
    "env_id", ["Blackjack-v1", "CliffWalking-v1", "FrozenLake-v1", "Taxi-v4", "Pendulum-v1", "MountainCarContinuous-v0"]
)
def test_gymnasiums_envs(env_id):
    assert_matches(env_id, 600, n_envs=2)


def test_a_subclass_of_acrobot_whose_integrator_tries_a_type():
    class Costly(AcrobotEnv):
        def step(self, action):
            observation, reward, terminated, truncated, info = super().step(action)
            return observation, reward - 0.1 * abs(action - 1), terminated, truncated, info

    assert_matches(Costly, 300)


@pytest.mark.parametrize("name", [exhaustive("job_shop"), "treasure_grid", "video_bitrate"])
def test_envs_written_with_no_sight_of_the_compiler(name):
    assert_matches(TASKS[name])


@pytest.mark.parametrize("seed", [0, *map(exhaustive, range(1, 6))])
def test_generated_envs(seed, tmp_path):
    assert_matches(generated_env(seed, tmp_path), 3000)


class Mode(enum.Enum):
    IDLE = "idle"
    BUSY = "busy"


@dataclasses.dataclass(frozen=True)
class Settings:
    rate: float = 0.6
    sizes: tuple = (1, 2.5, 4)


class Order:
    FEE = 0.5

    def __init__(self, size):
        self.left, self.age = size, 0

    @property
    def is_done(self):
        return self.left <= 0

    def work(self, amount):
        self.left -= amount
        return self.FEE * self.is_done


class Base(gym.Env):
    def step(self, action):
        self.clock += 1
        return None, -0.1, False, self.clock >= 40, {}


class Workshop(Base):
    """Objects that are made, shared and dropped; tables; a heap; and a Dict observation."""

    action_space = spaces.MultiDiscrete([3, 2])
    observation_space = spaces.Dict(load=spaces.Box(-np.inf, np.inf, (6,)), mode=spaces.Discrete(2))

    def __init__(self):
        self.settings = Settings()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.mode, self.current = 0, Mode.IDLE, None
        self.queue, self.alarms = collections.deque([Order(2.0)]), [(3.0, 0)]
        self.frames = collections.deque([np.zeros(2)], maxlen=3)
        self.done_at, self.parcels = collections.Counter(), []
        return self._observe(), {}

    def _observe(self):
        ages, weight = sum(order.age for order in self.queue), sum(parcel["kg"] for parcel in self.parcels)
        load = [ages, weight, self.alarms[0][0], self.frames[0].sum(), len(self.done_at), self.done_at[3]]
        return {"load": np.float32(load), "mode": int(self.mode is Mode.BUSY)}

    def step(self, action):
        _, reward, _, truncated, _ = super().step(action)
        effort, *rest = action
        if (n := self.np_random.poisson(self.settings.rate)) > 0:
            self.queue.extend(Order(self.settings.sizes[effort]) for _ in range(n))
        self.queue.rotate(-rest[0])
        self.current = self.queue[0] if self.queue else None
        self.mode = Mode.BUSY if self.current else Mode.IDLE
        if self.current is not None:
            reward += self.current.work(math.sqrt(effort))
            if self.current.is_done:
                self.queue.remove(self.current)
                self.done_at[self.clock % 5] += 1
                self.parcels.append({"kg": 2.0, "day": self.clock})
        for order in self.queue:
            order.age += 1
        for parcel in self.parcels:
            parcel["kg"] *= 0.9
        heapq.heappush(self.alarms, (self.clock + self.np_random.exponential(3), effort))
        heapq.heappop(self.alarms)
        self.frames.append(np.array([reward, self.clock]))
        return self._observe(), reward, not self.queue and self.clock > 30, truncated, {"text": f"{self.clock}"}


def test_objects_tables_and_heaps():
    ours, theirs = both(Workshop)
    for _ in range(12):
        assert greatest_difference(ours, theirs, 111) <= 1e-6
        # Through Python and back, with the order at work still the one in the queue.
        ours.set_attr("clock", ours.get_attr("clock")[0])
        for name in ("mode", "done_at", "parcels"):
            assert ours.get_attr(name) == theirs.get_attr(name)
        (current,), (queue,) = ours.get_attr("current"), ours.get_attr("queue")
        assert list(map(vars, queue)) == list(map(vars, theirs.get_attr("queue")[0]))
        assert current is None or current.is_done or current in queue


@dataclasses.dataclass
class Hero:
    gold: int = 0


class Late(gym.Env):
    """What matters comes after the compiler's own trial."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(-np.inf, np.inf, (7,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.keys, self.hero, self.cart, self.stock = 0, {2}, Hero(), {"a": 0, "b": 0}, {"x": 0, "y": 1}
        self.line, self.wall, self.stats = np.ones(4), np.arange(1200) == 1199, {"steps": 0}
        return np.zeros(7, "f"), {}

    def step(self, action):
        self.t += 1
        hero, sold, before = self.hero, self.cart, tuple(self.stock.values())
        hero.gold += 1
        sold["a"] += 1
        if self.t == 1100:
            self.keys.add(1)
            self.hero, self.cart = Hero(), {"a": 0, "b": 0}
            self.stock["x"] += 5
            self.line[1:] += self.line[:-1]
        is_near = any(self.wall[i] for i in range(self.t, self.t + 4))
        is_lucky = all(self.np_random.random() < 0.7 for _ in range(3))
        info = self.stats
        info["steps"] += 1
        seen = (
            self.keys == {1, 2},
            hero.gold,
            sold["a"],
            self.stock["x"] - before[0],
            self.line.sum(),
            is_near,
            is_lucky,
        )
        return np.array(seen, "f"), 0.0, self.t == 1199, False, info


def test_branches_that_the_trial_never_took():
    ours, theirs = both(Late)
    assert greatest_difference(ours, theirs, 1300) == 0
    assert ours.get_attr("stats") == [{"steps": 101}]


class Draws(gym.Env):
    action_space, observation_space = spaces.Box(-1, 1, (2,)), spaces.Box(-np.inf, np.inf, (3, 4), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros((3, 4)), {}

    def step(self, action):
        rng, grid = self.np_random, np.zeros((3, 4))
        grid[0] = rng.binomial(400, 0.3), rng.gamma(0.5, 2), rng.beta(2, 3), rng.triangular(0, 1, 4)
        grid[1] = rng.permutation(4) + rng.normal([0, 1, 2, 3], abs(action[0]))
        grid[2, :2], grid[2, 2:] = rng.choice(9, 2, replace=False), rng.integers(0, [3, 2**40]) * action
        return grid, grid.mean(axis=0).max(), False, rng.random() < 0.1, {}


def test_random_numbers_are_numpys_own():
    assert_matches(Draws, 300)
