"""Objects that an env makes and changes as it runs: its own classes' instances, and dicts with fixed keys of text."""

import dataclasses
import enum
import operator
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import gymnasium as gym
from numba import types
from numba.core import cgutils
from numba.experimental import structref
from numba.extending import box, intrinsic, overload

from sb3_fa.envs.plain.known import CONTAINERS, has_text_keys, record_name
from sb3_fa.envs.plain.source import Refusal, is_followed
from sb3_fa.linking import USERS_OPTIONS

#: An object's class, or a dict's keys.
type Shape = type | tuple[str, ...]

_SPECIAL_METHODS = ["__bool__", "__len__", "__eq__", "__getattr__", "__getattribute__", "__setattr__"]


class Entries(dict):
    """In the trial, a dict whose keys stay as they are. Any other is a table."""


def shape_of(value: object) -> Shape | None:
    if has_text_keys(value):
        return tuple(value)  # type: ignore[arg-type]
    return type(value) if is_plain_class(type(value)) else None


def is_plain_class(cls: object) -> bool:
    if not isinstance(cls, type) or issubclass(cls, gym.Env | gym.Space | tuple | enum.Enum | Mapping):
        return False
    return dataclasses.is_dataclass(cls) or is_followed(cls.__init__, set())


def shapes_in(value: object) -> Iterator[Shape]:
    """Its own, or those of its items."""
    if isinstance(value, type):
        yield from [value] * is_plain_class(value)
    elif shape := shape_of(value):
        yield from [shape] if isinstance(shape, type) else shapes_in(list(value.values()))  # type: ignore[attr-defined]
    elif isinstance(value, (*CONTAINERS[1:], tuple, Mapping)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from [shape] if (shape := shape_of(item)) else shapes_in(item)


def attributes_of(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    names = vars(value) if hasattr(value, "__dict__") else type(value).__slots__
    return {key: getattr(value, key) for key in names if hasattr(value, key)}


def made(shape: Shape, names: tuple[str, ...], *values: object) -> Any:
    """A new object with these attributes. Its class has no say in that."""
    if isinstance(shape, tuple):
        return Entries(zip(names, values, strict=True))
    result: object = object.__new__(shape)
    for key, value in zip(names, values, strict=True):
        object.__setattr__(result, key, value)
    return result


def finished[T](value: T) -> T:
    """Marks the end of its construction."""
    return value


def instance[T](value: T, cls: type) -> T:
    """Marks that a method was looked up in this class."""
    if type(value) is not cls:
        raise TypeError(f"a {type(value).__name__} is taken for a {cls.__name__}")
    return value


def label_of(shape: Hashable) -> str:
    return f"{shape.__module__}.{shape.__qualname__}" if isinstance(shape, type) else repr(shape)


@structref.register
class ObjectType(types.StructRef):
    def __init__(self, shape: Shape, kinds: dict[str, types.Type]) -> None:
        super().__init__([(record_name(key), kind) for key, kind in kinds.items()])
        self.label, self.kinds, self.is_ordered = label_of(shape), kinds, False
        #: The attributes by which `==` goes. With none, it goes by identity.
        self.compared = shape if isinstance(shape, tuple) else ()
        for method in (method for method in _SPECIAL_METHODS if isinstance(shape, type)):
            if is_followed(function := getattr(shape, method, None), set()) and function.__code__.co_filename[0] != "<":  # type: ignore[union-attr]
                raise Refusal(f"{self.label} has its own `{method}`", "Use an ordinary method")
        if dataclasses.is_dataclass(shape) and (options := shape.__dataclass_params__).eq:  # type: ignore[attr-defined]
            self.compared = tuple(field.name for field in dataclasses.fields(shape) if field.compare)
            self.is_ordered = options.order
        self.name = f"{self.label}{self._fields}{self.compared}{self.is_ordered}"


@intrinsic
def address_of(_context: object, value: types.Type) -> Any:
    """0 for None."""

    def generate(context: Any, builder: Any, _signature: object, args: list[Any]) -> Any:
        if value == types.none:
            return cgutils.intp_t(0)
        optional = context.make_helper(builder, value, args[0]) if isinstance(value, types.Optional) else None
        struct = context.make_helper(builder, getattr(value, "type", value), optional.data if optional else args[0])
        address = builder.ptrtoint(struct.meminfo, cgutils.intp_t)
        return (
            builder.select(cgutils.as_bool_bit(builder, optional.valid), address, address.type(0))
            if optional
            else address
        )

    is_object = value == types.none or isinstance(getattr(value, "type", value), ObjectType)
    return (types.intp(value), generate) if is_object else None


def _comparison(sign: str, operation: Any) -> None:
    def choose(left: Any, right: Any) -> Any:
        if not isinstance(left, ObjectType) or left != right or (sign == "<" and not left.is_ordered):
            return None
        keys = ["".join(f"{side}.{record_name(key)}, " for key in left.compared) for side in ("left", "right")]
        first, second = keys if left.compared else ("address_of(left)", "address_of(right)")
        return eval(f"lambda left, right: ({first}) {sign} ({second})", {"address_of": address_of})

    overload(operation, jit_options=USERS_OPTIONS, strict=False)(choose)


for _sign, _operation in {"==": operator.eq, "!=": operator.ne, "<": operator.lt}.items():
    _comparison(_sign, _operation)


@overload(bool, jit_options=USERS_OPTIONS)
def _is_there(value):  # type: ignore[no-untyped-def]
    return (lambda value: address_of(value) != 0) if isinstance(getattr(value, "type", value), ObjectType) else None


@box(ObjectType)
def _as_tuple(kind: ObjectType, value: Any, boxing: Any) -> Any:
    """Its address, and then its attributes."""
    context, builder = boxing.context, boxing.builder
    data = structref._Utils(context, builder, kind).get_data_struct(value)
    address = builder.ptrtoint(context.make_helper(builder, kind, value).meminfo, cgutils.intp_t)
    kinds = types.Tuple([types.intp, *kind.kinds.values()])
    parts = context.make_tuple(builder, kinds, [address, *(getattr(data, key) for key in kind.field_dict)])
    context.nrt.incref(builder, kinds, parts)
    context.nrt.decref(builder, kind, value)
    return boxing.box(kinds, parts)
