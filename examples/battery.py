"""Learn to trade power with a battery, compare that with tuned price thresholds, and export the policy.

python examples/battery.py [policy.onnx]
"""

import itertools
import math
import sys

import gymnasium as gym
import numpy as np

from sb3_fa import DQN, make_compiled_vec_env


def made_up_prices(days=365):
    """Hourly dollars per MWh: a morning and an evening peak, and noise that lingers."""
    hours, noise = np.arange(24 * days) % 24, np.random.default_rng(0).normal(0, 7, 24 * days)
    daily = 55 + 25 * np.exp(-(((hours - 8) / 2) ** 2)) + 50 * np.exp(-(((hours - 19) / 2.5) ** 2))
    return daily + np.array(list(itertools.accumulate(noise, lambda before, new: 0.9 * before + new)))


class Battery(gym.Env):
    """A 4 MWh battery over a week of the price series.

    The observation is its charge in kWh, the price, and the hour of the day. The action is its power in kW, which is
    positive when it charges. Rewards are the hour's dollars.
    """

    def __init__(self, hours=168, capacity=4000.0, round_trip=0.88):
        self.hours, self.capacity, self.efficiency = hours, capacity, math.sqrt(round_trip)
        self.prices = made_up_prices()
        low, high = np.array([[0, -np.inf, 0], [capacity, np.inf, 23]], np.float32)
        self.observation_space = gym.spaces.Box(low, high)
        self.action_space = gym.spaces.Box(-1000, 1000, (1,))

    def observe(self):
        return np.array([self.charge, self.prices[self.now], self.now % 24], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now = int(self.np_random.integers(len(self.prices) - self.hours))
        self.end, self.charge = self.now + self.hours, 0.0
        return self.observe(), {}

    def step(self, action):
        stored = min(max(float(action[0]), -self.charge), self.capacity - self.charge)
        bought = stored / self.efficiency if stored > 0 else stored * self.efficiency
        profit = -bought / 1000 * self.prices[self.now]
        self.charge += stored
        self.now += 1
        return self.observe(), profit, False, self.now >= self.end, {}


def mean_profit(policy, seed, n_episodes=500):
    """Of a function from a batch of observations to actions."""
    env = make_compiled_vec_env(Battery(), n_episodes, seed)
    observations, total = env.reset(), 0.0
    for _ in range(env.get_attr("hours", 0)[0]):
        observations, rewards, _, _ = env.step(policy(observations))
        total += rewards.mean(dtype=float)
    return total


def thresholds(prices):
    """Charge below the first price, and discharge above the second."""

    def policy(observations):
        price = observations[:, 1:2]
        return 1000.0 * (price < prices[0]) - 1000.0 * (price > prices[1])

    return policy


def tuned_rule():
    rules = map(thresholds, itertools.product(range(44, 77, 4), range(72, 109, 4)))
    return max(rules, key=lambda rule: mean_profit(rule, seed=10**6, n_episodes=100))


if __name__ == "__main__":
    env = make_compiled_vec_env(Battery, seed=0)
    model = DQN.from_preset("auto", env, action_bins=5, seed=0).learn(300_000)
    model.export(path := sys.argv[1] if sys.argv[1:] else "battery.onnx")

    learnt = mean_profit(lambda observations: model.predict(observations, deterministic=True)[0], seed=2 * 10**6)
    print(f"Learnt policy: ${learnt:,.0f} a week, saved as {path}")
    print(f"Best price thresholds: ${mean_profit(tuned_rule(), seed=2 * 10**6):,.0f}")
