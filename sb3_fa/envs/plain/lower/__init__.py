"""Rewriting a translation, by the types that its trial showed, so that Numba computes what Python and NumPy do."""

import ast
from typing import Any

import numpy as np

from sb3_fa.envs.plain import lists, state
from sb3_fa.envs.plain.lower.base import is_plain
from sb3_fa.envs.plain.lower.calls import Calls
from sb3_fa.envs.plain.source import Place, Refusal
from sb3_fa.envs.plain.translation import Function, Translation, field_name, name
from sb3_fa.envs.plain.trial import Trial


def lowered(translation: Translation, trial: Trial) -> list[Function]:
    """It changes the translation's functions, and adds to its namespace."""
    return [Function(_Lowering(translation, trial, file).visit(tree), file) for tree, file in translation.functions]


class _Lowering(Calls):
    def visit_For(self, node: Any) -> ast.AST:
        self.generic_visit(node)
        node.iter = self._even(node.iter)
        return node

    visit_comprehension = visit_For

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
        elif isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Slice) and self._is(target.value, list):
            if target.slice.step is None and is_plain(target.value):
                items = self._call(state.items_for, target.value, node.value)
                return ast.Expr(self._call(lists.replace, target.value, self._slice(target.slice), items))
        elif isinstance(target, ast.Attribute) or (
            isinstance(target, ast.Subscript) and not isinstance(target.slice, ast.Slice)
        ):
            value, owner = self._translation.temporary(), self._translation.temporary()
            kept = [
                ast.Assign([ast.Name(key, ast.Store())], code)
                for key, code in ((value, node.value), (owner, target.value))
            ]
            where = (
                (state.attribute_for, name(owner), target.attr)
                if isinstance(target, ast.Attribute)
                else (state.item_for, name(owner))
            )
            target.value, node.value = name(owner), self._call(*where, name(value))
            return ast.If(ast.Constant(True), [*kept, node])
        return node

    def visit_Delete(self, node: Any) -> ast.stmt:
        self.generic_visit(node)
        calls = (self._call(lists.delete, target.value, self._slice(target.slice)) for target in node.targets)
        return ast.Expr(ast.Tuple(list(calls)))

    def _slice(self, index: ast.expr) -> ast.expr:
        if not isinstance(index, ast.Slice):
            return index
        return self._call(slice, index.lower, index.upper, *filter(None, [index.step]))
