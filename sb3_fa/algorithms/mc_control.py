"""Monte Carlo control (Sutton & Barto, chapters 5 and 9)."""

from sb3_fa.rules.learner import SAMPLED
from sb3_fa.rules.updates import WHOLE_EPISODE
from sb3_fa.training.control import ControlAlgorithm
from sb3_fa.training.run import Method


class MonteCarloControl(ControlAlgorithm):
    """Every-visit gradient Monte Carlo. With a `target_policy`, it follows that and estimates its action values.

    The updates come when an episode ends. A truncated episode bootstraps from its last state.
    """

    def _method(self) -> Method:
        return self._fading_where_needed(Method(SAMPLED, self.gamma, WHOLE_EPISODE))
