"""Translating an env's functions into functions of one `state`."""

import annotationlib
import ast
import collections
import inspect
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from sb3_fa.envs.plain.expressions import Cases, Varies
from sb3_fa.envs.plain.known import Known, Path, Value, is_literal, is_plain_value
from sb3_fa.envs.plain.objects import Shape
from sb3_fa.envs.plain.source import Place, Refusal, body_of, returning, without_info
from sb3_fa.envs.plain.statements import Statements
from sb3_fa.envs.plain.translation import STATE, Function, Translation, call, name

#: The functions that every translation has: (state, action), (state) and, if the env has masks, (state).
STEP, RESET, MASKS = "_step", "_reset", "_action_masks"
_MOST_FUNCTIONS = 500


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


class _Translator(Statements):
    """Of one function, for the arguments that are known."""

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
            key
            for key, value in given.items()
            if not isinstance(value, Known) or (n_stores[key] and is_plain_value(value))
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
        translation.scopes.append(lambda: self.known)
        try:
            self.define(identifier, parameters, body := self.block(body))
            returns = (node for statement in body for node in ast.walk(statement) if isinstance(node, ast.Return))
            keys = {translation.keys_of(node.value or ast.Constant(None)) for node in returns}
            translation.returned_keys[identifier] = keys.pop() if len(keys) == 1 else None
        except Varies:
            translation.versions[version[0], object()] = translation.versions.pop(version)  # names stay unique
            del translation.refusals[n_refusals:]
            raise
        finally:
            translation.under_way.remove(identifier)
            translation.scopes.pop()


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


def _identity(value: Any) -> object:
    if is_literal(value.value):
        return type(value.value), repr(value.value)
    return value.path or (
        id(getattr(value.value, "__func__", None)) if value.owner else repr(value.value)
    ), value.owner and _identity(value.owner)
