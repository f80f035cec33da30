"""Values that are known while translating, where they come from, and the fields of the state."""

import ast
import collections
import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sb3_fa.envs.plain.source import Refusal

SCALARS = bool, int, float, complex, str, type(None), np.number, np.bool_, enum.Enum
#: Those that may change in place. Compiled code holds all but arrays as lists.
CONTAINERS = np.ndarray, list, collections.deque, set, frozenset
_LONGEST_LITERAL = 64
MISSING = object()


@dataclasses.dataclass(frozen=True)
class Path:
    """The way to a value: from the env if `root` is None, by attributes (True) and items (False)."""

    root: Any = dataclasses.field(default=None, compare=False)
    root_id: int = 0
    steps: tuple[tuple[bool, Any], ...] = ()

    @classmethod
    def at(cls, root: object) -> Path:
        return cls(root, id(root))

    def then(self, is_attribute: bool, key: Hashable) -> Path:
        return Path(self.root, self.root_id, (*self.steps, (is_attribute, key)))

    def read(self, env: object, n_steps: int | None = None) -> Any:
        value: Any = env if self.root is None else self.root
        for is_attribute, key in self.steps[:n_steps]:
            value = getattr(value, key) if is_attribute else value[key]
        return value

    def get(self, env: object) -> Any:
        try:
            return self.read(env)
        except AttributeError, LookupError, TypeError:
            return MISSING

    def write(self, env: object, value: object) -> None:
        owner, (is_attribute, key) = self.read(env, -1), self.steps[-1]
        setattr(owner, key, value) if is_attribute else owner.__setitem__(key, value)

    def __str__(self) -> str:
        steps = "".join(f".{key}" if is_attribute else f"[{key!r}]" for is_attribute, key in self.steps)
        return f"self{steps}" if self.root is None else str(self.steps[-1][1])


class Known(NamedTuple):
    """A value that is the same on every step. A method also knows its `owner`."""

    value: Any
    path: Path | None = None
    owner: Any = None


type Value = Known | ast.expr


class Field(NamedTuple):
    name: str
    path: Path
    #: For a constant that compiled code holds in another form: what makes that of it. It is never written back.
    convert: Callable[[Any], object] | None = None

    def read(self, env: object) -> Any:
        value = self.path.read(env)
        return value if self.convert is None else self.convert(value)


def is_literal(value: object) -> bool:
    """Whether it can be written into the code."""
    if isinstance(value, tuple):
        return type(value) is tuple and len(value) <= _LONGEST_LITERAL and all(map(is_literal, value))
    return isinstance(value, SCALARS)


def is_plain_value(known: Known) -> bool:
    """Whether a variable can hold it as well."""
    return known.value is not None and is_literal(known.value)


def is_member(value: object) -> bool:
    """Of an enumeration. One that is also a whole number is only that."""
    return isinstance(value, enum.Enum) and not isinstance(value, int)


def is_data(value: object) -> bool:
    """Whether it holds only numbers and text, so that a field can hold it."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biufUS"
    if isinstance(value, (*CONTAINERS, tuple, range)):
        return all(map(is_data, value))
    return is_literal(value)


def signature_of(value: object) -> object:
    """All that a translation may have relied on."""
    if is_literal(value):
        return type(value), repr(value)
    if isinstance(value, types.FunctionType | types.MethodType):
        cells = [
            Path.at(cell).then(True, "cell_contents").get(None) for cell in getattr(value, "__closure__", None) or ()
        ]
        return (
            getattr(value, "__code__", None),
            getattr(value, "__defaults__", None),
            [*map(repr, filter(is_data, cells))],
        )
    if isinstance(value, collections.deque):
        return collections.deque, value.maxlen
    if isinstance(value, Mapping):
        return tuple(value)
    if isinstance(value, list | tuple) and value and not is_data(value[0]):
        return len(value)
    return value if isinstance(value, type | types.ModuleType | np.dtype) else type(value)


@functools.cache
def record_type(keys: tuple[str, ...]) -> Any:
    """Stands for a dict with these keys, or an object with these attributes."""
    return collections.namedtuple("Record", map(record_name, keys))


def record_name(key: str) -> str:
    return key if key.isidentifier() and key[0] != "_" and not hasattr(tuple, key) else f"k{key.encode().hex()}"


def has_text_keys(value: object) -> bool:
    return isinstance(value, Mapping) and bool(value) and all(isinstance(key, str) for key in value)


def frozen(value: Any) -> Any:
    """A constant as lists and records, to be indexed while the env runs."""
    if is_literal(value) or isinstance(value, np.ndarray):
        return value
    if has_text_keys(value):
        return record_type(tuple(value))(*map(frozen, value.values()))
    if isinstance(value, Mapping) and list(value) == list(range(len(value))):
        return list(map(frozen, value.values()))
    if hasattr(value, "_fields"):
        return frozen(value._asdict())
    if isinstance(value, (*CONTAINERS, tuple, range)):
        return (tuple if isinstance(value, tuple) and len(value) <= _LONGEST_LITERAL else list)(map(frozen, value))
    if dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
        return frozen({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    raise Refusal(
        f"It picks from objects of the type {type(value).__name__} by a value that varies",
        "Keep their numbers in arrays or lists",
    )


def frozen_items(sequence: Any) -> list:
    return [frozen(item) for item in sequence]


def frozen_values(mapping: Any) -> list:
    return frozen_items(mapping.values())
