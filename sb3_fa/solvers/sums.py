"""The equations summed so far, in a form that outlasts a move of the features' ranges."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sb3_fa.data.steps import Steps
from sb3_fa.data.thinning import Thinned
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.solvers.equations import Equations, Recipe, stream_terms


class Sums(NamedTuple):
    equations: Equations
    #: While the ranges follow the data: steps from which to sum again, and the ranges that `equations` are for.
    kept: Thinned
    bounds: np.ndarray

    @classmethod
    def zeros(cls, policy: FeaturePolicy) -> Sums:
        return cls(Equations.zeros(policy), Thinned(), policy.ranges.known.copy())

    def is_stale(self, policy: FeaturePolicy) -> bool:
        return bool(self.kept.blocks) and not np.array_equal(self.bounds, policy.ranges.known)

    def current(self, recipe: Recipe) -> Sums:
        """The same experience, on the features as they are now."""
        equations, (blocks, weight), ranges = self.equations, self.kept, recipe.policy.ranges
        if self.is_stale(recipe.policy):
            a, b, _ = summed(recipe, [Steps.joined(blocks)], Equations.zeros(recipe.policy))
            equations = Equations(weight * a, weight * b, equations.n_steps)
        return Sums(equations, self.kept if ranges.follows_data else Thinned(), ranges.known.copy())

    def with_blocks(self, recipe: Recipe, blocks: Iterable[Steps]) -> Sums:
        """With a data set, whose blocks are read once."""
        kept = self.kept

        def keeping() -> Iterator[Steps]:
            nonlocal kept
            for steps in blocks:
                kept = kept.plus(steps) if recipe.policy.ranges.follows_data else kept
                yield steps

        equations = summed(recipe, keeping(), self.equations)
        return Sums(equations, kept, self.bounds)

    def with_streams(self, recipe: Recipe, streams: list[Steps], n_ready: list[int]) -> Sums:
        """With so many of the first steps of each env."""
        ready, kept = [(steps, n) for steps, n in zip(streams, n_ready, strict=True) if n], self.kept
        for steps, n in ready if recipe.policy.ranges.follows_data else ():
            kept = kept.plus(steps.rows(0, n))
        terms = (terms for steps, n in ready for terms in recipe.terms(steps, n))
        return Sums(self.equations.with_terms(terms), kept, self.bounds)

    def snapshot(self) -> dict[str, np.ndarray]:
        return {**self.equations.snapshot(), **self.kept.snapshot(), "bounds": self.bounds}

    @classmethod
    def restored(cls, saved: dict[str, np.ndarray], policy: FeaturePolicy) -> Sums:
        """Format 1 has the equations alone."""
        return cls(Equations.restored(saved), Thinned.restored(saved), saved.get("bounds", policy.ranges.known.copy()))


def summed(recipe: Recipe, blocks: Iterable[Steps], equations: Equations) -> Equations:
    for terms in stream_terms(recipe, blocks):
        equations = equations.with_terms(terms)
    return equations
