"""Functions of NumPy and the standard library that Numba lacks, or takes fewer forms of."""

import bisect
import builtins
import itertools
import math
import statistics
from typing import Any

import numpy as np
from numba import types

from sb3_fa.envs.plain.runtime import array_of, as_array, compiled_only, is_absent, jitable, list_of, norm, replaces

#: Those that take an `axis`, for which `ALONG` stands in.
REDUCTIONS = {
    **{name: getattr(np, name) for name in ("all", "any", "count_nonzero", "max", "mean", "median", "min", "prod")},
    **{name: getattr(np, name) for name in ("amax", "amin", "argmax", "argmin", "ptp", "std", "sum", "var")},
    "norm": np.linalg.norm,
}


def _along(name: str) -> Any:
    reduce = norm if name == "norm" else REDUCTIONS[name]

    def of_matrix(array: np.ndarray, axis: int) -> np.ndarray:
        return array_of([reduce(line) for line in (array.T if axis in (0, -2) else array)])

    def choose(array: Any, axis: Any) -> Any:
        native = (lambda array, axis: reduce(array, axis)) if name in ("sum", "argmax", "argmin") else None
        return {1: lambda array, axis: reduce(array), 2: of_matrix}.get(array.ndim, native)

    choose.__name__ = f"{name}_along"
    return compiled_only(choose)


ALONG = {name: _along(name) for name in REDUCTIONS}


@replaces(np.select)
@jitable
def select(conditions: np.ndarray, choices: np.ndarray, default: Any = 0) -> np.ndarray:
    result = np.where(conditions[-1], choices[-1], default)
    for i in range(len(conditions) - 2, -1, -1):
        result = np.where(conditions[i], choices[i], result)
    return result


@replaces(builtins.next)
@compiled_only
def first(items: Any, default: Any = ...) -> Any:
    """Of a generator, which has become a list."""
    if isinstance(default, types.Omitted) or default is ...:
        return lambda items, default=...: items[0]
    return lambda items, default=...: items[0] if len(items) else default


@replaces(bisect.bisect_left)
@jitable
def bisect_left(items: Any, value: Any) -> int:
    return np.searchsorted(as_array(items), value)


@replaces(bisect.bisect_right)
@jitable
def bisect_right(items: Any, value: Any) -> int:
    return np.searchsorted(as_array(items), value, side="right")


@replaces(statistics.fmean, statistics.mean)
@jitable
def mean(items: Any) -> float:
    return as_array(items).sum() / len(items)


@replaces(math.fsum)
@jitable
def total(items: Any) -> float:
    return float(as_array(items).sum())


@replaces(math.prod)
@jitable
def product(items: Any) -> Any:
    return as_array(items).prod()


@replaces(math.dist)
@jitable
def distance(one: Any, other: Any) -> float:
    return norm(as_array(one) - as_array(other))


@replaces(math.isclose)
@jitable
def is_close(a: float, b: float, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    return a == b or abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol) < math.inf


@replaces(itertools.pairwise)
@jitable
def pairwise(items: Any) -> list:
    given = list_of(items)
    return [(given[i - 1], given[i]) for i in range(1, len(given))]


@replaces(itertools.product)
@jitable
def pairs(ones: Any, others: Any) -> list:
    return [(one, other) for one in ones for other in others]


@replaces(itertools.accumulate)
@compiled_only
def running_sums(items: Any, function: Any = None) -> Any:
    return (lambda items, function=None: list_of(as_array(items).cumsum())) if is_absent(function) else None
