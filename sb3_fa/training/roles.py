"""Turning fixed policies into a learner's actors, and noting what they still need from Python."""

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_fa.features.actions import Actions
from sb3_fa.policies.target import FixedPolicy
from sb3_fa.rng import derived_generator
from sb3_fa.rules.actors import FixedActor, GreedyActor, LinearOdds, SuppliedOdds, TableOdds
from sb3_fa.step import FINAL, NOW, RUNNING


class Roles:
    """:param is_compiled: whether the learner is. Beside a torch network, features would run in the interpreter."""

    def __init__(self, env: VecEnv, actions: Actions, rng: np.ndarray, is_compiled: bool = True) -> None:
        self.env, self.rng, self._is_compiled = env, rng, is_compiled
        self.actions = actions
        self.allowed = np.ones((2, env.num_envs, self.actions.n), dtype=bool)
        self.is_masked = env.has_attr("action_masks")
        #: The policies that cannot be compiled, each with the array for its probabilities.
        self.supplied: list[tuple[FixedPolicy, np.ndarray]] = []
        #: The policy that chooses the actions, if they are not listed; and a list to note them in, if any.
        self.chooser: FixedPolicy | None = None
        self.chosen: list[np.ndarray] | None = None
        #: The steps since each episode began, by NOW and FINAL, if `counts_steps`. In a resumed one, at least those.
        self.ages, self.counts_steps = np.zeros((2, env.num_envs), dtype=np.int64), False

    @property
    def needs_python(self) -> bool:
        return bool(self.supplied or self.chooser)

    def count_step(self, endings: np.ndarray) -> None:
        if self.counts_steps:
            self.ages[FINAL] = self.ages[NOW] + 1
            self.ages[NOW] = np.where(endings == RUNNING, self.ages[FINAL], 0)

    def choose(self, policy: FixedPolicy, rows: np.ndarray) -> np.ndarray:
        masks = self.env.env_method("action_masks") if self.is_masked else None
        actions = policy.actions(rows, derived_generator(self.rng), masks, self.ages[NOW])
        if self.chosen is not None:
            self.chosen.append(actions.copy())
        return actions

    def follow(self, policy: FixedPolicy, exploration: float = 0.0) -> FixedActor | GreedyActor:
        """An actor that acts by `policy`, but for a share of uniformly random actions."""
        self.counts_steps |= policy.reads_ages
        if not policy.is_discrete:
            self.chooser = policy
            return GreedyActor()
        odds = policy.compiled_odds()
        # A compiled table knows no masks, but for its share of uniform choices.
        if self.is_masked and isinstance(odds, TableOdds) and policy.exploration < 1:
            odds = None
        if odds is None or (isinstance(odds, LinearOdds) and not self._is_compiled):
            odds = SuppliedOdds(np.zeros(self.allowed.shape))
            self.supplied.append((policy, odds.supplied))
        return FixedActor(odds, max(policy.exploration, exploration), np.zeros(self.actions.n))
