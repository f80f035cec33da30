"""Running a translation in Python, to see what types its fields and its expressions take."""

import ast
import copy
import heapq
import operator
import traceback
import types as python_types
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from sb3_fa.envs.plain.kinds import LISTS, Held, completed, kind_of_all
from sb3_fa.envs.plain.objects import finished, label_of, made
from sb3_fa.envs.plain.source import MUTATORS, Place, Refusal
from sb3_fa.envs.plain.translate import MASKS, RESET, STEP
from sb3_fa.envs.plain.translation import Function, Translation, field_name
from sb3_fa.envs.plain.watcher import Watched, Watcher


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
    #: The fields whose contents the code changes in place.
    changed: set[str]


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
    watcher = Watcher()
    seen, held = watcher.seen, watcher.held
    # Copies, since one node may stand in several places.
    functions = translation.functions = [Function(_unshared(tree), file) for tree, file in translation.functions]
    for site, node in enumerate(node for function in functions for node in expressions_in(function)):
        node.site = site  # type: ignore[attr-defined]

    watched = [Function(Watched().visit(_unshared(definition)), file) for definition, file in functions]
    stand_ins = {
        id(made): watcher.made,
        id(finished): watcher.finished,
        id(heapq.heappush): watcher.push,
        id(operator.iadd): watcher.add,
    }
    namespace = {key: stand_ins.get(id(value), value) for key, value in translation.namespace.items()}
    scope, state, met = (
        defined(watched, namespace | {"_watcher": watcher}),
        python_types.SimpleNamespace(),
        dict[int, object](),
    )
    for field in translation.fields.values():
        value = field.read(translation.env)
        value = value if field.path.root is None else copy.deepcopy(value)
        setattr(state, field.name, value if field.convert else watcher.adopted(value, translation.shapes, met))
    values = {
        key: [copy.copy(value), value] if isinstance(value, (*LISTS, dict)) else [value]
        for key, value in vars(state).items()
    }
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
        for part in ast.walk(definition):
            if isinstance(part, ast.Assign) and (key := field_name(part.targets[0])):
                values[key].extend(seen[vars(part.value)["site"]].values())
                places[key] = Place(file, part.lineno)
    fields = {}
    for key, examples in values.items():
        try:
            fields[key] = completed(kind_of_all(examples, held))
        except Refusal as refusal:
            refusal.place = places.get(key)
            raise
    return Trial(
        {site: list(examples.values()) for site, examples in seen.items()},
        held,
        fields,
        mask_size,
        {key: each[0] for key, each in values.items()},
        _changed_fields(functions)
        | {key for key, each in values.items() if any(id(value) in held.items for value in each)},
    )


def _changed_fields(functions: list[Function]) -> set[str]:
    """By the code alone, so also in branches that the trial never took."""
    changed = set[str | None]()
    for nodes in (list(ast.walk(definition)) for definition, _ in functions):
        given = {
            n.targets[0].id: n.value for n in nodes if isinstance(n, ast.Assign) and isinstance(n.targets[0], ast.Name)
        }
        for node in nodes:
            is_store = isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)
            if is_store or (isinstance(node, ast.Attribute) and node.attr in MUTATORS):
                owner, sources = node.value, dict(given)  # type: ignore[attr-defined]
                while isinstance(owner, ast.Subscript) or getattr(owner, "id", None) in sources:
                    owner = owner.value if isinstance(owner, ast.Subscript) else sources.pop(owner.id)
                changed.add(field_name(owner))
    return set(filter(None, changed))
