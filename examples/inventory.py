"""Learn when to reorder two products, compare that with a tuned base-stock rule, and export the policy.

python examples/inventory.py [policy.onnx]
"""

import itertools
import sys

import gymnasium as gym
import numpy as np

from sb3_fa import DQN, make_compiled_vec_env


class Inventory(gym.Env):
    """A shop over 100 days. Orders arrive after two days, and demand that finds no stock is lost.

    The observation has each product's units on the shelf, due tomorrow, and due the day after. The action is how many
    cases of each to order. Rewards are the day's profit in dollars.
    """

    price = np.array([12.0, 30.0])
    cost = np.array([7.0, 19.0])
    holding_cost = np.array([0.3, 0.8])
    mean_demand = np.array([20.0, 6.0])
    case = np.array([10, 3])

    def __init__(self, days=100):
        self.days = days
        self.observation_space = gym.spaces.Box(0, np.inf, (6,))
        self.action_space = gym.spaces.MultiDiscrete([5, 5])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        self.stock = np.array([[50, 15], [0, 0], [0, 0]])
        return self.stock.ravel().astype(np.float32), {}

    def step(self, action):
        profit = 0.0
        for product in range(2):
            on_shelf, due_tomorrow, due_later = self.stock[:, product]
            sold = min(on_shelf, self.np_random.poisson(self.mean_demand[product]))
            ordered = action[product] * self.case[product]
            profit += self.price[product] * sold - self.cost[product] * ordered
            profit -= self.holding_cost[product] * (on_shelf - sold)
            self.stock[:, product] = on_shelf - sold + due_tomorrow, due_later, ordered
        self.day += 1
        return self.stock.ravel().astype(np.float32), profit, False, self.day >= self.days, {"day": self.day}


def mean_profit(policy, seed, n_episodes=500):
    """Of a function from a batch of observations to actions."""
    env = make_compiled_vec_env(Inventory, n_episodes, seed)
    observations, total = env.reset(), 0.0
    for _ in range(Inventory().days):
        observations, rewards, _, _ = env.step(policy(observations))
        total += rewards.mean(dtype=float)
    return total


def base_stock(levels):
    """Order the cases that bring each product's stock and orders nearest to its level."""

    def policy(observations):
        shortfall = levels - observations.reshape(-1, 3, 2).sum(axis=1)
        return np.round(shortfall / Inventory.case).clip(0, 4).astype(int)

    return policy


def tuned_rule():
    rules = map(base_stock, itertools.product(range(70, 101, 2), range(20, 33)))
    return max(rules, key=lambda rule: mean_profit(rule, seed=10**6, n_episodes=100))


if __name__ == "__main__":
    env = make_compiled_vec_env(Inventory, seed=0)
    model = DQN.from_preset("auto", env, seed=0).learn(500_000)
    model.export(path := sys.argv[1] if sys.argv[1:] else "inventory.onnx")

    learnt = mean_profit(lambda observations: model.predict(observations, deterministic=True)[0], seed=2 * 10**6)
    print(f"Learnt policy: ${learnt:,.0f} in 100 days, saved as {path}")
    print(f"Best base-stock rule: ${mean_profit(tuned_rule(), seed=2 * 10**6):,.0f}")
