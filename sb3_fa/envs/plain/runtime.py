"""What Numba lacks of Python and NumPy, or does differently. These are for compiled callers only."""

import builtins
import collections
import copy
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable

from sb3_fa.envs.plain.kinds import item_of, merged, rank
from sb3_fa.linking import USERS_OPTIONS

#: For a library's function: ours, which takes its place.
REPLACEMENTS: dict[object, Any] = {}
jitable = register_jitable(**USERS_OPTIONS)


def compiled_only[Function: Callable[..., Any]](choose: Function) -> Function:
    """`choose` is given the types of the arguments, and returns the function for those."""

    def stub(*_args: object) -> None:
        raise NotImplementedError

    stub.__name__ = stub.__qualname__ = choose.__name__
    overload(stub, jit_options=USERS_OPTIONS, strict=False)(choose)
    return stub  # type: ignore[return-value]


def replaces[Function](*originals: object) -> Callable[[Function], Function]:
    return lambda ours: REPLACEMENTS.update(dict.fromkeys(originals, ours)) or ours


def _is_number(kind: types.Type) -> bool:
    return rank(getattr(kind, "type", kind)) is not None


def is_absent(kind: object) -> bool:
    return kind is None or isinstance(kind, types.NoneType | types.Omitted)


# These also run in Python, in the trial.


def value_of(item: Any) -> Any:
    """The attribute. A member of an `IntEnum` has become its value."""
    return item if isinstance(item, int | np.integer) else item.value


@overload(value_of, jit_options=USERS_OPTIONS)
def _value_of(item):  # type: ignore[no-untyped-def]
    return (lambda item: item) if _is_number(item) else lambda item: item.value


@jitable
def numbered(values: Any, key: Any) -> Any:
    if not 0 <= key < len(values):
        raise KeyError("a key of a constant dict")
    return values[int(key)]


@jitable
def look_up(keys: Any, values: Any, key: Any) -> Any:
    for i in range(len(keys)):
        if keys[i] == key:
            return values[i]
    raise KeyError("a key of a constant dict")


@jitable
def get(keys: Any, values: Any, key: Any, default: Any) -> Any:
    for i in range(len(keys)):
        if keys[i] == key:
            return values[i]
    return default


@jitable
def stops(flag: np.ndarray, item: Any) -> Any:
    flag[0] = True
    return item


@jitable
def stops_at(flag: np.ndarray, item: Any, answer: bool) -> bool:
    flag[0] = bool(item) == answer
    return bool(item)


def is_within(value: Any, low: tuple, high: tuple) -> bool:
    return np.size(value) == len(low) and bool((np.ravel(value) >= low).all() and (np.ravel(value) <= high).all())


@overload(is_within, jit_options=USERS_OPTIONS)
def _is_within(value, low, high):  # type: ignore[no-untyped-def]
    def of_many(value, low, high):  # type: ignore[no-untyped-def]
        numbers = as_array(value).ravel()
        is_inside = len(numbers) == len(low)
        for i in range(len(low) if is_inside else 0):
            is_inside &= low[i] <= numbers[i] <= high[i]
        return is_inside

    return (lambda value, low, high: low[0] <= value <= high[0]) if _is_number(value) else of_many


def checked(operation: Callable[..., Any], instruction: str) -> Any:
    """Whole numbers have 64 bits here, so an overflow is an error."""

    def typer(context: Any, left: types.Type, right: types.Type) -> Any:
        if not all(isinstance(kind, types.Integer) and kind.signed for kind in (left, right)):
            signature = context.resolve_function_type(
                function := context.resolve_value_type(operation), (left, right), {}
            )
            return signature and (
                signature,
                lambda target, builder, given, args: target.get_function(function, given)(builder, args),
            )

        def generate(target: Any, builder: Any, _signature: object, args: list[Any]) -> Any:
            result = getattr(builder, instruction)(*args)
            with cgutils.if_unlikely(builder, builder.extract_value(result, 1)):
                target.call_conv.return_user_exc(builder, OverflowError, ("a whole number needs over 64 bits",))
            return builder.extract_value(result, 0)

        return types.int64(types.int64, types.int64), generate

    return intrinsic(typer)


add, subtract = checked(operator.add, "sadd_with_overflow"), checked(operator.sub, "ssub_with_overflow")
multiply = checked(operator.mul, "smul_with_overflow")


@replaces(builtins.pow)
@compiled_only
def power(base: Any, exponent: Any) -> Any:
    def of_whole_numbers(base: Any, exponent: Any) -> Any:
        if exponent < 0 or abs(float(base)) ** exponent >= 2.0**63:
            raise OverflowError("a power of whole numbers is a fraction, or needs over 64 bits: make the base a float")
        return base**exponent

    return of_whole_numbers if rank(base) == rank(exponent) == 1 else lambda base, exponent: base**exponent


@compiled_only
def shifted(number: Any, n_bits: Any) -> Any:
    if rank(number) is None:
        return lambda number, n_bits: number << n_bits
    return lambda number, n_bits: multiply(number, power(2, n_bits))


@jitable
def finite(number: Any) -> Any:
    """Python raises where C gives NaN or infinity."""
    if not math.isfinite(number):
        raise ValueError(
            "a function of `math`, or a conversion to a whole number, is given a number outside its domain"
        )
    return number


@compiled_only
def divisor(value: Any) -> Any:
    """Python raises where NumPy and Numba give infinity or 0."""

    def of_number(value: Any) -> Any:
        if value == 0:
            raise ZeroDivisionError("division by zero")
        return value

    return of_number if _is_number(value) else lambda value: value


@compiled_only
def finite_if_float(number: Any) -> Any:
    return (lambda number: finite(number)) if rank(number) == 2 else lambda number: number


@replaces(float)
@compiled_only
def as_float(number: Any) -> Any:
    return (
        (lambda number: np.float64(number))
        if isinstance(number, types.Boolean | types.Float)
        else lambda number: float(number)
    )


@compiled_only
def present(value: Any) -> Any:
    """It is a `TypeError` if it is None."""
    kind = getattr(value, "type", None)
    return (lambda value: cast(value, kind)) if isinstance(value, types.Optional) else lambda value: value


@intrinsic
def cast(_context: object, value: types.Type, kind: types.Type) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        result = context.cast(builder, args[0], value, signature.return_type)
        context.nrt.incref(builder, signature.return_type, result)
        return result

    return kind.instance_type(value, kind), generate


@compiled_only
def apart(value: Any) -> Any:
    return (lambda value: value.copy()) if isinstance(value, types.Array) else lambda value: value


def _leaf(kind: types.Type) -> types.Type:
    return kind if rank(kind) is not None else _leaf(item_of(kind))


@replaces(np.array)
@compiled_only
def array_of(value: Any, dtype: Any = None) -> Any:
    """A new array."""
    kind = _leaf(getattr(value, "type", value)) if is_absent(dtype) else getattr(dtype, "instance_type", dtype.dtype)
    if isinstance(value, types.Array):
        return lambda value, dtype=None: value.astype(kind)
    if isinstance(value, types.Optional):
        return lambda value, dtype=None: value.astype(kind)
    if rank(value) is not None or (
        isinstance(value, types.BaseTuple) and all(rank(part) is not None for part in value)
    ):
        return lambda value, dtype=None: np.array(value, kind)
    if isinstance(value, types.DictValuesIterableType | types.RangeType):
        return lambda value, dtype=None: array_of(list_of(value), kind)
    if rank(item_of(value)) is not None:

        def of_numbers(value: Any, dtype: Any = None) -> np.ndarray:
            result = np.empty(len(value), kind)
            for i, number in enumerate(value):
                result[i] = number
            return result

        return of_numbers

    def of_rows(value: Any, dtype: Any = None) -> np.ndarray:
        result = np.empty((len(value), *as_array(value[0]).shape), kind)
        for i, row in enumerate(value):
            result[i] = as_array(row)
        return result

    return of_rows


@replaces(np.asarray)
@compiled_only
def as_array(value: Any, dtype: Any = None) -> Any:
    kind = getattr(value, "type", value)
    if isinstance(kind, types.Array) and (
        is_absent(dtype) or getattr(dtype, "instance_type", dtype.dtype) == kind.dtype
    ):
        return lambda value, dtype=None: value
    return lambda value, dtype=None: array_of(value, dtype)


@compiled_only
def as_vector(value: Any) -> Any:
    return (lambda value: np.full(1, value)) if _is_number(value) else lambda value: as_array(value)


@replaces(np.clip)
@compiled_only
def clip(value: Any, low: Any, high: Any) -> Any:
    if is_absent(low) or is_absent(high):
        return (
            (lambda value, low, high: np.minimum(value, high))
            if is_absent(low)
            else lambda value, low, high: np.maximum(value, low)
        )
    if all(map(_is_number, (value, low, high))):
        return lambda value, low, high: high if max(value, low) > high else low if value < low else value
    return lambda value, low, high: np.minimum(np.maximum(value, low), high)


@replaces(np.dot, np.inner, np.matmul)
@compiled_only
def dot(left: Any, right: Any) -> Any:
    """Numba's needs floats of one type, and BLAS."""
    if not all(isinstance(kind, types.Array) for kind in (left, right)):
        return lambda left, right: dot(as_array(left), as_array(right))
    kind = merged(left.dtype, right.dtype)

    def of_vectors(left: np.ndarray, right: np.ndarray) -> Any:
        if len(left) != len(right):
            raise ValueError("the shapes of a product do not agree")
        total = kind(0)
        for i in range(len(left)):
            total += left[i] * right[i]
        return kind(total)

    if left.ndim > 1:
        return lambda left, right: array_of([dot(row, right) for row in left])
    return of_vectors if right.ndim == 1 else lambda left, right: dot(right.T, left)


@replaces(np.linalg.norm)
@jitable
def norm(vector: Any) -> Any:
    numbers = as_array(vector).ravel()
    return np.sqrt(dot(numbers, numbers))


@replaces(builtins.any)
@jitable
def is_any(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


@replaces(builtins.all)
@jitable
def is_all(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


@replaces(builtins.list, collections.deque)
@compiled_only
def list_of(items: Any) -> Any:
    if isinstance(items, types.Array) and items.ndim > 1:
        return lambda items: [list_of(row) for row in items]
    if isinstance(items, types.DictType):
        return lambda items: [key for key in items.keys()]  # noqa: C416, SIM118
    if isinstance(items, types.BaseTuple) and len(set(items)) > 1:
        return lambda items: list_of(array_of(items))
    return lambda items: [item for item in items]  # noqa: C416


@compiled_only
def joined(first: Any, second: Any) -> Any:
    """A list of the items of both."""
    kind = merged(item_of(first), item_of(second))
    if rank(kind) is None:
        return lambda first, second: list_of(first) + list_of(second)

    def of_numbers(first: Any, second: Any) -> list:
        result = [kind(item) for item in list_of(first)]
        for item in list_of(second):
            result.append(kind(item))
        return result

    return of_numbers


@replaces(copy.copy, copy.deepcopy)
@compiled_only
def copied(value: Any) -> Any:
    is_nested = isinstance(value, types.List) and isinstance(value.dtype, types.List | types.Array | types.StructRef)
    if is_nested or isinstance(value, types.StructRef | types.DictType | types.Optional):
        return None
    return (lambda value: value.copy()) if isinstance(value, types.Array | types.List) else lambda value: value


@functools.cache
def tuple_of(length: int) -> Any:
    """`tuple`, for items of this one length."""
    items = "".join(f"items[{i}], " for i in range(length))
    lines = [
        f"if len(items) != {length}: raise ValueError('a tuple has another length than it had')",
        f"return ({items})",
    ]
    exec("\n    ".join([f"def tuple_of_{length}(items):", *lines]), scope := {"__name__": __name__})
    return jitable(scope[f"tuple_of_{length}"])


@compiled_only
def write(row: Any, first: Any, size: Any, value: Any, dtype: Any) -> Any:
    """Put one part of an observation into its place, as a VecEnv's buffer of this `dtype` would hold it."""
    kind = dtype.instance_type

    def of_many(row: np.ndarray, first: int, size: int, value: Any, dtype: Any) -> None:
        numbers = as_array(value)
        if numbers.size != size:
            raise ValueError("an observation or a mask has the wrong size")
        for i, number in enumerate(numbers.flat):
            row[first + i] = kind(number)

    def of_one(row: np.ndarray, first: int, size: int, value: Any, dtype: Any) -> None:
        row[first : first + size] = kind(value)

    return of_one if _is_number(value) else of_many
