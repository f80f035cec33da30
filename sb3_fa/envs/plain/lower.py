"""Rewriting a translation, by the types that its trial showed, so that Numba computes what Python and NumPy do."""

import ast
import collections
import heapq
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numba import types

from sb3_fa.envs.plain import library, objects, runtime, state
from sb3_fa.envs.plain.draws import DRAWS
from sb3_fa.envs.plain.kinds import LISTS, completed, is_table, kind_of_all, rank
from sb3_fa.envs.plain.known import record_name, record_type
from sb3_fa.envs.plain.source import Place, Refusal
from sb3_fa.envs.plain.translation import IN_PLACE, Function, Translation, call, field_name, name
from sb3_fa.envs.plain.trial import Trial

_CHECKED = {ast.Add: runtime.add, ast.Sub: runtime.subtract, ast.Mult: runtime.multiply}
_OF_WHOLE_NUMBERS = {**_CHECKED, ast.Pow: runtime.power, ast.LShift: runtime.shifted}
_OPERATORS = {function: operator for operator, function in IN_PLACE.items()}
_WITH_A_DOMAIN = {math.sqrt, math.log, math.log2, math.log10, math.log1p, math.exp, math.acos, math.asin, math.pow}
_TO_WHOLE_NUMBERS = {int, round, math.floor, math.ceil}
#: Their first argument is a shape, or stays a list.
_TAKE_NO_ARRAY = {np.zeros, np.ones, np.empty, np.full, np.reshape, np.ravel_multi_index, np.unravel_index}
_JOINS = {np.concatenate, np.hstack, np.stack, np.vstack, np.column_stack}
_PLAIN_DTYPES = {float: np.float64, int: np.int64, bool: np.bool_}
_WIDE = np.dtype(np.float64), np.dtype(np.int64)


def lowered(translation: Translation, trial: Trial) -> list[Function]:
    """It changes the translation's functions, and adds to its namespace."""
    return [Function(_Lowering(translation, trial, file).visit(tree), file) for tree, file in translation.functions]


class _Lowering(ast.NodeTransformer):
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
        return self._call(runtime.as_array, _as_tuple(node)) if self._is(node, (*LISTS, tuple)) else node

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

    def visit_List(self, node: ast.List) -> ast.expr:
        self.generic_visit(node)
        if not any(isinstance(item, ast.Starred) for item in node.elts):
            return self._typed_list(node, node if node.elts else None)
        first, *rest = (
            item.value if isinstance(item, ast.Starred) else ast.Tuple([item], ast.Load()) for item in node.elts
        )
        for part in rest:
            first = self._call(runtime.joined, first, part)
        return first if rest else self._call(runtime.list_of, first)

    def visit_Tuple(self, node: ast.Tuple) -> ast.expr:
        """With a star among things other than tuples, it can only be gone through."""
        is_open = any(isinstance(item, ast.Starred) and not self._is(item.value, tuple) for item in node.elts)
        return self.visit_List(ast.List(node.elts)) if is_open else self.generic_visit(node)  # type: ignore[return-value]

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        node.attr = record_name(node.attr) if self._is_object(node.value) or node.attr[0] == "_" else node.attr
        return node

    def _is_object(self, node: ast.AST) -> bool:
        shapes = (objects.shape_of(value) for value in self._seen(node) if not is_table(value))
        return any(shape in self._trial.held.attributes for shape in shapes)

    def _new_object(self, node: ast.Call) -> ast.expr:
        first, names, *values = node.args
        shape: Any = self._translation.namespace[first.id] if isinstance(first, ast.Name) else first.value  # type: ignore[attr-defined]
        space, keys = self._translation.env.observation_space, names.value  # type: ignore[attr-defined]
        is_seen = shape in self._trial.held.attributes
        # An observation's entries may change their types, and need no memory.
        if isinstance(shape, tuple) and (not is_seen or (isinstance(space, Mapping) and set(shape) == set(space))) and shape not in self._kept_shapes:
            return self._call(record_type(shape), *values)
        if not is_seen:
            raise Refusal(f"No {shape.__name__} is made in a trial of random actions", "Make one in `reset`")
        return self._call(state.maker(self._trial.held.kind_of(shape), keys), *values)

    def _new_table(self, node: ast.Call, function: type) -> ast.expr:
        tables = list(filter(is_table, self._seen(node)))
        if not tables or (function is collections.Counter and node.args):
            raise Refusal("It makes a dict whose types a trial does not show", "Use a list or an array")
        pairs = node.args[function is collections.defaultdict :] or [ast.Constant(None)]
        return self._call(state.table_of, pairs[0], getattr(node, "field_kind", None) or self._kind_of(tables))

    def _kind_of(self, values: list) -> types.Type:
        return completed(kind_of_all(values, self._trial.held))

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        return self._typed_list(node, self.generic_visit(node))  # type: ignore[arg-type]

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        # Numba does not see that a test for None has ruled that out.
        if self._has_none and isinstance(node.slice, ast.Name | ast.Attribute):
            node.slice = ast.copy_location(self._call(runtime.present, index := node.slice), index)
            vars(node.slice)["site"] = getattr(index, "site", -1)
        if tables := list(filter(is_table, self._seen(node.value))):
            if isinstance(node.ctx, ast.Load) and hasattr(tables[0], "__missing__"):
                kind, method = self._kind_of(tables).value_type, "get" if isinstance(tables[0], collections.Counter) else "setdefault"
                missing = getattr(tables[0], "default_factory", int)()
                default = self._call(state.new_list, kind) if isinstance(missing, LISTS) else ast.Constant(missing)
                return call(ast.Attribute(node.value, method), node.slice, self._call(state.converted, default, kind))
        elif isinstance(key := getattr(node.slice, "value", None), str):
            return ast.Attribute(node.value, record_name(key), node.ctx)
        elif self._is(node.slice, bool | np.bool_):
            node.slice = self._call(int, node.slice)
        elif self._is(node.slice, list):
            node.slice = self._array(node.slice)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        return self._operation(node, node.left, node.op, node.right)

    def _operation(self, node: ast.AST, left: ast.expr, operator: ast.operator, right: ast.expr) -> ast.expr:
        if isinstance(operator, ast.MatMult):
            return self._call(runtime.dot, left, right)
        if self._is(left, np.ndarray) or self._is(right, np.ndarray):
            left, right = self._array(left), self._array(right)
        elif self._is(left, set | frozenset):
            raise Refusal("It combines sets", "Use `add`, `discard` and `in`")
        elif self._is(left, list) or self._is(right, list):
            is_sum = isinstance(operator, ast.Add)
            return self._typed_list(
                node, self._call(runtime.joined, left, right) if is_sum else ast.BinOp(left, operator, right)
            )
        narrow = self._narrow(left) or self._narrow(right)
        operands = [*self._seen(left), *self._seen(right)]
        is_small_power = (
            isinstance(operator, ast.Pow) and self._is(node, float) and all(isinstance(v, int) for v in operands)
        )
        left, right = (
            self._call(runtime.as_float, left) if is_small_power else self._weak(left, narrow),
            self._weak(right, narrow),
        )
        if (
            type(operator) in _OF_WHOLE_NUMBERS
            and not narrow
            and all(isinstance(v, int | np.integer) for v in operands)
        ):
            return self._call(_OF_WHOLE_NUMBERS[type(operator)], left, right)
        return self._as_seen(node, ast.BinOp(left, operator, right))

    def _in_place(self, node: ast.Call, operator: type[ast.operator]) -> ast.expr:
        left, right = node.args
        if self._is(left, np.ndarray):
            node.args[1] = self._weak(self._array(right), self._narrow(left))
        elif self._is(left, list) and operator is ast.Add and _is_plain(left):
            node.args[1] = self._call(state.items_for, left, right)
        return (
            node
            if self._is(left, (*LISTS, np.ndarray)) or not self._seen(left)
            else self._operation(node, left, operator(), right)
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Invert | ast.USub) and self._is(node.operand, bool):
            node.operand = self._call(int, node.operand)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        operands = [node.left, *node.comparators]
        if isinstance(node.ops[0], ast.Is | ast.IsNot) and any(map(self._is_object, operands)) and ast.unparse(operands[1]) != "None":
            left, right = (self._call(objects.address_of, operand) for operand in operands)
            return ast.Compare(left, [ast.Eq() if isinstance(node.ops[0], ast.Is) else ast.NotEq()], [right])
        narrow = next(filter(None, map(self._narrow, operands)), None)
        if narrow and issubclass(narrow, np.floating) and not isinstance(node.ops[0], ast.In | ast.NotIn):
            operands = [self._weak(operand, narrow) for operand in operands]
        if any(self._is(operand, np.ndarray) for operand in operands) and not isinstance(
            node.ops[0], ast.In | ast.NotIn
        ):
            operands = list(map(self._array, operands))
        node.left, *node.comparators = operands
        return node

    def visit_If(self, node: ast.If) -> ast.stmt:
        test, outcomes = node.test, self._seen(node.test)
        asks_for_none = (
            isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Is) and isinstance(test.left, ast.Name)
        )
        if asks_for_none and outcomes == [False] and test.left.id in node.parameters:  # type: ignore[attr-defined]
            # What it would do with no argument may not suit the one that it has.
            place = Place(self._file, node.lineno)
            node.body = [ast.Raise(self._call(TypeError, f"{place}: it was never None before"))]
        self.generic_visit(node)
        if isinstance(node.test, ast.Constant):
            node.body, node.orelse = node.body if node.test.value else node.orelse or [ast.Pass()], []
            node.test = ast.Constant(True)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        for part in ast.walk(node):
            self._has_none |= isinstance(part, ast.Compare) and isinstance(part.ops[0], ast.Is | ast.IsNot)
            if isinstance(part, ast.If):
                part.parameters = {argument.arg for argument in node.args.args}  # type: ignore[attr-defined]
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        target, is_empty = node.targets[0], self._makes_empty_list(node.value)
        vars(node.value)["field_kind"] = self._trial.fields.get(field_name(target) or "")
        self.generic_visit(node)
        if field := field_name(target := node.targets[0]):
            kind = self._trial.fields[field]
            if len(self._bounds([self._values.get(field), *self._seen(node.value)])) > 1:
                raise Refusal("It gives a deque another `maxlen`", "Keep to one")
            node.value = self._call(state.new_list, getattr(kind, "type", kind)) if is_empty else node.value
            node.value = self._call(state.stored, node.value, kind, field)
        elif isinstance(target, ast.Subscript) and self._is(target.value, np.ndarray):
            node.value = self._array(node.value)
        elif isinstance(target, ast.Attribute) or (isinstance(target, ast.Subscript) and not isinstance(target.slice, ast.Slice)):
            value, owner = self._translation.temporary(), self._translation.temporary()
            kept = [ast.Assign([ast.Name(key, ast.Store())], code) for key, code in ((value, node.value), (owner, target.value))]
            where = (state.attribute_for, name(owner), target.attr) if isinstance(target, ast.Attribute) else (state.item_for, name(owner))
            target.value, node.value = name(owner), self._call(*where, name(value))
            return ast.If(ast.Constant(True), [*kept, node])
        return node

    def _makes_empty_list(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call) and self._function_of(node) in LISTS:
            return not node.args or self._makes_empty_list(node.args[0])
        return isinstance(node, ast.List) and not node.elts

    def _function_of(self, node: ast.Call) -> Any:
        return self._translation.namespace.get(node.func.id) if isinstance(node.func, ast.Name) else None

    @staticmethod
    def _bounds(values: list) -> set[int | None]:
        return {value.maxlen for value in values if isinstance(value, collections.deque)}

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function, is_empty = self._function_of(node), self._makes_empty_list(node)
        if function in (isinstance, hasattr, np.isscalar, np.ndim):
            if len(outcomes := self._seen(node)) != 1 or (function is np.ndim and len(self._seen(node.args[0])) != 1):
                raise Refusal(
                    f"It asks `{function.__name__}` of a value whose type varies", "Keep the value to one type"
                )
            return ast.Constant(outcomes[0])
        if is_empty:
            return self._typed_list(node, None)
        if function in (np.array, np.asarray, *_JOINS) and isinstance(node.args[0], ast.List):
            node.args[0] = _as_tuple(node.args[0])
        for star in (arg for arg in node.args if isinstance(arg, ast.Starred) and not self._is(arg.value, tuple)):
            star.value = self._as_long_as_seen(star.value, self._seen(star.value))
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute):
            return self._method(node, node.func.value, node.func.attr)
        if function is None:
            return node
        if function in (objects.instance, objects.finished):
            return node.args[0]
        if function is objects.made:
            return self._new_object(node)
        if function in (dict, collections.defaultdict, collections.Counter):
            return self._new_table(node, function)
        if function is heapq.heappush:
            node.args[1] = self._call(state.item_for, *node.args) if _is_plain(node.args[0]) else node.args[1]
        if reduction := self._along(node, getattr(function, "__name__", ""), node.args[0] if node.args else node, node.args[1:], function):
            return reduction
        if function in _OPERATORS:
            return self._in_place(node, _OPERATORS[function])
        keywords = {keyword.arg: keyword.value for keyword in node.keywords}
        if function in (*LISTS, tuple, sorted, min, max):
            return self._of_items(node, function, keywords)
        if isinstance(function, type) and issubclass(function, np.generic) and self._is(node, np.ndarray):
            return self._call(runtime.as_array, _as_tuple(node.args[0]), function)
        if function in _WITH_A_DOMAIN:
            return self._call(runtime.finite, node)
        if function in _TO_WHOLE_NUMBERS and len(node.args) == 1:
            node.args = [self._call(runtime.finite_if_float, node.args[0])]
        if isinstance(function, np.ufunc) or str(function.__module__).startswith("numpy"):
            self._for_numpy(node, function, keywords)
        if function in runtime.REPLACEMENTS:
            node.func = self._translation.refer(runtime.REPLACEMENTS[function])
        return node if isinstance(function, type) else self._as_seen(node, node)

    def _along(self, node: ast.Call, label: str, array: ast.expr, others: list[ast.expr], function: object = None) -> ast.expr | None:
        """A reduction that is given an axis, and nothing else."""
        if label not in library.REDUCTIONS or function not in (None, library.REDUCTIONS[label]):
            return None
        given = [*([] if label == "norm" else others), *(k.value for k in node.keywords if k.arg == "axis")]
        if len(given) != 1 or len(others) + len(node.keywords) != 1:
            return None
        return self._call(library.ALONG[label], self._array(array), given[0])

    def _for_numpy(self, node: ast.Call, function: Any, keywords: dict[Any, ast.expr]) -> None:
        node.args = list(map(self._dtype, node.args))
        if function is np.clip:
            names = (("a_min", "min"), ("a_max", "max"))[len(node.args) - 1 :]
            node.args += [keywords.get(first, keywords.get(second, ast.Constant(None))) for first, second in names]
            node.keywords = [keyword for keyword in node.keywords if keyword.arg == "out"]
        if function in _JOINS and isinstance(node.args[0], ast.Tuple):
            node.args[0].elts = [self._call(runtime.as_vector, part) for part in node.args[0].elts]
        elif isinstance(function, np.ufunc) or function in (np.clip, np.where):
            narrow = next(filter(None, map(self._narrow, node.args[function is np.where :])), None)
            node.args = [self._weak(self._array(arg), narrow) for arg in node.args]
        elif function not in {*_TAKE_NO_ARRAY, *_JOINS, np.array, np.asarray}:
            node.args = list(map(self._array, node.args))

    def _dtype(self, node: ast.expr) -> ast.expr:
        given = self._translation.namespace.get(node.id) if isinstance(node, ast.Name) else None
        return (
            self._translation.refer(_PLAIN_DTYPES[given])
            if isinstance(given, type) and given in _PLAIN_DTYPES
            else node
        )

    def _as_long_as_seen(self, items: ast.expr, values: list) -> ast.expr:
        if len(lengths := set(map(len, values))) != 1:
            raise Refusal("It makes a tuple whose length varies, or is never seen", "Use a list, or write it out")
        return self._call(runtime.tuple_of(lengths.pop()), items)

    def _of_items(self, node: ast.Call, function: Callable, keywords: dict[Any, ast.expr]) -> ast.expr:
        items, key = node.args[0], keywords.get("key")
        if function is tuple:
            return self._as_long_as_seen(items, self._seen(node) or self._seen(items))
        if function is sorted:
            kept, is_reversed = self._translation.temporary(), keywords.get("reverse", False)
            result = self._call(runtime.ordered, name(kept), _scores(key, kept) if key else name(kept), is_reversed)
            return _given(kept, self._call(runtime.list_of, items), result)
        if function in (min, max):
            if key is not None:
                kept, items = self._translation.temporary(), ast.Tuple(node.args) if node.args[1:] else items
                chosen: ast.expr = self._call(runtime.best, name(kept), _scores(key, kept), 1 if function is max else -1)
                if "default" in keywords:
                    chosen = ast.IfExp(self._call(len, name(kept)), chosen, keywords["default"])
                return _given(kept, self._call(runtime.list_of, items), chosen)
            if "default" in keywords:
                kept = self._translation.temporary()
                chosen = ast.IfExp(self._call(len, name(kept)), self._call(function, name(kept)), keywords["default"])
                return _given(kept, items, chosen)
            return node
        result, most = (
            self._call(runtime.REPLACEMENTS[function], items),
            keywords.get("maxlen", *node.args[1:2] or [None]),
        )
        is_bounded = most is not None and not (isinstance(most, ast.Constant) and most.value is None)
        return self._typed_list(node, self._call(runtime.trimmed, result, most, 0) if is_bounded else result)

    def _method(self, node: ast.Call, owner: ast.expr, method: str) -> ast.expr:
        if self._is(owner, np.random.Generator):
            return self._call(DRAWS[method].function, owner, *(self._drawn_from(keyword) for keyword in node.keywords))
        if method in ("tolist", "astype", "clip", "dot") and not self._is(owner, LISTS):
            function = {"tolist": list, "astype": np.array, "clip": np.clip, "dot": np.dot}[method]
            node.func, node.args = self._translation.refer(runtime.REPLACEMENTS[function]), [owner, *node.args]
            self._for_numpy(node, function, {keyword.arg: keyword.value for keyword in node.keywords})
            return node
        if method in ("add", "discard", "rotate"):
            return self._call(
                {"add": runtime.set_add, "discard": runtime.set_discard, "rotate": runtime.rotate}[method],
                owner,
                *node.args,
            )
        if reduction := self._along(node, method, owner, node.args) if self._is(owner, np.ndarray) else None:
            return reduction
        if method == "sort" and self._is(owner, list) and _is_plain(owner):
            node.args, keywords = [owner], {keyword.arg: keyword.value for keyword in node.keywords}
            return self._call(runtime.refill, owner, self._of_items(node, sorted, keywords))
        if method == "extend" and _is_plain(owner):
            node.args = [self._call(state.items_for, owner, node.args[0])]
        if method == "popleft":
            return call(ast.Attribute(owner, "pop", ast.Load()), ast.Constant(0))
        if method not in ("append", "appendleft", "extend", "insert"):
            return self._as_seen(node, node)
        bounds, is_plain = (
            self._bounds(self._seen(owner)) - {None},
            _is_plain(owner),
        )
        if (
            len(bounds) > 1
            or (bounds and not is_plain)
            or (not self._seen(owner) and self._bounds(list(self._values.values())) - {None})
        ):
            raise Refusal("It is not clear which deque it adds to", "Add to the attribute itself")
        if is_plain and method != "extend":
            node.args[-1] = self._call(state.item_for, owner, node.args[-1])
        if method == "appendleft":
            node.func, node.args = ast.Attribute(owner, "insert", ast.Load()), [ast.Constant(0), *node.args]
        if not bounds:
            return node
        return ast.Tuple(
            [node, self._call(runtime.trimmed, owner, bounds.pop(), -(method == "appendleft"))], ast.Load()
        )

    def _drawn_from(self, keyword: ast.keyword) -> ast.expr:
        """A written list of numbers of one type needs no memory as a tuple."""
        value = keyword.value
        is_even = isinstance(value, ast.List) and len({type(v) for item in value.elts for v in self._seen(item)}) == 1
        return ast.Tuple(value.elts, ast.Load()) if is_even and keyword.arg != "x" else value  # type: ignore[attr-defined]


def _given(variable: str, value: ast.expr, result: ast.expr) -> ast.expr:
    return call(ast.Lambda(ast.arguments(args=[ast.arg(variable)]), result), value)


def _scores(key: ast.expr, items: str) -> ast.expr:
    item, body = (key.args.args[0].arg, key.body) if isinstance(key, ast.Lambda) else ("_item", call(key, name("_item")))
    return ast.ListComp(body, [ast.comprehension(ast.Name(item, ast.Store()), name(items), [], 0)])


def _is_plain(node: ast.expr) -> bool:
    """Whether it may be worked out twice."""
    return not any(isinstance(part, ast.Call) for part in ast.walk(node))


def _as_tuple(node: ast.expr) -> ast.expr:
    """Numba makes an array of a tuple with no list between them."""
    if not isinstance(node, ast.List) or not node.elts or any(isinstance(item, ast.Starred) for item in node.elts):
        return node
    return ast.copy_location(ast.Tuple(list(map(_as_tuple, node.elts)), ast.Load()), node)


def _widest(kind: types.List) -> types.List:
    return types.List((types.boolean, types.int64, types.float64)[rank(kind.dtype) or 0])
