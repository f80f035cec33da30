"""An env's fields in compiled code: one struct for each copy, which Python holds by its address."""

import functools
import hashlib
from typing import Any

from numba import typed, types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.cpython.listobj import ListInstance
from numba.experimental import structref
from numba.extending import intrinsic, overload

from sb3_fa.envs.plain.kinds import rank
from sb3_fa.envs.plain.known import record_name
from sb3_fa.envs.plain.objects import ObjectType
from sb3_fa.envs.plain.runtime import array_of, cast, compiled_only, jitable, list_of, present

#: The last assignments that did not fit their fields: the field's name, and the type of the value.
misfits: list[tuple[str, types.Type]] = []


@structref.register
class StateType(types.StructRef):
    pass


@intrinsic
def state_at(_context: object, address: types.Integer, kind: types.TypeRef) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        state = cgutils.create_struct_proxy(signature.return_type)(context, builder)
        state.meminfo = builder.inttoptr(args[0], state.meminfo.type)
        context.nrt.incref(builder, signature.return_type, state._getvalue())
        return state._getvalue()

    return kind.instance_type(address, kind), generate


@intrinsic
def handle_of(_context: object, state: StateType) -> Any:
    """Its address, and an object that keeps it alive."""

    def generate(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        context.nrt.incref(builder, state, args[0])
        memory = cgutils.create_struct_proxy(state)(context, builder, args[0]).meminfo
        return context.make_tuple(builder, signature.return_type, [builder.ptrtoint(memory, cgutils.intp_t), memory])

    return types.Tuple([types.intp, types.MemInfoPointer(types.voidptr)])(state), generate


@intrinsic
def unboxed(_context: object, identity: types.Integer, kind: types.TypeRef) -> Any:
    """The Python object with this `id`, which `moving.as_kind` has made. Numba's way refuses an empty inner list."""

    def generate(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        python = context.get_python_api(builder)

        def native(kind: types.Type, value: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                parts = [native(part, python.tuple_getitem(value, i)) for i, part in enumerate(kind)]
                return context.make_tuple(builder, kind, parts)
            if isinstance(kind, types.List):
                items = ListInstance.allocate(context, builder, kind, size := python.list_size(value))
                items.size = size
                with cgutils.for_range(builder, size) as loop:
                    items.setitem(loop.index, native(kind.dtype, python.list_getitem(value, loop.index)), incref=False)
                return items.value
            if isinstance(kind, ObjectType):
                return native_object(kind, value)
            if isinstance(kind, types.Optional):
                result = cgutils.alloca_once_value(builder, context.make_optional_none(builder, kind.type))
                with builder.if_then(builder.icmp_unsigned("!=", value, python.borrow_none())):
                    builder.store(context.make_optional_value(builder, kind.type, native(kind.type, value)), result)
                return builder.load(result)
            return python.to_native_value(kind, value).value

        def native_object(kind: ObjectType, parts: Any) -> Any:
            """The first to meet it notes its address."""
            result = context.make_helper(builder, kind)
            address = python.long_as_longlong(python.list_getitem(parts, 0))
            with builder.if_else(cgutils.is_null(builder, address)) as (is_new, is_met):
                with is_new:
                    made_as, allocate = structref.new._defn(context.typing_context, types.TypeRef(kind))
                    result._setvalue(allocate(context, builder, made_as, []))
                    data = structref._Utils(context, builder, kind).get_data_struct(result._getvalue())
                    for i, (key, part) in enumerate(kind.field_dict.items(), 1):
                        setattr(data, key, native(part, python.list_getitem(parts, i)))
                    noted = python.long_from_longlong(builder.ptrtoint(result.meminfo, address.type))
                    python.list_setitem(parts, cgutils.intp_t(0), noted)
                with is_met:
                    result.meminfo = builder.inttoptr(address, result.meminfo.type)
                    context.nrt.incref(builder, kind, result._getvalue())
            return result._getvalue()

        return native(signature.return_type, builder.inttoptr(args[0], python.pyobj))

    return kind.instance_type(identity, kind), generate


def fits(value: types.Type, kind: types.Type) -> bool:
    """Whether `converted` loses nothing but bits."""
    value = types.unliteral(value.type if isinstance(value, types.Optional) else value)
    if isinstance(kind, types.Optional):
        return value == types.none or fits(value, kind.type)
    if None not in (ranks := (rank(value), rank(kind))):
        return ranks[0] <= ranks[1]  # type: ignore[operator]
    if isinstance(value, types.Array) and isinstance(kind, types.Array):
        is_view = value.dtype == kind.dtype and kind.layout not in ("A", value.layout)
        return value.ndim == kind.ndim and fits(value.dtype, kind.dtype) and not is_view
    if isinstance(value, types.List | types.BaseAnonymousTuple) and isinstance(kind, types.List | types.Array):
        items = value.types if isinstance(value, types.BaseTuple) else [value.dtype]
        return getattr(kind, "ndim", 1) == 1 and all(fits(item, kind.dtype) for item in items)
    if isinstance(value, types.BaseAnonymousTuple) and isinstance(kind, types.BaseAnonymousTuple):
        return len(value) == len(kind) and all(map(fits, value.types, kind.types, strict=True))
    return value == kind


@compiled_only
def converted(value: Any, kind: Any) -> Any:
    """As the type `kind`. It is the same object if it has that type."""
    target = kind.instance_type
    if not fits(value, target):
        raise TypingError(f"{types.unliteral(value)} does not fit where {target} was")
    if isinstance(target, types.Optional):
        inner = target.type
        if value == types.none or value == target:
            return lambda value, kind: cast(value, target)
        if isinstance(value, types.Optional):
            return lambda value, kind: cast(None, target) if value is None else cast(converted(value, inner), target)
        return lambda value, kind: cast(converted(value, inner), target)
    if rank(target) is not None:
        return lambda value, kind: target(value)
    if isinstance(value, types.Optional):
        return lambda value, kind: converted(present(value), kind)
    item = getattr(target, "dtype", None)
    if isinstance(target, types.Array) and (not isinstance(value, types.Array) or value.dtype != item):
        return lambda value, kind: array_of(value, item)
    if isinstance(target, types.List) and value != target:
        return lambda value, kind: [converted(part, item) for part in value]
    if isinstance(target, types.BaseAnonymousTuple) and value != target and len(target):
        first, rest = target[0], types.Tuple(target.types[1:])
        return lambda value, kind: (converted(value[0], first),) + converted(value[1:], rest)  # noqa: RUF005
    return lambda value, kind: value


def stored(value: object, kind: object, field: str) -> None:
    """`converted`, for a field. Numba alone would cut a float down to an int there."""


@overload(stored, prefer_literal=True)
def _stored(value, kind, field):  # type: ignore[no-untyped-def]
    if isinstance(field, types.StringLiteral) and not fits(value, kind.instance_type):
        misfits.append((field.literal_value, value))
    return lambda value, kind, field: converted(value, kind)


@compiled_only
def item_for(container: Any, value: Any) -> Any:
    """The value, to be put into a list or an array."""
    kind = getattr(container, "type", container)
    if isinstance(kind, types.List) and kind.is_precise():
        item = kind.dtype
        return lambda container, value: converted(value, item)
    if isinstance(kind, types.DictType):
        item = kind.value_type
        return lambda container, value: converted(value, item)
    if isinstance(value, types.List):
        return lambda container, value: array_of(value, None)
    return lambda container, value: value


@compiled_only
def items_for(container: Any, values: Any) -> Any:
    """The values, to be added to a list."""
    if not (isinstance(container, types.List) and container.is_precise()):
        return lambda container, values: list_of(values)
    return lambda container, values: [item_for(container, value) for value in list_of(values)]


def entry(observation: object, key: str) -> None:
    """Of a dict in any of its forms."""


@overload(entry, prefer_literal=True)
def _entry(observation, key):  # type: ignore[no-untyped-def]
    is_table = isinstance(observation, types.DictType)
    return eval(f"lambda observation, key: observation{'[key]' if is_table else f'.{record_name(key.literal_value)}'}")


def attribute_for(owner: object, attribute: str, value: object) -> None:
    """The value, to be put into an object."""


@overload(attribute_for, prefer_literal=True)
def _attribute_for(owner, attribute, value):  # type: ignore[no-untyped-def]
    kind = getattr(owner, "type", owner).field_dict[attribute.literal_value]
    return lambda owner, attribute, value: converted(value, kind)


@functools.cache
def maker(kind: ObjectType, names: tuple[str, ...]) -> Any:
    """A function of the values of these attributes, which gives a new object."""
    stores = "; ".join(f"result.{record_name(key)} = converted(v{i}, k{i})" for i, key in enumerate(names))
    scope = {f"k{i}": kind.kinds[key] for i, key in enumerate(names)}
    scope |= {"new": structref.new, "kind": kind, "converted": converted, "__name__": __name__}
    arguments = ", ".join(f"v{i}" for i in range(len(names)))
    exec(f"def make({arguments}):\n    result = new(kind)\n    {stores}\n    return result", scope)
    scope["make"].__qualname__ = f"make_{hashlib.sha256(f'{kind}{names}'.encode()).hexdigest()[:16]}"
    return jitable(scope["make"])


@compiled_only
def table_of(pairs: Any, kind: Any) -> Any:
    keys, values = kind.instance_type.key_type, kind.instance_type.value_type

    def of_pairs(pairs: Any, kind: Any) -> Any:
        table = typed.Dict.empty(keys, values)
        for key, value in pairs:
            table[converted(key, keys)] = converted(value, values)
        return table

    if isinstance(pairs, types.DictType):
        return lambda pairs, kind: table_of(pairs.items(), kind)
    return (lambda pairs, kind: typed.Dict.empty(keys, values)) if pairs == types.none else of_pairs


@intrinsic
def new_list(_context: object, kind: types.TypeRef) -> Any:
    def generate(context: Any, builder: Any, signature: Any, _args: object) -> Any:
        items = ListInstance.allocate(context, builder, signature.return_type, 4)
        items.size = cgutils.intp_t(0)
        return items.value

    return kind.instance_type(kind), generate
