"""Running statistics by which a network works in the same units on any task."""

import math
from typing import NamedTuple

import numpy as np

from sb3_fa.jit import jit_methods

#: Rows of `Units.inputs`, and entries of `Units.rewards`. An input that never varied has a gain of 0.
COUNT, MEAN, SQUARES, GAIN = range(4)
UNIT = GAIN
#: In standard deviations. Further out, one rare input would drown all the others.
LARGEST_INPUT = 10.0
#: The unit of values, in root mean squares of the rewards.
_REWARDS_PER_UNIT = 10.0


@jit_methods
class Units(NamedTuple):
    """Standardises the inputs in `columns`, and measures values in a `unit`. With `is_on` false, it does neither."""

    is_on: bool
    dimensions: np.ndarray  # of the observation that are standardised
    inputs: np.ndarray  # (4, n_dimensions)
    rewards: np.ndarray  # (4,)

    @classmethod
    def new(cls, is_on: bool, dimensions: np.ndarray) -> Units:
        first = np.array([0.0, 0.0, 0.0, 1.0])
        return cls(is_on, dimensions, first[:, None].repeat(len(dimensions), axis=1), first)

    def note(self, observation: np.ndarray, is_warming_up: bool) -> None:
        """Welford's update."""
        inputs = self.inputs
        for i in range(len(self.dimensions)):
            value, count = np.float64(np.float32(observation[self.dimensions[i]])), inputs[COUNT, i] + 1.0
            change = value - inputs[MEAN, i]
            inputs[COUNT, i], inputs[MEAN, i] = count, inputs[MEAN, i] + change / count
            inputs[SQUARES, i] += change * (value - inputs[MEAN, i])
            inputs[GAIN, i] = math.sqrt(count / inputs[SQUARES, i]) if inputs[SQUARES, i] > 0.0 else 0.0

    def note_reward(self, reward: float) -> None:
        """While all rewards are 0, so are the targets in any unit."""
        if self.is_on:
            self.rewards[COUNT] += 1.0
            self.rewards[SQUARES] += reward * reward
            if self.rewards[SQUARES] > 0.0:
                self.rewards[UNIT] = _REWARDS_PER_UNIT * math.sqrt(self.rewards[SQUARES] / self.rewards[COUNT])


def note_all(units: Units, rows: np.ndarray, rewards: np.ndarray) -> None:
    for row in rows:
        units.note(row, False)
    for reward in rewards:
        units.note_reward(reward)
