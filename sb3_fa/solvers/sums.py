"""The equations summed so far, in a form that outlasts a move of the features' ranges."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sb3_fa.data.steps import Steps
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.solvers.equations import Equations, Ready, Recipe, Terms

#: The most memory that kept steps take.
MOST_KEPT_BYTES = 2**26
_MOST_SHARE_OUTSIDE = 0.01


class Sums(NamedTuple):
    equations: Equations
    #: While the ranges follow the data: all the steps, to sum them again, and the ranges that `equations` are for.
    kept: tuple[Ready, ...]
    bounds: np.ndarray
    #: Once there are too many steps to keep: how far the observations may go, now that the ranges cannot follow.
    limits: np.ndarray | None = None

    @classmethod
    def zeros(cls, policy: FeaturePolicy) -> Sums:
        return cls(Equations.zeros(policy), (), policy.ranges.known.copy())

    def is_stale(self, policy: FeaturePolicy) -> bool:
        return bool(self.kept) and not np.array_equal(self.bounds, policy.ranges.known)

    def current(self, recipe: Recipe) -> Sums:
        """The same experience, on the features as they are now."""
        policy = recipe.policy
        if self.is_stale(policy):
            return Sums.zeros(policy).plus(recipe, self.kept)
        return self._replace(kept=self.kept if policy.ranges.follows_data else (), bounds=policy.ranges.known.copy())

    def plus(self, recipe: Recipe, stretches: Iterable[Ready]) -> Sums:
        """With these steps too. They are read once."""
        ranges, limits, kept = recipe.policy.ranges, self.limits, list(self.kept)
        n_bytes, is_first = sum(_size_of(steps) for steps, _ in kept), not self.equations.n_steps

        def terms_of(steps: Steps, n_ready: int) -> Iterable[Terms]:
            nonlocal n_bytes, limits, is_first
            if is_first:
                recipe.policy.centre_on(steps.observations)
            is_first = False
            if self.limits is not None:
                _check_within(self.limits, steps.observations)
            elif limits is None and ranges.follows_data:
                kept.append((steps._replace(terminated=steps.terminated.copy()), n_ready))
                if (n_bytes := n_bytes + _size_of(steps)) > MOST_KEPT_BYTES:
                    limits = ranges.tolerated()
            return recipe.terms(steps, n_ready)

        equations = self.equations.with_terms(terms for ready in stretches if ready[1] for terms in terms_of(*ready))
        return Sums(equations, tuple(kept) if limits is None else (), self.bounds, limits)

    def snapshot(self) -> dict[str, np.ndarray]:
        state = {**self.equations.snapshot(), "bounds": self.bounds}
        if self.kept:
            counts = np.array([(steps.size, n_ready) for steps, n_ready in self.kept])
            state |= {**Steps.joined(steps for steps, _ in self.kept)._asdict(), "counts": counts}
        return state if self.limits is None else {**state, "limits": self.limits}

    @classmethod
    def restored(cls, saved: dict[str, np.ndarray], policy: FeaturePolicy) -> Sums:
        """Format 1 has the equations alone."""
        kept: tuple[Ready, ...] = ()
        if "counts" in saved:
            steps, (sizes, n_ready) = Steps.restored({name: saved[name] for name in Steps._fields}), saved["counts"].T
            stops = np.cumsum(sizes)
            kept = tuple(zip(map(steps.rows, stops - sizes, stops, strict=True), n_ready.tolist(), strict=True))
        bounds = saved.get("bounds", policy.ranges.known.copy())
        return cls(Equations.restored(saved), kept, bounds, saved.get("limits"))


def _size_of(steps: Steps) -> int:
    return sum(array.nbytes for array in steps)


def _check_within(limits: np.ndarray, observations: np.ndarray) -> None:
    shares = ((observations < limits[0]) | (observations > limits[1])).mean(axis=0)
    for i in np.flatnonzero(shares > _MOST_SHARE_OUTSIDE)[:1]:
        raise ValueError(
            f"Dimension {i} now goes from {observations[:, i].min():g} to {observations[:, i].max():g}, beyond the "
            "range of the features, and the earlier steps were too many to keep for summing again. Give a new model "
            "`low` and `high` in `policy_kwargs`, or all the data in one `fit`."
        )
