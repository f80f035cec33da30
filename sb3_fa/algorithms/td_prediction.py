"""Semi-gradient TD (Sutton & Barto, chapters 9 and 12)."""

from typing import Any

from sb3_fa.rules.corrections import CORRECTIONS
from sb3_fa.training.options import check_correction, check_lookahead, check_trace
from sb3_fa.training.prediction import GradientPrediction


class TDPrediction(GradientPrediction):
    """Temporal-difference learning of state values.

        δ = r + γ v̂(s′) − v̂(s);  z = ρ (γλz + ∇v̂(s));  w += α δ z

    :param n_steps: how many rewards come before the bootstrap.
    :param trace_decay: λ.
    :param trace: "dutch" (true online; the default), "replacing" or "accumulating" (the only one for networks).
    :param correction: "tdc" or "tdrc", which stay stable off-policy, or "residual", the full gradient of δ².
    :param correction_learning_rate: α_h, the step size of TDC's and TDRC's own weights. By default, `learning_rate`.
    """

    _streams = True

    def __init__(
        self,
        *args: Any,
        n_steps: int = 1,
        trace_decay: float = 0.0,
        trace: str | None = None,
        correction: str | None = None,
        correction_learning_rate: float | None = None,
        **kwargs: Any,
    ) -> None:
        self.n_steps, self.trace_decay, self.trace = n_steps, trace_decay, trace
        self.correction, self.correction_learning_rate = correction, correction_learning_rate
        super().__init__(*args, **kwargs)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_lookahead(self)
        check_trace(self)
        check_correction(self, CORRECTIONS)
