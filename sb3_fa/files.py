"""Writing files so that a crash never destroys the previous version."""

import contextlib
import io
import os
import shutil
import uuid
from collections.abc import Buffer, Iterator
from pathlib import Path

type Destination = str | os.PathLike | io.Writer[Buffer]


@contextlib.contextmanager
def atomic_write(destination: Destination, default_suffix: str = "") -> Iterator[io.BytesIO | io.BufferedRandom]:
    """A binary file that replaces `destination` only once it is whole. An open file gets a copy."""
    if not isinstance(destination, str | os.PathLike):
        buffer = io.BytesIO()
        yield buffer
        destination.write(buffer.getbuffer())
        return
    path = Path(destination)
    path = (path if path.suffix else path.with_name(path.name + default_suffix)).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    except RuntimeError as error:
        if isinstance(error.__context__, OSError):  # torch hides a full disk behind an error of its own
            raise error.__context__ from None
        raise
    finally:
        partial.unlink(missing_ok=True)


def with_default_suffix(path: str | os.PathLike, suffix: str) -> str:
    """The file to read: the one named if it exists, or else the one that `atomic_write` would have made."""
    name = os.fspath(path)
    return name if os.path.isfile(name) or name.endswith(suffix) else name + suffix


def check_format(source: object, version: int, supported: int) -> None:
    """Refuse a file that a later release wrote."""
    if version > supported:
        raise ValueError(
            f"{source} was saved in a newer format (version {version}) than this sb3_fa reads (up to {supported}). "
            "Upgrade sb3_fa to open it."
        )
