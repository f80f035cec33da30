"""Runs plain Python, written against NamedTuples with methods, as machine code.

The same source runs in the interpreter when one of its parts is not compilable, such as a torch network.
"""

import contextlib
import functools
import hashlib
import inspect
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, Signature
from numba.extending import infer_getattr, is_jitted, lower_builtin, register_jitable

from sb3_fa.captures import Captures, is_users
from sb3_fa.linking import EntryPoint, LinkedOnly

_PACKAGE = Path(__file__).parent
# Kernels allocate nothing, so they can do without reference counts, which would cost more than the learning.
_KERNEL = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINED = {**_KERNEL, "forceinline": True}
_LAYOUT_FLAGS = 0x0001 | 0x0002 | 0x0400  # NumPy's: C order, Fortran order, writeable
_compiling = threading.RLock()
_compiled: dict[Hashable, Any] = {}
_methods: dict[tuple[type, str], type] = {}
# For each function of a user's that has been compiled, the digest of its captures. A change begins a new era.
_eras: list[dict[Callable, str]] = [{}]


def jit_methods[Class: type](cls: Class, allocates: bool = False) -> Class:
    """Let compiled code call the methods of a NamedTuple of numbers, arrays and such NamedTuples.

    A method is compiled when compiled code first calls it, and must not make arrays unless it `allocates`.
    """
    methods = {name: member for name, member in vars(cls).items() if inspect.isfunction(member) and name[0] != "_"}
    return _registered(cls, _add_methods, {name: (method, allocates) for name, method in methods.items()})


def _add_methods(cls: type, methods: dict[str, tuple[Callable, bool]]) -> None:
    for name, (method, allocates) in methods.items():
        _methods[cls, name] = _method_template(method, allocates and is_users(method))


def _add_function(function: Callable, options: dict[str, object]) -> None:
    register_jitable(**options)(function)


def _registered(code: Any, register: Callable[..., None], details: dict[str, Any]) -> Any:
    register(code, details)
    code.__jit__ = _Registration(register, code, details)
    return code


class _Registration(functools.partial):
    """Is made again when it is unpickled. A script's code reaches a worker by value, where no decorator runs."""

    def __reduce__(self) -> tuple:
        return _registration, (self.func, *self.args)


def _registration(register: Callable[..., None], code: object, details: dict) -> _Registration:
    return _registered(code, register, details).__jit__


@functools.cache  # classes may share a method
def _method_template(method: Callable, allocates: bool) -> type:
    """Teach Numba how to type and to lower a call to this method."""
    options = _checked(method, {**_INLINED, "_nrt": allocates})
    of_era = functools.cache(lambda _: numba.njit(no_cpython_wrapper=True, **options)(method))

    def dispatcher() -> Dispatcher:
        return of_era(len(_eras))

    class Call(AbstractTemplate):
        key = method

        def generic(self, args: tuple[types.Type, ...], kwargs: dict[str, types.Type]) -> Signature:
            return types.Dispatcher(dispatcher()).get_call_type(self.context, (self.this, *args), kwargs).as_method()

    @lower_builtin(method, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_function(types.Dispatcher(dispatcher()), signature)(builder, args)

    return Call


def _checked(function: Callable, options: dict[str, object]) -> dict[str, object]:
    """A user's code has each index checked, as in Python. Ours is compiled only as a part of its callers."""
    return options | ({"boundscheck": True} if is_users(function) else {"pipeline_class": LinkedOnly})


@infer_getattr
class _MethodLookup(AttributeTemplate):
    """Numba's `overload_method` allows one signature per name across all NamedTuples. This looks up by class."""

    key = types.BaseNamedTuple

    def generic_resolve(self, owner: types.BaseNamedTuple, name: str) -> types.BoundFunction | None:
        template = _methods.get((owner.instance_class, name))
        return template and types.BoundFunction(template, owner)


def jit_helper[Function: Callable[..., object]](function: Function) -> Function:
    """Let compiled code call a function. Called from Python, it is still the plain function."""
    return _registered(function, _add_function, _checked(function, _INLINED))


def jit_routine[Function: Callable[..., object]](function: Function) -> Function:
    """Like `jit_helper`, for a function that is too long to be copied into each of its callers."""
    return _registered(function, _add_function, _checked(function, _KERNEL))


def jit_allocating[Function: Callable[..., object]](function: Function) -> Function:
    """Like `jit_routine`, for a function that makes arrays. It may hand them only to others of its kind."""
    return _registered(function, _add_function, {**_KERNEL, "_nrt": True})


def jit_leaf[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function for both kinds of caller. It must have one signature, and no callee in another file."""
    return _with_cache(numba.njit(**_INLINED)(function))


def jit_standalone[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function for Python callers. It may allocate, and must have no callee in another file."""
    return _with_cache(numba.njit(function))


class _OptionalCache(FunctionCache):
    """Numba's own fails the run if the disk is full or a file is damaged. With this one, that costs a compilation."""

    def load_overload(self, *args: object) -> object:
        with contextlib.suppress(Exception):  # a damaged pickle can raise anything
            return super().load_overload(*args)
        with contextlib.suppress(OSError):
            self.flush()
        return None

    def save_overload(self, *args: object) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(*args)


def _with_cache(dispatcher: Any) -> Any:
    with contextlib.suppress(RuntimeError):  # no folder can be written to
        dispatcher._cache = _OptionalCache(dispatcher.py_func)
    return dispatcher


class Constant(int):
    """An argument of `specialise` whose value is built into the machine code."""


def specialise[Function: Callable[..., object]](
    function: Function, *example_args: object, allocates: bool = False, is_long: bool = False
) -> Function:
    """Machine code for `function`, for arguments of exactly these types. Calls are not type-checked.

    Where a user's methods read globals or closure variables, a call after a change to those compiles again.

    :param allocates: let it make arrays, at the price of counting references.
    :param is_long: let other threads run during a call.
    """
    key = function, _kind_of(example_args), allocates, is_long
    with _compiling:
        if key not in _compiled:
            signature = [types.literal(int(a)) if isinstance(a, Constant) else numba.typeof(a) for a in example_args]
            users = [cls for argument in signature for cls in _classes_in(argument) if is_users(cls)]
            build = functools.partial(_compile, function, tuple(signature), allocates, is_long, is_ours=not users)
            _compiled[key] = _kept_current(build, users) if users else build()
        return _compiled[key]


def address_of(function: Callable[..., None], *example_args: object, allocates: bool = False) -> int:
    """For `linking.call_at`. A long function is so compiled once, and not into each loop that uses it."""
    (result,) = _dispatchers[specialise(function, *example_args, allocates=allocates)].overloads.values()
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def _is_compilable(*parts: object) -> bool:
    """Whether these are all numbers, arrays and tuples of them."""
    return all(
        _is_compilable(*part) if isinstance(part, tuple) else isinstance(part, np.ndarray | np.generic | int | float)
        for part in parts
    )


def check_compilable(part: object, decorator: str) -> None:
    """Refuse a user's object that compiled code could not call."""
    name = type(part).__name__
    if not (isinstance(part, tuple) and part and hasattr(part, "__jit__")):
        raise ValueError(f"{name} must be a NamedTuple under `{decorator}`, with at least one field.")
    for field, value in zip(part._fields, part, strict=True):  # type: ignore[attr-defined]
        if not _is_compilable(value):
            raise ValueError(f"`{name}.{field}` is {value!r}. A field must be a number, an array or a tuple of them.")


def runnable[Result](values: object, function: Callable[..., Result], *example_args: object) -> Callable[..., Result]:
    """`specialise`, or the plain function if the values that it works on are a torch network's, and so no tuple."""
    return specialise(function, *example_args) if isinstance(values, tuple) else function


def precompiled[Part: tuple](part: Part, method: str, *example_args: object) -> Part:
    """A twin of a NamedTuple, for the interpreter, of which this one method is machine code."""
    kernel = specialise(getattr(type(part), method), part, *example_args)
    return type(type(part).__name__, (type(part),), {method: lambda *args: kernel(*args)})(*part)


def _kept_current(build: Callable[[], Callable[..., object]], classes: list[type]) -> Callable[..., Any]:
    """The machine code for whatever the methods of these classes capture at the time of each call."""
    versions: dict[Hashable, Callable[..., object]] = {}

    def refreshed() -> tuple[Captures, Callable[..., object]]:
        with _compiling:
            captures = Captures(classes)
            version = tuple(captures.digests.items())
            if version not in versions:
                _drop_stale_code(captures.digests)
                versions[version] = build()
            return captures, versions[version]

    latest = refreshed()

    def call(*args: object) -> object:
        nonlocal latest
        if not latest[0].are_current():
            latest = refreshed()
        return latest[1](*args)

    return call


def _drop_stale_code(digests: dict[Any, str]) -> None:
    """Have Numba compile these functions anew, unless that was done for the captures that they have now."""
    if any(_eras[-1].get(function, digest) != digest for function, digest in digests.items()):
        _eras.append({})
    context = cpu_target.typing_context
    context.refresh()
    for function in (function for function in digests if function not in _eras[-1]):
        if is_jitted(function):
            function.recompile()
            continue
        with contextlib.suppress(ValueError):  # it is no helper
            for template in context.resolve_value_type(function).templates:
                getattr(template, "_impl_cache", {}).clear()
    _eras[-1].update(digests)


def _kind_of(value: object) -> object:
    """All that the value's type depends on. Numba takes as long as 3,000 learning steps to type a learner."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num & _LAYOUT_FLAGS
    if isinstance(value, tuple):
        return type(value), *map(_kind_of, value)
    if isinstance(value, Constant):
        return value
    is_plain = type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63)
    return type(value) if is_plain else numba.typeof(value)


def _compile(function: Any, signature: tuple[Any, ...], allocates: bool, is_long: bool, is_ours: bool) -> Any:
    # Numba names cache files after the function, and does not notice edits to callees in other files.
    # One file per signature also keeps processes that compile at once from mixing up a shared index.
    key = hashlib.sha256(f"{source_hash()}{signature}".encode()).hexdigest()[:16]
    renamed = FunctionType(function.__code__, function.__globals__, function.__name__)
    renamed.__qualname__ = f"{function.__name__}_{key}"
    dispatcher = numba.njit(nogil=is_long, pipeline_class=EntryPoint, **{**_KERNEL, "_nrt": allocates})(renamed)
    # The entry point skips Numba's dispatch on types, which takes longer than a learning step.
    entry_point = (_with_cache(dispatcher) if is_ours else dispatcher).compile(signature)
    _dispatchers[entry_point] = dispatcher
    return entry_point


_dispatchers: dict[Callable, Dispatcher] = {}  # they own the machine code


def _classes_in(argument: types.Type) -> list[type]:
    if not isinstance(argument, types.BaseTuple):
        return []
    own = [argument.instance_class] if isinstance(argument, types.BaseNamedTuple) else []
    return [*own, *(cls for field in argument.types for cls in _classes_in(field))]


@functools.cache
def source_hash() -> str:
    sources = b"".join(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))
    return hashlib.sha256(sources).hexdigest()
