"""ABR simulator: pick a rendition for each 4 second segment (log QoE)."""

import math
from collections import deque

import gymnasium
import numpy as np
from gymnasium import spaces

LADDER_KBPS = (300, 750, 1200, 1850, 2850, 4300)
LINK_KBPS = (500, 1400, 2800, 6000)


class VideoBitrateEnv(gymnasium.Env):
    metadata = {"render_modes": []}

    def __init__(self, segments=60, segment_s=4.0, max_buffer_s=30.0):
        self.segments = segments
        self.segment_s = segment_s
        self.max_buffer_s = max_buffer_s
        self.action_space = spaces.Discrete(len(LADDER_KBPS))
        self.observation_space = spaces.Dict(
            throughput_kbps=spaces.Box(0, 20_000, (5,), np.float32),
            buffer_s=spaces.Box(0, max_buffer_s, (1,), np.float32),
            last_rendition=spaces.Discrete(len(LADDER_KBPS)),
            segments_left=spaces.Box(0, segments, (1,), np.float32),
        )

    def _sample_throughput(self):
        if self.np_random.random() < 0.15:
            move = int(self.np_random.choice([-1, 1]))
            self._link = min(max(self._link + move, 0), len(LINK_KBPS) - 1)
        return min(20_000.0, LINK_KBPS[self._link] * self.np_random.lognormal(0, 0.25))

    def _get_obs(self):
        return {
            "throughput_kbps": np.array(self._history, dtype=np.float32),
            "buffer_s": np.array([self._buffer], dtype=np.float32),
            "last_rendition": self._last,
            "segments_left": np.array([self._left], dtype=np.float32),
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._link = int(self.np_random.integers(len(LINK_KBPS)))
        self._history = deque([self._sample_throughput() for _ in range(5)], maxlen=5)
        self._buffer = self.segment_s
        self._last = 0
        self._left = self.segments
        return self._get_obs(), {}

    def step(self, action):
        rendition = int(action)
        kbps = LADDER_KBPS[rendition]
        size_kbit = kbps * self.segment_s * self.np_random.uniform(0.85, 1.15)
        throughput = self._sample_throughput()
        download_s = 0.08 + size_kbit / throughput

        stall_s = max(0.0, download_s - self._buffer)
        remaining = max(0.0, self._buffer - download_s)
        self._buffer = min(self.max_buffer_s, remaining + self.segment_s)

        quality = math.log(kbps / LADDER_KBPS[0])
        switch = abs(math.log(kbps / LADDER_KBPS[self._last]))
        qoe = quality - 2.66 * stall_s - switch

        self._history.append(throughput)
        self._last = rendition
        self._left -= 1
        return self._get_obs(), qoe, self._left == 0, False, {"stall_s": stall_s}
