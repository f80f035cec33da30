"""What the trial showed of each expression."""

import ast
import collections
from collections.abc import ValuesView
from typing import Any

import numpy as np
from numba import types

from sb3_fa.envs.plain import objects, runtime, state
from sb3_fa.envs.plain.kinds import LISTS, completed, is_table, item_of, kind_of_all, rank
from sb3_fa.envs.plain.source import Place, Refusal
from sb3_fa.envs.plain.translation import Translation, field_name
from sb3_fa.envs.plain.trial import Trial

_WIDE = np.dtype(np.float64), np.dtype(np.int64)


class Base(ast.NodeTransformer):
    def __init__(self, translation: Translation, trial: Trial, file: str) -> None:
        self._translation, self._trial, self._file, self._line = translation, trial, file, 0
        self._has_none = any(isinstance(kind, types.Optional) for kind in trial.fields.values())
        kinds = "".join(map(str, trial.fields.values()))
        self._kept_shapes = {shape for shape in trial.held.attributes if objects.label_of(shape) in kinds}
        self._values = {
            field.name: trial.firsts[field.name] for field in translation.fields.values() if not field.convert
        }

    def visit(self, node: Any) -> Any:
        self._line = getattr(node, "lineno", self._line)
        try:
            result = super().visit(node)
        except Refusal as refusal:
            refusal.place = refusal.place or Place(self._file, self._line)
            raise
        if result is not node and hasattr(node, "site"):
            result.site = node.site
        return ast.copy_location(result, node) if result is not node else result

    def _seen(self, node: ast.AST) -> list:
        """The values that it took. It has none if the trial never got there."""
        if isinstance(node, ast.Constant):
            return [node.value]
        field = field_name(node)
        return self._trial.seen.get(getattr(node, "site", -1)) or (
            [self._values[field]] if field in self._values else []
        )

    def _is(self, node: ast.AST, classes: Any) -> bool:
        return any(isinstance(value, classes) for value in self._seen(node)) or (
            isinstance(node, ast.List | ast.ListComp) and issubclass(list, classes)
        )

    def _call(self, function: object, *args: Any) -> ast.Call:
        return self._translation.apply(function, *args)

    def _narrow(self, node: ast.AST) -> type | None:
        """Its one NumPy type, if that has fewer bits than Python's numbers."""
        dtypes = {getattr(value, "dtype", None) for value in self._seen(node)}
        dtype = dtypes.pop() if len(dtypes) == 1 else None
        return dtype.type if dtype is not None and dtype.kind in "biuf" and dtype not in _WIDE else None

    def _weak(self, node: ast.expr, narrow: type | None) -> ast.expr:
        """Beside a narrow type, NumPy takes Python's numbers for that type."""
        values, kinds = self._seen(node), (int, float) if narrow and issubclass(narrow, np.floating) else (int,)
        is_weak = narrow not in (None, np.bool_) and values and all(type(value) in kinds for value in values)
        return self._call(narrow, node) if is_weak else node

    def _as_seen(self, node: ast.AST, result: ast.expr) -> ast.expr:
        """Numba widens the numbers that NumPy keeps narrow."""
        narrow = self._narrow(node)
        return self._call(narrow, result) if narrow and not self._is(node, np.ndarray) else result

    def _array(self, node: ast.expr) -> ast.expr:
        return (
            self._call(runtime.as_array, as_tuple(node)) if self._is(node, (*LISTS, tuple, range, ValuesView)) else node
        )

    def _typed_list(self, node: ast.AST, result: ast.expr | None) -> ast.expr:
        """A new list, of all that it will hold. None is an empty one."""
        values = [value for value in self._seen(node) if isinstance(value, LISTS)]
        if not values:
            return ast.List([], ast.Load()) if result is None else result
        try:
            kind = completed(kind_of_all(values, self._trial.held))
        except Refusal:
            if result is None:
                raise
            return result
        if result is None:
            return self._call(state.new_list, kind)
        is_filled_later = any(id(value) in self._trial.held.items for value in values)
        if isinstance(kind.dtype, types.Optional) or (is_filled_later and isinstance(kind.dtype, types.BaseTuple)):
            items = ast.Tuple(result.elts) if isinstance(result, ast.List) and result.elts[1:] == [] else result
            return self._call(state.converted, items, kind)
        is_widened = is_filled_later and rank(kind.dtype) is not None
        return self._call(state.converted, result, _widest(kind)) if is_widened else result

    def _even(self, node: ast.expr) -> ast.expr:
        """Numba goes through a tuple only if its items have one type."""
        values = self._seen(node)
        if not values or any(type(value) is not tuple for value in values):
            return node
        kind = self._kind_of(values)
        is_even = isinstance(kind, types.UniTuple) or not isinstance(kind, types.Tuple) or not len(kind)
        return node if is_even else self._call(state.converted, node, types.UniTuple(item_of(kind), len(kind)))

    def _is_object(self, node: ast.AST) -> bool:
        shapes = (objects.shape_of(value) for value in self._seen(node) if not is_table(value))
        return any(shape in self._trial.held.attributes for shape in shapes)

    def _kind_of(self, values: list) -> types.Type:
        return completed(kind_of_all(values, self._trial.held))

    def _makes_empty_list(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call) and self._function_of(node) in LISTS:
            return not node.args or self._makes_empty_list(node.args[0])
        return isinstance(node, ast.List) and not node.elts

    def _function_of(self, node: ast.Call) -> Any:
        return self._translation.namespace.get(node.func.id) if isinstance(node.func, ast.Name) else None

    @staticmethod
    def _bounds(values: list) -> set[int | None]:
        return {value.maxlen for value in values if isinstance(value, collections.deque)}


def is_plain(node: ast.expr) -> bool:
    """Whether it may be worked out twice."""
    return not any(isinstance(part, ast.Call) for part in ast.walk(node))


def as_tuple(node: ast.expr) -> ast.expr:
    """Numba makes an array of a tuple with no list between them."""
    if not isinstance(node, ast.List) or not node.elts or any(isinstance(item, ast.Starred) for item in node.elts):
        return node
    return ast.copy_location(ast.Tuple(list(map(as_tuple, node.elts)), ast.Load()), node)


def _widest(kind: types.List) -> types.List:
    return types.List((types.boolean, types.int64, types.float64, types.complex128)[rank(kind.dtype) or 0])
