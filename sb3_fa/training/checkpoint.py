"""What a checkpoint holds beside SB3's own entries, and reading all of it with care."""

import base64
import contextlib
import io
import json
import os
import platform
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

import cloudpickle
import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_fa.files import check_format, with_default_suffix
from sb3_fa.pickles import BYTECODE, missing_in, require, unpickled
from sb3_fa.policies import POLICY_ALIASES, ValuePolicy
from sb3_fa.policies.normalizing import picklable

MODEL_FORMAT = 2
_HEADER, _STATE, _NORMALIZER = "sb3_fa.json", "sb3_fa_state.npz", "sb3_fa_vecnormalize.pkl"
#: What a checkpoint may hold in `policy_kwargs` beside the user's, so that its policy can be built alone.
_ADDED_ON_SAVING = ("streaming", "action_bins")
#: No policy can be built without these attributes.
ESSENTIALS = ("observation_space", "action_space", "policy_class", "policy_kwargs")


def append_state(
    file: IO[bytes], algorithms: list[str], state: dict[str, np.ndarray], normalizer: VecNormalize | None
) -> None:
    """Add our entries to the archive that SB3 has written. `algorithms` are the saved class and its bases."""
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(_HEADER, json.dumps({"format": MODEL_FORMAT, "algorithms": algorithms, "code": BYTECODE}))
        with archive.open(_STATE, "w", force_zip64=True) as entry:
            np.savez(entry, **state)  # type: ignore[arg-type]
        if normalizer is not None:
            archive.writestr(_NORMALIZER, cloudpickle.dumps(picklable(normalizer)))


class Checkpoint:
    """An open checkpoint of any library, which has passed its checksums."""

    def __init__(self, source: Any, file: Any) -> None:
        self.file, self._archive = file, _sound_archive(source, file)
        #: Empty for another library's checkpoint, as is `state`.
        self.header: dict[str, Any] = json.loads(self.read(_HEADER) or "{}")
        check_format(source, self.header.get("format", 0), MODEL_FORMAT)
        self.state: dict[str, np.ndarray] = dict(np.load(io.BytesIO(self.read(_STATE)))) if self.header else {}
        #: The model's attributes as SB3 wrote them, with nothing unpickled.
        self.attributes: dict[str, Any] = json.loads(self.read("data"))
        self._is_native = self._has_native_code()

    def read(self, entry: str) -> bytes:
        """Empty if there is no such entry."""
        return self._archive.read(entry) if entry in self._archive.namelist() else b""

    def _has_native_code(self) -> bool:
        """Only a file that says so counts. Bytecode is fixed from a version's first final release on."""
        if "code" in self.header:
            return self.header["code"] == BYTECODE
        theirs = re.search(r"Python: (\d+\.\d+)\.\d+\s", self.read("system_info.txt").decode(errors="replace"))
        ours = re.fullmatch(r"(\d+\.\d+)\.\d+", platform.python_version())
        return bool(theirs and ours and theirs[1] == ours[1])

    def decoded(self, name: str) -> Any:
        """An attribute, with a `Missing` for what cannot be restored. None if there is none."""
        saved = self.attributes.get(name)
        if isinstance(saved, dict) and ":serialized:" in saved:
            return unpickled(base64.b64decode(saved[":serialized:"]), name, self._is_native)
        return saved

    def objects(self, replacements: dict[str, Any] | None, names: Iterable[str] | None = None) -> dict[str, Any]:
        """The attributes, by default all. Given to SB3 as `custom_objects`, they leave it nothing to unpickle."""
        given = dict(replacements or {})
        wanted = self.attributes.keys() & (self.attributes if names is None else names)
        objects = {name: given[name] if name in given else self.decoded(name) for name in wanted}
        if "policy_kwargs" in given and self.lacks("policy_kwargs"):
            saved = self.decoded("policy_kwargs")
            objects["policy_kwargs"] = {**(saved if isinstance(saved, dict) else {}), **given["policy_kwargs"]}
        require(*map(objects.get, ESSENTIALS))
        return objects

    def lacks(self, name: str) -> bool:
        """Whether some of an attribute cannot be restored."""
        return any(missing_in(self.decoded(name)))

    def objects_for_load(self, custom_objects: dict[str, Any] | None, kwargs: dict[str, Any]) -> dict[str, Any]:
        """`objects`. SB3 compares the `policy_kwargs` in `kwargs` with the saved ones, so new parts are taken out."""
        if "policy_kwargs" in kwargs and self.lacks("policy_kwargs"):
            custom_objects = {**(custom_objects or {}), "policy_kwargs": kwargs.pop("policy_kwargs")}
        objects = self.objects(custom_objects)
        if self.header.get("format") == 1:
            added = _migrated_policy_kwargs(objects)
            for settings in (objects, kwargs) if added else ():
                if settings.get("policy_kwargs") is not None:
                    settings["policy_kwargs"] = settings["policy_kwargs"] | added
        elif kwargs.get("policy_kwargs") is not None:
            saved = objects["policy_kwargs"]
            kwargs["policy_kwargs"] = {key: saved[key] for key in _ADDED_ON_SAVING if key in saved} | kwargs[
                "policy_kwargs"
            ]
        return objects

    @property
    def keeps_normalizer(self) -> bool:
        """Whether `normalizer` is sure to know, as it is from format 2 on."""
        return self.header.get("format", 0) >= 2

    def normalizer(self) -> Any:
        """The `VecNormalize` that the model saw its observations through, or None."""
        payload = self.read(_NORMALIZER)
        return picklable(unpickled(payload, "vec_normalize", self._is_native)) if payload else None


@contextlib.contextmanager
def open_checkpoint(source: Any, algorithm: str | None = None, takes_stock: bool = True) -> Iterator[Checkpoint]:
    """The checkpoint at a path or in an open file, once its header shows that `algorithm` can load it."""
    with contextlib.ExitStack() as stack:
        file = source
        if isinstance(source, str | os.PathLike):
            file = stack.enter_context(open(with_default_suffix(source, ".zip"), "rb"))
        checkpoint = Checkpoint(source, file)
        saved = checkpoint.header.get("algorithms")
        if not (saved or takes_stock):
            raise ValueError(
                f"{source} was saved by another library's algorithm, such as SB3's, and not by {algorithm}."
            )
        if saved and algorithm and algorithm not in saved:
            raise ValueError(f"{source} was saved by {saved[0]}, not by {algorithm}. Open it with `{saved[0]}.load`.")
        yield checkpoint


def _migrated_policy_kwargs(objects: dict[str, Any]) -> dict[str, Any]:
    policy_class = POLICY_ALIASES.get(objects["policy_class"], objects["policy_class"])
    if not (isinstance(policy_class, type) and issubclass(policy_class, ValuePolicy)):
        return {}
    spaces = {name: objects[name] for name in ("observation_space", "action_space")}
    return policy_class.migrated_arguments(objects["policy_kwargs"] | spaces)


def _sound_archive(source: object, file: IO[bytes]) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(file)
        # In a file that is cut short, `zipfile` finds one of the archives nested in it.
        if "data" not in archive.namelist():
            raise zipfile.BadZipFile("its index cannot be read")
        for entry in archive.infolist():
            # No checksum covers the index. A wrong size there misleads torch, and a "comment" hides later entries.
            with archive.open(entry) as contents:
                size = sum(map(len, iter(lambda: contents.read(2**20), b"")))
            if size != entry.file_size or entry.comment:
                raise zipfile.BadZipFile(f"{entry.filename} cannot be read")
    except (zipfile.BadZipFile, EOFError, OSError, RuntimeError, ValueError, zlib.error) as error:
        raise ValueError(f"{source} is truncated or damaged, or is not a checkpoint: {error}.") from error
    return archive


def prefixed(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Undo `prefixed`."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
