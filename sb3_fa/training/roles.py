"""Turning fixed policies into a learner's actors, and noting what they still need from Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_fa.policies.target import FixedPolicy
from sb3_fa.rng import derived_generator
from sb3_fa.rules.actors import FixedActor, GreedyActor, LinearOdds, SuppliedOdds, TableOdds
from sb3_fa.step import FINAL, NOW, RUNNING


class Roles:
    def __init__(self, model: Any) -> None:
        self._model = model
        #: The policies that cannot be compiled, each with the array for its probabilities.
        self.supplied: list[tuple[FixedPolicy, np.ndarray]] = []
        #: Chooses the actions for flat observations, if they are not `Discrete`.
        self.chooser: Callable[[np.ndarray], np.ndarray] | None = None
        #: The steps since each episode began, by NOW and FINAL, if `counts_steps`. In a resumed one, at least those.
        self.ages, self.counts_steps = np.zeros((2, model.n_envs), dtype=np.int64), False

    @property
    def needs_python(self) -> bool:
        return bool(self.supplied or self.chooser)

    def count_step(self, endings: np.ndarray) -> None:
        if self.counts_steps:
            self.ages[FINAL] = self.ages[NOW] + 1
            self.ages[NOW] = np.where(endings == RUNNING, self.ages[FINAL], 0)

    def follow(self, policy: FixedPolicy, exploration: float = 0.0) -> Any:
        """An actor that acts by `policy`, but for a share of uniformly random actions."""
        model, is_masked = self._model, self._model.env.has_attr("action_masks")
        self.counts_steps |= policy.reads_ages
        if not policy.is_discrete:

            def choose(rows: np.ndarray) -> np.ndarray:
                masks = model.env.env_method("action_masks") if is_masked else None
                return policy.actions(rows, derived_generator(model._rng), masks, self.ages[NOW])

            self.chooser = choose
            return GreedyActor()
        odds = policy.compiled_odds()
        # A compiled table knows no masks, but for its share of uniform choices.
        if is_masked and isinstance(odds, TableOdds) and policy.exploration < 1:
            odds = None
        # Beside a network, features would run in the interpreter.
        if odds is None or (isinstance(odds, LinearOdds) and not model.policy.is_linear):
            odds = SuppliedOdds(np.zeros((2, model.n_envs, model.policy.n_actions)))
            self.supplied.append((policy, odds.supplied))
        return FixedActor(odds, max(policy.exploration, exploration), np.zeros(model.policy.n_actions))
