"""Harvest scheduling for a spruce estate of five plots, in five-year periods.

Felled plots are replanted at once. Old stands hold more timber and earn a
habitat payment, but they are also the ones that storms bring down.
"""

import gymnasium as gym
import numpy as np

AREA_HA = np.array([12.0, 8.0, 15.0, 6.0, 10.0])
SITE_MAX_M3_HA = np.array([620.0, 480.0, 540.0, 700.0, 400.0])
PERIOD_YEARS = 5
OLDEST = 150


def standing_volume(age):
    """Chapman-Richards yield curve, m3 per plot."""
    return AREA_HA * SITE_MAX_M3_HA * (1 - np.exp(-0.03 * age)) ** 3.5


class ForestEnv(gym.Env):
    def __init__(self, periods=40, mill_quota_m3=7000.0):
        self.periods = periods
        self.mill_quota_m3 = mill_quota_m3
        n = len(AREA_HA)
        self.action_space = gym.spaces.MultiBinary(n)
        self.observation_space = gym.spaces.Tuple(
            (
                gym.spaces.Box(0, OLDEST, (n,), np.float32),  # stand age, years
                gym.spaces.Box(25, 110, (1,), np.float32),  # stumpage, EUR/m3
            )
        )

    def _observe(self):
        return self.age.astype(np.float32), np.array([self.price], dtype=np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = PERIOD_YEARS * self.np_random.integers(0, 16, len(AREA_HA))
        self.price = self.np_random.uniform(45, 70)
        self.period = 0
        return self._observe(), {}

    def step(self, action):
        fell = np.asarray(action).astype(bool)
        volume = standing_volume(self.age)
        cut = volume[fell].sum()
        # anything over the sawmill's quota goes for pulp
        sawlogs = min(cut, self.mill_quota_m3)
        income = self.price * (sawlogs + 0.45 * (cut - sawlogs))

        storm_risk = 0.12 * (self.age / OLDEST) ** 2
        blown = ~fell & (self.np_random.random(len(AREA_HA)) < storm_risk)
        income += 0.25 * self.price * volume[blown].sum()
        cleared = fell | blown
        income -= 2200 * AREA_HA[cleared].sum()
        income += 400 * AREA_HA[~cleared & (self.age >= 80)].sum()

        self.age = np.minimum(np.where(cleared, 0, self.age) + PERIOD_YEARS, OLDEST)
        drift = 0.4 * (58 - self.price) + self.np_random.normal(0, 9)
        self.price = float(np.clip(self.price + drift, 25, 110))
        self.period += 1
        return self._observe(), float(income), False, self.period >= self.periods, {"cut_m3": cut}
