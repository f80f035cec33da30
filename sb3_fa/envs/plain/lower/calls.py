"""Lowering calls."""

import ast
import collections
import heapq
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sb3_fa.envs.plain import library, lists, objects, runtime, state
from sb3_fa.envs.plain.draws import DRAWS
from sb3_fa.envs.plain.kinds import LISTS, is_table
from sb3_fa.envs.plain.known import record_type
from sb3_fa.envs.plain.lower.base import as_tuple, is_plain
from sb3_fa.envs.plain.lower.operators import Operators
from sb3_fa.envs.plain.source import Refusal
from sb3_fa.envs.plain.translation import IN_PLACE, call, name

_OPERATORS = {function: operator for operator, function in IN_PLACE.items()}
_WITH_A_DOMAIN = {math.sqrt, math.log, math.log2, math.log10, math.log1p, math.exp, math.acos, math.asin, math.pow}
_TO_WHOLE_NUMBERS = {int, round, math.floor, math.ceil}
#: Their first argument is a shape, or stays a list.
_TAKE_NO_ARRAY = {np.zeros, np.ones, np.empty, np.full, np.reshape, np.ravel_multi_index, np.unravel_index}
_MAKERS = {np.array, np.asarray, np.zeros, np.ones, np.empty, np.full}
_JOINS = {np.concatenate, np.hstack, np.stack, np.vstack, np.column_stack}
_PLAIN_DTYPES = {float: np.float64, int: np.int64, bool: np.bool_}


class Calls(Operators):
    def _new_object(self, node: ast.Call) -> ast.expr:
        first, names, *values = node.args
        shape: Any = self._translation.namespace[first.id] if isinstance(first, ast.Name) else first.value  # type: ignore[attr-defined]
        space, keys = self._translation.env.observation_space, names.value  # type: ignore[attr-defined]
        is_seen = shape in self._trial.held.attributes
        # An observation's entries may change their types, and need no memory.
        if (
            isinstance(shape, tuple)
            and (not is_seen or (isinstance(space, Mapping) and set(shape) == set(space)))
            and shape not in self._kept_shapes
        ):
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

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function, is_empty = self._function_of(node), self._makes_empty_list(node)
        if function in (isinstance, hasattr, np.isscalar, np.ndim):
            if all(value is None for value in self._seen(node.args[0])):
                raise Refusal(
                    f"It asks `{function.__name__}` of a value that a trial shows only as None", "Use `is None`"
                )
            if len(outcomes := self._seen(node)) != 1 or (function is np.ndim and len(self._seen(node.args[0])) != 1):
                raise Refusal(
                    f"It asks `{function.__name__}` of a value whose type varies", "Keep the value to one type"
                )
            return ast.Constant(outcomes[0])
        if is_empty:
            return self._typed_list(node, None)
        if function in (np.array, np.asarray, *_JOINS) and isinstance(node.args[0], ast.List):
            node.args[0] = as_tuple(node.args[0])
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
        if function in (enumerate, zip, sum, reversed):
            node.args = list(map(self._even, node.args))
        if function is heapq.heappush:
            node.args[1] = self._call(state.item_for, *node.args) if is_plain(node.args[0]) else node.args[1]
        if reduction := self._along(
            node, getattr(function, "__name__", ""), node.args[0] if node.args else node, node.args[1:], function
        ):
            return reduction
        if function in _OPERATORS:
            return self._in_place(node, _OPERATORS[function])
        keywords = {keyword.arg: keyword.value for keyword in node.keywords}
        if function in (*LISTS, tuple, sorted, min, max):
            return self._of_items(node, function, keywords)
        if isinstance(function, type) and issubclass(function, np.generic) and self._is(node, np.ndarray):
            return self._call(runtime.as_array, as_tuple(node.args[0]), function)
        if function in _WITH_A_DOMAIN:
            return self._call(runtime.finite, node)
        if function in _TO_WHOLE_NUMBERS and len(node.args) == 1:
            node.args = [self._call(runtime.finite_if_float, node.args[0])]
        if isinstance(function, np.ufunc) or str(function.__module__).startswith("numpy"):
            self._for_numpy(node, function, keywords)
        if function in runtime.REPLACEMENTS:
            node.func = self._translation.refer(runtime.REPLACEMENTS[function])
        return node if isinstance(function, type) else self._as_seen(node, node)

    def _along(
        self, node: ast.Call, label: str, array: ast.expr, others: list[ast.expr], function: object = None
    ) -> ast.expr | None:
        """A reduction that is given an axis, and nothing else."""
        if label not in library.REDUCTIONS or function not in (None, library.REDUCTIONS[label]):
            return None
        given = [*([] if label == "norm" else others), *(k.value for k in node.keywords if k.arg == "axis")]
        if len(given) != 1 or len(others) + len(node.keywords) != 1:
            return None
        return self._call(library.ALONG[label], self._array(array), given[0])

    def _for_numpy(self, node: ast.Call, function: Any, keywords: dict[Any, ast.expr]) -> None:
        if function in _MAKERS and isinstance(text := getattr(node.args[-1], "value", None), str):
            node.args[-1] = self._translation.refer(np.dtype(text).type)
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
            result = self._call(lists.ordered, name(kept), _scores(key, kept) if key else name(kept), is_reversed)
            return _given(kept, self._call(runtime.list_of, items), result)
        if function in (min, max):
            if key is not None:
                kept, items = self._translation.temporary(), ast.Tuple(node.args) if node.args[1:] else items
                chosen: ast.expr = self._call(lists.best, name(kept), _scores(key, kept), 1 if function is max else -1)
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
            keywords.get("maxlen", node.args[1] if node.args[1:] else None),
        )
        is_bounded = most is not None and not (isinstance(most, ast.Constant) and most.value is None)
        return self._typed_list(node, self._call(lists.trimmed, result, most, 0) if is_bounded else result)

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
                {"add": lists.set_add, "discard": lists.set_discard, "rotate": lists.rotate}[method],
                owner,
                *node.args,
            )
        if reduction := self._along(node, method, owner, node.args) if self._is(owner, np.ndarray) else None:
            return reduction
        if method == "sort" and self._is(owner, list) and is_plain(owner):
            node.args, keywords = [owner], {keyword.arg: keyword.value for keyword in node.keywords}
            return self._call(lists.replace, owner, self._call(slice, None), self._of_items(node, sorted, keywords))
        if method == "extend" and is_plain(owner):
            node.args = [self._call(state.items_for, owner, node.args[0])]
        if method in ("get", "pop") and node.args[1:] and ast.unparse(node.args[1]) != "None":
            return node if self._is(node, type(None)) else self._call(runtime.present, node)
        if method in ("keys", "values"):
            return self._call(runtime.list_of, node)
        if method == "popleft" or (method == "pop" and len(node.args) == 1):
            return self._call(lists.pop, owner, *node.args or [ast.Constant(0)])
        if method in ("remove", "clear"):
            return self._call(getattr(lists, method), owner, *node.args)
        if method not in ("append", "appendleft", "extend", "insert"):
            return self._as_seen(node, node)
        bounds = self._bounds(self._seen(owner)) - {None}
        if (
            len(bounds) > 1
            or (bounds and not is_plain(owner))
            or (not self._seen(owner) and self._bounds(list(self._values.values())) - {None})
        ):
            raise Refusal("It is not clear which deque it adds to", "Add to the attribute itself")
        if is_plain(owner) and method != "extend":
            node.args[-1] = self._call(state.item_for, owner, node.args[-1])
        if method == "appendleft":
            node.func, node.args = ast.Attribute(owner, "insert", ast.Load()), [ast.Constant(0), *node.args]
        if not bounds:
            return node
        return ast.Tuple([node, self._call(lists.trimmed, owner, bounds.pop(), -(method == "appendleft"))], ast.Load())

    def _drawn_from(self, keyword: ast.keyword) -> ast.expr:
        """A written list of numbers of one type needs no memory as a tuple."""
        value = keyword.value
        is_even = isinstance(value, ast.List) and len({type(v) for item in value.elts for v in self._seen(item)}) == 1
        return ast.Tuple(value.elts, ast.Load()) if is_even and keyword.arg != "x" else value  # type: ignore[attr-defined]


def _given(variable: str, value: ast.expr, result: ast.expr) -> ast.expr:
    return call(ast.Lambda(ast.arguments(args=[ast.arg(variable)]), result), value)


def _scores(key: ast.expr, items: str) -> ast.expr:
    item, body = (
        (key.args.args[0].arg, key.body) if isinstance(key, ast.Lambda) else ("_item", call(key, name("_item")))
    )
    return ast.ListComp(body, [ast.comprehension(ast.Name(item, ast.Store()), name(items), [], 0)])
