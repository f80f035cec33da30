"""Functions of NumPy and the standard library that Numba lacks, or takes fewer forms of."""

import bisect
import builtins
import cmath
import itertools
import math
import statistics
from typing import Any

import numpy as np
from numba import types

from sb3_fa.envs.plain.runtime import (
    array_of,
    as_array,
    as_vector,
    compiled_only,
    finite,
    is_absent,
    jitable,
    list_of,
    multiply,
    norm,
    replaces,
)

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


@replaces(math.fmod)
@jitable
def truncated_rest(a: float, b: float) -> float:
    return finite(np.fmod(float(a), float(b)))


@replaces(math.remainder)
@jitable
def nearest_rest(a: float, b: float) -> float:
    rest = truncated_rest(a, 2 * b)
    return rest - b * np.rint(rest / b)


@replaces(cmath.rect)
@jitable
def from_polar(length: float, angle: float) -> complex:
    return complex(length * math.cos(angle), length * math.sin(angle))


@replaces(math.cbrt)
@jitable
def cube_root(number: float) -> float:
    return np.cbrt(float(number))


@replaces(math.factorial)
@jitable
def factorial(n: int) -> int:
    result = 1 if n >= 0 else int(finite(math.nan))
    for i in range(2, n + 1):
        result = multiply(result, i)
    return result


@replaces(math.comb)
@jitable
def n_choices(n: int, k: int) -> int:
    result = int(k <= n) if min(n, k) >= 0 else int(finite(math.nan))
    for i in range(min(k, n - k)):
        result = multiply(result, n - i) // (i + 1)
    return result


@replaces(np.polyval)
@jitable
def polynomial(coefficients: np.ndarray, x: Any) -> Any:
    result = x * 0.0
    for coefficient in coefficients:
        result = result * x + coefficient
    return result


@replaces(np.fromiter)
@jitable
def from_items(items: Any, dtype: Any) -> np.ndarray:
    return array_of(items, dtype)


@replaces(np.unravel_index)
@compiled_only
def row_and_column(index: Any, shape: Any) -> Any:
    def of_matrix(index: int, shape: tuple[int, int]) -> tuple[int, int]:
        if not 0 <= index < shape[0] * shape[1]:
            raise ValueError("`unravel_index` is given an index outside its shape")
        return divmod(index, shape[1])

    return of_matrix if isinstance(index, types.Integer) and getattr(shape, "count", 0) == 2 else None


@replaces(np.ravel_multi_index)
@jitable
def flat_index(indices: Any, shape: Any) -> int:
    result = 0
    for index, size in zip(as_array(indices), as_array(shape)):  # noqa: B905
        if not 0 <= index < size:
            raise ValueError("`ravel_multi_index` is given an index outside its shape")
        result = result * size + index
    return result


@replaces(np.tile)
@compiled_only
def tiled(array: Any, n: Any) -> Any:
    is_plain = array.ndim == 1 and isinstance(n, types.Integer)
    return (lambda array, n: array[np.arange(n * len(array)) % len(array)]) if is_plain else None


@replaces(np.pad)
@compiled_only
def padded(array: Any, pad_width: Any, constant_values: Any = 0) -> Any:
    def of_vector(array: np.ndarray, pad_width: Any, constant_values: Any = 0) -> np.ndarray:
        widths = as_vector(pad_width)
        result = np.full(len(array) + widths[0] + widths[-1], constant_values, array.dtype)
        result[widths[0] : widths[0] + len(array)] = array
        return result

    def of_matrix(array: np.ndarray, pad_width: int, constant_values: Any = 0) -> np.ndarray:
        n_rows, n_columns = array.shape
        result = np.full((n_rows + 2 * pad_width, n_columns + 2 * pad_width), constant_values, array.dtype)
        result[pad_width : pad_width + n_rows, pad_width : pad_width + n_columns] = array
        return result

    return {1: of_vector, 2: of_matrix}.get(array.ndim)


@replaces(itertools.combinations)
@compiled_only
def unordered_pairs(items: Any, n: Any) -> Any:
    def of_two(items: Any, n: int) -> list:
        if n != 2:
            raise ValueError("`combinations` is compiled for pairs only")
        given = list_of(items)
        return [(given[i], given[k]) for i in range(len(given)) for k in range(i + 1, len(given))]

    return of_two
