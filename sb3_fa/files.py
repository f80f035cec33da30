"""Writing files so that a crash never destroys the previous version."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def atomic_write(destination: Any, default_suffix: str = "") -> Iterator[Any]:
    """A binary file that replaces `destination` only once it is whole. An open file is passed through."""
    if not isinstance(destination, str | os.PathLike):
        yield destination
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
    finally:
        partial.unlink(missing_ok=True)


def check_format(source: Any, version: int, supported: int) -> None:
    """Refuse a file that a later release wrote."""
    if version > supported:
        raise ValueError(
            f"{source} was saved in a newer format (version {version}) than this sb3_fa reads (up to {supported}). "
            "Upgrade sb3_fa to open it."
        )
