"""Running a translation in Python, to see what types its fields and its expressions take."""

import ast
import collections
import copy
import traceback
import types as python_types
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numba import types

from sb3_fa.envs.plain.kinds import LISTS, completed, kind_of_all
from sb3_fa.envs.plain.source import Place, Refusal
from sb3_fa.envs.plain.translate import MASKS, RESET, STEP
from sb3_fa.envs.plain.translation import Function, Translation, call, field_name, name
from sb3_fa.features.layout import Layout

#: The steps after which the first episodes are cut off. The last one gets all that are left.
_EPISODE_LENGTHS, _N_STEPS = (5, 30, 100), 1000
_MOST_LISTS_KEPT = 2000
_PUTS = {"add": 0, "append": 0, "appendleft": 0, "insert": 1}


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
    #: What was put into each list, by its id.
    held: dict[int, list]
    fields: dict[str, types.Type]
    mask_size: int


class _Watched(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        is_put = isinstance(node, ast.Call) and getattr(node.func, "attr", None) in _PUTS and node.args
        self.generic_visit(node)
        if is_put:
            assert isinstance(node, ast.Call)
            node.args, node.func = [node.func, *node.args], name("_put")
        if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Subscript):
            node.value = (
                call(name("_hold"), _unshared(target.value), node.value) if _is_plain(target.value) else node.value
            )
        if hasattr(node, "site"):
            return ast.copy_location(call(name("_see"), ast.Constant(node.site), node), node)  # type: ignore[arg-type]
        return node


def _unshared(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_unshared, node))
    if not isinstance(node, ast.AST):
        return node
    new = copy.copy(node)
    vars(new).update({field: _unshared(value) for field, value in ast.iter_fields(node)})
    return new


def _is_plain(node: ast.expr) -> bool:
    """Whether it may be worked out twice."""
    return all(getattr(part.func, "id", "") == "_see" for part in ast.walk(node) if isinstance(part, ast.Call))


def run_trial(translation: Translation, script: list[Any]) -> Trial:
    """It uses up the translation's env, and numbers the expressions."""
    seen, held = collections.defaultdict[int, dict](dict), collections.defaultdict[int, list](list)
    kept: list[object] = []
    # Copies, since one node may stand in several places.
    functions = translation.functions = [Function(_unshared(tree), file) for tree, file in translation.functions]
    for site, node in enumerate(node for function in functions for node in expressions_in(function)):
        node.site = site  # type: ignore[attr-defined]

    def see(site: int, value: Any) -> Any:
        values, key = seen[site], type(value)
        if key is np.ndarray:
            values[value.dtype, value.ndim, value.flags.c_contiguous] = value
        elif key is bool:
            values[value] = value
        elif issubclass(key, (*LISTS, tuple)):
            if len(values) < _MOST_LISTS_KEPT:
                values[_shape_of(value)] = value
        else:
            values[key] = value
        return value

    def hold(container: object, value: object) -> object:
        if isinstance(container, LISTS):
            held[id(container)].append(value)
            kept.append(container)  # so that no other list gets its id
        return value

    def put(method: Any, *args: object) -> object:
        hold(method.__self__, args[-1])
        return method(*args)

    watched = [Function(_Watched().visit(_unshared(definition)), file) for definition, file in functions]
    scope = defined(watched, translation.namespace | {"_see": see, "_hold": hold, "_put": put})
    first = {field.name: field.read(translation.env) for field in translation.fields.values()}
    shared = {field.name for field in translation.fields.values() if field.path.root is not None}
    state = python_types.SimpleNamespace(**{k: copy.deepcopy(v) if k in shared else v for k, v in first.items()})
    values, mask_size = (
        {key: [copy.copy(value), value] if isinstance(value, LISTS) else [value] for key, value in vars(state).items()},
        0,
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            for action in script:
                is_over = scope[RESET](state) is None if action is None else scope[STEP](state, copy.copy(action))[2]
                if MASKS in scope and not is_over:
                    mask_size = np.size(scope[MASKS](state))
    except Exception as error:
        raise Refusal(f"It runs into {error!r}, which the env does not", "", place_in(error, functions)) from error
    places = {}
    for definition, file in functions:
        for node in ast.walk(definition):
            if isinstance(node, ast.Assign) and (field := field_name(node.targets[0])):
                values[field] += seen[node.value.site].values()  # type: ignore[attr-defined]
                places[field] = Place(file, node.lineno)
    fields = {}
    for field, examples in values.items():
        try:
            fields[field] = completed(kind_of_all(examples, held))
        except Refusal as refusal:
            refusal.place = places.get(field)
            raise
    return Trial(
        {site: list(examples.values()) for site, examples in seen.items()}, held | {0: kept}, fields, mask_size
    )


def _shape_of(value: Any) -> object:
    """Equal for two values only if they have one type, and always will."""
    if isinstance(value, tuple):
        return type(value), *map(_shape_of, value)
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.c_contiguous
    return id(value) if isinstance(value, LISTS) else type(value)
