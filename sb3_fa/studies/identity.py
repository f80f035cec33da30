"""Digests of settings that are the same in every process, and change whenever the settings do."""

import functools
import hashlib
import inspect
import numbers
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium.envs.registration import EnvSpec, load_env_creator
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_fa.policies.normalizing import observation_normalizer

# Clocks, and generators that each run seeds anew.
_INCIDENTAL = {
    "t_start",
    "_start_time",
    "_np_random",
    "_np_random_seed",
    "_rng",
    "rngs",
    "_seeds",
    "_advance",
    "_writer",
    "_abc_impl",
}


def digest(value: Any) -> str:
    return hashlib.sha256(repr(_described(value, ())).encode()).hexdigest()


def _described(value: Any, path: tuple[int, ...]) -> Any:
    """Plain data. A pickle would not do: that of a function has its line number, and a named one's lacks its code."""
    if value is None or isinstance(value, bool | np.bool_ | str | bytes):
        return repr(value.item() if isinstance(value, np.generic) else value)
    if isinstance(value, numbers.Real):
        return int(value) if float(value).is_integer() else float(value)  # type: ignore[call-overload]
    if isinstance(value, th.Tensor):
        value = value.detach().cpu().numpy()
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()
    if id(value) in path:
        return "itself"
    return _described_parts(value, functools.partial(_described, path=(*path, id(value))))


def _described_parts(value: Any, describe: Any) -> Any:
    if hasattr(value, "_asdict") and not inspect.isclass(value):
        return describe([type(value), value._asdict()])
    if isinstance(value, Mapping):
        return sorted((repr(key), describe(item)) for key, item in value.items() if key not in _INCIDENTAL)
    if isinstance(value, list | tuple | range | np.ndarray):
        return [describe(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(describe(item)) for item in value)
    if isinstance(value, BaseAlgorithm | BasePolicy):
        policy: Any = getattr(value, "policy", value)
        acting = [getattr(value, name, None) for name in ("exploration_rate", "target_policy", "target_deterministic")]
        statistics = getattr(observation_normalizer(value), "obs_rms", None)
        return describe(
            [type(value), repr(policy), getattr(policy, "_arguments", {}), policy.state_dict(), acting, statistics]
        )
    if isinstance(value, types.CodeType):
        return describe([value.co_code, value.co_consts, value.co_names])
    if isinstance(value, functools.partial):
        return describe([value.func, value.args, value.keywords])
    if inspect.ismethod(value):
        return describe([value.__func__, value.__self__])
    if isinstance(value, EnvSpec) and isinstance(value.entry_point, str):
        return describe([vars(value), load_env_creator(value.entry_point)])
    if inspect.ismodule(value):
        source = None if _is_installed(value.__name__) else vars(value).get("__file__")
        return describe([value.__name__, source and Path(source).read_bytes()])
    if inspect.isclass(value) or inspect.isroutine(value):
        return _described_code(value, describe)
    if isinstance(value, property | staticmethod | classmethod):
        return describe(value.fget if isinstance(value, property) else value.__func__)
    if isinstance(value, np.random.Generator):
        return describe(value.bit_generator.state)
    # An address in the text can only make a run look new, never make two look alike.
    return describe([type(value), vars(value)]) if hasattr(value, "__dict__") else repr(value)


def _described_code(value: Any, describe: Any) -> Any:
    """A library's class or function is its name. A user's own is also its code, and what that refers to."""
    name = f"{value.__module__}.{value.__qualname__}"
    is_installed = _is_installed(str(value.__module__))
    if inspect.isclass(value) and not is_installed:
        members = {
            key: item for key, item in vars(value).items() if not key.startswith("__") or inspect.isfunction(item)
        }
        return describe([name, value.__bases__, members])
    if not inspect.isfunction(value):
        return name
    captured = [[cell.cell_contents for cell in value.__closure__ or ()], value.__defaults__, value.__kwdefaults__]
    if is_installed:
        return describe([name, captured])
    used = {key: value.__globals__[key] for key in _names_in(value.__code__) if key in value.__globals__}
    return describe([value.__code__, captured, used])


def _is_installed(module: str) -> bool:
    """Whether it is a library's, and not a file that the user edits."""
    source = getattr(sys.modules.get(module), "__file__", None) or ""
    is_known = module.partition(".")[0] in ("sb3_fa", *sys.stdlib_module_names)
    return module != "__main__" and (is_known or "-packages" in source)


def _names_in(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(c) for c in code.co_consts if isinstance(c, types.CodeType)))
