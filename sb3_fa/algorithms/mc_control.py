"""Monte Carlo control (Sutton & Barto, chapters 5 and 9)."""

from sb3_fa.algorithms.sarsa import NextAction
from sb3_fa.rules.targets import Target
from sb3_fa.rules.updates import WHOLE_EPISODE, Rule
from sb3_fa.training.building import Rules
from sb3_fa.training.control import ControlAlgorithm
from sb3_fa.training.setup import Setup


class MonteCarloControl(ControlAlgorithm):
    """Every-visit gradient Monte Carlo. With a `target_policy`, it follows that and estimates its action values.

        G = r₁ + γ r₂ + γ² r₃ + …;  w += α (G − q̂(s, a)) ∇q̂(s, a)

    The updates come when an episode ends. A truncated episode bootstraps from its last state.
    """

    def new_target(self, setup: Setup) -> Target:
        return NextAction()

    def _new_rule(self, rules: Rules) -> Rule:
        return rules.looking_ahead(self.gamma, WHOLE_EPISODE)
