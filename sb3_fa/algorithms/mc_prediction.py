"""Gradient Monte Carlo (Sutton & Barto, section 9.3)."""

from sb3_fa.rules.updates import WHOLE_EPISODE
from sb3_fa.training.prediction import GradientPrediction


class MonteCarloPrediction(GradientPrediction):
    """Every-visit gradient Monte Carlo for state values. A truncated episode bootstraps from its last state.

        G = r₁ + γ r₂ + γ² r₃ + …;  w += α (G − v̂(s)) ∇v̂(s)

    The arguments are `DataAlgorithm`'s.
    """

    n_steps = WHOLE_EPISODE
