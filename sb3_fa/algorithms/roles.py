"""Turning fixed policies into a learner's actors, and noting what they still need from Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_fa.policies.target import FixedPolicy
from sb3_fa.rng import derived_generator
from sb3_fa.rules.actors import FixedActor, GreedyActor, LinearOdds, SuppliedOdds


class Roles:
    def __init__(self, model: Any) -> None:
        self._model = model
        #: The policies that cannot be compiled, each with the array for its probabilities.
        self.supplied: list[tuple[FixedPolicy, np.ndarray]] = []
        #: Chooses the actions for flat observations, if they are not `Discrete`.
        self.chooser: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def needs_python(self) -> bool:
        return bool(self.supplied or self.chooser)

    def follow(self, policy: FixedPolicy, exploration: float = 0.0) -> Any:
        """An actor that acts by `policy`, but for a share of uniformly random actions."""
        model = self._model
        if not policy.is_discrete:
            self.chooser = lambda rows: policy.actions(rows, derived_generator(model._rng))
            return GreedyActor()
        odds = policy.compiled_odds()
        # Beside a network, features would run in the interpreter.
        if odds is None or (isinstance(odds, LinearOdds) and not model.policy.is_linear):
            odds = SuppliedOdds(np.zeros((2, model.n_envs, model.policy.n_actions)))
            self.supplied.append((policy, odds.supplied))
        return FixedActor(odds, max(policy.exploration, exploration), np.zeros(model.policy.n_actions))
