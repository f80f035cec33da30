import gymnasium as gym
import numpy as np


class ParkingPriceEnv(gym.Env):
    """
    Dynamic tariff for a city-centre garage, 06:00-22:00 in quarter hours.

    Drivers pay the hourly rate displayed when they enter. The city charges the
    operator for each car that circles the block because the garage is full.

    Observation: [hour, occupied bays, current rate, arrivals last period, event tonight]
    Action:      0 = lower by 0.50, 1 = hold, 2 = raise by 0.50
    """

    def __init__(self, bays=320):
        super().__init__()
        self.bays = bays
        self.min_rate, self.max_rate = 1.0, 9.0
        self.mean_stay_h = 2.5
        self.action_space = gym.spaces.Discrete(3)
        self.observation_space = gym.spaces.Box(
            np.array([6, 0, self.min_rate, 0, 0], dtype=np.float32),
            np.array([22, bays, self.max_rate, np.inf, 1], dtype=np.float32),
        )

    def drivers_per_hour(self):
        rate = 50 + 210 * np.exp(-0.5 * ((self.hour - 9) / 1.2) ** 2)
        rate += 150 * np.exp(-0.5 * ((self.hour - 13.5) / 1.8) ** 2)
        if self.event:
            rate += 380 * np.exp(-0.5 * ((self.hour - 19) / 0.8) ** 2)
        return rate * self.busyness

    def observation(self):
        values = [self.hour, self.occupied, self.rate, self.arrivals, self.event]
        return np.array(values, dtype=np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.hour = 6.0
        self.occupied = int(self.np_random.integers(10, 50))
        self.rate = 3.0
        self.arrivals = 0
        self.event = bool(self.np_random.random() < 0.3)
        self.busyness = self.np_random.uniform(0.7, 1.3)
        return self.observation(), {}

    def step(self, action):
        self.rate = float(np.clip(self.rate + 0.5 * (action - 1), self.min_rate, self.max_rate))
        self.occupied -= int(self.np_random.binomial(self.occupied, 0.25 / self.mean_stay_h))

        willing = 1 / (1 + np.exp((self.rate - 4.5) / 1.1))
        self.arrivals = int(self.np_random.poisson(0.25 * self.drivers_per_hour() * willing))
        admitted = min(self.arrivals, self.bays - self.occupied)
        circling = self.arrivals - admitted
        self.occupied += admitted

        reward = admitted * self.rate * self.mean_stay_h - 6.0 * circling
        self.hour += 0.25
        return self.observation(), reward, self.hour >= 22, False, {"circling": circling}
