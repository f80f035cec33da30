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

DATA_FORMAT = 2
FIELDS = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")
#: The further arrays with a row per step, and what else a data set knows.
EXTRAS = ("episode_starts", "probabilities", "action_masks", "next_action_masks", "has_next")
_NOTES = ("action_names", "categories", "guessed")
_FLAGS = ("terminations", "truncations", "episode_starts", "has_next")

#: A row per step, or for a Dict or Tuple space such rows for each entry.
type Field = ArrayLike | Mapping[str, ArrayLike] | Sequence[Mapping[str, ArrayLike]] | tuple[ArrayLike, ...]


def parts_of(field: object) -> dict[Any, Any]:
    """A field's arrays by key: the entries of a Dict or Tuple observation, or else itself under None."""
    if isinstance(field, np.ndarray):
        return {None: field}
    if isinstance(field, Mapping):
        return dict(field)
    return dict(enumerate(field)) if isinstance(field, tuple) else {None: field}


def flat(field: object) -> np.ndarray:
    """A field's numbers, with a row per step."""
    arrays = [array.reshape(len(array), -1) for array in parts_of(field).values()]
    return np.concatenate(arrays, axis=1) if arrays[1:] else arrays[0]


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
    :param probabilities: the chance that each logged action had.
    :param action_masks: (n, n_actions): True for each action that was allowed.
    :param next_action_masks: the same for the next observations. By default, the next row's.
    :param has_next: False where the next observation is not known, and only fills its place.
    :param observation_space: with the two spaces, a model needs no env to learn from the data.
    :param action_space: see `observation_space`.
    :param action_names: what each action stands for.
    :param categories: what the numbers of an observation's column stand for, by the column's name.
    :param guessed: the spaces, and the columns whose order of names, `from_log` chose for want of being told.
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
        probabilities: ArrayLike | None = None,
        action_masks: ArrayLike | None = None,
        next_action_masks: ArrayLike | None = None,
        has_next: ArrayLike | None = None,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
        action_names: Sequence[object] | None = None,
        categories: Mapping[str, Sequence[object]] | None = None,
        guessed: Sequence[str] = (),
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
        self.observations, self.next_observations = (
            map_parts(_as_coarse_as, *pair)
            for pair in ((self.observations, self.next_observations), (self.next_observations, self.observations))
        )
        self.terminations = check_column("terminations", terminations, length)
        self.truncations = check_column("truncations", truncations, length)
        if episode_starts is None:
            episode_starts = np.concatenate([[True], (self.terminations | self.truncations)[:-1]])
        self.episode_starts = check_column("episode_starts", episode_starts, length)
        self.has_next = None if has_next is None else check_column("has_next", has_next, length)
        self.probabilities = None if probabilities is None else _checked_probabilities(probabilities, length)
        self.action_masks = _checked_masks("action_masks", action_masks, length)
        self.next_action_masks = _checked_masks("next_action_masks", next_action_masks, length)
        if self.action_masks is not None and next_action_masks is None:
            self.next_action_masks = self._masks_ahead(self.action_masks)
        self.observation_space, self.action_space = observation_space, action_space
        self.action_names = None if action_names is None else _plain(action_names)
        self.categories, self.guessed = {key: _plain(names) for key, names in (categories or {}).items()}, list(guessed)

    @property
    def names(self) -> dict[str, list]:
        """The `categories`, and the `action_names` if there are any."""
        return self.categories | ({"action_names": self.action_names} if self.action_names else {})

    def _masks_ahead(self, masks: np.ndarray) -> np.ndarray:
        """The next row's. At an episode's end: those that its last observation had elsewhere, or else all."""
        ahead, rows, next_rows = np.roll(masks, -1, axis=0), flat(self.observations), flat(self.next_observations)
        lasts = np.flatnonzero(np.append(self.episode_starts[1:], True) | self.terminations | self.truncations)
        known = {row.tobytes(): number for number, row in enumerate(rows)}
        for last in lasts:
            number = known.get(next_rows[last].astype(rows.dtype).tobytes())
            ahead[last] = True if number is None else masks[number]
        return ahead

    def replaced(self, rows: np.ndarray | slice = slice(None), **changes: Any) -> Transitions:
        """A data set like this one, with other arguments, and then only some rows."""
        given = {
            name: getattr(self, name) for name in (*FIELDS, *EXTRAS, *_NOTES, "observation_space", "action_space")
        } | changes
        arrays = (name for name in (*FIELDS, *EXTRAS) if given[name] is not None)
        return Transitions(**given | {name: map_parts(lambda array: array[rows], given[name]) for name in arrays})

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return f"<Transitions: {len(self):,} steps, {self.episode_starts.sum():,} episodes begun>"

    @classmethod
    def from_log(
        cls,
        log: Any,
        *,
        episode: str | Sequence[str] = "episode",
        step: str = "step",
        observations: str | Sequence[str] = "observation",
        actions: str | Sequence[str] = "action",
        rewards: str = "reward",
        terminations: str | None = None,
        truncations: str | None = None,
        probabilities: str | None = None,
        action_names: Sequence[object] | None = None,
        categories: Mapping[str, Sequence[object]] | None = None,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
    ) -> Transitions:
        """Read a CSV or Parquet file, or a data frame, with a row per step in any order. The arguments name columns.

        :param episode: tells episodes apart. It may be text, or several columns.
        :param step: counts up by 1 within an episode.
        :param observations: a list gives a vector. One name, of whole numbers or text, gives a `Discrete` state.
        :param terminations: true at an episode's last step. Where that only marks the step limit, it is a truncation.
        :param truncations: true at the step limit. With this, `terminations` are taken as they are.
        :param probabilities: the chance that the logged action had.
        :param action_names: action i is `action_names[i]`. By default, text is in alphabetical order.
        :param categories: likewise for observations, by column.
        """
        from sb3_fa.data.logs import Table, read_log  # pandas is slow to import

        columns: dict[str, Any] = {"episode": episode, "step": step, "observations": observations, "actions": actions}
        columns |= {
            "rewards": rewards,
            "terminations": terminations,
            "truncations": truncations,
            "probabilities": probabilities,
        }
        return cls(**read_log(Table(log), columns, action_names, categories or {}, observation_space, action_space))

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
            for name in (*FIELDS, *EXTRAS)
            for key, array in parts_of(getattr(self, name)).items()
            if array is not None
        }
        header = {
            "format": DATA_FORMAT,
            "notes": {name: getattr(self, name) for name in _NOTES},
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
        given = {name: arrays.get(name) for name in (*FIELDS, *EXTRAS)} | header.get("notes", {})
        return cls(**given, observation_space=observation_space, action_space=action_space)


def _plain(names: Sequence[object]) -> list:
    return [name.item() if isinstance(name, np.generic) else name for name in names]


def _as_coarse_as(array: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Or else no row would join up with the next."""
    is_finer = array.dtype.kind == other.dtype.kind == "f" and array.itemsize > other.itemsize
    return array.astype(other.dtype) if is_finer else array


def _checked_probabilities(probabilities: ArrayLike, length: int) -> np.ndarray:
    array = check_column("probabilities", probabilities, length)
    for row in np.flatnonzero((array <= 0) | (array > 1))[:1]:
        raise ValueError(f"`probabilities` must be in (0, 1], but row {row} is {array[row]}.")
    return array


def _checked_masks(name: str, masks: ArrayLike | None, length: int) -> np.ndarray | None:
    if masks is None:
        return None
    array = check_rows(name, masks, length).astype(bool, copy=False).reshape(length, -1)
    for row in np.flatnonzero(~array.any(axis=1))[:1]:
        raise ValueError(f"`{name}` allows no action in row {row}.")
    return array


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
