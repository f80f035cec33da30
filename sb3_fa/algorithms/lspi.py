"""Least-squares policy iteration (Lagoudakis and Parr, 2003)."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from sb3_fa.data.steps import Steps
from sb3_fa.errors import check_count
from sb3_fa.rules.actors import Actor
from sb3_fa.solvers.equations import Equations, Recipe
from sb3_fa.training.checkpoint import prefixed, under
from sb3_fa.training.least_squares import ActionLeastSquares
from sb3_fa.training.roles import Roles


class LSPI(ActionLeastSquares):
    """Least-squares policy iteration (Lagoudakis and Parr, 2003). It keeps its data, which each iteration reads.

        w = LSTDQ(π);  π(s) = argmax q̂(s, ·);  and again

    `learn` gathers data by `behavior_policy`. `target_policy` is the first policy to be evaluated. Both are uniformly
    random if None. The other arguments are `LeastSquares`'s.

    :param n_iterations: the most rounds of LSTDQ and greedy improvement. It stops once the policy repeats itself.
    """

    def __init__(self, *args: Any, n_iterations: int = 20, ridge: float = 0.01, **kwargs: Any) -> None:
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
        for _ in range(self.n_iterations if blocks else 0):
            recipe, sums = Recipe(policy, self.gamma, probabilities=probabilities), Equations.zeros(policy)
            for steps in blocks:
                sums = sums.with_terms(recipe.terms(steps, steps.size))
            policy.flat_weights[:] = self._solution(sums, is_strict)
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
