"""Digests of settings that are the same in every process, and change whenever the settings do."""

import dis
import functools
import hashlib
import inspect
import io
import logging
import numbers
import os
import random
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium.envs.registration import EnvSpec, load_env_creator
from numba.extending import is_jitted
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from sb3_fa.envs.compiled_env import CompiledEnv
from sb3_fa.envs.making import Compiling
from sb3_fa.envs.simulator import Simulator
from sb3_fa.policies.normalizing import observation_normalizer

# Clocks, and generators that each run seeds anew. On another class, such a name may well be a setting.
_INCIDENTAL: dict[type | types.UnionType, set[str]] = {
    gym.Env | gym.Space: {"_np_random", "_np_random_seed"},
    Monitor: {"t_start"},
    CompiledEnv: {"_rng"},
    Simulator: {"rngs"},
    Compiling: {"sources"},
    VecEnv: {"t_start", "_start_time", "_seeds", "_advance", "_writer"},
}
# Seeds and the names of kept runs are made from where a class was in format 1.
_FIRST_MODULES = {
    f"sb3_fa.{now}": f"sb3_fa.algorithms.{first}"
    for first, modules in {
        "control": ("algorithms.sarsa", "algorithms.q_learning", "algorithms.mc_control"),
        "prediction": ("algorithms.td_prediction", "algorithms.mc_prediction"),
        "least_squares": ("algorithms.lstd", "algorithms.lstdq", "algorithms.lspi"),
        "deep.dqn": ("algorithms.dqn", "algorithms.deep_sarsa"),
        "masks": ("training.masks",),
    }.items()
    for now in modules
}
# NumPy draws 128 bits for a generator that was given no seed.
_LARGEST_CHOSEN_SEED = 2**96
# The paths through code or objects that refer to each other can be beyond counting.
_MOST_VISITS = 16
type Generator = np.random.Generator | np.random.RandomState | random.Random


def digest(value: object) -> str:
    return Survey(value).digest


class Survey:
    """One walk over a value and the user's code in it: its digest, and the ways out of it that the walk has met."""

    def __init__(self, value: object) -> None:
        self.has_own_code = False
        #: The libraries' modules.
        self.modules: set[str] = set()
        #: Any of these may name a file or an environment variable.
        self.texts: set[str] = set()
        #: What the user's functions look up, and the modules that they import only when called.
        self.names: set[str] = set()
        self.imports: set[str] = set()
        self.generators: dict[int, Generator] = {}
        self._path: set[int] = set()
        self._visits: dict[int, list[object]] = {}
        self.digest = hashlib.sha256(repr(self._describe(value)).encode()).hexdigest()

    def _describe(self, value: object) -> object:
        """Plain data. A pickle would not do: a lambda's has its line number, and a named function's lacks its code."""
        if isinstance(value, str | PurePath):
            self.texts.add(str(value))
        if value is None or isinstance(value, bool | np.bool_ | str | bytes | slice | PurePath | np.dtype):
            return repr(value.item() if isinstance(value, np.generic) else value)
        if isinstance(value, numbers.Real):
            return int(value) if float(value).is_integer() else float(value)  # type: ignore[call-overload]
        if isinstance(value, th.Tensor):
            value = value.detach().cpu().numpy()
        if isinstance(value, np.ndarray) and value.dtype != object:
            return value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()
        if id(value) in self._path:
            return "itself"
        if inspect.isfunction(value) or not (inspect.isclass(value) or is_installed(type(value).__module__)):
            visits = self._visits.setdefault(id(value), [len(self._visits)])
            if len(visits) > _MOST_VISITS:
                return "again", visits[0]
            visits.append(value)  # which also keeps its id from being reused
        self._path.add(id(value))
        described = self._describe_parts(value)
        self._path.remove(id(value))
        return described

    def _describe_parts(self, value: object) -> object:
        describe = self._describe
        if inspect.isclass(value) or inspect.isfunction(value):
            return self._describe_code(value)
        if inspect.ismodule(value):
            source = None if self._is_installed(value.__name__) else vars(value).get("__file__")
            return [repr(value.__name__), describe(source and Path(source).read_bytes())]
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return describe([type(value), essential(value, value._asdict())])
        if value is os.environ or isinstance(value, logging.Logger | io.IOBase):
            return describe(type(value))
        if isinstance(value, Mapping):
            pairs = sorted(((self._describe_key(key), item) for key, item in value.items()), key=lambda pair: pair[0])
            return [(key, describe(item)) for key, item in pairs]
        if isinstance(value, list | tuple | range | np.ndarray):
            return [describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(describe(item)) for item in value)
        if isinstance(value, BaseAlgorithm | BasePolicy):
            return describe(_acting_parts(value))
        if isinstance(value, types.CodeType):
            return [repr(value.co_code), describe(value.co_consts), [repr(name) for name in value.co_names]]
        if isinstance(value, functools.partial):
            return describe([value.func, value.args, value.keywords])
        if inspect.ismethod(value):
            return describe([value.__func__, value.__self__])
        if isinstance(value, EnvSpec) and isinstance(value.entry_point, str):
            return describe([vars(value), load_env_creator(value.entry_point)])
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self.generators[id(value)] = value
            return describe(_chosen_state(value) or type(value))
        return self._describe_object(value)

    def _describe_object(self, value: Any) -> object:
        describe = self._describe
        if is_jitted(value):
            return describe(value.py_func)
        if isinstance(value, property | functools.cached_property):
            return describe(value.fget if isinstance(value, property) else value.func)
        if inspect.isroutine(value) and hasattr(value, "__wrapped__"):  # a static, class or cached function
            return describe(value.__wrapped__)
        if inspect.isroutine(value) or inspect.isdatadescriptor(value):
            return repr(f"{getattr(value, '__module__', None)}.{getattr(value, '__qualname__', None)}")
        kind = type(value)
        if hasattr(value, "__dict__") and kind.__reduce__ is object.__reduce__:
            slots = [name for name, _ in inspect.getmembers_static(kind, inspect.ismemberdescriptor)]
            held = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
            return describe([kind, essential(value, {**held, **vars(value)})])
        # Its text may hold an address, or leave out the middle of an array. What pickle would keep of it does neither.
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:  # each class refuses in its own way
            return describe(kind)
        return describe([list(part) if isinstance(part, Iterator) else part for part in recipe])

    def _describe_key(self, key: object) -> str:
        return repr(key) if " at 0x" not in repr(key) else repr(self._describe(key))

    def _describe_code(self, value: type | types.FunctionType) -> object:
        """A library's class or function is its name. A user's own is also its code, and what that refers to."""
        name = f"{_FIRST_MODULES.get(value.__module__, value.__module__)}.{value.__qualname__}"
        is_installed = self._is_installed(str(value.__module__))
        if isinstance(value, type):
            members = {key: item for key, item in vars(value).items() if _is_written_member(key, item)}
            return name if is_installed else self._describe([name, value.__bases__, members])
        cells = [cell.cell_contents if cell != types.CellType() else None for cell in value.__closure__ or ()]
        captured = [cells, value.__defaults__, value.__kwdefaults__]
        if is_installed:
            return self._describe([name, captured])
        return self._describe([value.__code__, captured, self._used_by(value)])

    def _used_by(self, function: types.FunctionType) -> dict[str, object]:
        """The globals that a function reads, and what it reads of the user's modules among them."""
        codes = list(_nested(function.__code__))
        names = {name for code in codes for name in code.co_names}
        steps = [step for code in codes for step in dis.get_instructions(code)]
        self.names |= names
        for step in steps:
            if step.opname == "IMPORT_NAME":
                self.imports |= {step.argval, f"{function.__globals__.get('__package__')}.{step.argval}"}
        used = {key: function.__globals__[key] for key in names - {"__file__"} if key in function.__globals__}
        read = names - {step.argval for step in steps if step.opname == "STORE_ATTR"} - {"__dict__", "__file__"}
        waiting, seen = list(used.values()), set()
        for module in waiting:
            if inspect.ismodule(module) and module not in seen and not self._is_installed(module.__name__):
                seen.add(module)
                members = {f"{module.__name__}.{key}": vars(module)[key] for key in read & vars(module).keys()}
                used |= members
                waiting += members.values()
        return used

    def _is_installed(self, module: str) -> bool:
        if is_installed(module):
            self.modules.add(module)
        else:
            self.has_own_code = True
        return module in self.modules


def is_installed(module: str) -> bool:
    """Whether it is a library's, and not a file that the user edits."""
    source = getattr(sys.modules.get(module), "__file__", None) or ""
    is_known = module.partition(".")[0] in ("sb3_fa", *sys.stdlib_module_names)
    return module != "__main__" and (is_known or "-packages" in source)


def essential(owner: object, attributes: Mapping[str, object]) -> dict[str, object]:
    """Those of an object's attributes that a run depends on."""
    incidental = {name for kind, names in _INCIDENTAL.items() if isinstance(owner, kind) for name in names}
    return {name: value for name, value in attributes.items() if name not in incidental}


def _is_written_member(name: str, member: object) -> bool:
    """Python's own entries in a class hold addresses and line numbers."""
    is_pythons = name in ("_abc_impl", "__annotate_func__", "__annotate__")
    return not is_pythons and (not name.startswith("__") or inspect.isfunction(member))


def _acting_parts(agent: Any) -> list[object]:
    policy = getattr(agent, "policy", agent)
    acting = [getattr(agent, name, None) for name in ("exploration_rate", "target_policy", "target_deterministic")]
    statistics = getattr(observation_normalizer(agent), "obs_rms", None)
    return [type(agent), repr(policy), getattr(policy, "_arguments", {}), policy.state_dict(), acting, statistics]


def _chosen_state(generator: Generator) -> Mapping[str, object] | None:
    """None if it may differ in each process."""
    if not isinstance(generator, np.random.Generator):
        return None
    entropy = getattr(generator.bit_generator.seed_seq, "entropy", 0)
    return None if isinstance(entropy, int) and entropy >= _LARGEST_CHOSEN_SEED else generator.bit_generator.state


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)
