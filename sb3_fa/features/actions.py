"""Actions as the learners count them, from 0."""

import numpy as np
from gymnasium import spaces


class Actions:
    """Maps those indices to the env's own actions. Actions that are not `Discrete` count as one."""

    def __init__(self, space: spaces.Space) -> None:
        self.first, self.n = (int(space.start), int(space.n)) if isinstance(space, spaces.Discrete) else (0, 1)
        self._dtype = space.dtype

    def at(self, indices: np.ndarray) -> np.ndarray:
        """A new array of the actions with these indices."""
        return (indices + self.first if self.first else indices).astype(self._dtype)
