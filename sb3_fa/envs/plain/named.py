"""Turning `:=` into statements, since Numba loses track of its value under Python 3.14."""

import ast
import copy
from collections.abc import Callable

from sb3_fa.envs.plain.source import Refusal


def without_named(statement: ast.stmt, temporary: Callable[[], str]) -> list[ast.stmt]:
    """Its own expression alone is rewritten, and not those of its body."""
    field = next((field for field in ("test", "value", "iter") if getattr(statement, field, None)), None)
    if field is None or not _has_named(getattr(statement, field)):
        return [statement]
    before: list[ast.stmt] = []
    result = _spilled(getattr(statement, field), before, temporary)
    if not isinstance(statement, ast.While):
        setattr(statement, field, result)
        return [ast.copy_location(new, statement) for new in [*before, statement]]
    if statement.orelse:
        raise Refusal("It has `:=` in a `while` with an `else`")
    body = [*before, ast.If(ast.UnaryOp(ast.Not(), result), [ast.Break()]), *statement.body]
    return [ast.copy_location(ast.While(ast.Constant(True), body), statement)]


def _has_named(node: ast.AST) -> bool:
    return any(isinstance(part, ast.NamedExpr) for part in ast.walk(node))


def _spilled(node: ast.expr, before: list[ast.stmt], temporary: Callable[[], str]) -> ast.expr:
    """What gives the value after the statements that are added to `before`."""

    def assigned(variable: str, value: ast.expr, block: list[ast.stmt]) -> ast.expr:
        block.append(ast.Assign([ast.Name(variable, ast.Store())], _spilled(value, block, temporary)))
        return ast.Name(variable)

    if not _has_named(node):
        return node
    if isinstance(node, ast.NamedExpr):
        return assigned(node.target.id, node.value, before)
    if isinstance(node, ast.IfExp):
        before.append(branch := ast.If(_spilled(node.test, before, temporary)))
        assigned(result := temporary(), node.body, branch.body)
        return assigned(result, node.orelse, branch.orelse)
    if isinstance(node, ast.BoolOp):
        first, *rest = node.values
        first, others = assigned(temporary(), first, before), ast.BoolOp(node.op, rest) if rest[1:] else rest[0]
        outcomes = (others, first) if isinstance(node.op, ast.And) else (first, others)
        return _spilled(ast.IfExp(first, *outcomes), before, temporary)
    if isinstance(node, ast.ListComp | ast.Lambda) or any(map(_has_named, getattr(node, "comparators", [])[1:])):
        raise Refusal(
            "It has `:=` in a comprehension, a lambda or a chain of comparisons", "Use a loop, or a statement"
        )
    node = copy.deepcopy(node)
    operands = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
    last = max((i for i, part in enumerate(operands) if _has_named(part)), default=None)
    if last is None or isinstance(operands[last], ast.Slice | ast.Starred):
        raise Refusal("It has `:=` in a keyword or a slice", "Use a statement")
    # What comes before it must be worked out before it.
    new = {
        id(part): assigned(temporary(), part, before) if i < last else _spilled(part, before, temporary)
        for i, part in enumerate(operands[: last + 1])
        if _has_named(part)
        or not (
            isinstance(part, ast.Constant) or part is getattr(node, "func", None) or getattr(part, "id", "")[:1] == "_"
        )
    }
    for field, value in ast.iter_fields(node):
        setattr(
            node, field, [new.get(id(v), v) for v in value] if isinstance(value, list) else new.get(id(value), value)
        )
    return node
