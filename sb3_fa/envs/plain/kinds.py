"""The Numba type that holds all the values which Python has given one attribute."""

import collections
import enum
import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numba
import numpy as np
from numba import types
from numba.np.numpy_support import as_dtype, from_dtype

from sb3_fa.envs.plain.known import is_member
from sb3_fa.envs.plain.source import Refusal

LISTS = list, collections.deque, set, frozenset
#: The items of a list that has always been empty.
UNKNOWN = types.undefined
_RANKS = types.Boolean, types.Integer, types.Float


def rank(kind: types.Type) -> int | None:
    """Of a number's type. It holds those of a lower rank."""
    return next((place for place, cls in enumerate(_RANKS) if isinstance(kind, cls)), None)


def kind_of(value: Any, held: Mapping[int, list]) -> types.Type:
    """`held` has what each list, by its id, has held besides."""
    if isinstance(value, np.random.Generator):
        return types.int64  # the address of its state
    if isinstance(value, np.ndarray):
        return types.Array(from_dtype(value.dtype), value.ndim, "C" if value.flags.c_contiguous else "A")
    if isinstance(value, LISTS):
        return types.List(kind_of_all([*value, *held.get(id(value), ())], held))
    if isinstance(value, tuple):
        return _tuple_of([kind_of(part, held) for part in value], type(value))
    if is_member(value):
        if len({type(member.value) for member in type(value)}) > 1:
            raise Refusal(f"The values of {type(value).__name__} differ in type", "Give them one")
        return numba.typeof(value)
    if isinstance(value, str):
        return types.unicode_type
    if isinstance(value, int) and not isinstance(value, bool):
        return types.int64
    if value is None or isinstance(value, bool | float | np.number | np.bool_):
        return numba.typeof(value)
    raise Refusal(f"An attribute holds a {type(value).__name__}", "Keep to numbers, text, tuples, arrays and lists")


def kind_of_all(values: Iterable[object], held: Mapping[int, list]) -> types.Type:
    distinct = {type(v) if isinstance(v, int | float | str | np.generic) else id(v): v for v in values}
    return functools.reduce(merged, dict.fromkeys(kind_of(value, held) for value in distinct.values()), UNKNOWN)


def _tuple_of(parts: list[types.Type], cls: type) -> types.Type:
    return types.BaseTuple.from_types(parts, None if cls is tuple else cls)


def item_of(kind: types.Type) -> types.Type:
    if isinstance(kind, types.BaseTuple):
        return functools.reduce(merged, kind.types, UNKNOWN)
    return kind.copy(ndim=kind.ndim - 1) if isinstance(kind, types.Array) and kind.ndim > 1 else kind.dtype


def merged(first: types.Type, second: types.Type) -> types.Type:
    first, second = types.unliteral(first), types.unliteral(second)
    both = first, second
    if first == second or UNKNOWN in both:
        return second if first == UNKNOWN else first
    if any(kind == types.none or isinstance(kind, types.Optional) for kind in both):
        inner = (UNKNOWN if kind == types.none else getattr(kind, "type", kind) for kind in both)
        return types.Optional(merged(*inner))
    if None not in map(rank, both):
        return from_dtype(np.result_type(*map(as_dtype, both)))
    if all(isinstance(kind, types.BaseTuple) for kind in both) and len(first) == len(second):
        classes = {getattr(kind, "instance_class", tuple) for kind in both}
        if len(classes) == 1:
            return _tuple_of(list(map(merged, first.types, second.types, strict=True)), classes.pop())
    elif all(isinstance(kind, types.Array) for kind in both):
        if first.ndim == second.ndim:
            layout = first.layout if first.layout == second.layout else "A"
            return types.Array(merged(first.dtype, second.dtype), first.ndim, layout)
    elif all(isinstance(kind, types.Array | types.List | types.BaseAnonymousTuple) for kind in both):
        item = merged(item_of(first), item_of(second))
        is_array = any(isinstance(kind, types.Array) for kind in both)
        if not is_array or rank(item) is not None:
            return types.Array(item, 1, "C") if is_array else types.List(item)
    raise Refusal(f"One attribute or list holds both {first} and {second}", "Keep it to one kind of value")


def completed(kind: types.Type) -> types.Type:
    """With floats for what no value has shown."""
    if isinstance(kind, types.List | types.Optional):
        return type(kind)(completed(kind.dtype if isinstance(kind, types.List) else kind.type))
    if isinstance(kind, types.BaseTuple):
        return _tuple_of(list(map(completed, kind.types)), getattr(kind, "instance_class", tuple))
    return types.float64 if kind == UNKNOWN else kind


def as_kind(value: Any, kind: types.Type) -> Any:
    """The value in the form that compiled code unboxes as `kind`. An array that has it is shared."""
    if isinstance(value, np.random.Generator):
        return value.bit_generator.ctypes.bit_generator.value
    if value is None and (kind == types.none or isinstance(kind, types.Optional)):
        return None
    if isinstance(kind, types.Optional):
        return as_kind(value, kind.type)
    if merged(kind, kind_of(value, {}) if not isinstance(value, (*LISTS, tuple)) else kind) != kind and not _is_as_fine(
        value, kind
    ):
        raise TypeError(f"{value!r} is no {kind}")
    if isinstance(kind, types.Array):
        return np.require(value, as_dtype(kind.dtype), "WC" if kind.layout == "C" else "W")
    if isinstance(kind, types.List):
        return [as_kind(item, kind.dtype) for item in value]
    if isinstance(kind, types.BaseTuple):
        return tuple(map(as_kind, value, kind.types, strict=True))
    if is_member(value):
        return value
    return str(value) if kind == types.unicode_type else as_dtype(kind).type(value).item()


def _is_as_fine(value: object, kind: types.Type) -> bool:
    """Whether it is a number that only has more bits."""
    return rank(kind) is not None and rank(kind) == rank(kind_of(value, {}))


def like(value: Any, before: object, kind: types.Type) -> Any:
    """What compiled code gave, in the class of the value that it replaces."""
    if isinstance(before, collections.deque) and value is not None:
        return collections.deque(value, before.maxlen)
    if isinstance(before, enum.Enum) and value is not None:
        return type(before)(value)
    if isinstance(before, set | frozenset) and value is not None:
        return type(before)(value)
    return as_dtype(kind).type(value) if isinstance(before, np.generic) and rank(kind) is not None else value
