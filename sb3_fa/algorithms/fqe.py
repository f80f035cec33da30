"""Fitted Q evaluation (Le et al., 2019)."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_fa.offline.fitting import Fitter, new_policy, with_last_outputs
from sb3_fa.offline.knots import Knots
from sb3_fa.offline.log import Log
from sb3_fa.training.fitted import FittedAlgorithm


class FQE(FittedAlgorithm):
    """The action values of `target_policy`, from any policy's data. The other arguments are `FittedAlgorithm`'s.

        y = r₁ + γ r₂ + … + γⁿ Σ π(a|sₙ) q̂⁻(sₙ, a), for as long as the logged actions are the target's;  q̂(s, a) → y

    :param horizon: the steps left that its values are for. By default, the limit that the data show, if any.
        `math.inf` is endless.
    """

    acts_by_target = True

    def __init__(self, *args: Any, horizon: float | None = None, **kwargs: Any) -> None:
        self.horizon = horizon
        super().__init__(*args, **kwargs)

    def _fitted(self, log: Log, n_updates: int, rng: np.random.Generator) -> dict[str, Any]:
        knots, choices = (
            Knots(self.gamma, log.horizon(self.horizon, self.gamma), log.n_actions),
            log.choices(self._target.probabilities),
        )
        outputs = {"action_space": spaces.Discrete(len(knots) * log.n_actions), "action_bins": None}
        wide = new_policy(type(self.policy), self.policy._get_constructor_parameters() | outputs, rng)
        chances = log.chances(choices)
        weights = 1 + chances / max(chances.mean(), 1e-9)
        Fitter(wide, log, knots, rng).evaluate(choices.next, weights, n_updates, self._step_size)
        return with_last_outputs(wide, self.policy)
