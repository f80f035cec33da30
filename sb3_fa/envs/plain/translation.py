"""What the translated functions of one env share."""

import ast
import builtins
import collections
import operator
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from sb3_fa.envs.plain.known import (
    CONTAINERS,
    Field,
    Known,
    Path,
    Value,
    frozen_items,
    has_text_keys,
    is_data,
    is_literal,
    is_member,
    signature_of,
)
from sb3_fa.envs.plain.objects import Shape, made, shape_of, shapes_in
from sb3_fa.envs.plain.source import Refusal

STATE = "_state"
_OPERATORS = "Add Sub Mult MatMult Div Mod Pow LShift RShift BitOr BitXor BitAnd FloorDiv"
_FUNCTIONS = "iadd isub imul imatmul itruediv imod ipow ilshift irshift ior ixor iand ifloordiv"
#: The function that stands for each operator of an augmented assignment.
IN_PLACE = {getattr(ast, a): getattr(operator, b) for a, b in zip(_OPERATORS.split(), _FUNCTIONS.split(), strict=True)}


class Function(NamedTuple):
    definition: ast.FunctionDef
    file: str


def name(identifier: str) -> ast.Name:
    return ast.Name(identifier, ast.Load())


def call(function: ast.expr, *args: ast.expr) -> ast.Call:
    return ast.Call(function, list(args), [])


def field_name(node: ast.AST) -> str | None:
    is_field = isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == STATE
    return node.attr if is_field else None  # type: ignore[attr-defined]


class Translation:
    """:param variables: the attributes that change. Meeting an assignment to another adds it.
    :param shapes: of the objects that exist while the env runs. Any other is taken apart into fields beforehand.
    """

    def __init__(self, env: object, variables: set[Path], shapes: list[Shape]) -> None:
        self.env, self.variables, self.shapes = env, variables, shapes
        #: The shapes that may have led to a refusal.
        self.suspects: dict[Shape, None] = {}
        #: The keys of the dict that a function returns, by its name.
        self.returned_keys: dict[str, tuple[str, ...] | None] = {}
        self.packages = {"gymnasium", *(cls.__module__.partition(".")[0] for cls in type(env).__mro__[:-1])} - {
            "typing",
            "abc",
        }
        self.fields: dict[tuple[Path, object], Field] = {}
        self.functions: list[Function] = []
        #: The library objects that the functions refer to.
        self.namespace: dict[str, Any] = {}
        #: The signature of each value that was read and is no field.
        self.constants: dict[Path, object] = {}
        #: The paths that lead to the same object as an earlier one.
        self.aliases: dict[Path, Path] = {}
        #: The known variables of each function that is being translated.
        self.scopes: list[Callable[[], dict[str, Value]]] = []
        #: The name of each function that is translated, by its source and the arguments that were known.
        self.versions: dict[tuple[FunctionType, Hashable], str] = {}
        self.under_way: set[str] = set()
        self.refusals: list[Refusal] = []
        self._paths: dict[int, Path] = {id(env): Path()}
        self._n_temporaries = 0

    def temporary(self) -> str:
        self._n_temporaries += 1
        return f"_t{self._n_temporaries}"

    def refer(self, value: object) -> ast.Name:
        for identifier, other in self.namespace.items():
            if other is value:
                return name(identifier)
        label = "".join(filter(str.isalnum, str(getattr(value, "__name__", ""))))
        self.namespace[identifier := f"_{label}_{len(self.namespace)}"] = value
        return name(identifier)

    def field(self, path: Path, convert: Callable[[Any], object] | None = None) -> ast.Attribute:
        field = self.fields.setdefault((path, convert), Field(f"f{len(self.fields)}", path, convert))
        return ast.Attribute(name(STATE), field.name, ast.Load())

    def found(self, path: Path | None, value: object) -> Value:
        """What reading this value gives."""
        if path is None:
            return Known(value)
        if isinstance(value, gym.Env) and value is not self.env and path.root is not None:
            raise Refusal("It reaches the env through a closure or a global", "Make that function a method")
        if isinstance(value, collections.deque):
            self.constants[path] = signature_of(value)
        if path in self.variables:
            return self.field(path)
        if (isinstance(value, CONTAINERS) and is_data(value)) or self._has_objects(value):
            return self.field(path)
        self.constants[path] = signature_of(value)
        # Two ways to one object must lead to the same fields.
        if not is_literal(value) and (first := self._paths.setdefault(id(value), path)) != path:
            self.aliases[path], path = first, first
        return Known(value, path)

    def _has_objects(self, value: Any) -> bool:
        if isinstance(value, (*CONTAINERS[1:], tuple)) and self.shapes:
            return any(map(self._has_objects, value))
        return bool(self.shapes) and shape_of(value) in self.shapes

    def is_held(self, path: Path | None) -> bool:
        """Whether a variable stands for the object there, or for a part of it."""
        held = (getattr(value, "path", None) for scope in self.scopes for value in scope().values())
        return path is not None and any(
            other and other.root is path.root and other.steps[: len(path.steps)] == path.steps for other in held
        )

    def note_absence(self, owner: Known, attribute: str) -> None:
        if owner.path is not None and not hasattr(owner.value, attribute):
            path = owner.path.then(True, attribute)
            self.constants[path] = signature_of(path.get(self.env))

    def suspect(self, value: object) -> None:
        self.suspects |= dict.fromkeys(shapes_in(value))

    def as_table(self, mapping: Known) -> Refusal:
        """Its keys vary, so it is a field from the next pass on."""
        self.suspect(mapping.value)
        if mapping.path is not None and mapping.path.root is None:
            self.variables.add(mapping.path)
        return Refusal("It changes a dict that belongs to no one env", "Make that an attribute of `self`")

    def apply(self, function: object, *args: Any) -> ast.Call:
        """A call of a library's function. An argument that is no code is a constant."""
        codes = (a if isinstance(a, ast.expr) else self._literal(a) if is_literal(a) else self.refer(a) for a in args)
        return call(self.refer(function), *codes)

    def new_object(self, shape: Shape, values: dict[str, Value]) -> ast.Call:
        constants = self.refer(shape) if isinstance(shape, type) else ast.Constant(shape), ast.Constant(tuple(values))  # type: ignore[arg-type]
        return self.apply(made, *constants, *map(self.expression, values.values()))

    def keys_of(self, code: ast.expr) -> tuple[str, ...] | None:
        """If it is sure to give a dict with fixed keys."""
        if not isinstance(code, ast.Call) or not isinstance(code.func, ast.Name):
            return getattr(code, "keys", None) if isinstance(code, ast.Name) else None
        is_made = self.namespace.get(code.func.id) is made
        return getattr(code.args[0], "value", None) if is_made else self.returned_keys.get(code.func.id)

    def part(self, owner: Known, is_attribute: bool, key: Any) -> Value:
        path = owner.path and owner.path.then(is_attribute, key)
        if path in self.variables and not isinstance(path.get(self.env), collections.deque):
            return self.field(path)
        try:
            value = getattr(owner.value, key) if is_attribute else owner.value[key]
        except (AttributeError, LookupError, TypeError) as error:
            raise Refusal(f"It raises {error!r}", "Set each attribute in `__init__` or `reset`") from error
        if isinstance(value, Known | ast.expr):  # an entry of a literal, or of `**kwargs`
            return value
        return self.found(path, value)

    def assigned(self, owner: Known, is_attribute: bool, key: Hashable) -> ast.Attribute:
        """The field to store into."""
        if owner.path is None or owner.path.root is not None or isinstance(owner.value, type):
            raise Refusal("It changes something that belongs to no one env", "Make that an attribute of `self`")
        self.variables.add(path := owner.path.then(is_attribute, key))
        return ast.Attribute(name(STATE), self.field(path).attr, ast.Store())

    def table(self, known: Known, convert: Callable[[Any], object] = frozen_items) -> ast.expr:
        """A constant container as a list."""
        if known.path is None:
            return ast.List([self.expression(self.part(known, False, i)) for i in range(len(known.value))], ast.Load())
        n = len(known.path.steps)
        self.suspect(known.value)
        if any(path.root is known.path.root and path.steps[:n] == known.path.steps for path in self.variables):
            raise Refusal(
                f"It picks from `{known.path}` by a value that varies", "Keep what changes in arrays or lists"
            )
        convert(known.value)
        return self.field(known.path, convert)

    def record(self, entries: dict[str, Value]) -> ast.expr:
        return self.new_object(tuple(entries), entries)

    def expression(self, value: Value) -> ast.expr:
        """Code that gives the value."""
        if not isinstance(value, Known):
            return value
        known = value.value
        if is_literal(known):
            return self._literal(known)
        if isinstance(known, np.random.Generator) and value.path is not None:
            return self.field(value.path)
        if has_text_keys(known):
            return self.record({key: self.part(value, False, key) for key in known})
        if isinstance(known, dict) and (value.path is None or not known):
            pairs = [ast.Tuple([self._literal(k), self.expression(self.part(value, False, k))]) for k in known]
            return self.apply(dict, *[ast.List(list(pairs))] * bool(pairs))
        if isinstance(known, range):
            return call(self.refer(range), *map(ast.Constant, (known.start, known.stop, known.step)))
        if isinstance(known, tuple) and (value.path is None or hasattr(known, "_fields")):
            parts = [self.expression(self.part(value, False, i)) for i in range(len(known))]
            return call(self.refer(type(known)), *parts) if hasattr(known, "_fields") else ast.Tuple(parts, ast.Load())
        if isinstance(known, (*CONTAINERS, tuple)):
            return self.table(value)
        if isinstance(known, np.dtype):
            return self.refer(known.type)
        module = getattr(known, "__module__", None) or ("numpy" if isinstance(known, np.ufunc) else "")
        if callable(known) and module.partition(".")[0] in ("numpy", "math", "cmath", builtins.__name__):
            return self.refer(known)
        self.suspect(known)
        raise Refusal(
            f"It needs an object of the type {type(known).__name__} while it runs",
            "Keep its numbers in attributes, arrays or lists",
        )

    def _literal(self, value: Any) -> ast.expr:
        if isinstance(value, tuple):
            return ast.Tuple(list(map(self._literal, value)), ast.Load())
        if is_member(value):
            return self.refer(value)
        if isinstance(value, np.number | np.bool_):
            return call(self.refer(type(value)), ast.Constant(value.item()))
        kind = next((kind for kind in (bool, int, float, complex, str) if isinstance(value, kind)), None)
        if kind is int and not -(2**63) <= value < 2**63:
            raise Refusal(f"{value} does not fit in 64 bits", "Use a float")
        return ast.Constant(value if kind is None else kind(value))
