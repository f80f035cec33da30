"""Noting the values that a translation meets while it runs in Python."""

import ast
import collections
import copy
import heapq
import operator
from typing import Any

import numpy as np

from sb3_fa.envs.plain.kinds import LISTS, Held, is_table
from sb3_fa.envs.plain.known import has_text_keys, record_name
from sb3_fa.envs.plain.objects import Entries, Shape, attributes_of, made, shape_of
from sb3_fa.envs.plain.source import Refusal
from sb3_fa.envs.plain.translation import call, field_name, name

_MOST_LISTS_KEPT = 2000
_PUTS = {"add", "append", "appendleft", "extend", "insert", "setdefault"}


class Watched(ast.NodeTransformer):
    """Has a `Watcher` see each value, and do each change to a container or an object."""

    def visit(self, node: Any) -> Any:
        is_put = isinstance(node, ast.Call) and getattr(node.func, "attr", None) in _PUTS and node.args
        target, site = node.targets[0] if isinstance(node, ast.Assign) else None, getattr(node, "site", None)
        is_field, new = target is not None and field_name(target), self.generic_visit(node)
        if is_put:
            node.args, node.func = [node.func, *node.args], _watcher("put")
        elif isinstance(target, ast.Subscript):
            new = ast.Expr(call(_watcher("set_item"), node.value, target.value, target.slice))
        elif isinstance(target, ast.Attribute) and not is_field:
            new = ast.Expr(call(_watcher("set_attribute"), node.value, target.value, ast.Constant(target.attr)))
        elif isinstance(node, ast.Subscript) and site is not None:
            new = call(_watcher("item"), node.value, node.slice)
        new = new if site is None else call(_watcher("see"), ast.Constant(site), new)  # type: ignore[arg-type]
        return new if new is node else ast.copy_location(new, node)


def _watcher(method: str) -> ast.expr:
    return ast.Attribute(name("_watcher"), method)


class Watcher:
    def __init__(self) -> None:
        self.seen, self.held = collections.defaultdict[int, dict](dict), Held()
        #: The attributes that each finished object had.
        self.names = collections.defaultdict[Shape, list[set[str]]](list)

    def see(self, site: int, value: Any) -> Any:
        values = self.seen[site]
        if len(values) < _MOST_LISTS_KEPT:
            key = value if type(value) is bool else _likeness(value)
            if key not in values and (isinstance(value, LISTS) or is_table(value)):
                values["at first", key] = copy.copy(value)
            values[key] = value
        return value

    def _hold(self, container: object, *values: object) -> None:
        if isinstance(container, LISTS) or is_table(container):
            self.held.items[id(container)] += values
            self.held.kept.append(container)

    def put(self, method: Any, *args: Any) -> object:
        if method.__name__ == "extend":
            self._hold(method.__self__, *(items := list(args[0])))
            return method(items)
        self._hold(method.__self__, args if method.__name__ == "setdefault" else args[-1])
        return method(*args)

    def push(self, heap: list, item: object) -> None:
        self._hold(heap, item)
        heapq.heappush(heap, item)

    def add(self, left: Any, right: Any) -> Any:
        if isinstance(left, LISTS):
            self._hold(left, *(right := list(right)))
        return operator.iadd(left, right)

    def item(self, container: Any, key: Any) -> Any:
        if type(key) is str and isinstance(container, tuple):
            return getattr(container, record_name(key))
        if isinstance(container, collections.defaultdict):
            self._hold(container, (key, container[key]))
        return container[key]

    def set_item(self, value: object, container: Any, key: Any) -> None:
        if isinstance(container, Entries):
            if key not in container:
                raise Refusal(f"It adds the key {key!r} to a dict", "Make the dict with all its keys")
            self._note(tuple(container), key, value)
        elif not isinstance(key, slice):
            self._hold(container, (key, value) if is_table(container) else value)
        container[key] = value

    def set_attribute(self, value: object, owner: object, attribute: str) -> None:
        self._note(type(owner), attribute, value)
        object.__setattr__(owner, attribute, value)

    def _note(self, shape: Any, attribute: str, value: object) -> None:
        if isinstance(value, np.random.Generator) or is_table(value):
            raise Refusal(f"An object that it makes holds a {type(value).__name__}", "Keep that in the env itself")
        self.held.attributes[shape].setdefault(attribute, []).append(value)

    def made(self, shape: Shape, names: tuple[str, ...], *values: object) -> object:
        for pair in zip(names, values, strict=True):
            self._note(shape, *pair)
        return made(shape, names, *values)

    def finished(self, value: object) -> object:
        if (names := set(attributes_of(value))) not in self.names[type(value)]:
            self.names[type(value)].append(names)
        return value

    def adopted(self, value: Any, shapes: list[Shape], met: dict[int, object], is_field: bool = True) -> Any:
        """A value from before the trial, with its objects noted, and its dicts of fixed keys as `Entries`."""
        if id(value) in met:
            return met[id(value)]
        shape = shape_of(value)
        if shape in shapes or (has_text_keys(value) and not is_field):
            met[id(value)] = result = Entries(value) if isinstance(shape, tuple) else value
            self.held.kept.append(value)
            for key, part in attributes_of(value).items():
                part = self.adopted(part, shapes, met, False)
                self.set_item(part, result, key) if isinstance(shape, tuple) else self.set_attribute(part, result, key)
            return result if isinstance(shape, tuple) else self.finished(result)
        if isinstance(value, list | collections.deque | dict):
            places: list[Any] = list(value) if isinstance(value, dict) else list(range(len(value)))
            for place in places:
                value[place] = self.adopted(value[place], shapes, met, False)
        return tuple(self.adopted(part, shapes, met, False) for part in value) if type(value) is tuple else value


def _likeness(value: Any) -> object:
    """Equal for two values only if they have one type, and always will."""
    if isinstance(value, tuple):
        return type(value), *map(_likeness, value)
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.c_contiguous
    if isinstance(value, (*LISTS, dict)):
        return tuple(value) if isinstance(value, Entries) else id(value)
    return type(value)
