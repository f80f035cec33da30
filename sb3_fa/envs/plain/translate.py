"""Translating an env's functions, statement by statement, into functions of one `state`."""

import annotationlib
import ast
import collections
import copy
import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from types import FunctionType
from typing import Any

import numpy as np

from sb3_fa.envs.plain.calls import Calls
from sb3_fa.envs.plain.expressions import Cases, Varies
from sb3_fa.envs.plain.known import Known, Path, Value, has_text_keys, is_data, is_literal
from sb3_fa.envs.plain.named import without_named
from sb3_fa.envs.plain.objects import Shape
from sb3_fa.envs.plain.source import Place, Refusal, body_of, is_followed, place_of, returning, without_info
from sb3_fa.envs.plain.translation import IN_PLACE, STATE, Function, Translation, call, name

#: The functions that every translation has: (state, action), (state) and, if the env has masks, (state).
STEP, RESET, MASKS = "_step", "_reset", "_action_masks"
_MOST_FUNCTIONS = 500
_KINDS = {
    "Global": "`global`",
    "Nonlocal": "`nonlocal`",
    "With": "`with`",
}


def translate(env: Any, variables: Iterable[Path] = ()) -> Translation:
    """`env` must have been reset, so that it has all its attributes."""
    found, shapes = set(variables), list[Shape]()
    while True:
        translation, n_variables = Translation(env, found, shapes), len(found)
        takes = inspect.signature(env.reset, annotation_format=annotationlib.Format.STRING).parameters
        keywords = ", ".join(f"{key}=None" for key in ("seed", "options") if key in takes)
        lines = {STEP: "env.step(action)", RESET: f"env.reset({keywords})"}
        for entry, line in (lines | ({MASKS: "env.action_masks()"} if hasattr(env, "action_masks") else {})).items():
            method = getattr(env, line[4 : line.index("(")])
            translator = _Translator(translation, getattr(method, "__func__", method), {"env": Known(env, Path())})
            translator.is_outcome, translator.locals = entry != MASKS, {"action"}
            body = translator.block(ast.increment_lineno(ast.parse(f"return {line}"), translator.place.line - 1).body)
            translator.define(entry, ["action"] * (entry == STEP), body)
        # An attribute was taken for a constant until its assignment was met, so a refusal may be groundless.
        if len(found) == n_variables:
            if not translation.refusals:
                return translation
            if not (suspects := [shape for shape in translation.suspects if shape not in shapes]):
                raise translation.refusals[0]
            shapes += suspects


class _Translator(Calls):
    """Of one function, for the arguments that are known."""

    def __init__(self, translation: Translation, function: FunctionType, known: dict[str, Value]) -> None:
        if not isinstance(function, FunctionType):
            raise Refusal(f"{function!r} is no Python function")
        super().__init__(translation, function, known)
        self.place = place_of(function)
        #: Whether it returns what `step` or `reset` does.
        self.is_outcome = False
        self._n_stores, self._varying, self._depth = collections.Counter[str](), set[str](), 0
        self._returned: ast.expr | None = None

    def define(self, identifier: str, parameters: list[str], body: list[ast.stmt]) -> None:
        arguments = ast.arguments(args=list(map(ast.arg, [STATE, *parameters])))
        definition = ast.FunctionDef(identifier, arguments, body or [ast.Pass()], lineno=self.place.line, col_offset=0)
        self.translation.functions.append(Function(definition, self.place.file))

    def _Call(self, node: ast.Call) -> Value:
        self._is_tail_call = self.is_outcome and node is self._returned
        return super()._Call(node)

    def call_function(
        self, function: Any, args: list[Value], keywords: dict[str, Value], returns_first: bool = False
    ) -> Value:
        translation, is_tail_call = self.translation, vars(self).pop("_is_tail_call", False)
        given = _bound(function, args, keywords)
        body, is_outcome = (
            body_of(function),
            is_tail_call or (function.__name__ in ("step", "reset") and args[:1] == [Known(translation.env, Path())]),
        )
        body = without_info(body) if is_outcome else returning(body, next(iter(given))) if returns_first else body
        given = {key: translation.expression(value) if _holds_code(value) else value for key, value in given.items()}
        names = [part for statement in body for part in ast.walk(statement) if isinstance(part, ast.Name)]
        n_stores = collections.Counter(part.id for part in names if isinstance(part.ctx, ast.Store))
        varying = {
            key for key, value in given.items() if not isinstance(value, Known) or (n_stores[key] and _is_number(value))
        }
        while True:
            known = {key: value for key, value in given.items() if key not in varying}
            callee = _Translator(translation, function, known)
            callee.is_outcome, callee.locals = is_outcome, {*given, *n_stores}
            callee._n_stores, callee._varying = n_stores, varying
            if len(known) == len(given) and len(body) == 1 and isinstance(body[0], ast.Return) and not is_outcome:
                return callee.inlined(body[0])
            version = function, (is_outcome, returns_first, *((key, _identity(value)) for key, value in known.items()))
            if (identifier := translation.versions.get(version)) is None:
                identifier = f"_{function.__name__.strip('_<>')}_f{len(translation.versions)}"
                try:
                    callee.translate_as(identifier, version, [key for key in given if key in varying], body)
                except Varies as varies:
                    varying.add(varies.args[0])
                    continue
            if identifier in translation.under_way:
                raise Refusal(f"`{function.__name__}` calls itself", "Use a loop")
            passed = [translation.expression(value) for key, value in given.items() if key in varying]
            return call(name(identifier), name(STATE), *passed)

    def inlined(self, statement: ast.Return) -> Value:
        """Its result may then be known."""
        try:
            result = Known(None) if statement.value is None else self.value(statement.value)
        except Cases:
            raise Refusal(
                "It picks from objects by a value that varies", "Pick in a statement of its own", self.place
            ) from None
        except RecursionError:
            raise Refusal(f"`{self.function.__name__}` calls itself", "Use a loop", self.place) from None
        except Refusal as refusal:
            refusal.place = refusal.place or Place(self.place.file, statement.lineno)
            raise
        for part in () if isinstance(result, Known) else ast.walk(result):
            vars(part).pop("lineno", None)  # they take the caller's, which may be of another file
        return result

    def translate_as(self, identifier: str, version: Any, parameters: list[str], body: list[ast.stmt]) -> None:
        translation = self.translation
        if len(translation.versions) > _MOST_FUNCTIONS:
            raise Refusal(f"It takes over {_MOST_FUNCTIONS} functions, or calls itself", "Simplify it")
        translation.versions[version], n_refusals = identifier, len(translation.refusals)
        translation.under_way.add(identifier)
        try:
            self.define(identifier, parameters, body := self.block(body))
            returns = (node for statement in body for node in ast.walk(statement) if isinstance(node, ast.Return))
            keys = {node.value and translation.keys_of(node.value) for node in returns}
            translation.returned_keys[identifier] = keys.pop() if len(keys) == 1 else None
        except Varies:
            translation.versions[version[0], object()] = translation.versions.pop(version)  # names stay unique
            del translation.refusals[n_refusals:]
            raise
        finally:
            translation.under_way.remove(identifier)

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
        iterable, jumps = self.iterable(self.value(node.iter)), any(isinstance(n, ast.Break | ast.Continue) for n in ast.walk(node))
        if not self.is_unrolled(iterable) or (jumps and is_data(iterable.value)):  # type: ignore[union-attr]
            source, target = self.translation.expression(iterable), self._target(node.target)
            return [ast.For(target, source, self._branch(node.body) or [ast.Pass()], self._branch(node.orelse))]
        rounds = self.rounds(node.target, iterable)
        if not jumps:
            return [new for each in rounds for new in self._held(each) + self.block(node.body)] + self.block(node.orelse)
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
        """No handler is compiled, so an exception is an error."""
        if node.finalbody:
            raise Refusal("It uses `finally`")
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

    def _Delete(self, node: ast.Delete) -> list[ast.stmt]:
        items = [target for target in node.targets if not isinstance(target, ast.Name)]
        if not all(isinstance(item, ast.Subscript) for item in items):
            raise Refusal("It deletes an attribute", "Set it to None")
        for owner in (self.value(item.value) for item in items):  # type: ignore[attr-defined]
            if isinstance(owner, Known):
                raise self.translation.as_table(owner)
        return [ast.Delete([ast.Subscript(self.code(item.value), self.code(item.slice), ast.Del())]) for item in items]  # type: ignore[attr-defined]

    def _AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        return [] if node.value is None else self._Assign(ast.Assign([node.target], node.value))

    def _Assign(self, node: ast.Assign) -> list[ast.stmt]:
        if len(node.targets) == 1 and (rebuilt := self._rebuilt(node.targets[0], node.value)) is not None:
            return rebuilt
        value, statements = self.value(node.value), list[ast.stmt]()
        if len(node.targets) > 1:
            value = self._kept(value, statements)
        return statements + [new for target in node.targets for new in self._assign(target, value)]

    def _AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        statements, target = list[ast.stmt](), node.target
        if isinstance(target, ast.Attribute | ast.Subscript):
            target, owner = copy.copy(target), self.owner(target)
            self.known[kept := self.translation.temporary()] = self._kept(owner, statements)
            target.value = ast.copy_location(name(kept), node)
        if (
            isinstance(target, ast.Subscript)
            and any(isinstance(part, ast.Call) for part in ast.walk(target.slice))
            and not isinstance(owner, Known)
        ):
            if any(isinstance(part, ast.Slice) for part in ast.walk(target.slice)):
                if self._has_effects(target.slice, self.function, self.known, ()):
                    raise Refusal("It changes something within a slice", "Work out its ends first")
            else:
                self.known[kept := self.translation.temporary()] = self._kept(self.index(target.slice), statements)
                target.slice = ast.copy_location(name(kept), node)
        total = call(self.translation.refer(IN_PLACE[type(node.op)]), self.code(target), self.code(node.value))
        return statements + self._assign(target, total)

    def _kept(self, value: Value, statements: list[ast.stmt]) -> Value:
        """Something that gives the value again without working it out again."""
        if isinstance(value, Known):
            return value
        statements.append(ast.Assign([ast.Name(kept := self.translation.temporary(), ast.Store())], value))
        return name(kept)

    def _target(self, target: ast.expr) -> ast.expr:
        """Variables that are given values which vary."""
        for part in ast.walk(target):
            if isinstance(part, ast.Attribute | ast.Subscript):
                raise Refusal("It loops with an attribute or an item as its variable", "Use a plain variable")
            if (
                isinstance(part, ast.Name)
                and self.known.pop(part.id, None) is not None
                and part.id not in self._varying
            ):
                raise Varies(part.id)
        return copy.deepcopy(target)

    def _assign(self, target: ast.expr, value: Value) -> list[ast.stmt]:
        translation, statements = self.translation, list[ast.stmt]()
        if isinstance(target, ast.Name):
            if isinstance(value, Known) and target.id not in self._varying:
                is_only_one = (
                    self._n_stores[target.id] == 1
                    and target.id not in self.function.__code__.co_varnames[: self.function.__code__.co_argcount]
                )
                if is_only_one or (self._depth == 0 and not _is_number(value)):
                    self.known[target.id] = value
                    return []
            code = translation.expression(value)
            self.keys[target.id] = translation.keys_of(code) if self._n_stores[target.id] == 1 else None
            return [ast.Assign([self._target(target)], code)]
        if isinstance(target, ast.Tuple | ast.List):
            if stars := [i for i, part in enumerate(target.elts) if isinstance(part, ast.Starred)]:
                items, n_after = translation.expression(self._kept(value, statements)), len(target.elts) - stars[0] - 1
                parts: list[Value] = [ast.Subscript(items, ast.Constant(i)) for i in (*range(stars[0]), *range(-n_after, 0))]
                ends = ast.Slice(ast.Constant(stars[0]), ast.Constant(-n_after) if n_after else None)
                parts.insert(stars[0], translation.apply(list, ast.Subscript(items, ends)))
                target = ast.Tuple([part.value if isinstance(part, ast.Starred) else part for part in target.elts])
            elif isinstance(value, Known) and len(value.value) == len(target.elts):
                parts = [self._kept(item, statements) for item in self.items(value)]
            else:
                names = [translation.temporary() for _ in target.elts]
                unpacked = ast.Tuple([ast.Name(each, ast.Store()) for each in names], ast.Store())
                statements, parts = [ast.Assign([unpacked], translation.expression(value))], list(map(name, names))
            return statements + [new for pair in zip(target.elts, parts, strict=True) for new in self._assign(*pair)]
        assert isinstance(target, ast.Attribute | ast.Subscript)
        owner = self.owner(target)
        key = Known(self.mangled(target.attr)) if isinstance(target, ast.Attribute) else self.index(target.slice)
        if not isinstance(owner, Known):
            if isinstance(target, ast.Subscript):
                if not isinstance(key, Known) and (keys := translation.keys_of(owner)):
                    self.split(Known(dict.fromkeys(keys)), target.slice)
                return [ast.Assign([ast.Subscript(owner, translation.expression(key), ast.Store())], translation.expression(value))]
            attribute = self.mangled(target.attr)
            if isinstance(member := getattr(self.class_with(attribute), attribute, None), property):
                return [ast.Expr(translation.expression(self.call_function(member.fset, [owner, value], {})))]
            return [ast.Assign([ast.Attribute(owner, attribute, ast.Store())], translation.expression(value))]
        is_dict = isinstance(target, ast.Subscript) and isinstance(owner.value, Mapping)
        if is_dict and owner.path is None and (variable := self._holder_of(owner)):
            raise Varies(variable)
        if isinstance(target, ast.Attribute) or (is_dict and isinstance(key, Known) and key.value in owner.value):
            return self._store(owner, not is_dict, key.value, value)  # type: ignore[union-attr]
        if type(owner.value) is dict and has_text_keys(owner.value) and not isinstance(key, Known):
            self.split(owner, target.slice)
        translation.suspect(owner.value)
        raise translation.as_table(owner) if is_dict else Refusal("It changes a list of objects", "Use numbers")

    def _holder_of(self, mapping: Known) -> str | None:
        holders = (key for key, value in self.known.items() if value is mapping and self._n_stores[key])
        return next((key for key in holders if key not in self._varying), None)

    def _store(self, owner: Known, is_attribute: bool, key: Any, value: Value) -> list[ast.stmt]:
        translation, statements = self.translation, list[ast.stmt]()
        member = inspect.getattr_static(type(owner.value), key, None) if is_attribute else None
        if isinstance(member, property) and is_followed(member.fset, translation.packages):
            return [ast.Expr(translation.expression(self.call_function(member.fset, [owner, value], {})))]
        present = getattr(owner.value, key, None) if is_attribute else owner.value.get(key)
        if isinstance(present, np.random.Generator):
            raise Refusal("It replaces a generator", "Draw from `self.np_random`")
        has_same_keys = isinstance(present, Mapping) and present and (
            isinstance(value.value, Mapping) and value.value.keys() == present.keys()
            if isinstance(value, Known)
            else set(translation.keys_of(value) or ()) == present.keys()
        )
        if not has_same_keys or not isinstance(translation.part(owner, is_attribute, key), Known):
            return [ast.Assign([translation.assigned(owner, is_attribute, key)], translation.expression(value))]
        # Each entry of a dict is a field of its own.
        value = self._kept(value, statements)
        for entry in present:
            part = (
                translation.part(value, False, entry)
                if isinstance(value, Known)
                else ast.Subscript(value, ast.Constant(entry))
            )
            statements += self._store(translation.part(owner, is_attribute, key), False, entry, part)  # type: ignore[arg-type]
        return statements

    def _rebuilt(self, target: ast.expr, node: ast.expr) -> list[ast.stmt] | None:
        """A new object in place of an attribute's, which is the old one initialised again."""
        if not (isinstance(target, ast.Attribute) and isinstance(node, ast.Call)):
            return None
        if not isinstance(node.func, ast.Name | ast.Attribute) or not isinstance(cls := self.value(node.func), Known):
            return None
        if not isinstance(cls.value, type) or not (
            dataclasses.is_dataclass(cls.value) or is_followed(cls.value.__init__, set())
        ):  # type: ignore[misc]
            return None
        old = self.value(target)
        if not isinstance(old, Known) or type(old.value) is not cls.value:
            return None
        args, keywords = (
            self.elements(node.args),
            {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords},
        )
        if not dataclasses.is_dataclass(cls.value):
            return [
                ast.Expr(self.translation.expression(self.call_function(cls.value.__init__, [old, *args], keywords)))
            ]
        statements: list[ast.stmt] = []
        given = inspect.signature(cls.value).bind(*args, **keywords).arguments
        given = {key: self._kept(value, statements) for key, value in given.items()}
        for field in dataclasses.fields(cls.value):
            if field.name not in given and field.default is dataclasses.MISSING and field.default_factory is not list:
                raise Refusal(f"It makes a {cls.value.__name__} without its `{field.name}`", "Give that")
            default = ast.List([], ast.Load()) if field.default_factory is list else Known(field.default)
            statements += self._store(old, True, field.name, given.get(field.name, default))
        if hook := getattr(cls.value, "__post_init__", None):
            statements.append(ast.Expr(self.translation.expression(self.call_function(hook, [old], {}))))
        return statements


def _bound(function: FunctionType, args: list[Value], keywords: dict[str, Value]) -> dict[str, Value]:
    if any(isinstance(arg, ast.Starred) for arg in args):
        raise Refusal("It passes arguments with a star", "Name each one")
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    try:
        given = signature.bind(*args, **keywords).arguments
    except TypeError as error:
        raise Refusal(f"It raises {error!r}") from error
    bound: dict[str, Value] = {}
    for key, parameter in signature.parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            rest = given.get(key, () if parameter.kind is parameter.VAR_POSITIONAL else {})
            if not all(isinstance(part, Known) for part in (rest.values() if isinstance(rest, dict) else rest)):
                raise Refusal(f"It passes values that vary to `{key}` with a star", "Name each parameter")
            bound[key] = Known(rest)
        else:
            bound[key] = given.get(key, Known(parameter.default))
    return bound


def _holds_code(value: object) -> bool:
    """Such code may name the caller's variables."""
    inner = value.value if isinstance(value, Known) and value.path is None else None
    parts = inner.values() if isinstance(inner, dict) else inner if isinstance(inner, tuple) else ()
    return any(isinstance(part, ast.expr) or _holds_code(part) for part in parts)


def _is_number(value: Known) -> bool:
    """Or a tuple or a text, which a variable can hold as well."""
    return value.value is not None and is_literal(value.value)


def _identity(value: Any) -> object:
    if is_literal(value.value):
        return type(value.value), repr(value.value)
    return value.path or (
        id(getattr(value.value, "__func__", None)) if value.owner else repr(value.value)
    ), value.owner and _identity(value.owner)
