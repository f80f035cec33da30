"""Unpickling what can be had of an old file, with a `Missing` in place of each function or class that cannot."""

import contextlib
import importlib.util
import inspect
import io
import pickle
import re
from collections.abc import Callable, Hashable, Iterator
from typing import Any, BinaryIO, NoReturn, TypeGuard

import cloudpickle

from sb3_fa.old_spaces import old_space_class

#: Names this interpreter's bytecode, by the number that CPython raises with each change to it.
BYTECODE = f"bytecode-{importlib.util.MAGIC_NUMBER.hex()}"
# The names by which cloudpickle and dill build a code object, each after its length or a line break.
_CODE_MAKERS = re.compile(rb"(?<=[\x00\x08\x0c\n])(CodeType|_create_code)")
_DEFUSED = "Defused"


class Missing:
    """Stands for something that was saved and cannot be restored. Calling it is a ValueError that asks for a new one.

    :param path: the attribute, and then the keys within it.
    """

    def __init__(self, path: tuple[Hashable, ...], cause: str) -> None:
        self.path, self.cause = path, cause

    def __call__(self, *_args: object, **_kwargs: object) -> NoReturn:
        name, *keys = self.path
        place = str(name) + "".join(f"[{key!r}]" for key in keys)
        new = f"{{{keys[0]!r}: ...}}" if keys and name == "policy_kwargs" else "..."
        raise ValueError(
            f"The saved `{place}` cannot be restored: {self.cause}. "
            f"Give it anew when you load the file, as `custom_objects={{{name!r}: {new}}}`."
        )

    def __repr__(self) -> str:
        return f"Missing({self.path!r}, {self.cause!r})"


def missing_in(*values: object) -> Iterator[Missing]:
    """Each `Missing` that one of the values is, or holds in its dicts."""
    for value in values:
        if isinstance(value, Missing):
            yield value
        elif isinstance(value, dict):
            yield from missing_in(*value.values())


def require(*values: object) -> None:
    """Ask for the first of these values, or the first entry of theirs, that is missing."""
    for missing in missing_in(*values):
        missing()


def unpickled(payload: bytes, name: str, is_native: bool) -> Any:
    """The attribute `name`, which may be `Missing` or a dict with such entries.

    :param is_native: whether the pickle is known to come from a Python with this one's bytecode.
    """
    unpickler = Unpickler(io.BytesIO(payload), is_native)
    try:
        value = unpickler.load()
    except Exception as error:  # unpickling runs any code
        return Missing((name,), unpickler.first_loss or _cause(error))
    return with_missing(value, (name,)) if unpickler.first_loss else value


class Unpickler(pickle.Unpickler):
    """Goes on past what it cannot find, and builds no foreign bytecode, which would crash the process.

    :param is_native: as for `unpickled`. By default, whether the pickle holds `BYTECODE`.
    """

    def __init__(self, file: BinaryIO, is_native: bool | None = None, **kwargs: Any) -> None:
        payload = file.read()
        if not (BYTECODE.encode() in payload if is_native is None else is_native):
            # Renaming, unlike `find_class`, also reaches a pickle within the pickle, such as a jitted function's.
            payload = _CODE_MAKERS.sub(lambda found: _DEFUSED.encode().ljust(len(found[0]), b"_"), payload)
        super().__init__(io.BytesIO(payload), **kwargs)
        #: Why the first thing was lost, if anything was.
        self.first_loss: str | None = None

    def find_class(self, module: str, name: str) -> object:
        module = re.sub(r"^numpy\.core\.", "numpy._core.", module)  # NumPy 1's name, which NumPy 2 warns of
        found = old_space_class(module, name) or self._attempt(super().find_class, module, name)
        if "cloudpickle" in module.split(".") and inspect.isfunction(found):
            return lambda *args: self._attempt(found, *args)
        return found

    def _attempt(self, function: Callable[..., object], *args: object) -> object:
        for lost in filter(_is_lost, args):
            return lost
        try:
            return function(*args)
        except (AttributeError, ImportError) as error:
            self.first_loss = self.first_loss or _cause(error)
            return type("Lost", (_Lost,), {"cause": _cause(error)})


def with_missing(value: object, path: tuple[Hashable, ...]) -> Any:
    """What an `Unpickler` gave, with a `Missing` for each part that depends on something lost."""
    if type(value) is dict:
        return {key: with_missing(item, (*path, key)) for key, item in value.items()}
    causes = []

    class Search(cloudpickle.Pickler):
        def persistent_id(self, part: object) -> str | None:
            if _is_lost(part):
                causes.append(part.cause)
            return "found" if causes else None

    # Not all that can be unpickled can be pickled again.
    with contextlib.suppress(Exception):
        Search(io.BytesIO()).dump(value)
    return Missing(path, causes[0]) if causes else value


class _Lost:
    """Takes the place of a class, a function or their result, while the rest of a pickle is read."""

    cause: str

    def __init__(self, *_args: object, **_kwargs: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _is_lost(value: object) -> TypeGuard[_Lost | type[_Lost]]:
    return issubclass(value if isinstance(value, type) else type(value), _Lost)


def _cause(error: Exception) -> str:
    if _DEFUSED in str(error):
        return "its code was saved by another version of Python"
    if isinstance(error, ModuleNotFoundError):
        return f"it needs the module `{error.name}`, which must be installed or on the path"
    return str(error).rstrip(".")
