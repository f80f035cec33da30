"""Q-learning (Watkins, 1989)."""

from typing import Any

from sb3_fa.rules.learner import MAXIMUM
from sb3_fa.training.control import ControlAlgorithm
from sb3_fa.training.options import check_correction, check_trace
from sb3_fa.training.run import Method


class QLearning(ControlAlgorithm):
    """Semi-gradient Q-learning. It takes no `target_policy`.

    :param trace_decay: λ of Watkins's Q(λ), which drops the trace at an exploring action.
    :param trace: as in `Sarsa`.
    :param correction: "tdc" or "tdrc": a gradient correction that keeps one-step linear learning stable off-policy.
    :param correction_learning_rate: α_h, the step size of the correction's own weights. By default, `learning_rate`.
    """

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

    def _check_arguments(self) -> None:
        if self.target_policy is not None:
            raise ValueError("QLearning learns the optimal values, and takes no `target_policy`. Use Sarsa for that.")
        super()._check_arguments()
        check_trace(self)
        check_correction(self, ("tdc", "tdrc"))

    def _method(self) -> Method:
        trace = self.trace or self.policy.trace_kinds[0]
        corrections = self.correction, self.correction_learning_rate
        return self._fading_where_needed(Method(MAXIMUM, self.gamma, 1, self.trace_decay, trace, None, *corrections))
