"""Translating tuples, lists, sets, dicts and comprehensions."""

import ast
import copy
import enum
from collections.abc import Iterator, Mapping
from typing import Any

from sb3_fa.envs.plain.expressions import Expressions
from sb3_fa.envs.plain.known import Known, Value, is_data, is_literal
from sb3_fa.envs.plain.source import Refusal
from sb3_fa.envs.plain.translation import call, name

_MOST_UNROLLED = 64


class Displays(Expressions):
    def elements(self, nodes: list[ast.expr]) -> list[Value]:
        """With each star that can be counted now spread out."""
        values: list[Value] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self.value(node))
            elif isinstance(spread := self.value(node.value), Known):
                values += self.items(spread)
            else:
                values.append(ast.copy_location(ast.Starred(spread, ast.Load()), node))
        return values

    def items(self, known: Known) -> list[Value]:
        if len(known.value) > _MOST_UNROLLED:
            self.translation.suspect(known.value)
            raise Refusal(f"It goes through over {_MOST_UNROLLED} objects", "Keep their numbers in arrays")
        if isinstance(known.value, Mapping):
            return list(map(Known, known.value))
        return [self.translation.part(known, False, i) for i in range(len(known.value))]

    def first_items(self, value: Value, n: int) -> list[Value]:
        if isinstance(value, Known):
            return self.items(value)
        if any(isinstance(part, ast.Call) for part in ast.walk(value)):
            raise Refusal("It goes through objects beside the result of a call", "Put that into a variable first")
        return [ast.Subscript(value, ast.Constant(i), ast.Load()) for i in range(n)]

    def _Tuple(self, node: ast.Tuple) -> Value:
        values = self.elements(node.elts)
        if all(isinstance(value, Known) and is_literal(value.value) for value in values):
            return Known(tuple(value.value for value in values))  # type: ignore[union-attr]
        if any(isinstance(value, ast.Starred) for value in values):
            return ast.Tuple(list(map(self.translation.expression, values)), ast.Load())
        if any(isinstance(value, Known) and not is_data(value.value) for value in values):
            return Known(tuple(values))
        return ast.Tuple(list(map(self.translation.expression, values)), ast.Load())

    def _List(self, node: ast.List) -> Value:
        return ast.List(list(map(self.translation.expression, self.elements(node.elts))), ast.Load())

    def _Set(self, node: ast.Set) -> Value:
        return call(self.translation.refer(set), self.code(ast.copy_location(ast.List(node.elts), node)))

    def _Dict(self, node: ast.Dict) -> Value:
        entries: dict[Any, Value] = {}
        for key, value in zip(node.keys, map(self.value, node.values), strict=True):
            value = self.entries(value) if key is None else value
            if key is None and isinstance(value, Known):
                entries |= {key: self.translation.part(value, False, key) for key in value.value}
            elif key is not None and isinstance(known := self.value(key), Known):
                entries[known.value] = value
            else:
                return self._table(
                    node,
                    ast.List([ast.Tuple([*pair]) for pair in zip(node.keys, node.values, strict=True)]),  # type: ignore[list-item]
                )
        return self.mapping(entries)

    def _table(self, node: ast.expr, pairs: ast.expr) -> ast.expr:
        if None in getattr(node, "keys", ()):
            raise Refusal("It merges dicts whose keys vary", "Assign to the keys one by one")
        return self.translation.apply(dict, self.code(ast.fix_missing_locations(ast.copy_location(pairs, node))))

    def mapping(self, entries: dict[Any, Value]) -> Value:
        if all(isinstance(value, Known) for value in entries.values()):
            return Known(entries)
        if not all(isinstance(key, str) for key in entries):
            return self.translation.expression(Known(entries))
        return self.translation.record(entries)

    def entries(self, value: Value) -> Value:
        """A variable that holds a dict with fixed keys, as that dict."""
        keys = self.translation.keys_of(value) if isinstance(value, ast.Name) else None
        return Known({key: ast.Subscript(value, ast.Constant(key)) for key in keys}) if keys else value  # type: ignore[arg-type]

    def iterable(self, value: Value) -> Value:
        value = self.entries(value)
        return Known(tuple(members)) if isinstance(members := getattr(value, "value", None), enum.EnumType) else value

    def is_unrolled(self, iterable: Value) -> bool:
        """Whether a loop over it must be written out, as its items are not numbers of one type."""
        if not isinstance(iterable, Known) or not isinstance(iterable.value, Mapping | tuple | list):
            return False
        items = iterable.value
        return not is_data(items) or len(set(map(type, items))) != 1 or any(isinstance(item, str) for item in items)

    def bindings(self, target: ast.expr, value: Value) -> dict[str, Value]:
        if isinstance(target, ast.Name):
            return {target.id: value}
        if not isinstance(target, ast.Tuple | ast.List):
            raise Refusal("It loops with an attribute, an item or a star as its variable", "Use plain variables")
        pairs = zip(target.elts, self.first_items(value, len(target.elts)), strict=True)
        return {key: part for pair in pairs for key, part in self.bindings(*pair).items()}

    def rounds(self, target: ast.expr, iterable: Any) -> Iterator[dict[str, Value]]:
        """Binds the target to each item in turn."""
        for item in self.items(iterable):
            bound = self.bindings(target, item)
            self.known |= bound
            yield bound
            for key in bound:
                self.known.pop(key, None)

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp | ast.SetComp) -> Value:
        first, *others = node.generators
        if self.is_unrolled(iterable := self.iterable(self.value(first.iter))) and not others:
            parts: list[ast.expr] = []
            for _ in self.rounds(first.target, iterable):
                test = self.value(
                    ast.copy_location(
                        ast.BoolOp(ast.And(), [*first.ifs, ast.copy_location(ast.Constant(True), node)]), node
                    )
                )
                if not isinstance(test, Known):
                    once = ast.comprehension(
                        ast.Name("_", ast.Store()), call(name("range"), ast.Constant(1)), [test], 0
                    )
                    parts.append(ast.Starred(ast.ListComp(self.code(node.elt), [once]), ast.Load()))
                elif test.value:
                    parts.append(self.code(node.elt))
            return ast.List(parts, ast.Load())
        outer, generators = dict(self.known), []
        for generator in node.generators:
            source = self.translation.expression(iterable if generator is first else self.value(generator.iter))
            for bound in (part.id for part in ast.walk(generator.target) if isinstance(part, ast.Name)):
                self.known[bound] = name(bound)
            generators.append(
                ast.comprehension(copy.deepcopy(generator.target), source, list(map(self.code, generator.ifs)), 0)
            )
        result, self.known = ast.ListComp(self.code(node.elt), generators), outer
        return result

    _GeneratorExp = _ListComp

    def _SetComp(self, node: ast.SetComp) -> Value:
        return call(self.translation.refer(set), self.translation.expression(self._ListComp(node)))

    def _DictComp(self, node: ast.DictComp) -> Value:
        first, *others = node.generators
        iterable, entries = self.iterable(self.value(first.iter)), {}
        pairs = ast.ListComp(ast.Tuple([node.key, node.value]), node.generators)
        if others or first.ifs or not isinstance(iterable, Known):
            return self._table(node, pairs)
        outer = dict(self.known)
        for _ in self.rounds(first.target, iterable):
            if not isinstance(key := self.value(node.key), Known):
                self.known = outer
                return self._table(node, pairs)
            entries[key.value] = self.value(node.value)
        return self.mapping(entries)
