"""A data set of transitions in time order."""

import json
import os
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_fa.data.plain_spaces import space_from_plain, space_to_plain
from sb3_fa.errors import check_names
from sb3_fa.files import Destination, atomic_write, check_format, with_default_suffix

DATA_FORMAT = 1
FIELDS = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")
_FLAGS = ("terminations", "truncations", "episode_starts")

#: A row per step, or for a Dict or Tuple space such rows for each entry.
type Field = ArrayLike | Mapping[str, ArrayLike] | Sequence[Mapping[str, ArrayLike]] | tuple[ArrayLike, ...]


def parts_of(field: object) -> dict[Any, Any]:
    """A field's arrays by key: the entries of a Dict or Tuple observation, or else itself under None."""
    if isinstance(field, np.ndarray):
        return {None: field}
    if isinstance(field, Mapping):
        return dict(field)
    return dict(enumerate(field)) if isinstance(field, tuple) else {None: field}


def space_parts(space: spaces.Space) -> Any:
    """A space in the shape of a field: the dict or tuple of its entries, or else itself."""
    return getattr(space, "spaces", space)


def map_parts(function: Callable[..., Any], field: Any, *others: Any) -> Any:
    """Apply a function to each array of a field, along with the matching arrays of other such fields."""
    if isinstance(field, np.ndarray):
        return function(field, *others)
    if isinstance(field, Mapping):
        return {key: function(part, *(other[key] for other in others)) for key, part in field.items()}
    return tuple(map(function, field, *others, strict=True)) if isinstance(field, tuple) else function(field, *others)


class Transitions:
    """Arrays with a row per step, in time order. They are checked, and not copied.

    A Dict or Tuple observation is a dict or tuple of such arrays. Where a row's next observation is not the next
    row's observation, and at the last row, the episode counts as truncated.

    :param episode_starts: which rows begin an episode. By default, the first and those after an end.
    :param observation_space: with the two spaces, a model needs no env to learn from the data.
    :param action_space: see `observation_space`.
    """

    def __init__(
        self,
        observations: Field,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_observations: Field,
        terminations: ArrayLike,
        truncations: ArrayLike,
        *,
        episode_starts: ArrayLike | None = None,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
    ) -> None:
        self.observations = check_rows("observations", observations)
        length = len(next(iter(parts_of(self.observations).values())))
        if length == 0:
            raise ValueError("`observations` has no rows.")
        _check_length("observations", self.observations, length)
        self.actions = check_rows("actions", list(actions) if isinstance(actions, tuple) else actions, length)
        self.rewards = check_column("rewards", rewards, length)
        self.next_observations = check_rows("next_observations", next_observations, length)
        if map_parts(np.shape, parts_of(self.next_observations)) != map_parts(np.shape, parts_of(self.observations)):
            raise ValueError(
                f"`next_observations` has the shape {map_parts(np.shape, self.next_observations)}, "
                f"but `observations` has {map_parts(np.shape, self.observations)}."
            )
        self.terminations = check_column("terminations", terminations, length)
        self.truncations = check_column("truncations", truncations, length)
        if episode_starts is None:
            episode_starts = np.concatenate([[True], (self.terminations | self.truncations)[:-1]])
        self.episode_starts = check_column("episode_starts", episode_starts, length)
        self.observation_space, self.action_space = observation_space, action_space

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return f"<Transitions: {len(self):,} steps, {self.episode_starts.sum():,} episodes begun>"

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        *,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
        **columns: str | Sequence[str],
    ) -> Transitions:
        """Read a pandas data frame.

        :param columns: for each field, its column or list of columns, as in `observations=["x", "speed"]`.
            By default, the column with the field's name. A cell may hold a vector.
        """
        check_names("field", columns, FIELDS)
        fields = []
        for field in FIELDS:
            names = columns.get(field, field)
            wanted = [names] if isinstance(names, str) else list(names)
            check_names(f"column for `{field}`:", [name for name in wanted if name not in frame], list(map(str, frame)))
            cells = frame[names if isinstance(names, str) else wanted].to_numpy()
            fields.append(cells.tolist() if cells.dtype == object else cells)
        return cls(*fields, observation_space=observation_space, action_space=action_space)

    def save(self, path: Destination) -> None:
        """Write an `.npz` file with no pickle in it. The old file survives a failure."""
        arrays = {
            name if key is None else f"{name}/{key}": array
            for name in (*FIELDS, "episode_starts")
            for key, array in parts_of(getattr(self, name)).items()
        }
        header = {
            "format": DATA_FORMAT,
            "keys": list(parts_of(self.observations)),
            "is_tuple": isinstance(self.observations, tuple),
            "spaces": [None if s is None else space_to_plain(s) for s in (self.observation_space, self.action_space)],
        }
        with atomic_write(path, default_suffix=".npz") as file:
            np.savez(file, sb3_fa=json.dumps(header), **arrays)

    @classmethod
    def load(cls, path: str | os.PathLike | BinaryIO) -> Transitions:
        """Read what `save` wrote, or any `.npz` file with an array for each of the six fields."""
        try:
            with np.load(with_default_suffix(path, ".npz") if isinstance(path, str | os.PathLike) else path) as file:
                arrays = dict(file)
        except (zipfile.BadZipFile, EOFError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is truncated, or is not an .npz file of plain arrays.") from error
        header = json.loads(arrays["sb3_fa"].item() if "sb3_fa" in arrays else "{}")
        header = {"format": DATA_FORMAT, "keys": [None], "spaces": [None, None]} | header
        check_format(path, header["format"], DATA_FORMAT)
        if header["keys"] != [None]:
            for name in ("observations", "next_observations"):
                parts = {key: arrays[f"{name}/{key}"] for key in header["keys"]}
                arrays[name] = tuple(parts.values()) if header["is_tuple"] else parts
        for name in FIELDS:
            if name not in arrays:
                raise ValueError(f"{path} has no array `{name}`. It has: {', '.join(arrays)}.")
        observation_space, action_space = (plain and space_from_plain(plain) for plain in header["spaces"])
        return cls(
            *(arrays[name] for name in FIELDS),
            episode_starts=arrays.get("episode_starts"),
            observation_space=observation_space,
            action_space=action_space,
        )


def check_rows(name: str, field: Field, length: int | None = None) -> Any:
    """A field as arrays of finite numbers, which have `length` rows if that is given."""
    if isinstance(field, list) and field and isinstance(field[0], Mapping):
        field = {key: [row[key] for row in field] for key in field[0]}
    arrays = map_parts(lambda part: _finite_array(name, part), field)
    return arrays if length is None else _check_length(name, arrays, length)


def _finite_array(name: str, rows: Any) -> np.ndarray:
    try:
        array = np.asarray(rows)
    except ValueError as error:
        row = next((i for i, cell in enumerate(rows) if np.shape(cell) != np.shape(rows[0])), 0)
        raise ValueError(f"`{name}` has another shape in row {row} than in row 0.") from error
    if array.ndim == 0:
        raise ValueError(f"`{name}` must have a row per step, but is {rows!r}.")
    if array.dtype.kind not in "biuf":
        for row, cell in enumerate(rows):
            if np.asarray(cell.tolist() if isinstance(cell, np.ndarray) else cell).dtype.kind not in "biuf":
                raise ValueError(f"`{name}` must hold numbers, but row {row} is {cell!r}.")
        return _finite_array(name, array.tolist())
    if array.size and not np.isfinite([array.min(), array.max()]).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise ValueError(f"`{name}` must not be NaN or infinite, but row {row} is {array[row]}.")
    return array


def _check_length[Arrays](name: str, field: Arrays, length: int) -> Arrays:
    for array in parts_of(field).values():
        if len(array) != length:
            raise ValueError(
                f"`{name}` has {len(array)} rows, but `observations` has {length}: "
                f"they part at row {min(len(array), length)}."
            )
    return field


def check_column(name: str, field: ArrayLike, length: int) -> np.ndarray:
    """A field with one finite number, or one flag, in each row."""
    array = _check_length(name, _finite_array(name, field), length)
    if array.size != length:
        raise ValueError(f"`{name}` must have one number in each row, but row 0 is {array[0]}.")
    array = array.reshape(length)
    if name in _FLAGS and array.dtype != bool:
        for row in np.flatnonzero((array != 0) & (array != 1))[:1]:
            raise ValueError(f"`{name}` must be true or false, but row {row} is {array[row]}.")
        return array.astype(bool)
    return array
