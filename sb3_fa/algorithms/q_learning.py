"""Q-learning (Watkins, 1989)."""

from typing import Any, NamedTuple

from sb3_fa.rules.actors import Situation, best_value
from sb3_fa.rules.targets import Target, jit_target
from sb3_fa.rules.updates import Rule
from sb3_fa.training.building import Rules
from sb3_fa.training.control import ControlAlgorithm
from sb3_fa.training.options import check_correction, check_trace
from sb3_fa.training.setup import Setup


@jit_target
class Maximum(NamedTuple):
    acts_first: bool = False

    def bootstrap(self, situation: Situation, action: int) -> float:
        return best_value(situation.q, situation.allowed)  # max q̂(s′, ·)

    def carry(self, situation: Situation, action: int) -> float:
        return 0.0 if situation.q[action] < self.bootstrap(situation, action) else 1.0


class QLearning(ControlAlgorithm):
    """Semi-gradient Q-learning. It takes no `target_policy`.

        δ = r + γ max q̂(s′, ·) − q̂(s, a);  z = γλz + ∇q̂(s, a);  w += α δ z

    :param trace_decay: λ of Watkins's Q(λ), which drops the trace at an exploring action.
    :param trace: as in `Sarsa`.
    :param correction: "tdc" or "tdrc": a gradient correction that keeps one-step linear learning stable off-policy.
    :param correction_learning_rate: α_h, the step size of the correction's own weights. By default, `learning_rate`.
    """

    _streams = True

    def __init__(
        self,
        *args: Any,
        trace_decay: float = 0.0,
        trace: str | None = None,
        correction: str | None = None,
        correction_learning_rate: float | None = None,
        **kwargs: Any,
    ) -> None:
        self.trace_decay = trace_decay
        self.trace = trace
        self.correction = correction
        self.correction_learning_rate = correction_learning_rate
        super().__init__(*args, **kwargs)

    def new_target(self, setup: Setup) -> Target:
        return Maximum(acts_first=self.trace_decay > 0)

    def _new_rule(self, rules: Rules) -> Rule:
        if self.correction:
            return rules.corrected(self.gamma, self.correction, self.correction_learning_rate)
        return rules.looking_ahead(self.gamma, 1, self.trace_decay, self.trace)

    def _check_arguments(self) -> None:
        if self.target_policy is not None:
            raise ValueError("QLearning learns the optimal values, and takes no `target_policy`. Use Sarsa for that.")
        super()._check_arguments()
        check_trace(self)
        check_correction(self, ("tdc", "tdrc"))
