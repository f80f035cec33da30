"""The equations A w = b of the least-squares methods, summed over a stream of steps."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sb3_fa.data.steps import Steps
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.rules.traces import NEGLIGIBLE
from sb3_fa.rules.updates import WHOLE_EPISODE
from sb3_fa.solvers.solve import Matrix

# Rows per matrix product: few enough to stay in the cache if dense, or to fit in memory if sparse.
_DENSE_NUMBERS, _LEAST_DENSE_ROWS, _SPARSE_ENTRIES, _SPARSE_ROWS_WITH_TRACES = 2**19, 1024, 2**23, 2**13

#: Steps, and how many of the first ones have all that their terms need.
type Ready = tuple[Steps, int]


class Terms(NamedTuple):
    """Each step adds z dᵀ to A and z r to b. Its error under weights w is r − d·w."""

    z: Matrix
    d: Matrix
    r: np.ndarray


class Recipe(NamedTuple):
    """How steps become terms. They look forward, so none needs more than the steps after it in its episode.

    n-step: z = ρ₁…ρₙ x, d = x − γⁿ xₙ. λ: z = x, and d and r are the (γλρ)-discounted sums of the one-step ones,
    which gives the A and b of a backward trace. Residual: z = ρ d.
    """

    policy: FeaturePolicy
    gamma: float
    n_steps: int = 1
    trace_decay: float = 0.0
    is_residual: bool = False
    #: For action values: the target policy's probabilities at flat observations.
    probabilities: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def horizon(self) -> int:
        """How many steps, with its own, a step's terms depend on."""
        decay = self.gamma * self.trace_decay
        return min(math.ceil(math.log(NEGLIGIBLE, decay)), WHOLE_EPISODE) if decay else self.n_steps

    def n_ready(self, steps: Steps) -> int:
        """How many of the first steps need nothing that comes after `steps`."""
        return int(max(steps.size - self.horizon + 1, *(np.flatnonzero(steps.ends)[-1:] + 1), 0))

    def terms(self, steps: Steps, n_wanted: int) -> Iterator[Terms]:
        """The terms of the first steps, some rows at a time. An episode that is cut off counts as truncated."""
        policy, targets = self.policy, steps.targets(self.gamma, self.n_steps)
        n_rows = max(_SPARSE_ENTRIES // (len(policy.code) * policy.n_outputs), 1)
        n_rows = min(n_rows, _SPARSE_ROWS_WITH_TRACES) if self.trace_decay else n_rows
        if not policy.is_sparse:
            n_rows = max(_DENSE_NUMBERS // policy.weights.size, _LEAST_DENSE_ROWS)
        ends = np.append(np.flatnonzero(steps.ends), steps.size - 1)
        for first in range(0, n_wanted, n_rows):
            stop = reach = min(first + n_rows, n_wanted)
            if self.trace_decay:
                reach = min(stop - 1 + self.horizon, ends[np.searchsorted(ends, stop - 1)] + 1)
            rows = slice(first, reach)
            taken = ahead = None
            next_rows = steps.next_observations[targets.lasts[rows]]
            if self.probabilities is not None:
                taken = steps.actions[rows] == np.arange(policy.n_outputs)
                ahead = self.probabilities(next_rows)
            x = policy.gradients(steps.observations[rows], taken)
            d = _scaled(-targets.discounts[rows], policy.gradients(next_rows, ahead))
            d += x
            r, ratios = targets.returns[rows], targets.ratios[rows]
            if self.trace_decay:
                links = self.gamma * self.trace_decay * ~steps.ends[rows] * np.append(ratios[1:], 0.0)
                n = stop - first
                x, d, r, ratios = x[:n], _summed_ahead(d, links)[:n], _summed_ahead(r, links)[:n], ratios[:n]
            z = d.copy() if self.is_residual else x
            yield Terms(z if (ratios == 1).all() else _scaled(ratios, z), d, r)


def _scaled(factors: np.ndarray, matrix: Matrix) -> Matrix:
    """Multiply each row by its factor, in place."""
    if isinstance(matrix, np.ndarray):
        matrix *= factors[:, None]
    else:
        matrix.data *= np.repeat(factors, np.diff(matrix.indptr))
    return matrix


def _summed_ahead(rows: Matrix, links: np.ndarray) -> Matrix:
    """sums[t] = rows[t] + links[t] × sums[t + 1], by doubling the reach, which suits sparse and dense rows alike."""
    n, reach, links = len(links), 1, links[:-1]
    while len(links) and links.max() > NEGLIGIBLE:
        rows = sparse.diags_array([np.ones(n), links], offsets=[0, reach], shape=(n, n), format="csr") @ rows
        links, reach = links[:-reach] * links[reach:], 2 * reach
    return rows


class Equations(NamedTuple):
    a: Matrix
    b: np.ndarray
    n_steps: int

    @classmethod
    def zeros(cls, policy: FeaturePolicy) -> Equations:
        n = policy.weights.size
        return cls(sparse.csr_array((n, n)) if policy.is_sparse else np.zeros((n, n)), np.zeros(n), 0)

    def plus(self, other: Equations) -> Equations:
        return Equations(self.a + other.a, self.b + other.b, self.n_steps + other.n_steps)

    def with_terms(self, terms: Iterable[Terms]) -> Equations:
        # The new terms are summed first, since each addition to a sparse matrix copies all of it.
        new = None
        for z, d, r in terms:
            transposed = z.T if isinstance(z, np.ndarray) else z.T.tocsr()
            product = Equations(transposed @ d, transposed @ r, len(r))
            new = product if new is None else new.plus(product)
        return self if new is None else self.plus(new)

    def snapshot(self) -> dict[str, np.ndarray]:
        a = self.a
        matrix = {"a": a} if isinstance(a, np.ndarray) else {"data": a.data, "indices": a.indices, "indptr": a.indptr}
        return {**matrix, "b": self.b, "n_steps": np.array(self.n_steps)}

    @classmethod
    def restored(cls, saved: dict[str, np.ndarray]) -> Equations:
        b, a = saved["b"], saved.get("a")
        if a is None:
            a = sparse.csr_array((saved["data"], saved["indices"], saved["indptr"]), shape=(len(b), len(b)))
            a.check_format()
        return cls(a, b, int(saved["n_steps"]))


def ready_stretches(recipe: Recipe, blocks: Iterable[Steps]) -> Iterator[Ready]:
    """For each block, the steps whose terms it completes. The last block must end its episode."""
    waiting = None
    for block in blocks:
        steps = Steps.joined([waiting, block]) if waiting is not None and waiting.size else block
        n_ready = recipe.n_ready(steps)
        yield steps, n_ready
        waiting = steps.rows(n_ready)


def stream_terms(recipe: Recipe, blocks: Iterable[Steps]) -> Iterator[Terms]:
    for steps, n_ready in ready_stretches(recipe, blocks):
        yield from recipe.terms(steps, n_ready)
