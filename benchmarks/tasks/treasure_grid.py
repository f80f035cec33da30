"""Two keys, two doors, one chest."""

import gymnasium as gym
import numpy as np

# a/b are keys, A/B the doors they open, ^ is spikes, $ the treasure
LEVEL = """\
###########
#...#....b#
#.#.A..^..#
#...#.....#
#a..###B###
#...#...^.#
#...#$....#
###########""".splitlines()

MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]
STARTS = [(r, c) for r, line in enumerate(LEVEL) for c in range(4) if line[c] == "."]


class TreasureGridEnv(gym.Env):
    metadata = {"render_modes": ["ansi"], "render_fps": 4}

    def __init__(self, render_mode=None, slip=0.05, max_steps=200):
        self.render_mode = render_mode
        self.slip = slip
        self.max_steps = max_steps
        self.action_space = gym.spaces.Discrete(4)
        self.observation_space = gym.spaces.MultiDiscrete([len(LEVEL), len(LEVEL[0]), 2, 2])

    def _obs(self):
        return np.array([*self.pos, "a" in self.keys, "b" in self.keys], dtype=np.int64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pos = STARTS[self.np_random.integers(len(STARTS))]
        self.keys = set()
        self.steps = 0
        return self._obs(), {}

    def step(self, action):
        if self.np_random.random() < self.slip:
            action = self.np_random.integers(4)
        dr, dc = MOVES[int(action)]
        r, c = self.pos[0] + dr, self.pos[1] + dc
        tile = LEVEL[r][c]
        locked = tile in "AB" and tile.lower() not in self.keys
        if tile != "#" and not locked:
            self.pos = (r, c)

        reward, done = -0.01, False
        match tile:
            case "a" | "b" if tile not in self.keys:
                self.keys.add(tile)
                reward = 1.0
            case "^":
                reward, done = -2.0, True
            case "$":
                reward, done = 10.0, True
        self.steps += 1
        return self._obs(), reward, done, self.steps >= self.max_steps, {}

    def render(self):
        if self.render_mode == "ansi":
            rows = [["." if t in self.keys else t for t in line] for line in LEVEL]
            rows[self.pos[0]][self.pos[1]] = "@"
            return "\n".join("".join(row) for row in rows)
