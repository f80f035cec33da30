"""The arrays through which envs and learners exchange one vector step."""

from typing import NamedTuple

import numpy as np

#: How a step ended. STARTED stands for a reset, with no step before it.
RUNNING, TERMINATED, TRUNCATED, STARTED = range(4)
#: Which observation: the one to act on, or the last of an episode that has just ended.
NOW, FINAL = range(2)
#: The info key for the mask of a truncated episode's last state, which a VecEnv resets before anyone can ask.
FINAL_MASK = "action_mask"


class Step(NamedTuple):
    observations: np.ndarray  # (2, n_envs, n_dimensions), by NOW and FINAL
    rewards: np.ndarray  # (n_envs,)
    endings: np.ndarray
    actions: np.ndarray  # the next ones to take, counted from 0

    @classmethod
    def zeros(cls, n_envs: int, n_dimensions: int) -> Step:
        endings, actions = np.zeros((2, n_envs), dtype=np.int64)
        return cls(np.zeros((2, n_envs, n_dimensions)), np.zeros(n_envs), endings, actions)
