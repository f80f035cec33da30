"""Translating assignments. One to an attribute of the env makes that a field."""

import ast
import copy
import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from sb3_fa.envs.plain.calls import Calls
from sb3_fa.envs.plain.expressions import Varies
from sb3_fa.envs.plain.known import Known, Value, has_text_keys, is_plain_value
from sb3_fa.envs.plain.source import Refusal, is_followed
from sb3_fa.envs.plain.translation import IN_PLACE, call, name


class Assignments(Calls):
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
            return self._settled(value, statements) if type(value.value) is tuple and value.path is None else value
        statements.append(ast.Assign([ast.Name(kept := self.translation.temporary(), ast.Store())], value))
        return name(kept)

    def _settled(self, value: Any, statements: list[ast.stmt]) -> Any:
        """With the code within a known tuple worked out now."""
        if isinstance(value, ast.expr):
            return self._kept(value, statements)
        if not isinstance(value, Known) or value.path is not None or type(value.value) is not tuple:
            return value
        return Known(tuple(self._settled(part, statements) for part in value.value))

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
                if is_only_one or (self._depth == 0 and not is_plain_value(value)):
                    self.known[target.id] = self._settled(value, statements)
                    return statements
            code = translation.expression(value)
            self.keys[target.id] = translation.keys_of(code) if self._n_stores[target.id] == 1 else None
            return [ast.Assign([self._target(target)], code)]
        if isinstance(target, ast.Tuple | ast.List):
            if stars := [i for i, part in enumerate(target.elts) if isinstance(part, ast.Starred)]:
                items, n_after = translation.expression(self._kept(value, statements)), len(target.elts) - stars[0] - 1
                parts: list[Value] = [
                    ast.Subscript(items, ast.Constant(i)) for i in (*range(stars[0]), *range(-n_after, 0))
                ]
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
                return [
                    ast.Assign(
                        [ast.Subscript(owner, translation.expression(key), ast.Store())], translation.expression(value)
                    )
                ]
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
        present: Any = getattr(owner.value, key, None) if is_attribute else owner.value.get(key)
        if isinstance(present, np.random.Generator):
            raise Refusal("It replaces a generator", "Draw from `self.np_random`")
        has_same_keys = (
            isinstance(present, Mapping)
            and present
            and (
                isinstance(value.value, Mapping) and value.value.keys() == present.keys()
                if isinstance(value, Known)
                else set(translation.keys_of(value) or ()) == present.keys()
            )
        )
        if not has_same_keys or not isinstance(translation.part(owner, is_attribute, key), Known):
            return [ast.Assign([translation.assigned(owner, is_attribute, key)], translation.expression(value))]
        if translation.is_held(owner.path and owner.path.then(is_attribute, key)) and has_text_keys(present):
            translation.suspects[tuple(present)] = None
            raise Refusal("It replaces a dict that a variable still holds", "Copy its entries first")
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
            dataclasses.is_dataclass(cls.value) or is_followed(cls.value.__init__, set())  # type: ignore[misc]
        ):
            return None
        old = self.value(target)
        if not isinstance(old, Known) or type(old.value) is not cls.value or self.translation.is_held(old.path):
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
