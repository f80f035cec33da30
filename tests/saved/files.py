"""The compressed files, and what the releases that wrote them gave for each."""

import json
import lzma
from pathlib import Path

FOLDER = Path(__file__).parent / "python311"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def unpacked(name, destination, folder=FOLDER):
    """The path of a copy in `destination`, byte for byte as it was saved."""
    (destination / name).write_bytes(lzma.decompress((folder / f"{name}.xz").read_bytes()))
    return destination / name
