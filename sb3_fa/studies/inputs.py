"""What runs depend on beside their settings: software, environment variables, an env's data, and files."""

import contextlib
import contextvars
import functools
import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import joblib
import numpy as np
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_fa.envs.simulated import SimulatedVecEnv
from sb3_fa.jit import source_hash
from sb3_fa.studies.identity import Survey, essential, is_installed

#: A hash of each file's content, by its path. It is None for a file that the run itself writes.
type Files = dict[str, str | None]

_PACKAGE = Path(__file__).parent.parent
# Their envs, policies and algorithms read nothing but their arguments.
_CLOSED = {"ale_py", "gymnasium", "numpy", "sb3_contrib", "sb3_fa", "stable_baselines3", "torch"}
# These open source files to import them, or to show a line of them.
_SOURCE_READERS = {"importlib._bootstrap_external", "linecache", "tokenize", "zipimport", "numba.core.caching"}
_NOT_DATA = ("/dev/", "/proc/", "/sys/", f"{_PACKAGE}{os.sep}", f"{os.path.dirname(os.__file__)}{os.sep}")
_WRITES = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_TRUNC
_ABSENT, _LARGE_FILE = "absent", 2**22
_watched: contextvars.ContextVar[Files | None] = contextvars.ContextVar("watched", default=None)


def is_closed(survey: Survey) -> bool:
    """Whether its settings and the software decide a run, with no code that could look elsewhere."""
    packages = {module.partition(".")[0] for module in survey.modules}
    return not survey.has_own_code and packages <= _CLOSED | sys.stdlib_module_names


def software(survey: Survey) -> dict[str, str]:
    """Our own source, and the release of each library that the settings refer to."""
    found = {"sb3_fa": source_hash()}
    for name in survey.modules | {"gymnasium", "stable_baselines3"}:
        package = name.partition(".")[0]
        if package not in ("sb3_fa", *sys.stdlib_module_names):
            found[package] = str(getattr(sys.modules.get(package), "__version__", None))
            if package not in _CLOSED:
                found[name] = _content(getattr(sys.modules.get(name), "__file__", ""))
    return found


def variables(survey: Survey) -> dict[str, str]:
    """The environment variables that the user's code may read."""
    reads_any = survey.names & {"environ", "getenv"}
    return {name: os.environ[name] for name in survey.texts & os.environ.keys()} if reads_any else {}


def named_files(survey: Survey) -> set[str]:
    """The files that the settings or the code name. No `open` shows one that C code, or an earlier call, has read."""
    paths = set(survey.texts)
    for name in survey.imports:
        with contextlib.suppress(ImportError, ValueError):
            origin = None if is_installed(name) else getattr(importlib.util.find_spec(name), "origin", None)
            paths.add(origin or "")
    return {key for path in paths if os.path.isfile(path) and (key := _key(path))}


def env_data(new_env: Callable[[], GymEnv]) -> list[tuple[int, str, str]]:
    """A hash of each attribute of a new env and its wrappers, wherever its value came from.

    Text and generators are left out, and so is whatever differs between two new envs, such as a clock.
    """
    first, second = (_attributes(new_env()) for _ in range(2))
    return sorted(first & second)


def _attributes(env: GymEnv) -> set[tuple[int, str, str]]:
    base = env.unwrapped if isinstance(env, VecEnv) else env
    if isinstance(base, DummyVecEnv | SimulatedVecEnv):
        base = base.envs[0] if isinstance(base, DummyVecEnv) else base.get_attr("unwrapped", 0)[0]
    layers, hashes = [base], set()
    while (inner := vars(layers[-1]).get("env")) is not None and inner not in layers:
        layers.append(inner)
    for depth, layer in enumerate(layers):
        for name, value in essential(layer, vars(layer)).items():
            if name != "env" and not isinstance(value, str | os.PathLike | gym.Space | np.random.Generator):
                # A NamedTuple's class may have no name to be pickled by, and others can raise anything.
                with contextlib.suppress(Exception):
                    hashes.add((depth, name, joblib.hash(tuple(value) if isinstance(value, tuple) else value)))
    env.close()
    return hashes


def changed(files: Files) -> bool:
    return any(content is not None and content != _content(path) for path, content in files.items())


@contextlib.contextmanager
def watching(named: Iterable[str] = ()) -> Iterator[Files]:
    """The named files, and those that this thread opens, each as it was before it was first read."""
    _listen()
    files: Files = {path: _content(path) for path in named}
    token = _watched.set(files)
    try:
        yield files
    finally:
        _watched.reset(token)


@functools.cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, args: tuple[Any, ...]) -> None:
    if (event != "open" and event != "sqlite3.connect") or (files := _watched.get()) is None:
        return
    if isinstance(args[0], int) or sys._getframe(1).f_globals.get("__name__") in _SOURCE_READERS:
        return
    if (path := _key(os.fsdecode(args[0]))) is None:
        return
    if event == "open" and args[2] & _WRITES:
        files[path] = None
    elif path not in files:
        files[path] = _ABSENT  # hashing it opens it again
        files[path] = _content(path)


def _key(path: str) -> str | None:
    """Relative within the working folder, which may then be moved. None for a file of the system or a library."""
    whole = os.path.abspath(path)
    if whole.startswith(_NOT_DATA) or f"-packages{os.sep}" in whole or path in sys.path or path.startswith("<"):
        return None
    return whole.removeprefix(os.path.join(os.getcwd(), ""))


def _content(path: str) -> str:
    try:
        if not os.path.isfile(path):
            return _ABSENT
        stat = os.stat(path)
        # A small file can change twice within one tick of its clock.
        stamp = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        return _hash(path, stamp) if stat.st_size >= _LARGE_FILE else _hash.__wrapped__(path, stamp)
    except OSError:
        return _ABSENT


@functools.cache
def _hash(path: str, _stamp: tuple[int, ...]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
