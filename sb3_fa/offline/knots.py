"""Values for a finite horizon: one for each of a few numbers of steps left, and a line between those."""

import math

import numpy as np

from sb3_fa.offline.log import span

# Each knot has an output for each action, which a network pays for.
_LEAST_KNOTS, _MOST_KNOTS, _MOST_OUTPUTS = 3, 8, 64
#: A horizon at which the discount has fallen below this needs one value, as an endless one does.
_NEGLIGIBLE = 0.01


class Knots:
    """They lie evenly along 1 + γ + γ² + …, so that the line is exact for a constant reward."""

    def __init__(self, gamma: float, horizon: float, n_actions: int = 1) -> None:
        self.gamma, self.horizon = gamma, horizon
        n_knots = min(max(_MOST_OUTPUTS // n_actions, _LEAST_KNOTS), _MOST_KNOTS)
        self.is_endless = horizon == math.inf or (gamma**horizon < _NEGLIGIBLE and horizon > _MOST_KNOTS)
        #: For each number of steps left, its place among the knots, counted from 1. The last entry holds beyond.
        self.places, self.steps_left = np.array([0.0, 1.0]), np.array([2**62])
        if not self.is_endless:
            spans = span(gamma, np.arange(horizon + 1))
            wanted = np.linspace(0, spans[-1], n_knots + 1)[1:-1]
            self.steps_left = np.unique([*np.searchsorted(spans, wanted), int(horizon)])
            self.steps_left = np.arange(1, int(horizon) + 1) if horizon <= _MOST_KNOTS else self.steps_left
            self.places = np.interp(spans, [0, *spans[self.steps_left]], np.arange(len(self.steps_left) + 1))
            self.places[self.steps_left] = np.arange(len(self.steps_left)) + 1

    def __len__(self) -> int:
        return len(self.steps_left)

    def shares(self, steps_left: np.ndarray | float) -> np.ndarray:
        """Of each knot's value, along a new last axis."""
        places = self.places[np.clip(steps_left, 0, len(self.places) - 1).astype(np.int64)]
        return np.maximum(1 - np.abs(places[..., None] - 1 - np.arange(len(self))), 0)
