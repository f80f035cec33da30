"""Running a translation in Python, to see what types its fields and its expressions take."""

import ast
import collections
import copy
import heapq
import operator
import traceback
import types as python_types
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numba import types

from sb3_fa.envs.plain.kinds import LISTS, Held, completed, is_table, kind_of_all
from sb3_fa.envs.plain.known import has_text_keys, record_name
from sb3_fa.envs.plain.objects import Entries, Shape, attributes_of, finished, label_of, made, shape_of
from sb3_fa.envs.plain.source import Place, Refusal
from sb3_fa.envs.plain.translate import MASKS, RESET, STEP
from sb3_fa.envs.plain.translation import Function, Translation, call, field_name, name
from sb3_fa.features.layout import Layout

#: The steps after which the first episodes are cut off. The last one gets all that are left.
_EPISODE_LENGTHS, _N_STEPS = (5, 30, 100), 1000
_MOST_LISTS_KEPT = 2000
_PUTS = {"add", "append", "appendleft", "extend", "insert", "setdefault"}


def script_for(env: gym.Env, step_limit: int) -> list[Any]:
    """Actions that take the env, which has just been reset, through several episodes. None stands for a reset."""
    layout, rng, script = Layout(env.action_space), np.random.default_rng(0), list[Any]()
    limits, age, row = iter(_EPISODE_LENGTHS), 0, layout.low
    limit = next(limits)
    for _ in range(_N_STEPS):
        # Runs of one action reach further than single ones.
        if rng.random() < (1.0 if len(script) % 200 < 100 else 0.15):
            row = _drawn(layout, rng)
        if hasattr(env, "action_masks"):
            row = _allowed(row, layout, np.ravel(env.action_masks()).astype(bool), rng)
        script.append(action := layout.unflatten(row))
        age += 1
        if any(env.step(copy.copy(action))[2:4]) or age >= min(limit, step_limit):
            script.append(None)
            env.reset()
            age, limit = 0, next(limits, _N_STEPS)
    return script


def _drawn(layout: Layout, rng: np.random.Generator) -> np.ndarray:
    shares = rng.random(layout.size)
    # A grid of actions has the ends and round shares.
    shares = np.where(layout.discrete | (rng.random() < 0.5), shares, (10 * shares).round() / 10)
    row = layout.low + shares * (layout.high - layout.low + layout.discrete)
    return np.where(layout.discrete, np.floor(row), row)


def _allowed(row: np.ndarray, layout: Layout, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if not layout.discrete.all() or not mask.any():
        return row
    if len(mask) != sum(layout.counts):
        return layout.low + np.unravel_index(rng.choice(np.flatnonzero(mask)), layout.counts)
    parts = zip((row - layout.low).astype(int), np.split(mask, np.cumsum(layout.counts)[:-1]), strict=True)
    return layout.low + [i if part[i] or not part.any() else rng.choice(np.flatnonzero(part)) for i, part in parts]


def expressions_in(function: Function) -> Iterator[ast.expr]:
    for node in ast.walk(function.definition):
        is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if isinstance(node, ast.expr) and is_read and not isinstance(node, ast.Starred | ast.Slice):
            yield node


def defined(functions: list[Function], namespace: dict[str, Any]) -> dict[str, Any]:
    """The namespace, with these functions. They keep the files and the lines that they came from."""
    scope = {**namespace, "__name__": __name__}
    for definition, file in functions:
        module = ast.fix_missing_locations(ast.Module([definition], []))
        for node in ast.walk(module):
            if hasattr(node, "lineno"):
                node.end_lineno, node.col_offset, node.end_col_offset = node.lineno, 0, 0  # type: ignore[attr-defined]
        exec(compile(module, file, "exec"), scope)
    return scope


def place_in(error: BaseException, functions: list[Function]) -> Place | None:
    """Where these functions raised it."""
    names = {definition.name for definition, _ in functions}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name in names]
    return Place(frames[-1].filename, frames[-1].lineno or 0) if frames else None


class Trial(NamedTuple):
    #: For each expression, by its `site`: one value of each type that it took, and many of its lists.
    seen: dict[int, list]
    held: Held
    fields: dict[str, types.Type]
    mask_size: int
    #: The values of the fields as the trial began.
    firsts: dict[str, Any]


class _Watched(ast.NodeTransformer):
    """Has a `_Watcher` see each value, and do each change to a container or an object."""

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


class _Watcher:
    def __init__(self) -> None:
        self.seen, self.held = collections.defaultdict[int, dict](dict), Held()
        #: The attributes that each finished object had.
        self.names = collections.defaultdict[Shape, list[set[str]]](list)

    def see(self, site: int, value: Any) -> Any:
        values = self.seen[site]
        if len(values) < _MOST_LISTS_KEPT:
            values[value if type(value) is bool else _likeness(value)] = value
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
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                value[key] = self.adopted(value[key], shapes, met, False)
        return tuple(self.adopted(part, shapes, met, False) for part in value) if type(value) is tuple else value


def _unshared(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_unshared, node))
    if not isinstance(node, ast.AST):
        return node
    new = copy.copy(node)
    vars(new).update({field: _unshared(value) for field, value in ast.iter_fields(node)})
    return new


def run_trial(translation: Translation, script: list[Any]) -> Trial:
    """It uses up the translation's env, and numbers the expressions."""
    watcher = _Watcher()
    seen, held = watcher.seen, watcher.held
    # Copies, since one node may stand in several places.
    functions = translation.functions = [Function(_unshared(tree), file) for tree, file in translation.functions]
    for site, node in enumerate(node for function in functions for node in expressions_in(function)):
        node.site = site  # type: ignore[attr-defined]

    watched = [Function(_Watched().visit(_unshared(definition)), file) for definition, file in functions]
    stand_ins = {id(made): watcher.made, id(finished): watcher.finished, id(heapq.heappush): watcher.push, id(operator.iadd): watcher.add}
    namespace = {key: stand_ins.get(id(value), value) for key, value in translation.namespace.items()}
    scope, state, met = defined(watched, namespace | {"_watcher": watcher}), python_types.SimpleNamespace(), dict[int, object]()
    for field in translation.fields.values():
        value = field.read(translation.env)
        value = value if field.path.root is None else copy.deepcopy(value)
        setattr(state, field.name, value if field.convert else watcher.adopted(value, translation.shapes, met))
    values = {key: [copy.copy(value), value] if isinstance(value, (*LISTS, dict)) else [value] for key, value in vars(state).items()}
    mask_size = 0
    try:
        with warnings.catch_warnings(action="ignore"):
            for action in script:
                is_over = scope[RESET](state) is None if action is None else scope[STEP](state, copy.copy(action))[2]
                if MASKS in scope and not is_over:
                    mask_size = np.size(scope[MASKS](state))
    except Refusal as refusal:
        refusal.place = place_in(refusal, functions)
        raise
    except Exception as error:
        raise Refusal(f"It runs into {error!r}, which the env does not", "", place_in(error, functions)) from error
    for shape, choices in watcher.names.items():
        for attribute in held.attributes[shape].keys() - set.intersection(*choices):
            raise Refusal(f"A new {label_of(shape)} lacks `{attribute}`", "Set that in its `__init__`")
    places = {}
    for definition, file in functions:
        for node in ast.walk(definition):
            if isinstance(node, ast.Assign) and (key := field_name(node.targets[0])):
                values[key] += seen[node.value.site].values()  # type: ignore[attr-defined]
                places[key] = Place(file, node.lineno)
    fields = {}
    for key, examples in values.items():
        try:
            fields[key] = completed(kind_of_all(examples, held))
        except Refusal as refusal:
            refusal.place = places.get(key)
            raise
    return Trial(
        {site: list(examples.values()) for site, examples in seen.items()}, held, fields, mask_size, {key: each[0] for key, each in values.items()}
    )


def _likeness(value: Any) -> object:
    """Equal for two values only if they have one type, and always will."""
    if isinstance(value, tuple):
        return type(value), *map(_likeness, value)
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.c_contiguous
    if isinstance(value, (*LISTS, dict)):
        return tuple(value) if isinstance(value, Entries) else id(value)
    return type(value)
