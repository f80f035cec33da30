"""Weekly release planning for a single snow-fed reservoir."""

import math
from dataclasses import dataclass

import numpy as np
from gymnasium import Env
from gymnasium.spaces import Box

WEEK_S = 7 * 24 * 3600


@dataclass(frozen=True)
class Plant:
    capacity_hm3: float = 900.0
    dead_storage_hm3: float = 90.0
    turbine_max_m3s: float = 140.0
    eco_flow_m3s: float = 12.0
    flood_flow_m3s: float = 180.0
    efficiency: float = 0.9

    def head_m(self, storage_hm3: float) -> float:
        return 35.0 + 55.0 * math.sqrt(storage_hm3 / self.capacity_hm3)


class HydroDamEnv(Env):
    """Observation: storage (hm3), inflow (m3/s), price (EUR/MWh), week. Reward: EUR."""

    def __init__(self, plant: Plant = Plant(), years: int = 2):
        self.plant = plant
        self.horizon = 52 * years
        self.action_space = Box(0.0, plant.turbine_max_m3s, shape=(1,), dtype=np.float32)
        high = np.array([plant.capacity_hm3, 600, 250, 51], dtype=np.float32)
        self.observation_space = Box(np.zeros_like(high), high)

    def _draw_week(self) -> None:
        week = self.t % 52
        melt = 150.0 * math.exp(-(((week - 21) / 5.0) ** 2))
        autumn = 40.0 * math.exp(-(((week - 42) / 4.0) ** 2))
        self.wetness = 0.75 * self.wetness + self.np_random.normal(0.0, 0.2)
        self.inflow = min(600.0, (22.0 + melt + autumn) * math.exp(self.wetness))
        price = 62.0 + 24.0 * math.cos(2 * math.pi * week / 52)
        self.price = min(250.0, price * self.np_random.lognormal(0.0, 0.15))

    def _state(self) -> np.ndarray:
        return np.array([self.storage, self.inflow, self.price, self.t % 52], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.wetness = 0.0
        self.storage = self.np_random.uniform(0.45, 0.8) * self.plant.capacity_hm3
        self._draw_week()
        return self._state(), {}

    def step(self, action):
        p = self.plant
        to_hm3 = WEEK_S / 1e6
        available = (self.storage - p.dead_storage_hm3) / to_hm3 + self.inflow
        release = min(float(np.clip(action[0], 0, p.turbine_max_m3s)), available)
        mwh = 9.81e-3 * p.efficiency * release * p.head_m(self.storage) * 168

        self.storage += (self.inflow - release) * to_hm3
        spill = max(0.0, self.storage - p.capacity_hm3) / to_hm3
        self.storage = min(self.storage, p.capacity_hm3)

        river = release + spill
        fines = 25_000 * max(0.0, p.eco_flow_m3s - river)
        fines += 15_000 * max(0.0, river - p.flood_flow_m3s)
        reward = mwh * self.price - fines

        self.t += 1
        self._draw_week()
        return self._state(), reward, False, self.t >= self.horizon, {"spill_m3s": spill}
