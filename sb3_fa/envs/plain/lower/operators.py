"""Lowering operators, indices and displays."""

import ast
import collections

import numpy as np

from sb3_fa.envs.plain import lists, objects, runtime, state
from sb3_fa.envs.plain.kinds import LISTS, is_table
from sb3_fa.envs.plain.known import record_name
from sb3_fa.envs.plain.lower.base import Base, is_plain
from sb3_fa.envs.plain.source import Refusal
from sb3_fa.envs.plain.translation import call

_CHECKED = {ast.Add: runtime.add, ast.Sub: runtime.subtract, ast.Mult: runtime.multiply}
_OF_WHOLE_NUMBERS = {**_CHECKED, ast.Pow: runtime.power, ast.LShift: runtime.shifted}


#: The results of `lists.inclusion` for which each comparison of sets holds.
_INCLUSIONS = {ast.Eq: (3,), ast.NotEq: (0, 1, 2), ast.LtE: (1, 3), ast.Lt: (1,), ast.GtE: (2, 3), ast.Gt: (2,)}


class Operators(Base):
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
                kind, method = (
                    self._kind_of(tables).value_type,
                    "get" if isinstance(tables[0], collections.Counter) else "setdefault",
                )
                missing = getattr(tables[0], "default_factory", int)()
                default = self._call(state.new_list, kind) if isinstance(missing, LISTS) else ast.Constant(missing)
                found = call(ast.Attribute(node.value, method), node.slice, self._call(state.converted, default, kind))
                return self._call(runtime.present, found)
        elif isinstance(key := getattr(node.slice, "value", None), str):
            return ast.Attribute(node.value, record_name(key), node.ctx)
        elif self._is(node.slice, bool | np.bool_):
            node.slice = self._call(int, node.slice)
        elif self._is(node.slice, list):
            node.slice = self._array(node.slice)
        elif not isinstance(node.slice, ast.Constant | ast.Slice):
            node.value = self._even(node.value)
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
        is_numpys = any(isinstance(value, np.generic | np.ndarray) for value in operands)
        if isinstance(operator, ast.Div | ast.FloorDiv | ast.Mod) and not is_numpys:
            return ast.BinOp(left, operator, self._call(runtime.divisor, right))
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
        is_view = any(isinstance(part, ast.Slice) for part in ast.walk(node)) or isinstance(right, ast.Name)
        if is_view and not isinstance(right, ast.Constant) and (self._is(left, np.ndarray) or not self._seen(left)):
            node.args[1] = self._call(runtime.apart, right)  # the two may overlap
            vars(node.args[1])["site"] = getattr(right, "site", -1)
            right = node.args[1]
        if self._is(left, np.ndarray):
            node.args[1] = self._weak(self._array(right), self._narrow(left))
        elif self._is(left, list) and operator is ast.Add and is_plain(left):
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
        elif isinstance(node.op, ast.Not) and not self._is(node.operand, bool | np.bool_):
            node.operand = self._call(bool, node.operand)
        return node

    def _makes_set(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Call) and self._function_of(node) is lists.distinct

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        operands = [node.left, *node.comparators]
        if (
            isinstance(node.ops[0], ast.Is | ast.IsNot)
            and any(map(self._is_object, operands))
            and ast.unparse(operands[1]) != "None"
        ):
            left, right = (self._call(objects.address_of, operand) for operand in operands)
            return ast.Compare(left, [ast.Eq() if isinstance(node.ops[0], ast.Is) else ast.NotEq()], [right])
        is_of_sets = any(self._is(part, set | frozenset) or self._makes_set(part) for part in operands)
        if is_of_sets and type(node.ops[0]) in _INCLUSIONS:
            if node.ops[1:]:
                raise Refusal("It has a chain of comparisons of sets", "Use `and`")
            results = ast.Tuple(list(map(ast.Constant, _INCLUSIONS[type(node.ops[0])])))
            return ast.Compare(self._call(lists.inclusion, *operands), [ast.In()], [results])
        narrow = next(filter(None, map(self._narrow, operands)), None)
        if narrow and issubclass(narrow, np.floating) and not isinstance(node.ops[0], ast.In | ast.NotIn):
            operands = [self._weak(operand, narrow) for operand in operands]
        if any(self._is(operand, np.ndarray) for operand in operands) and not isinstance(
            node.ops[0], ast.In | ast.NotIn
        ):
            operands = list(map(self._array, operands))
        node.left, *node.comparators = operands
        return node
