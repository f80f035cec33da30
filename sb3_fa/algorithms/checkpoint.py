"""What a checkpoint holds beside SB3's own entries: a header, and the learner's state as plain arrays."""

import contextlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.save_util import json_to_data

from sb3_fa.files import check_format, with_default_suffix

MODEL_FORMAT = 1
_HEADER, _STATE = "sb3_fa.json", "sb3_fa_state.npz"


def append_state(file: Any, algorithms: list[str], state: dict[str, np.ndarray]) -> None:
    """Add our entries to the archive that SB3 has written. `algorithms` are the saved class and its bases."""
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(_HEADER, json.dumps({"format": MODEL_FORMAT, "algorithms": algorithms}))
        with archive.open(_STATE, "w", force_zip64=True) as entry:
            np.savez(entry, **state)  # type: ignore[arg-type]


@contextlib.contextmanager
def open_checkpoint(
    source: Any, algorithm: str, takes_stock: bool = False
) -> Iterator[tuple[Any, dict[str, np.ndarray]]]:
    """The open file and the learner's state, once the header shows that `algorithm` can load it.

    With `takes_stock`, a file with no header opens too, and its state is empty.
    """
    with contextlib.ExitStack() as stack:
        file = source
        if isinstance(source, str | os.PathLike):
            file = stack.enter_context(open(with_default_suffix(source, ".zip"), "rb"))
        try:
            archive = zipfile.ZipFile(file)
            # In a file that is cut short, `zipfile` finds one of the archives nested in it.
            if (entry := archive.testzip()) or "data" not in archive.namelist():
                raise zipfile.BadZipFile(f"{entry or 'its index'} cannot be read")
        except (zipfile.BadZipFile, EOFError, OSError, RuntimeError, ValueError, zlib.error) as error:
            raise ValueError(f"{source} is truncated or damaged, or is not a checkpoint: {error}.") from error
        with archive:
            state = {}
            if not takes_stock or _HEADER in archive.namelist():
                _check_header(source, archive, algorithm)
                state = dict(np.load(io.BytesIO(archive.read(_STATE))))
        yield file, state


def read_attributes(file: Any) -> dict[str, Any]:
    """A model's attributes as SB3 wrote them, with nothing unpickled."""
    with zipfile.ZipFile(file) as archive:
        return json.loads(archive.read("data"))


def decoded(attributes: dict[str, Any], *names: str) -> list[Any]:
    """Some of those attributes, unpickled. A missing one is None."""
    entries = json_to_data(json.dumps({name: attributes.get(name) for name in names}))
    return [entries.get(name) for name in names]


def saved_by_us(path: Any) -> tuple[list[str], dict[str, np.ndarray]]:
    """The saved class with its bases, and the learner's state. Both are empty for another library's checkpoint."""
    with zipfile.ZipFile(path) as archive:
        if _HEADER not in archive.namelist():
            return [], {}
        algorithms = json.loads(archive.read(_HEADER))["algorithms"]
    with open_checkpoint(path, algorithms[0]) as (_, state):
        return algorithms, state


def _check_header(source: Any, archive: zipfile.ZipFile, algorithm: str) -> None:
    if _HEADER not in archive.namelist():
        raise ValueError(f"{source} was saved by another library's algorithm, such as SB3's, and not by {algorithm}.")
    header = json.loads(archive.read(_HEADER))
    check_format(source, header["format"], MODEL_FORMAT)
    if algorithm not in header["algorithms"]:
        saved = header["algorithms"][0]
        raise ValueError(f"{source} was saved by {saved}, not by {algorithm}. Open it with `{saved}.load`.")


def prefixed(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Undo `prefixed`."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
