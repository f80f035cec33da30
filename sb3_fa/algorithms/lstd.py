"""Least-squares TD (Bradtke and Barto, 1996; Boyan, 2002)."""

from typing import Any

from sb3_fa.errors import check_names
from sb3_fa.rules.updates import WHOLE_EPISODE
from sb3_fa.solvers.equations import Recipe
from sb3_fa.training.least_squares import Evaluator
from sb3_fa.training.offline import PredictionAlgorithm
from sb3_fa.training.options import check_lookahead


class LSTD(Evaluator, PredictionAlgorithm):
    """Least-squares state values. The other arguments are `LeastSquares`'s.

        z = ρ (γλz + x);  A = Σ z (x − γ x′)ᵀ;  b = Σ z r;  w = A⁻¹ b

    :param n_steps: how many rewards come before the bootstrap.
    :param trace_decay: λ.
    :param objective: "td" for the fixed point of TD; "mc" for regression on returns; "residual" for the least
        squared TD error, which is biased where transitions are random.
    """

    def __init__(
        self, *args: Any, n_steps: int = 1, trace_decay: float = 0.0, objective: str = "td", **kwargs: Any
    ) -> None:
        self.n_steps, self.trace_decay, self.objective = n_steps, trace_decay, objective
        super().__init__(*args, **kwargs)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_lookahead(self)
        check_names("`objective`", [self.objective], ("td", "mc", "residual"))
        if self.objective != "td" and (self.n_steps > 1 or self.trace_decay):
            raise ValueError(f"objective='{self.objective}' does not combine with `n_steps` or `trace_decay`.")

    def _recipe(self) -> Recipe:
        if self.objective == "mc" or (self.trace_decay == 1 and self.behavior_policy is None):
            return Recipe(self.policy, self.gamma, WHOLE_EPISODE)
        return Recipe(self.policy, self.gamma, self.n_steps, self.trace_decay, self.objective == "residual")
