"""Least-squares policy iteration (Lagoudakis and Parr, 2003)."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from sb3_fa.data import Transitions
from sb3_fa.data.steps import Steps
from sb3_fa.errors import check_count
from sb3_fa.offline.log import Log
from sb3_fa.offline.safety import why_worse
from sb3_fa.rules.actors import Actor
from sb3_fa.solvers.equations import Equations, Recipe
from sb3_fa.solvers.probe import Probe
from sb3_fa.solvers.solve import excited
from sb3_fa.training.checkpoint import prefixed, under
from sb3_fa.training.least_squares import ActionLeastSquares
from sb3_fa.training.roles import Roles

_RIDGE, _STEPS_FOR_RIDGE = 0.01, 10_000


class LSPI(ActionLeastSquares):
    """Least-squares policy iteration (Lagoudakis and Parr, 2003). It keeps its data, which each iteration reads.

        w = LSTDQ(π);  π(s) = argmax q̂(s, ·);  and again

    `learn` gathers data by `behavior_policy`. `target_policy` is the first policy to be evaluated. Both are uniformly
    random if None. The other arguments are `LeastSquares`'s.

    :param n_iterations: the most rounds of LSTDQ and greedy improvement. It stops once the policy repeats itself.
    :param ridge: None is 0.01, and on fewer than 10,000 steps that much less.
    """

    def __init__(self, *args: Any, n_iterations: int = 20, ridge: float | None = None, **kwargs: Any) -> None:
        self.n_iterations = n_iterations
        super().__init__(*args, ridge=ridge, **kwargs)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self.n_iterations = check_count("n_iterations", self.n_iterations)

    @property
    def _target(self) -> None:
        return None

    def _new_actor(self, roles: Roles) -> Actor:
        return roles.follow(self._fixed_policy("behavior_policy"))

    @property
    def _heeds_masks(self) -> bool:
        """A table never takes an action that the data lack in that state."""
        return self.policy.is_table

    def _default_ridge(self, equations: Equations) -> float:
        return _RIDGE * min(equations.n_steps / _STEPS_FOR_RIDGE, 1)

    def _why_refused(self, data: Transitions, probe: Probe) -> str:
        log = Log(data, self.policy.layout, self.policy.actions)
        reason = why_worse(self.policy, log, self.gamma, np.random.default_rng(0))
        return reason and f"The policy may be worse than the logged one: {reason}. Use `FittedQIteration`"

    def _keep_to_support(self, sums: Equations, blocks: list[Steps]) -> None:
        """Where a feature has occurred, but never with an action, make it count against that action."""
        policy, has_equation = self.policy, np.zeros(len(sums.b), bool)
        has_equation[excited(sums.a)] = True
        if policy.weights.ndim == 1:
            return
        is_known = has_equation.reshape(policy.weights.shape, order="C" if policy.is_sparse else "F")
        is_lacking = ~is_known & is_known.any(axis=1, keepdims=True) if policy.is_sparse else ~is_known.any(axis=0)
        if not is_lacking.any():
            return
        q = policy.evaluate(blocks[-1].observations[:: blocks[-1].size // 4096 + 1])
        taken = np.take_along_axis(q, blocks[-1].actions[:: blocks[-1].size // 4096 + 1].astype(np.int64), axis=1)
        if policy.is_sparse:
            lowest = np.where(is_known, policy.weights, np.inf).min(axis=1, keepdims=True)
            np.copyto(
                policy.weights,
                lowest - (np.ptp(taken) + np.abs(taken).max() or 1.0) / len(policy.code),
                where=is_lacking,
            )
        else:
            policy.weights[:, is_lacking] = policy.weights[:, ~is_lacking].mean(axis=1, keepdims=True)
            policy.weights[policy.constant, is_lacking] -= np.ptp(taken) + np.abs(taken).max() or 1.0

    def _forget(self) -> None:
        self._experience: list[Steps] = []

    def _absorb(self, streams: list[Steps]) -> list[int]:
        if any(steps.size for steps in streams):
            self._experience.append(Steps.joined(streams))
        return [steps.size for steps in streams]

    def _add(self, blocks: Iterable[Steps], reset: bool) -> None:
        self._experience = [*([] if reset else self._experience), *blocks]

    def _solve(self, is_strict: bool) -> None:
        policy, pending = self.policy, self._run.pending()
        blocks = [*self._experience, *([Steps.joined(pending)] if any(steps.size for steps in pending) else [])]
        probabilities: Callable[[np.ndarray], np.ndarray] = self._fixed_policy("target_policy").probabilities
        seen = set()
        for steps in blocks[:1]:
            policy.centre_on(steps.observations)
        for _ in range(self.n_iterations if blocks else 0):
            recipe, sums = Recipe(policy, self.gamma, probabilities=probabilities), Equations.zeros(policy)
            for steps in blocks:
                sums = sums.with_terms(recipe.terms(steps, steps.size))
            policy.flat_weights[:] = self._solution(sums, is_strict)
            self._keep_to_support(sums, blocks)
            probabilities = functools.partial(policy.action_probabilities, deterministic=True)
            choices = hash(tuple(policy.evaluate(steps.next_observations).argmax(1).tobytes() for steps in blocks))
            if choices in seen:
                break
            seen.add(choices)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        self._solve_if_needed()
        return super().predict(*args, **kwargs)

    def _get_state(self) -> dict[str, np.ndarray]:
        state = {**super()._get_state(), "n_blocks": np.array(len(self._experience))}
        for number, steps in enumerate(self._experience):
            state.update(prefixed(f"experience/{number}/", steps._asdict()))
        return state

    def _set_state(self, state: dict[str, np.ndarray]) -> None:
        super()._set_state(state)
        self._experience = [Steps.restored(under(f"experience/{n}/", state)) for n in range(state["n_blocks"])]
