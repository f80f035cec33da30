"""An env's values on their way to compiled code, and back."""

import collections
import copy
import enum
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numba import types
from numba.np.numpy_support import as_dtype

from sb3_fa.envs.plain.kinds import Held, kind_of, merged, rank
from sb3_fa.envs.plain.known import is_member
from sb3_fa.envs.plain.objects import ObjectType, Shape, attributes_of, label_of, made, shape_of


def sent_kind(kind: types.Type) -> types.Type:
    """A table travels as a list of pairs."""
    return types.List(types.Tuple([kind.key_type, kind.value_type])) if isinstance(kind, types.DictType) else kind


def as_kind(value: Any, kind: types.Type, objects: dict[int, list]) -> Any:
    """The value in the form that compiled code unboxes as `kind`. An array that has it is shared.

    :param objects: those that were met so far, by their ids. Each is room for an address, and then its attributes.
    """
    if isinstance(value, np.random.Generator):
        return value.bit_generator.ctypes.bit_generator.value
    if value is None and (kind == types.none or isinstance(kind, types.Optional)):
        return None
    if isinstance(kind, types.Optional):
        return as_kind(value, kind.type, objects)
    if isinstance(kind, ObjectType):
        if label_of(shape_of(value)) != kind.label or (given := attributes_of(value)).keys() != kind.kinds.keys():
            raise TypeError(f"{value!r} is no {kind}")
        if id(value) not in objects:
            objects[id(value)] = [0, *(as_kind(given[key], part, objects) for key, part in kind.kinds.items())]
        return objects[id(value)]
    if isinstance(kind, types.DictType):
        return as_kind(list(dict.items(value)), sent_kind(kind), objects)
    if isinstance(kind, types.List):
        return [as_kind(item, kind.dtype, objects) for item in value]
    if isinstance(kind, types.BaseTuple):
        return tuple(as_kind(*pair, objects) for pair in zip(value, kind.types, strict=True))
    own = kind_of(np.asarray(value) if isinstance(kind, types.Array) else value, Held())
    # A number may have more bits than its field.
    if merged(kind, own) != kind and (rank(kind) is None or rank(kind) != rank(own)):
        raise TypeError(f"{value!r} is no {kind}")
    if isinstance(kind, types.Array):
        return np.require(value, as_dtype(kind.dtype), ["W", "C"] if kind.layout == "C" else ["W"])
    if is_member(value):
        return value
    return str(value) if kind == types.unicode_type else as_dtype(kind).type(value).item()


def lists_in(value: object) -> Iterator[object]:
    if isinstance(value, list | set | collections.deque):
        yield value
    if isinstance(value, list | tuple | collections.deque | dict):
        parts = value.values() if isinstance(value, dict) else value
        for part in (
            parts if not isinstance(next(iter(parts), 0), int | float | np.generic) or type(value) is tuple else ()
        ):
            yield from lists_in(part)


def has_objects(kind: types.Type) -> bool:
    if isinstance(kind, types.List | types.Optional):
        return has_objects(kind.dtype if isinstance(kind, types.List) else kind.type)
    return any(map(has_objects, kind)) if isinstance(kind, types.BaseTuple) else isinstance(kind, ObjectType)


def received(value: Any, kind: types.Type, shapes: Mapping[str, Shape], objects: dict[int, object]) -> Any:
    """What compiled code gave, with its objects and tables built. `objects` are those so far, by their addresses."""
    if isinstance(kind, types.DictType):
        return dict(received(value, sent_kind(kind), shapes, objects))
    if value is None or not has_objects(kind):
        return value
    if isinstance(kind, types.Optional):
        return received(value, kind.type, shapes, objects)
    if isinstance(kind, types.List):
        return [received(item, kind.dtype, shapes, objects) for item in value]
    if isinstance(kind, types.BaseTuple):
        parts = [received(*pair, shapes, objects) for pair in zip(value, kind.types, strict=True)]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    address, *parts = value
    if address not in objects:
        parts = [received(*pair, shapes, objects) for pair in zip(parts, kind.kinds.values(), strict=True)]
        result = made(shapes[kind.label], tuple(kind.kinds), *parts)
        objects[address] = dict(result) if isinstance(result, dict) else result
    return objects[address]


def like(value: Any, before: object, kind: types.Type) -> Any:
    """In the class of the value that it replaces."""
    if value is None:
        return None
    if isinstance(before, collections.deque):
        return collections.deque(value, before.maxlen)
    if isinstance(before, set | frozenset | enum.Enum):
        return type(before)(value)
    if isinstance(kind, types.DictType) and isinstance(before, dict):
        (table := copy.copy(before)).clear()
        dict.update(table, value)
        return table
    if (
        isinstance(kind, types.List)
        and isinstance(before, list)
        and before
        and isinstance(before[0], collections.deque)
    ):
        return [collections.deque(item, before[0].maxlen) for item in value]
    return as_dtype(kind).type(value) if isinstance(before, np.generic) and rank(kind) is not None else value
