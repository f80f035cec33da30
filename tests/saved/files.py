"""The files in `python311`, and what the release that wrote them gave for each."""

import json
import lzma
from pathlib import Path

FOLDER = Path(__file__).parent / "python311"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def unpacked(name, folder):
    """The path of a copy in `folder`, byte for byte as it was saved."""
    (folder / name).write_bytes(lzma.decompress((FOLDER / f"{name}.xz").read_bytes()))
    return folder / name
