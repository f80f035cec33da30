"""An env's machine code, and moving its fields between the Python object and that code."""

import ast
import collections
import copy
import functools
import hashlib
import os
import pickle
import re
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import gymnasium as gym
import numba
import numpy as np
from numba import types
from numba.experimental import structref

from sb3_fa.envs.plain import runtime, state
from sb3_fa.envs.plain.check import check
from sb3_fa.envs.plain.kinds import LISTS, merged
from sb3_fa.envs.plain.known import MISSING, Field, Path, signature_of
from sb3_fa.envs.plain.lower import lowered
from sb3_fa.envs.plain.moving import as_kind, has_objects, like, lists_in, received, sent_kind
from sb3_fa.envs.plain.objects import label_of
from sb3_fa.envs.plain.script import script_for
from sb3_fa.envs.plain.source import Place, Refusal, place_of
from sb3_fa.envs.plain.translate import MASKS, RESET, STEP, translate
from sb3_fa.envs.plain.translation import Function, Translation
from sb3_fa.envs.plain.trial import Trial, defined, run_trial
from sb3_fa.features.layout import Layout
from sb3_fa.jit import address_of, specialise
from sb3_fa.linking import USERS_OPTIONS

_MOST_WIDENINGS, _MOST_KEPT = 8, 64
_building = threading.RLock()
#: The programs that have passed their check in this process, by all that they were made from.
_passed: dict[str, Program] = {}


class Handle(NamedTuple):
    """One copy's compiled state."""

    address: int
    #: What it must not outlive.
    owners: tuple


def program_for(env: gym.Env, step_limit: int, variables: Iterable[Path] = ()) -> Program:
    """Compile an unwrapped env, which is left as it is.

    :param variables: attributes that must be fields, although its code never changes them.
    """
    with _building:
        translation = translate(_started(env), variables)
        for field in translation.fields.values():
            if field.path.get(translation.env) is MISSING:
                place = place_of(type(env).reset)  # type: ignore[arg-type]
                raise Refusal(f"`{field.path}` is not there after a reset", "Set it in `__init__` or `reset`", place)
        if (key := _fingerprint(translation)) not in _passed:
            script = script_for(_started(env), step_limit)
            program = _compiled(translation, env, script)
            check(program, functools.partial(_started, env), script)
            _passed[key] = program
            for oldest in list(_passed)[:-_MOST_KEPT]:
                del _passed[oldest]
        return _passed[key].for_paths_of(translation)


def _started(env: gym.Env) -> gym.Env:
    try:
        twin = copy.deepcopy(env)
    except Exception as error:  # a user's attribute may object in any way
        # Translating first may find the line that uses it.
        (twin := copy.copy(env)).reset(seed=0)
        translate(twin)
        raise Refusal(f"It cannot be copied, to be tried out ({error})", "Keep files and handles out of it") from error
    twin.np_random = np.random.default_rng(0)  # its `reset` may not seed it
    twin.reset(seed=0)
    return twin


def _described(functions: list[Function], namespace: dict[str, Any]) -> str:
    objects = [
        (
            key,
            getattr(value, "__module__", ""),
            getattr(value, "__qualname__", repr(value)),
            getattr(value, "_fields", ""),
        )
        for key, value in namespace.items()
    ]
    return repr([[ast.dump(definition) for definition, _ in functions], objects])


def _fingerprint(translation: Translation) -> str:
    env: Any = translation.env
    values = [field.path.read(env) for field in translation.fields.values()]
    text = _described(translation.functions, translation.namespace) + repr(
        [env.observation_space, env.action_space, type(env), id(type(env))]
    )
    try:
        return hashlib.sha256(text.encode() + pickle.dumps(values)).hexdigest()
    except pickle.PicklingError, AttributeError, TypeError:
        return os.urandom(16).hex()


def _compiled(translation: Translation, env: gym.Env, script: list[Any]) -> Program:
    """A branch that the trial never took may need a field to be wider."""
    wider: dict[str, types.Type] = {}
    for _ in range(_MOST_WIDENINGS):
        trial = run_trial(translation, script)
        trial.fields.update(wider)
        state.misfits.clear()
        try:
            return Program(translation, lowered(translation, trial), trial)
        except Refusal:
            raise
        except Exception as error:  # Numba passes on whatever an overload raises
            refusal = _refusal(error, translation.functions)
            try:
                widened = {field: merged(trial.fields[field], kind) for field, kind in state.misfits}
            except Refusal:
                raise refusal from None
            if widened.items() <= trial.fields.items():
                raise refusal from None
            wider, translation = wider | widened, translate(_started(env), translation.variables)
    raise refusal


def _refusal(error: Exception, functions: list[Function]) -> Refusal:
    """The first of the env's lines in Numba's message is the innermost."""
    text, files = (
        re.sub(r"\x1b\[\d+m", "", str(error) or repr(error)),
        {os.path.basename(file): file for _, file in functions},
    )
    found = re.findall(r'File "([^"]+)", line (\d+)|at (\S+) \((\d+)\)', text)
    places = (
        Place(files[base], int(a or b))
        for one, a, other, b in found
        if (base := os.path.basename(one or other)) in files
    )
    lines = [
        line.strip()
        for line in text.splitlines()
        if line.strip() and not re.match(r"\W*(Failed in|Resolution|None$)", line)
    ]
    cause = re.search(r"\S.* does not fit where .*", text)
    problem = (cause[0] if cause else " ".join(lines[:2]) if lines[0].endswith(":") else lines[0])[:400]
    return Refusal(
        f"Numba finds: {problem.rstrip('.')}", "Write it with plain numbers, loops and NumPy", next(places, None)
    )


def _is_same(one: object, other: object) -> bool:
    """A method is made anew each time that it is read."""
    return one is other or (callable(one) and callable(other))


class Program:
    """`advance(address, restarts, action, observation, outcome, mask)` takes a step or resets, and fills in the rest.

    The outcome is the reward, and whether the episode has terminated or is truncated.
    """

    def __init__(self, translation: Translation, functions: list[Function], trial: Trial) -> None:
        env: Any = translation.env
        self.mask_size, self.layout, self.action_layout = (
            trial.mask_size,
            Layout(env.observation_space),
            Layout(env.action_space),
        )
        self._kinds = kinds = trial.fields
        self._changed_lists = {name for name in trial.changed if "list(" in str(kinds[name])}
        self._shapes = {label_of(shape): shape for shape in trial.held.attributes}
        self._take_paths(translation)
        source = self._entry_points(MASKS in {definition.name for definition, _ in functions})
        digest = hashlib.sha256(f"{_described(functions, translation.namespace)}{kinds}{source}".encode()).hexdigest()[
            :16
        ]
        scope = defined(functions, translation.namespace)
        for definition, _ in functions:
            scope[definition.name] = numba.njit(no_cpython_wrapper=True, **USERS_OPTIONS)(scope[definition.name])
        fields = list(kinds.items()) or [("unused", types.boolean)]
        scope |= {
            "np": np,
            "new": structref.new,
            "STATE": state.StateType(fields),
            "KINDS": types.Tuple(list(map(sent_kind, kinds.values()))),
        }
        scope |= {
            each.__name__: each
            for each in (state.state_at, state.handle_of, state.unboxed, state.table_of, state.entry, runtime.write)
        }
        scope |= {f"{field}_kind": kind for field, kind in kinds.items()}
        # Numba keeps machine code beside a function's file, by its name.
        exec(compile(source.replace("DIGEST", digest), __file__, "exec"), scope)
        self._load, self._dump = (specialise(scope[f"{way}_{digest}"], 0, allocates=True) for way in ("load", "dump"))
        advance, arguments = scope[f"advance_{digest}"], (0, False, *np.zeros((3, 0)), np.zeros(0, bool))
        self.advance: Callable[..., None] = specialise(advance, *arguments, allocates=True)
        self.address = address_of(advance, *arguments, allocates=True)

    def _take_paths(self, translation: Translation) -> None:
        self.fields, self.constants, self.variables = (
            list(translation.fields.values()),
            translation.constants,
            translation.variables,
        )
        self._aliases = translation.aliases
        #: Those that compiled code may change, other than in an array that Python shares.
        self.changing = [
            f
            for f in self.fields
            if f.path in self.variables
            or (not f.convert and (has_objects(self._kinds[f.name]) or isinstance(f.read(translation.env), LISTS)))
        ]
        self._shapes = self._shapes | {label_of(shape): shape for shape in translation.shapes}

    def for_paths_of(self, translation: Translation) -> Program:
        (program := copy.copy(self))._take_paths(translation)
        return program

    def _entry_points(self, has_masks: bool) -> str:
        space, n, layout = self.action_layout.space, self.action_layout.size, self.layout
        action = f"np.{space.dtype}(action[0])"
        if not isinstance(space, gym.spaces.Discrete):
            action = f"action[:{n}].astype(np.{space.dtype})" + f".reshape({space.shape})" * (
                len(space.shape or ()) != 1
            )
        writes = []
        for key, part, columns in layout.parts:
            value = "seen" if key is None else f"entry(seen, {key!r})" if isinstance(key, str) else f"seen[{key}]"
            size, dtype = columns.stop - columns.start, part.dtype.type.__name__.replace("bool", "bool_")
            writes.append(f"write(observation, {columns.start}, {size}, {value}, np.{dtype})")
        tables = {field for field, kind in self._kinds.items() if isinstance(kind, types.DictType)}
        loads = (
            f"state.{f} = " + (f"table_of(values[{i}], {f}_kind)" if f in tables else f"values[{i}]")
            for i, f in enumerate(self._kinds)
        )
        dumps = (f"list(state.{f.name}.items()), " if f.name in tables else f"state.{f.name}, " for f in self.changing)
        return f"""
def load_DIGEST(identity):
    state, values = new(STATE), unboxed(identity, KINDS)
    {"; ".join(loads)}
    return handle_of(state)

def dump_DIGEST(address):
    state = state_at(address, STATE)
    return ({"".join(dumps)})

def advance_DIGEST(address, restarts, action, observation, outcome, mask):
    state = state_at(address, STATE)
    if restarts:
        seen, terminated = {RESET}(state)[0], False
        {"; ".join(writes)}
    else:
        seen, reward, terminated, truncated, _ = {STEP}(state, {action})
        outcome[0], outcome[1], outcome[2] = reward, terminated, truncated
        {"; ".join(writes)}
    {f"if not terminated: write(mask, 0, {self.mask_size}, {MASKS}(state), np.bool_)" * has_masks}
"""

    def changed_constants(self, env: gym.Env) -> list[Path]:
        """Those in which this env differs from the one that was compiled."""
        parted = [path for path, first in self._aliases.items() if not _is_same(path.get(env), first.get(env))]
        return parted + [path for path, known in self.constants.items() if signature_of(path.get(env)) != known]

    def check_unshared(self, env: gym.Env) -> None:
        """Lists are copied between Python and compiled code, so one that changes must be in one place only."""
        owners: dict[int, Field] = {}
        for field in (field for field in self.fields if not field.convert and self._changed_lists):
            for each in lists_in(field.read(env)):
                if (other := owners.get(id(each))) and {field.name, other.name} & self._changed_lists:
                    problem = f"`{other.path}` and `{field.path}` share a list that changes"
                    raise Refusal(problem, "Keep an index to it instead", place_of(type(env).reset))  # type: ignore[arg-type]
                owners[id(each)] = field

    def load(self, env: gym.Env) -> Handle:
        """The env's fields as compiled state. A value of another type than in the trial is a `TypeError`."""
        self.check_unshared(env)
        given = [field.read(env) for field in self.fields]
        objects: dict[int, list] = {}
        values = tuple(as_kind(*pair, objects) for pair in zip(given, self._kinds.values(), strict=True))
        address, memory = self._load(id(values))
        return Handle(address, (memory, [value for value in given if isinstance(value, np.random.Generator)]))

    def dump(self, handle: Handle) -> list:
        """The values of the fields that are `changing`."""
        pairs, objects = zip(self._dump(handle.address), self.changing, strict=True), dict[int, object]()
        return [received(value, self._kinds[field.name], self._shapes, objects) for value, field in pairs]

    def write_back(self, handle: Handle, env: gym.Env) -> None:
        for field, value in zip(self.changing, self.dump(handle), strict=True):
            before = field.path.get(env)
            value = like(value, before, self._kinds[field.name])
            if isinstance(before, frozenset) and field.path not in self.variables:
                continue
            if field.path in self.variables or not isinstance(before, list | set | collections.deque):
                field.path.write(env, value)
            elif has_objects(self._kinds[field.name]) or value != before:  # others may hold this list too
                before.clear()
                (before.update if isinstance(before, set) else before.extend)(value)
