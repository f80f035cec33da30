"""Least-squares TD for action values (Lagoudakis and Parr, 2003)."""

from collections.abc import Collection
from typing import Any

from sb3_fa.errors import check_number
from sb3_fa.rules.actors import Actor
from sb3_fa.solvers.equations import Recipe
from sb3_fa.training.least_squares import ActionLeastSquares, Evaluator
from sb3_fa.training.roles import Roles
from sb3_fa.training.unused import Unused


class LSTDQ(ActionLeastSquares, Evaluator):
    """Least-squares action values of `target_policy`, from any policy's data. See `LeastSquares` for its arguments.

        A = Σ x(s, a) (x(s, a) − γ Σ π(a′|s′) x(s′, a′))ᵀ;  b = Σ x(s, a) r;  w = A⁻¹ b

    :param exploration_rate: without a `behavior_policy`, `learn` follows the target but for this share of random
        actions, so that every action's value is learnt.
    """

    def __init__(self, *args: Any, exploration_rate: float = 0.2, **kwargs: Any) -> None:
        self.exploration_rate = exploration_rate
        super().__init__(*args, **kwargs)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self.exploration_rate = check_number("exploration_rate", self.exploration_rate, 0, 1)

    def _unused_options(self, given: Collection[str]) -> Unused:
        yield from super()._unused_options(given)
        if self.behavior_policy is not None and self.exploration_rate:
            yield "exploration_rate", "beside a `behavior_policy`, which is followed as it is"

    def _new_actor(self, roles: Roles) -> Actor:
        if self.behavior_policy is None:
            return roles.follow(self._target, self.exploration_rate)
        return roles.follow(self._fixed_policy("behavior_policy"))

    def _recipe(self) -> Recipe:
        return Recipe(self.policy, self.gamma, probabilities=self._target.probabilities)
