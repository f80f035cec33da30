"""Translating calls: into the env's own functions, and to the libraries that Numba knows."""

import ast
import collections
import copy
import enum
import heapq
import inspect
import warnings
from collections.abc import Mapping
from types import FunctionType
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_fa.envs.plain.classes import Classes
from sb3_fa.envs.plain.draws import DRAWS
from sb3_fa.envs.plain.known import Known, Value, frozen_values, is_literal
from sb3_fa.envs.plain.objects import is_plain_class
from sb3_fa.envs.plain.runtime import REPLACEMENTS, stops, stops_at
from sb3_fa.envs.plain.source import Effects, Refusal, body_of, changed_by, is_followed
from sb3_fa.envs.plain.translation import call, name

#: Worked out at once if all their arguments are known.
_OF_ANY_VALUE = {bool, callable, hasattr, isinstance, len, type}
_OF_LITERALS = {abs, complex, divmod, float, int, max, min, pow, range, round, str, sum, tuple}
_BUILTINS = {*_OF_ANY_VALUE, *_OF_LITERALS, all, any, enumerate, list, reversed, set, sorted, zip} - {callable, type}
_CONTAINERS = collections.deque, collections.defaultdict, collections.Counter
_CONTAINERS += heapq.heapify, heapq.heappop, heapq.heappush, heapq.heappushpop, heapq.heapreplace  # type: ignore[assignment]
_COPIES = {copy.copy, copy.deepcopy}
_OWN_GENERATOR = "Draw from `self.np_random`, which `super().reset(seed=seed)` seeds"


class Calls(Classes):
    def _Call(self, node: ast.Call) -> Value:
        callee = self.value(node.func)
        if isinstance(callee, Known) and callee.value in (warnings.warn, gym.logger.warn):
            return Known(None)
        if isinstance(callee, Known) and callee.value in (map, filter):
            return self.value(self._as_comprehension(node, callee.value is map))
        if isinstance(callee, Known) and getattr(callee.value, "__qualname__", "") == "dict.fromkeys":
            key, (keys, filling, *_) = self.translation.temporary(), [*map(ast.unparse, node.args), "None"]
            return self.value(_parsed(f"{{{key}: {filling} for {key} in ({keys})}}", node))
        args, keywords = self.elements(node.args), dict[str, Value]()
        for keyword in node.keywords:
            value = self.value(keyword.value)
            if keyword.arg is not None:
                keywords[keyword.arg] = value
            elif isinstance(value, Known):
                keywords |= {key: self.translation.part(value, False, key) for key in value.value}
            else:
                raise Refusal("It passes keywords that vary", "Name each one")
        if (
            isinstance(callee, Known)
            and callee.value in (any, all, next)
            and isinstance(node.args[0], ast.GeneratorExp)
        ):
            args[0] = self._up_to_the_answer(args[0], callee.value)
        return self.call_value(callee, args, keywords)

    def _up_to_the_answer(self, items: Any, function: object) -> ast.expr:
        """A generator has become a list. Its later items must not be worked out, as they may draw or fail."""
        apply, stop = self.translation.apply, self.translation.temporary()
        if isinstance(items, ast.List):
            if function is next or not items.elts[1:] or any(isinstance(item, ast.Starred) for item in items.elts):
                return items
            return ast.List(
                [ast.BoolOp(ast.Or() if function is any else ast.And(), [apply(bool, e) for e in items.elts])]
            )
        for generator in items.generators:
            generator.ifs.insert(0, ast.UnaryOp(ast.Not(), ast.Subscript(name(stop), ast.Constant(0))))
        items.elt = (
            apply(stops, name(stop), items.elt)
            if function is next
            else apply(stops_at, name(stop), items.elt, function is any)
        )
        return call(ast.Lambda(ast.arguments(args=[ast.arg(stop)]), items), apply(np.zeros, 1, np.bool_))

    def call_value(self, callee: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
        if isinstance(callee, ast.Attribute) and isinstance(mapping := self.entries(callee.value), Known):
            return self._dict_call(mapping, callee.attr, args)
        if not isinstance(callee, Known):
            return self._plain_call(callee, args, keywords)
        if isinstance(callee.owner, ast.expr):
            return self.call_function(callee.value, [callee.owner, *args], keywords)
        if hasattr(callee.value, "cache_info"):  # `functools.cache`
            return self.call_value(Known(callee.value.__wrapped__), args, keywords)
        if is_plain_class(callee.value):
            return self.constructed(callee.value, args, keywords)
        if callee.owner is not None:
            return self._method_call(callee.owner, callee.value, args, keywords)
        if is_followed(callee.value, self.translation.packages):
            return self.call_function(callee.value, args, keywords)
        if is_followed(getattr(callee.value, "__func__", None), self.translation.packages):
            owner = self.translation.part(callee, True, "__self__")
            return self.call_function(callee.value.__func__, [owner, *args], keywords)
        return self._library_call(callee.value, args, keywords)

    def _as_comprehension(self, node: ast.Call, is_map: bool) -> ast.expr:
        function, *sources = node.args
        items = ", ".join(self.translation.temporary() for _ in sources)
        result = items if ast.unparse(function) == "None" else f"({ast.unparse(function)})({items})"
        source = ", ".join(map(ast.unparse, sources))
        loop = f"for {items} in {f'zip({source})' if sources[1:] else f'({source})'}"
        text = f"[{result} {loop}]" if is_map else f"[{items} {loop} if {result}]"
        return _parsed(text, node)

    def _plain_call(self, callee: ast.expr, args: list[Value], keywords: dict[str, Value]) -> ast.Call:
        expression = self.translation.expression
        return ast.Call(
            callee, list(map(expression, args)), [ast.keyword(k, expression(v)) for k, v in keywords.items()]
        )

    def _method_call(self, owner: Known, method: Any, args: list[Value], keywords: dict[str, Value]) -> Value:
        source, what, translation = owner.value, method.__name__, self.translation
        if isinstance(source, np.random.Generator):
            return self._draw(owner, what, args, keywords)
        if isinstance(source, gym.Space):
            if what != "contains":
                raise Refusal(f"It calls a space's `{what}`", _OWN_GENERATOR)
            return self.within(source, args[0])
        if is_followed(function := getattr(method, "__func__", None), translation.packages):
            return self.call_function(function, [owner, *args], keywords)
        if isinstance(source, Mapping):
            return self._dict_call(owner, what, args)
        if is_literal(source) or isinstance(source, list):
            if is_literal(source) and all(isinstance(arg, Known) for arg in args) and not keywords:
                return Known(method(*(arg.value for arg in args)))  # type: ignore[union-attr]
            if what in ("index", "count"):
                return self._plain_call(ast.Attribute(translation.expression(owner), what, ast.Load()), args, keywords)
        translation.suspect(source)
        return self._library_call(method, args, keywords)

    def _draw(self, generator: Known, what: str, args: list[Value], keywords: dict[str, Value]) -> ast.expr:
        if generator.path is None or generator.path.root is not None:
            raise Refusal("It draws from a generator that belongs to no one env", _OWN_GENERATOR)
        if what not in DRAWS:
            raise Refusal(f"It draws by `{what}`", f"Use one of {', '.join(sorted(DRAWS))}")
        parameters = DRAWS[what].parameters
        for key in keywords.keys() - parameters.keys():
            raise Refusal(f"It gives `{key}` to `{what}`", "Leave that out")
        if len(args) > len(parameters):
            raise Refusal(f"It gives `{what}` too many arguments by position", "Leave the last ones out")
        given = {key: Known(default) for key, default in parameters.items()} | dict(zip(parameters, args, strict=False))
        method = ast.Attribute(self.translation.expression(generator), what, ast.Load())
        return self._plain_call(method, [], given | keywords)

    def _dict_call(self, mapping: Known, what: str, args: list[Value]) -> Value:
        def entry(key: Any) -> Value:
            return self.translation.part(mapping, False, key)

        if what == "get":
            key, default = *args[:1], args[1] if len(args) > 1 else Known(None)
            if not isinstance(key, Known):
                return self.looked_up(mapping, key, default) if mapping.value else default
            return entry(key.value) if key.value in mapping.value else default
        if what == "copy":
            return self.mapping({key: entry(key) for key in mapping.value})
        if what == "values" and len(mapping.value) > 8 and mapping.path is not None:
            return self.translation.table(mapping, frozen_values)
        if what in ("keys", "values", "items"):
            items = {"keys": lambda key: key, "values": entry, "items": lambda key: Known((Known(key), entry(key)))}
            return Known(tuple(map(items[what], mapping.value)))
        raise self.translation.as_table(mapping)

    def _library_call(self, function: Any, args: list[Value], keywords: dict[str, Value]) -> Value:
        known = [arg for arg in args if isinstance(arg, Known)]
        values, is_known = [arg.value for arg in known], len(known) == len(args) and not keywords
        module = str(getattr(function, "__module__", None) or type(getattr(function, "__self__", function)).__module__)
        if function is super:
            if (owner := known[1] if known[1:] else self.known.get(self.function.__code__.co_varnames[0])) is None:
                raise Refusal("It uses `super` for an object that it makes as it runs", "Keep to one class for those")
            cls = values[0] if args else self._Name(ast.Name("__class__")).value  # type: ignore[union-attr]
            return Known(super(cls, owner.value), None, owner)  # type: ignore[union-attr]
        if function in (getattr, hasattr) and known[:2] == args[:2]:
            self.translation.note_absence(known[0], values[1])
        if function is getattr and known[:2] == args[:2]:
            return self.attribute(args[0], values[1]) if len(args) == 2 or hasattr(*values[:2]) else args[2]
        if function in _COPIES or function is dict:
            if known and isinstance(values[0], Mapping):
                return self.mapping({key: self.translation.part(known[0], False, key) for key in values[0]} | keywords)
            return self.mapping(keywords) if function is dict and not args else self._referred(function, args, keywords)
        if function in (enumerate, zip, reversed, list, tuple):
            args, start = list(map(self.iterable, args)), keywords.get("start")
            args, keywords = [*args, start] if start else args, {}  # a zip of unequal lengths is the env's fault
            if any(map(self.is_unrolled, args)):
                return self._regrouped(function, args)
        is_of_literals = (function in _OF_LITERALS or module == "math") and all(map(is_literal, values))
        if is_known and (function in _OF_ANY_VALUE or is_of_literals):
            try:
                return Known(function(*values))
            except ArithmeticError, ValueError:  # it is raised when the env gets there, if ever
                pass
        if isinstance(function, enum.EnumType) and len(args) == 1:
            members: dict[Any, Any] = {member.value: member for member in function}  # type: ignore[var-annotated]
            return Known(function(*values)) if is_known else self.looked_up(Known(members), args[0])
        if module.startswith(("numpy.random", "random", "_random", "secrets")):
            raise Refusal("It uses random numbers that the env's seed does not decide", _OWN_GENERATOR)
        is_record = isinstance(function, type) and issubclass(function, tuple) and hasattr(function, "_fields")
        if (
            function in (*_BUILTINS, *_CONTAINERS, *REPLACEMENTS)
            or is_record
            or module.partition(".")[0] in ("numpy", "math", "cmath")
        ):
            return self._referred(function, args, keywords)
        what = f"{'' if module == 'builtins' else f'{module}.'}{getattr(function, '__qualname__', function)}"
        raise Refusal(f"It calls `{what}`", "Do that in `__init__`, and keep the result in numbers, arrays or lists")

    def _referred(self, function: Any, args: list[Value], keywords: dict[str, Value]) -> ast.Call:
        if function is isinstance:
            return call(
                self.translation.refer(function),
                self.translation.expression(args[0]),
                self.translation.refer(args[1].value),  # type: ignore[union-attr]
            )
        if isinstance(key := keywords.get("key"), Known | ast.Attribute):
            item = self.translation.temporary()
            result = self.translation.expression(self.call_value(key, [name(item)], {}))
            keywords = keywords | {"key": ast.Lambda(ast.arguments(args=[ast.arg(item)]), result)}
        if isinstance(dtype := keywords.get("dtype"), Known):
            keywords = keywords | {"dtype": Known(np.dtype(dtype.value))}
        return self._plain_call(self.translation.refer(function), args, keywords)

    def _regrouped(self, function: Any, args: list[Any]) -> Value:
        """The items of loops that are written out."""
        sources = args[: 1 if function is enumerate else None]
        n_items = min(len(source.value) for source in sources if isinstance(source, Known))
        lists = [self.first_items(source, n_items) for source in sources]
        if function is enumerate:
            lists.insert(0, [Known(i) for i, _ in enumerate(lists[0], *(arg.value for arg in args[1:]))])
        if function in (enumerate, zip):
            return Known(tuple(map(Known, zip(*lists, strict=False))))
        if function is list and all(isinstance(item, ast.expr) or is_literal(item.value) for item in lists[0]):
            return ast.List(list(map(self.translation.expression, lists[0])), ast.Load())
        return Known(tuple(lists[0][:: -1 if function is reversed else 1]))

    def _Effects(self, node: Effects) -> Value:
        parts = [self.code(part) for part in node.parts if self._has_effects(part, self.function, self.known, ())]
        return (
            ast.Subscript(ast.Tuple([ast.Constant(0), *parts], ast.Load()), ast.Constant(0), ast.Load())
            if parts
            else Known(0)
        )

    def _has_effects(self, node: ast.AST, function: FunctionType, known: dict[str, Value], callers: tuple) -> bool:
        """Whether it draws, or changes what a parameter holds."""
        code, scope = function.__code__, {key: value.value for key, value in known.items() if isinstance(value, Known)}
        if changed_by(node) & {*code.co_varnames[: code.co_argcount], *(() if callers else code.co_varnames)}:
            return True
        for part in ast.walk(node):
            if isinstance(part, ast.NamedExpr) or getattr(part, "attr", None) in DRAWS.keys() - {"random"} | {
                "np_random"
            }:
                return True
            callee = _resolved(part.func, function.__globals__ | scope) if isinstance(part, ast.Call) else None
            inner: Any = getattr(callee, "__func__", callee)
            if isinstance(getattr(callee, "__self__", None), np.random.Generator):
                return True
            if is_followed(inner, self.translation.packages) and inner not in callers:
                owner: dict[str, Value] = (
                    {inner.__code__.co_varnames[0]: Known(callee.__self__)} if inspect.ismethod(callee) else {}
                )
                if self._has_effects(ast.Module(body_of(inner), []), inner, owner, (*callers, inner)):
                    return True
        return False


def _parsed(text: str, place: ast.expr) -> ast.expr:
    return ast.increment_lineno(ast.parse(text, mode="eval").body, place.lineno - 1)


def _resolved(node: ast.expr, scope: dict[str, Any]) -> Any:
    if isinstance(node, ast.Attribute):
        return getattr(_resolved(node.value, scope), node.attr, None)
    return scope.get(node.id) if isinstance(node, ast.Name) else None
