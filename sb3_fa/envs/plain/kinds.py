"""The Numba type that holds all the values which Python has given one attribute."""

import collections
import functools
from collections.abc import Iterable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.np.numpy_support import as_dtype, from_dtype

from sb3_fa.envs.plain.known import is_member
from sb3_fa.envs.plain.objects import Entries, ObjectType, Shape, label_of, shape_of
from sb3_fa.envs.plain.source import Refusal

LISTS = list, collections.deque, set, frozenset
#: The items of a list that has always been empty.
UNKNOWN = types.undefined
_RANKS = types.Boolean, types.Integer, types.Float, types.Complex


class Table(types.Type):
    """Stands for a dict until the types of its keys and its values are complete."""

    def __init__(self, key_type: types.Type, value_type: types.Type) -> None:
        self.key_type, self.value_type = key_type, value_type
        super().__init__(f"dict of {value_type} by {key_type}")


class Held:
    """What has been put into containers and objects, beside what they hold now."""

    def __init__(self) -> None:
        #: By the id of a list or a table. A table's are pairs.
        self.items = collections.defaultdict[int, list](list)
        #: By an object's shape, and an attribute's name.
        self.attributes = collections.defaultdict[Shape, dict[str, list]](dict)
        self.kept: list[object] = []  # so that no other container gets their ids
        self._kinds: dict[Shape, ObjectType | None] = {}

    def kind_of(self, shape: Shape) -> ObjectType:
        if shape not in self._kinds:
            self._kinds[shape] = None
            try:
                kinds = {key: completed(kind_of_all(values, self)) for key, values in self.attributes[shape].items()}
            finally:
                del self._kinds[shape]
            self._kinds[shape] = ObjectType(shape, kinds)
        if (kind := self._kinds[shape]) is None:
            raise Refusal(f"A {label_of(shape)} refers to another", "Keep its place in a list")
        return kind


def is_table(value: object) -> bool:
    """In the trial: a dict whose keys vary."""
    return isinstance(value, dict) and not isinstance(value, Entries)


def rank(kind: types.Type) -> int | None:
    """Of a number's type. It holds those of a lower rank."""
    return next((place for place, cls in enumerate(_RANKS) if isinstance(kind, cls)), None)


def kind_of(value: Any, held: Held) -> types.Type:
    if isinstance(value, np.random.Generator):
        return types.int64  # the address of its state
    if isinstance(value, np.ndarray):
        return types.Array(from_dtype(value.dtype), value.ndim, "C" if value.flags.c_contiguous else "A")
    if isinstance(value, LISTS):
        return types.List(kind_of_all([*value, *held.items.get(id(value), ())], held))
    if is_table(value):
        pairs = [*value.items(), *held.items.get(id(value), ())]
        return Table(*(kind_of_all((pair[i] for pair in pairs), held) for i in range(2)))
    if shape_of(value) in held.attributes:
        return held.kind_of(shape_of(value))  # type: ignore[arg-type]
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
    if value is None or isinstance(value, bool | float | complex | np.number | np.bool_):
        return numba.typeof(value)
    raise Refusal(f"An attribute holds a {type(value).__name__}", "Keep to numbers, text, tuples, arrays and lists")


def kind_of_all(values: Iterable[object], held: Held) -> types.Type:
    distinct = {type(v) if isinstance(v, int | float | complex | str | np.generic) else id(v): v for v in values}
    return functools.reduce(merged, dict.fromkeys(kind_of(value, held) for value in distinct.values()), UNKNOWN)


def _tuple_of(parts: list[types.Type], cls: type) -> types.Type:
    return types.BaseTuple.from_types(parts, None if cls is tuple else cls)


def item_of(kind: types.Type) -> types.Type:
    if isinstance(kind, types.BaseTuple):
        return functools.reduce(merged, kind.types, UNKNOWN)
    if not hasattr(kind, "dtype"):
        return kind.iterator_type.yield_type
    return kind.copy(ndim=kind.ndim - 1) if isinstance(kind, types.Array) and kind.ndim > 1 else kind.dtype


def merged(first: types.Type, second: types.Type) -> types.Type:
    first, second = types.unliteral(first), types.unliteral(second)
    both = first, second
    if first == second or UNKNOWN in both:
        return second if first == UNKNOWN else first
    if any(kind == types.none or isinstance(kind, types.Optional) for kind in both):
        inner = (UNKNOWN if kind == types.none else getattr(kind, "type", kind) for kind in both)
        return types.Optional(merged(*inner))
    if all(isinstance(kind, Table) for kind in both):
        return Table(merged(first.key_type, second.key_type), merged(first.value_type, second.value_type))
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
    if isinstance(kind, Table):
        return types.DictType(completed(kind.key_type), completed(kind.value_type))
    if isinstance(kind, types.List | types.Optional):
        return type(kind)(completed(kind.dtype if isinstance(kind, types.List) else kind.type))
    if isinstance(kind, types.BaseTuple):
        return _tuple_of(list(map(completed, kind.types)), getattr(kind, "instance_class", tuple))
    return types.float64 if kind == UNKNOWN else kind
