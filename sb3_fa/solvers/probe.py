"""A few of the logged steps, and the range of all the rewards: enough to tell that a solution is impossible."""

from typing import NamedTuple

import numpy as np

from sb3_fa.data import Transitions
from sb3_fa.data.steps import read_field
from sb3_fa.features.layout import Layout

_N_ROWS = 512


class Probe(NamedTuple):
    starts: np.ndarray
    rows: np.ndarray
    rewards: np.ndarray  # the least and the greatest

    @classmethod
    def of(cls, data: Transitions, layout: Layout, earlier: np.ndarray) -> Probe:
        """:param earlier: rewards from other data."""
        starts, rewards = (
            np.flatnonzero(data.episode_starts),
            np.append(earlier, [data.rewards.min(), data.rewards.max()]),
        )
        picks = (
            starts[:: len(starts) // _N_ROWS + 1] if len(starts) else [0],
            np.arange(0, len(data), len(data) // _N_ROWS + 1),
        )
        some = (
            read_field("observations", data.replaced(np.array(rows)).observations, slice(0, None), layout)
            for rows in picks
        )
        return cls(*some, np.array([rewards.min(), rewards.max()]))  # type: ignore[call-arg]

    def bounds(self, gamma: float, n_steps: int) -> np.ndarray:
        """Of any value. With no discount, an episode that is longer than all the data is not to be believed."""
        longest = 1 / (1 - gamma) if gamma < 1 else 10.0 * n_steps
        return np.array([min(self.rewards[0], 0.0), max(self.rewards[1], 0.0)]) * longest
