"""Gradient Monte Carlo (Sutton & Barto, section 9.3)."""

from sb3_fa.rules.learner import SAMPLED
from sb3_fa.rules.updates import WHOLE_EPISODE
from sb3_fa.training.prediction import GradientPrediction
from sb3_fa.training.run import Method


class MonteCarloPrediction(GradientPrediction):
    """Every-visit gradient Monte Carlo for state values. A truncated episode bootstraps from its last state."""

    def _method(self) -> Method:
        return self._fading(Method(SAMPLED, self.gamma, WHOLE_EPISODE))
