"""Fitted Q iteration (Ernst et al., 2005), among the actions that the log supports (Fujimoto et al., 2019)."""

from typing import Any

import numpy as np

from sb3_fa.errors import RefusedFit
from sb3_fa.offline.fitting import Fitter, new_policy
from sb3_fa.offline.knots import Knots
from sb3_fa.offline.log import Log
from sb3_fa.offline.safety import fit_support, why_worse
from sb3_fa.policies.base import masked
from sb3_fa.policies.supported import SupportedPolicy
from sb3_fa.training.fitted import FittedAlgorithm

_N_ROUNDS = 40


class FittedQIteration(FittedAlgorithm):
    """A better policy from a log. The arguments are `FittedAlgorithm`'s.

        π(s) = argmax q̂(s, a) over the actions that the log has near s;  a few steps of FQE for π;  and again

    If two tries seem worse than the log, it keeps to the log's usual actions. If that does too, it refuses.
    """

    policy: SupportedPolicy

    def _build_policy(self) -> None:
        if self.policy_class is not SupportedPolicy:
            kwargs = {**self._network_defaults(), **self.policy_kwargs}
            self.policy_class, self.policy_kwargs = SupportedPolicy, {"kind": self.policy_class, "kind_kwargs": kwargs}
        super()._build_policy()

    @property
    def _target(self) -> None:
        return None

    @property
    def _learner(self) -> Any:
        return self.policy.values

    def _fitted(self, log: Log, n_updates: int, rng: np.random.Generator) -> dict[str, Any]:
        # The policy cannot see the steps left, so a step limit acts as a discount.
        knots, reason = Knots(min(self.gamma, 1 - 1 / log.horizon(None, self.gamma) * (self.gamma == 1)), np.inf), ""
        for imitates in (False, False, True):
            policy = new_policy(SupportedPolicy, self.policy._get_constructor_parameters(), rng)
            fit_support(policy.support, log, imitates, self._step_size, rng)
            self._iterate(policy, log, knots, n_updates, rng)
            if not (reason := why_worse(policy, log, self.gamma, rng)):
                return policy.state_dict()
        raise RefusedFit(
            f"No policy was found that is as good as the logged one. Of the last, {reason}. Add more data."
        )

    def _iterate(
        self, policy: SupportedPolicy, log: Log, knots: Knots, n_updates: int, rng: np.random.Generator
    ) -> None:
        fitter, reached = Fitter(policy.values, log, knots, rng), log.steps.next_observations
        allowed = policy.allowed(reached)
        if log.next_masks is not None:
            allowed = np.where(
                (allowed & log.next_masks).any(axis=1, keepdims=True), allowed & log.next_masks, log.next_masks
            )
        for left, rows in fitter.draws(np.ones(len(log)), n_updates, _N_ROUNDS):
            q = policy.values.evaluate(reached)
            greedy = masked(q, allowed).argmax(axis=1)[:, None] == np.arange(log.n_actions)
            fitter.update(greedy.astype(np.float32), rows, self._step_size * fitter.fall(left))
        policy.penalty.fill_(10 * np.ptp(q) + np.abs(log.steps.rewards).max() + np.finfo(np.float32).tiny)
