import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

# Stoneware glaze schedule as (minute, deg C)
SCHEDULE = [(0, 20), (60, 110), (240, 560), (290, 610), (500, 1200), (530, 1200), (660, 900)]
_MINUTES, _TEMPS = zip(*SCHEDULE)


def setpoint(minute):
    return float(np.interp(minute, _MINUTES, _TEMPS))


class KilnEnv(gym.Env):
    """Electric kiln with two thermal masses (chamber and ware). Action is element kW."""

    step_minutes = 3
    max_kw = 11.0
    chamber_kj_per_k = 38.0
    ambient = 20.0

    def __init__(self):
        self.action_space = Box(0.0, self.max_kw, shape=(1,), dtype=np.float32)
        # thermocouple, its rate (C/h), setpoint now, setpoint in 15 min, minute
        self.observation_space = Box(
            low=np.array([0, -2000, 0, 0, 0], dtype=np.float32),
            high=np.array([1500, 2000, 1300, 1300, _MINUTES[-1]], dtype=np.float32),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.minute = 0
        self.chamber = self.ware = self.reading = self.ambient
        self.ware_kj_per_k = 0.9 * self.np_random.uniform(15, 40)
        self.element_health = self.np_random.uniform(0.9, 1.0)
        return self._read(), {}

    def _read(self):
        reading = self.chamber + self.np_random.normal(0, 0.8)
        rate = (reading - self.reading) * 60 / self.step_minutes
        self.reading = reading
        ahead = setpoint(self.minute + 15)
        return np.array([reading, rate, setpoint(self.minute), ahead, self.minute], np.float32)

    def step(self, action):
        kw = float(np.clip(action[0], 0, self.max_kw)) * self.element_health
        ware_before = self.ware
        for _ in range(self.step_minutes * 2):
            loss = 0.003 * (self.chamber - self.ambient) + 6e-13 * (self.chamber + 273) ** 4
            to_ware = 0.06 * (self.chamber - self.ware)
            self.chamber += 30 * (kw - loss - to_ware) / self.chamber_kj_per_k
            self.ware += 30 * to_ware / self.ware_kj_per_k
        self.minute += self.step_minutes

        error = self.ware - setpoint(self.minute)
        reward = -abs(error) / 25 - 0.01 * kw
        ramp = abs(self.ware - ware_before) * 60 / self.step_minutes
        if 550 < self.ware < 600 and ramp > 120:  # quartz inversion
            reward -= (ramp - 120) / 20
        slumped = bool(self.ware > 1280)
        if slumped:
            reward -= 1000
        done = slumped or self.minute >= _MINUTES[-1]
        return self._read(), reward, done, False, {"error_c": error}
