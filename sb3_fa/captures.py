"""What a user's compiled functions read beside their arguments. Numba builds all of that into the machine code."""

import dis
import functools
import hashlib
import inspect
from collections.abc import Callable, Iterable
from types import CellType, CodeType

import numpy as np
from numba.extending import is_jitted

_LIBRARIES = {__package__, "math", "numba", "numpy"}
# Numba reads a larger array, or a strided one, where it lies.
_MOST_COPIED_BYTES = 10**6


def is_users(value: object) -> bool:
    """Whether a module, class or function is not a library's."""
    module = value.__name__ if inspect.ismodule(value) else str(value.__module__)
    return module.partition(".")[0] not in _LIBRARIES


class Captures:
    """The globals, closure variables and defaults of these classes' methods, and of all that those call."""

    def __init__(self, classes: Iterable[type]) -> None:
        #: A digest of what each function reads itself. Callees come before their callers.
        self.digests: dict[Callable[..., object], str] = {}
        self._bindings: list[tuple[Callable[[], object], object]] = []
        self._contents: list[tuple[np.ndarray, bytes]] = []
        self._entered: set[object] = set()
        for cls in classes:
            self._described(cls, ())

    def are_current(self) -> bool:
        """Quick enough for every step."""
        for read, value in self._bindings:
            if read() is not value:
                return False
        return not self._contents or all(array.tobytes() == contents for array, contents in self._contents)

    def _read(self, read: Callable[[], object], names: Iterable[str]) -> object:
        self._bindings.append((read, value := read()))
        return self._described(value, names)

    def _described(self, value: object, names: Iterable[str]) -> object:
        """`names` are the attributes that may be read from a module."""
        if isinstance(value, np.ndarray):
            if value.nbytes > _MOST_COPIED_BYTES or not value.flags.forc:
                return value.__array_interface__
            self._contents.append((value, contents := value.tobytes()))
            return value.dtype, value.shape, hashlib.sha256(contents).hexdigest()
        if isinstance(value, tuple):
            return [self._described(part, names) for part in (type(value), *value)]
        if inspect.ismodule(value) and is_users(value):
            found = [name for name in names if name in vars(value)]
            # Modules may import each other, so no name is followed twice on one path.
            return [self._read(functools.partial(vars(value).get, n), [m for m in names if m != n]) for n in found]
        is_code = is_jitted(value) or inspect.isfunction(value) or (inspect.isclass(value) and issubclass(value, tuple))
        if is_code and callable(value) and is_users(value) and value not in self._entered:
            self._entered.add(value)
            self._enter(value)
        return repr(value), is_code and id(value)

    def _enter(self, code: Callable[..., object]) -> None:
        if inspect.isclass(code):
            for name, member in vars(code).items():
                if inspect.isfunction(member) and not name.startswith("_"):
                    self._described(member, ())
            return
        function = getattr(code, "py_func", code)
        global_names, names = _names_in(function.__code__)
        readers = [functools.partial(function.__globals__.get, name) for name in global_names]
        readers += [functools.partial(_contents_of, cell) for cell in function.__closure__ or ()]
        # A notebook's autoreload replaces a function's code in place.
        readers += [functools.partial(getattr, function, "__code__")]
        described = [self._read(read, names) for read in readers], self._described(function.__defaults__, names)
        self.digests[code] = hashlib.sha256(repr(described).encode()).hexdigest()


def _contents_of(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


@functools.cache
def _names_in(code: CodeType) -> tuple[list[str], list[str]]:
    """The globals that it loads, and all its names, attributes too."""
    codes = [code]
    for each in codes:
        codes += filter(inspect.iscode, each.co_consts)
    loaded = {step.argval for each in codes for step in dis.get_instructions(each) if step.opname == "LOAD_GLOBAL"}
    return sorted(loaded), sorted({name for each in codes for name in each.co_names})
