"""Dispatching in a small job shop. Each action schedules one job's next operation."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class JobShopEnv(gym.Env):
    """The rewards of a valid schedule sum to minus its makespan in minutes."""

    def __init__(self, n_jobs: int = 6, n_machines: int = 4, longest_op: int = 45) -> None:
        self.n_jobs, self.n_machines, self.longest_op = n_jobs, n_machines, longest_op
        bound = n_jobs * n_machines * longest_op
        # One row per job: operations left, next duration, work left,
        # earliest start, work still waiting for the next machine.
        row = [n_machines, longest_op, n_machines * longest_op, bound, n_jobs * longest_op]
        high = np.tile(np.array(row, dtype=np.float32), (n_jobs, 1))
        self.observation_space = spaces.Box(np.zeros_like(high), high)
        self.action_space = spaces.Discrete(n_jobs)

    def reset(self, *, seed: int | None = None, options: dict | None = None):
        super().reset(seed=seed)
        shape = (self.n_jobs, self.n_machines)
        self.duration = self.np_random.integers(5, self.longest_op + 1, size=shape)
        self.route = np.array([self.np_random.permutation(shape[1]) for _ in range(shape[0])])
        self.next_op = np.zeros(self.n_jobs, dtype=int)
        self.job_ready = np.zeros(self.n_jobs)
        self.machine_ready = np.zeros(self.n_machines)
        self.backlog = np.bincount(self.route.ravel(), weights=self.duration.ravel())
        self.decisions = 0
        return self._features(), {}

    def action_masks(self) -> np.ndarray:
        return self.next_op < self.n_machines

    @property
    def makespan(self) -> float:
        return float(self.machine_ready.max())

    def step(self, action):
        job = int(action)
        self.decisions += 1
        if self.action_masks()[job]:
            before = self.makespan
            op = self.next_op[job]
            machine = self.route[job, op]
            end = max(self.job_ready[job], self.machine_ready[machine]) + self.duration[job, op]
            self.job_ready[job] = self.machine_ready[machine] = end
            self.backlog[machine] -= self.duration[job, op]
            self.next_op[job] += 1
            reward = before - self.makespan
        else:
            reward = -float(self.longest_op)
        finished = not self.action_masks().any()
        gave_up = not finished and self.decisions >= 4 * self.duration.size
        return self._features(), reward, finished, gave_up, {"makespan": self.makespan}

    def _features(self) -> np.ndarray:
        table = np.zeros(self.observation_space.shape, dtype=np.float32)
        for job in np.flatnonzero(self.action_masks()):
            op = self.next_op[job]
            machine = self.route[job, op]
            table[job] = (
                self.n_machines - op,
                self.duration[job, op],
                self.duration[job, op:].sum(),
                max(self.job_ready[job], self.machine_ready[machine]),
                self.backlog[machine],
            )
        return table
