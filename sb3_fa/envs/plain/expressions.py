"""Translating expressions. Whatever depends only on known values is worked out at once."""

import ast
import builtins
import collections
import copy
import enum
import inspect
from abc import abstractmethod
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_fa.envs.plain import runtime
from sb3_fa.envs.plain.known import Known, Path, Value, frozen_values, is_data, is_literal
from sb3_fa.envs.plain.source import Refusal, is_followed, place_of
from sb3_fa.envs.plain.translation import Translation, call, name

_MOST_CASES = 16
_KINDS = {
    "Await": "`await`",
    "Yield": "`yield`",
    "YieldFrom": "`yield`",
    "JoinedStr": "an f-string",
    "Starred": "a star",
}


class Varies(Exception):
    """A variable that was taken for known is set on some paths only."""


class Cases(Exception):
    """Holds an index that varies, and the values that it may take."""


class Expressions:
    """The base of a function's translator. Each subclass adds a part of the language."""

    def __init__(self, translation: Translation, function: FunctionType, known: dict[str, Value]) -> None:
        if not isinstance(function, FunctionType):
            raise Refusal(f"{function!r} is no Python function")
        self.translation, self.function, self.place = translation, function, place_of(function)
        #: Whether it returns what `step` or `reset` does.
        self.is_outcome = False
        #: How often each variable is assigned to, those that cannot be known, and the branches around this point.
        self._n_stores, self._varying, self._depth = collections.Counter[str](), set[str](), 0
        self._returned: ast.expr | None = None
        #: The variables whose values are known at this point.
        self.known = dict(known)
        self.locals: set[str] = set()
        #: The keys of those that always hold one dict.
        self.keys: dict[str, tuple[str, ...] | None] = {}
        #: The indices, as text, whose values hold in the case that is being translated.
        self.assumed: dict[str, Known] = {}
        #: Whether the expression is what something is stored into.
        self.is_target = False

    @abstractmethod
    def _Call(self, node: ast.Call) -> Value: ...

    @abstractmethod
    def call_function(
        self, function: Any, args: list[Value], keywords: dict[str, Value], returns_first: bool = False
    ) -> Value: ...

    def value(self, node: ast.expr) -> Value:
        kind = type(node).__name__
        if (method := getattr(self, f"_{kind}", None)) is None:
            raise Refusal(f"It uses {_KINDS.get(kind, f'an expression of the kind {kind}')}")
        result = method(node)
        return result if isinstance(result, Known) or hasattr(result, "lineno") else ast.copy_location(result, node)

    def code(self, node: ast.expr) -> ast.expr:
        return self.translation.expression(self.value(node))

    def _folded(self, node: Any, fields: dict[str, Any]) -> Value:
        """`node` with these translated operands, or its value if they are all known."""
        operands = [part for value in fields.values() for part in (value if isinstance(value, list) else [value])]

        def rebuilt(convert: Any) -> Any:
            new = copy.copy(node)
            for field, value in fields.items():
                setattr(new, field, list(map(convert, value)) if isinstance(value, list) else convert(value))
            return new

        if all(isinstance(operand, Known) for operand in operands):
            names = {f"v{id(operand)}": operand.value for operand in operands}
            expression = ast.fix_missing_locations(ast.Expression(rebuilt(lambda operand: name(f"v{id(operand)}"))))
            try:
                result = eval(compile(expression, "<constant>", "eval"), names)
            except ArithmeticError, TypeError:  # it is raised when the env gets there, if ever
                result = NotImplemented
            if is_literal(result):
                return Known(result)
        return rebuilt(self.translation.expression)

    def _Constant(self, node: ast.Constant) -> Value:
        return Known(node.value)

    def _Name(self, node: ast.Name) -> Value:
        if node.id in self.known:
            return self.known[node.id]
        if node.id in self.locals:
            vars(variable := name(node.id))["keys"] = self.keys.get(node.id)
            return variable
        cells = dict(zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True))
        if node.id in cells:
            return self.translation.part(Known(cells[node.id], Path.at(cells[node.id])), True, "cell_contents")
        if node.id in (scope := self.function.__globals__):
            return self.translation.part(Known(scope, Path.at(scope)), False, node.id)
        return self.translation.part(Known(builtins), True, node.id)

    def _Attribute(self, node: ast.Attribute) -> Value:
        return self.attribute(self.value(node.value), node.attr)

    def attribute(self, owner: Value, attribute: str) -> Value:
        if not isinstance(owner, Known):
            if attribute == "value":
                return call(self.translation.refer(runtime.value_of), owner)
            return ast.Attribute(owner, attribute, ast.Load())
        attribute, source = self.mangled(attribute), owner.value
        if isinstance(source, super):
            return Known(getattr(source, attribute), None, owner.owner)
        if isinstance(source, ModuleType) and source.__name__.partition(".")[0] in ("numpy", "math"):
            owner = Known(source)
        member = inspect.getattr_static(type(source), attribute, None)
        is_gyms = isinstance(source, gym.Space) or member is vars(gym.Env).get(attribute)
        if isinstance(member, property) and not is_gyms and is_followed(member.fget, self.translation.packages):
            return self.call_function(member.fget, [owner], {})
        result = self.translation.part(owner, True, attribute)
        is_method = isinstance(result, Known) and getattr(result.value, "__self__", None) is source
        return Known(result.value, None, owner) if is_method and not isinstance(source, ModuleType) else result  # type: ignore[union-attr]

    def mangled(self, attribute: str) -> str:
        *outer, _ = self.function.__code__.co_qualname.split(".")
        is_private = outer and attribute.startswith("__") and not attribute.endswith("__")
        return f"_{outer[-1].lstrip('_')}{attribute}" if is_private else attribute

    def index(self, node: ast.expr) -> Value:
        is_target, self.is_target = self.is_target, False
        try:
            return self.assumed.get(ast.dump(node)) or self.value(node)
        finally:
            self.is_target = is_target

    def owner(self, target: ast.Attribute | ast.Subscript) -> Value:
        """What an assignment changes."""
        self.is_target = True
        try:
            return self.value(target.value)
        finally:
            self.is_target = False

    def _Subscript(self, node: ast.Subscript) -> Value:
        owner, index, translation = self.value(node.value), self.index(node.slice), self.translation
        if isinstance(owner, Known) and owner.value is np.r_ and isinstance(index, ast.Tuple):
            return translation.apply(np.hstack, index)
        if not isinstance(owner, Known):
            if not isinstance(index, Known) and (keys := translation.keys_of(owner)):
                self.split(Known(dict.fromkeys(keys)), node.slice)
            return ast.Subscript(owner, translation.expression(index), ast.Load())
        if isinstance(index, Known) and isinstance(owner.value, Mapping | tuple | list | str | range):
            return translation.part(owner, False, index.value)
        try:
            if self.is_target and not is_data(owner.value):
                raise Refusal("It changes a dict, or a list of objects, at a place that varies", "Use arrays or lists")
            if isinstance(owner.value, Mapping):
                return self.looked_up(owner, index)
            is_mixed = isinstance(owner.value, tuple) and len(set(map(type, owner.value))) > 1
            items = translation.table(owner) if is_mixed else translation.expression(owner)
        except Refusal:
            self.split(owner, node.slice)
            translation.suspect(owner.value)
            if isinstance(owner.value, dict):
                translation.as_table(owner)
            raise
        return ast.Subscript(items, translation.expression(index), ast.Load())

    def split(self, owner: Known, index: ast.expr) -> None:
        """Have the statement translated once for each key, if there are few."""
        calls = (part.func for part in ast.walk(index) if isinstance(part, ast.Call))
        is_repeatable = all(getattr(function, "id", None) == "int" for function in calls)
        if is_repeatable and isinstance(owner.value, Mapping | list | tuple) and 0 < len(owner.value) <= _MOST_CASES:
            raise Cases(index, list(owner.value) if isinstance(owner.value, Mapping) else range(len(owner.value)))

    def looked_up(self, mapping: Known, key: Value, default: Value | None = None) -> ast.expr:
        translation, key = self.translation, self.translation.expression(key)
        if mapping.path is None:
            keys, values = (translation.table(Known(tuple(part))) for part in (mapping.value, mapping.value.values()))
        else:
            keys, values = translation.table(mapping), translation.table(mapping, frozen_values)
        if default is not None:
            return call(translation.refer(runtime.get), keys, values, key, translation.expression(default))
        if list(mapping.value) == list(range(len(mapping.value))):
            return call(translation.refer(runtime.numbered), values, key)
        return call(translation.refer(runtime.look_up), keys, values, key)

    def _Slice(self, node: ast.Slice) -> Value:
        parts = [Known(None) if part is None else self.value(part) for part in (node.lower, node.upper, node.step)]
        return ast.Slice(*(None if part == Known(None) else self.translation.expression(part) for part in parts))

    def _BinOp(self, node: ast.BinOp) -> Value:
        return self._folded(node, {"left": self.value(node.left), "right": self.value(node.right)})

    def _UnaryOp(self, node: ast.UnaryOp) -> Value:
        return self._folded(node, {"operand": self.value(node.operand)})

    def _Compare(self, node: ast.Compare) -> Value:
        left, others = self.value(node.left), list(map(self.value, node.comparators))
        last, operation = others[-1], node.ops[-1]
        if isinstance(operation, ast.Is | ast.IsNot) and isinstance(getattr(last, "value", None), enum.Enum):
            node = ast.Compare(node.left, [*node.ops[:-1], ast.Eq() if type(operation) is ast.Is else ast.NotEq()], [])
        if isinstance(operation, ast.In | ast.NotIn) and len(others) == 1 and isinstance(last, Known):
            if isinstance(last.value, gym.Space):
                result = self.within(last.value, left)
                return result if isinstance(operation, ast.In) else ast.UnaryOp(ast.Not(), result)
            if isinstance(last.value, Mapping) and not isinstance(left, Known):
                others = [self.translation.table(last if last.path else Known(tuple(last.value)))]
        return self._folded(node, {"left": left, "comparators": others})

    def within(self, space: Any, value: Value) -> ast.expr:
        if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
            low, high = space.start, space.start + getattr(space, "nvec", getattr(space, "n", 0)) - 1
        elif isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary):
            low, high = (getattr(space, end, np.full(space.shape, i)) for i, end in enumerate(("low", "high")))
        else:
            raise Refusal(f"It asks what {space} contains", "Check the numbers themselves")
        ends = [Known(tuple(np.ravel(end).astype(float).tolist())) for end in (low, high)]
        return call(self.translation.refer(runtime.is_within), *map(self.translation.expression, [value, *ends]))

    def _BoolOp(self, node: ast.BoolOp) -> Value:
        values: list[Value] = []
        for part in node.values:
            value = self.value(part)
            decides = isinstance(value, Known) and bool(value.value) == isinstance(node.op, ast.Or)
            if decides or not isinstance(value, Known) or part is node.values[-1]:
                values.append(value)
            if decides:
                break
        return values[0] if len(values) == 1 else ast.BoolOp(node.op, list(map(self.translation.expression, values)))

    def _IfExp(self, node: ast.IfExp) -> Value:
        if isinstance(test := self.value(node.test), Known):
            return self.value(node.body if test.value else node.orelse)
        return ast.IfExp(test, self.code(node.body), self.code(node.orelse))

    def _NamedExpr(self, node: ast.NamedExpr) -> Value:
        if node.target.id in self.known:
            raise Varies(node.target.id)
        return ast.NamedExpr(ast.Name(node.target.id, ast.Store()), self.code(node.value))

    def _Lambda(self, node: ast.Lambda) -> Value:
        outer, names = dict(self.known), [argument.arg for argument in node.args.args]
        self.known |= {argument: name(argument) for argument in names}
        result, self.known = ast.Lambda(ast.arguments(args=list(map(ast.arg, names))), self.code(node.body)), outer
        return result
