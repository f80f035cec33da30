"""How many loaves should the night shift bake?

One step is one trading day. Unsold bread goes on the day-old shelf at a
discount, and is binned if it does not sell there either.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LOAVES_PER_TRAY = 20
MAX_TRAYS = 15
PRICE = 3.80
DAY_OLD_PRICE = 1.50
INGREDIENTS = 1.25
DISPOSAL = 0.15
OVEN_LOAD_COST = 14.0  # five trays fit in one load
WEEKDAY_DEMAND = [105, 95, 100, 115, 160, 230, 140]


class BakeryEnv(gym.Env):
    metadata = {"render_modes": []}

    def __init__(self, days=56):
        self.days = days
        self.action_space = spaces.Discrete(MAX_TRAYS + 1)
        # weekday, day-old stock, yesterday's sales, chance of rain
        self.observation_space = spaces.Box(
            low=np.zeros(4, dtype=np.float32),
            high=np.array([6, 300, 300, 1], dtype=np.float32),
        )

    def _obs(self):
        return np.array(
            [self.day % 7, self.day_old, self.last_sales, self.rain_chance],
            dtype=np.float32,
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        self.day_old = 0
        self.last_sales = 120
        self.rain_chance = self.np_random.beta(1.2, 2.5)
        return self._obs(), {}

    def step(self, action):
        trays = int(action)
        baked = trays * LOAVES_PER_TRAY
        footfall = WEEKDAY_DEMAND[self.day % 7] * self.np_random.lognormal(0, 0.1)
        if self.np_random.random() < self.rain_chance:
            footfall *= 0.7
        demand = int(self.np_random.poisson(footfall))

        bargain_hunters = int(self.np_random.binomial(demand, 0.15))
        sold_old = min(self.day_old, bargain_hunters)
        sold_fresh = min(baked, demand - sold_old)
        waste = self.day_old - sold_old

        profit = sold_fresh * PRICE + sold_old * DAY_OLD_PRICE
        profit -= baked * INGREDIENTS + waste * DISPOSAL
        profit -= OVEN_LOAD_COST * ((trays + 4) // 5)

        self.day_old = baked - sold_fresh
        self.last_sales = sold_fresh
        self.rain_chance = self.np_random.beta(1.2, 2.5)
        self.day += 1
        info = {"waste": waste, "turned_away": demand - sold_old - sold_fresh}
        return self._obs(), profit, False, self.day >= self.days, info
