"""Translating statements. A branch or a loop over known values is decided or written out."""

import ast
import copy
from collections.abc import Iterable

from sb3_fa.envs.plain.assignments import Assignments
from sb3_fa.envs.plain.expressions import Cases, Varies
from sb3_fa.envs.plain.known import Known, Value, is_data, is_literal
from sb3_fa.envs.plain.named import without_named
from sb3_fa.envs.plain.source import Place, Refusal
from sb3_fa.envs.plain.translation import call, name

_KINDS = {
    "Global": "`global`",
    "Nonlocal": "`nonlocal`",
    "With": "`with`",
}


class Statements(Assignments):
    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for number, statement in enumerate(statements):
            kind = type(statement).__name__
            try:
                if (method := getattr(self, f"_{kind}", None)) is None:
                    raise Refusal(f"It uses {_KINDS.get(kind, f'a statement of the kind {kind}')}")
                for new in method(statement):
                    new = new if hasattr(new, "lineno") else ast.copy_location(new, statement)
                    result += without_named(new, self.translation.temporary)
            except Cases as cases:
                # A variable that is given an object is known only within its case.
                is_alias = (
                    isinstance(statement, ast.Assign)
                    and isinstance(statement.value, ast.Subscript)
                    and isinstance(statement.targets[0], ast.Name)
                )
                result += self._by_cases(statements[number : None if is_alias else number + 1], *cases.args)
                if is_alias:
                    break
            except Refusal as refusal:
                refusal.place = refusal.place or Place(self.place.file, statement.lineno)
                self.translation.refusals.append(refusal)
            if result and isinstance(result[-1], ast.Return | ast.Raise | ast.Break | ast.Continue):
                break
        return result

    def _by_cases(self, statements: list[ast.stmt], index: ast.expr, keys: Iterable[object]) -> list[ast.stmt]:
        first, rest = list[ast.stmt](), list[ast.stmt]([self._failure(LookupError, statements[0])])
        chosen, known, text = (
            self.translation.expression(self._kept(self.value(index), first)),
            self.known,
            ast.dump(index),
        )
        for key in map(Known, keys):
            self.known, self.assumed[text] = dict(known), key
            try:
                body = self._branch(statements[:1])
            finally:
                del self.assumed[text]
            body += self._branch(statements[1:])
            for variable in self.known.keys() - known.keys():
                if variable in self._n_stores and is_literal(getattr(self.known[variable], "value", self)):
                    raise Varies(variable)
            rest = [
                ast.If(ast.Compare(chosen, [ast.Eq()], [self.translation.expression(key)]), body or [ast.Pass()], rest)
            ]
        self.known = known
        return [ast.copy_location(new, statements[0]) for new in first + rest]

    def _branch(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        self._depth += 1
        try:
            return self.block(statements)
        finally:
            self._depth -= 1

    def _Pass(self, node: ast.stmt) -> list[ast.stmt]:
        return [copy.copy(node)]

    _Break = _Continue = _Pass

    def _Expr(self, node: ast.Expr) -> list[ast.stmt]:
        return [] if isinstance(value := self.value(node.value), Known) else [ast.Expr(value)]

    def _Return(self, node: ast.Return) -> list[ast.stmt]:
        self._returned = node.value
        if self.is_outcome and isinstance(node.value, ast.Tuple) and len(node.value.elts) == 5:
            # Each return must have the same types.
            observation, *outcome, info = map(self.code, node.value.elts)
            outcome = [
                call(self.translation.refer(kind), part)
                for kind, part in zip((float, bool, bool), outcome, strict=True)
            ]
            return [ast.Return(ast.Tuple([observation, *outcome, info], ast.Load()))]
        return [ast.Return(node.value and self.code(node.value))]

    def _If(self, node: ast.If) -> list[ast.stmt]:
        if isinstance(test := self.value(node.test), Known):
            return self.block(node.body if test.value else node.orelse)
        return [ast.If(test, self._branch(node.body) or [ast.Pass()], self._branch(node.orelse))]

    def _While(self, node: ast.While) -> list[ast.stmt]:
        return [ast.While(self.code(node.test), self._branch(node.body) or [ast.Pass()], self._branch(node.orelse))]

    def _For(self, node: ast.For) -> list[ast.stmt]:
        iterable, jumps = (
            self.iterable(self.value(node.iter)),
            any(isinstance(n, ast.Break | ast.Continue) for n in ast.walk(node)),
        )
        if not self.is_unrolled(iterable) or (jumps and is_data(iterable.value)):  # type: ignore[union-attr]
            source, target = self.translation.expression(iterable), self._target(node.target)
            return [ast.For(target, source, self._branch(node.body) or [ast.Pass()], self._branch(node.orelse))]
        rounds = self.rounds(node.target, iterable)
        if not jumps:
            return [new for each in rounds for new in self._held(each) + self.block(node.body)] + self.block(
                node.orelse
            )
        # Each round is a loop of one turn: `continue` ends it, and leads on to the next round in its `else`.
        bodies, rest = [self._held(each) + self._branch(node.body) for each in rounds], self._branch(node.orelse)
        for body in reversed(bodies):
            rest = [
                ast.For(ast.Name("_", ast.Store()), call(name("range"), ast.Constant(1)), body or [ast.Pass()], rest)
            ]
        return rest

    def _held(self, bound: dict[str, Value]) -> list[ast.stmt]:
        """A loop's variables get their values as the round begins."""
        varying = [key for key, value in bound.items() if key in self._varying or not isinstance(value, Known)]
        values = [self.translation.expression(self.known.pop(key)) for key in varying]
        return [ast.Assign([ast.Name(key, ast.Store())], value) for key, value in zip(varying, values, strict=True)]

    def _FunctionDef(self, node: ast.FunctionDef) -> list[ast.stmt]:
        """Numba writes an inner function out where it is called."""
        given = node.args
        if node.decorator_list or given.defaults or given.vararg or given.kwarg or given.kwonlyargs:
            raise Refusal("Its inner function has more than plain parameters", "Make it a method")
        outer, names = (self.known, self.is_outcome), [argument.arg for argument in given.args]
        self.known, self.is_outcome = self.known | {key: name(key) for key in names}, False
        self.locals.add(node.name)
        try:
            body = self._branch(node.body)
        finally:
            self.known, self.is_outcome = outer
        return [ast.FunctionDef(node.name, ast.arguments(args=list(map(ast.arg, names))), body or [ast.Pass()])]

    def _Try(self, node: ast.Try) -> list[ast.stmt]:
        """No handler is compiled, so each must itself end in an error, or be for a wrong type, which won't compile."""
        going_on = [handler for handler in node.handlers if not isinstance(handler.body[-1], ast.Raise)]
        if node.finalbody or any(getattr(handler.type, "id", None) != "TypeError" for handler in going_on):
            raise Refusal("It goes on after an exception", "Test for that case with `if`")
        return self.block(node.body + node.orelse)

    def _Match(self, node: ast.Match) -> list[ast.stmt]:
        subject, rest = ast.Name(self.translation.temporary(), ast.Load()), list[ast.stmt]()
        self.locals.add(subject.id)
        for case in reversed(node.cases):
            patterns = case.pattern.patterns if isinstance(case.pattern, ast.MatchOr) else [case.pattern]
            if all(isinstance(pattern, ast.MatchValue) for pattern in patterns):
                tests = [ast.Compare(subject, [ast.Eq()], [pattern.value]) for pattern in patterns]  # type: ignore[attr-defined]
            elif ast.unparse(case.pattern) == "_":
                tests = [ast.Constant(True)]  # type: ignore[list-item]
            else:
                raise Refusal("It matches more than plain values", "Use `if`")
            test = ast.BoolOp(ast.And(), [ast.BoolOp(ast.Or(), list(tests)), case.guard or ast.Constant(True)])
            rest = [ast.copy_location(ast.If(test, case.body, rest), case.pattern)]
        first = ast.copy_location(ast.Assign([ast.Name(subject.id, ast.Store())], node.subject), node)
        return self.block(ast.fix_missing_locations(ast.Module([first, *rest], [])).body)

    def _failure(self, kind: object, node: ast.stmt) -> ast.Raise:
        place = Place(self.place.file, node.lineno)
        return ast.Raise(call(self.translation.refer(kind), ast.Constant(f"{place}: {place.text}")))

    def _Raise(self, node: ast.Raise) -> list[ast.stmt]:
        kind = node.exc and self.value(node.exc.func if isinstance(node.exc, ast.Call) else node.exc)
        classes = kind.value.__mro__ if isinstance(kind, Known) and isinstance(kind.value, type) else [RuntimeError]
        return [self._failure(next(cls for cls in classes if cls.__module__ == "builtins"), node)]

    def _Assert(self, node: ast.Assert) -> list[ast.stmt]:
        if isinstance(test := self.value(node.test), Known):
            return [] if test.value else [self._failure(AssertionError, node)]
        return [ast.If(ast.UnaryOp(ast.Not(), test), [self._failure(AssertionError, node)], [])]
