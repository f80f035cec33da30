import gymnasium as gym
import numpy as np


class AmbulanceEnv(gym.Env):
    """Choose which base answers each call during a 12 hour shift.

    Actions 0-3 send a vehicle from that base. Action 4 hands the call to the
    neighbouring county, which is always possible but slow.
    """

    BASES_KM = np.array([[4.0, 5.0], [15.0, 4.0], [10.0, 11.0], [6.0, 17.0]])
    FLEET = np.array([2, 1, 2, 1])
    MUTUAL_AID = 4
    SHIFT_MIN = 720.0
    URGENCY_WEIGHT = (0.3, 1.0, 3.0)

    def __init__(self, calls_per_hour: float = 4.5):
        self.mean_gap = 60.0 / calls_per_hour
        self.action_space = gym.spaces.Discrete(5)
        self.observation_space = gym.spaces.Dict(
            {
                "call_xy": gym.spaces.Box(0.0, 20.0, (2,), np.float32),
                "urgency": gym.spaces.Discrete(3),
                "idle": gym.spaces.MultiDiscrete(self.FLEET + 1),
                "clock": gym.spaces.Box(0.0, self.SHIFT_MIN, (1,), np.float32),
            }
        )

    def action_masks(self) -> np.ndarray:
        return np.append(self._idle() > 0, True)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now = 0.0
        self.free_at = [np.zeros(n) for n in self.FLEET]
        self._next_call()
        return self._observe(), {}

    def step(self, action):
        base = int(action)
        if base == self.MUTUAL_AID or not self.action_masks()[base]:
            response = 28.0 + self.np_random.exponential(5.0)
        else:
            km = np.abs(self.BASES_KM[base] - self.call).sum()
            response = 1.5 + km * self.np_random.uniform(0.8, 1.2)
            job = self.np_random.gamma(6.0, 6.0)
            vehicle = self.free_at[base].argmin()
            self.free_at[base][vehicle] = self.now + 2 * response + job
        reward = -self.URGENCY_WEIGHT[self.urgency] * response
        if self.urgency == 2 and response > 8.0:
            reward -= 20.0
        self._next_call()
        over = bool(self.now >= self.SHIFT_MIN)
        return self._observe(), float(reward), False, over, {"response_min": response}

    def _next_call(self):
        rng = self.np_random
        self.now += rng.exponential(self.mean_gap)
        in_town = rng.random() < 0.55
        spot = rng.normal(10.0, 2.5, 2) if in_town else rng.uniform(0, 20, 2)
        self.call = spot.clip(0, 20)
        self.urgency = int(rng.choice(3, p=[0.45, 0.4, 0.15]))

    def _idle(self):
        return np.array([(t <= self.now).sum() for t in self.free_at], dtype=np.int64)

    def _observe(self):
        return {
            "call_xy": self.call.astype(np.float32),
            "urgency": self.urgency,
            "idle": self._idle(),
            "clock": np.array([min(self.now, self.SHIFT_MIN)], dtype=np.float32),
        }
