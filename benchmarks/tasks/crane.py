# Overhead crane, one axis. Bring the load over the target and stop it swinging.
# The drive follows an acceleration command (m/s^2).
import gymnasium as gym
import numpy as np

G = 9.81
DT = 0.1
RAIL = 20.0
V_MAX = 2.0
A_MAX = 0.8


class CraneEnv(gym.Env):
    def __init__(self):
        self.action_space = gym.spaces.Box(-A_MAX, A_MAX, (1,), np.float32)
        # x, v, theta, omega, target, rope length
        lo = np.array([-1, -V_MAX, -1.0, -3.0, 0, 3], np.float32)
        hi = np.array([RAIL + 1, V_MAX, 1.0, 3.0, RAIL, 9], np.float32)
        self.observation_space = gym.spaces.Box(lo, hi)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.target = self.np_random.uniform(3, RAIL - 3, size=2)
        self.rope = self.np_random.uniform(3, 9)
        self.v = 0.0
        self.th = self.np_random.uniform(-0.03, 0.03)
        self.om = 0.0
        self.k = 0
        return self.obs(), {}

    def obs(self):
        return np.array([self.x, self.v, self.th, self.om, self.target, self.rope], np.float32)

    def step(self, u):
        cmd = float(np.clip(u[0], -A_MAX, A_MAX))
        gust = self.np_random.normal(0, 0.02)
        h = DT / 4
        for _ in range(4):
            v_new = min(V_MAX, max(-V_MAX, self.v + cmd * h))
            a = (v_new - self.v) / h
            self.v = v_new
            self.x += self.v * h
            alpha = (gust - G * np.sin(self.th) - a * np.cos(self.th)) / self.rope
            self.om += (alpha - 0.01 * self.om) * h
            self.th += self.om * h
        self.k += 1

        err = abs(self.x - self.target)
        swing = np.hypot(self.th, self.om * np.sqrt(self.rope / G))  # amplitude, rad
        parked = bool(err < 0.2 and abs(self.v) < 0.1 and swing < 0.025)
        tripped = bool(not 0 <= self.x <= RAIL or abs(self.th) > 0.5)

        r = -DT * (0.2 + 0.1 * err + 4 * swing)
        if parked:
            r += 30
        elif tripped:
            r -= 80
        return self.obs(), float(r), parked or tripped, self.k >= 400, {"is_success": parked}
