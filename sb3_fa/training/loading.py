"""Opening a saved model of any algorithm, to act with it."""

import contextlib
import io
import os
import pickle
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch as th
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.common.vec_env import VecNormalize

from sb3_fa.data.transitions import parts_of
from sb3_fa.files import with_default_suffix
from sb3_fa.pickles import Missing, unpickled
from sb3_fa.policies import POLICY_ALIASES, ValuePolicy
from sb3_fa.policies.foreign import rebuilt
from sb3_fa.policies.normalizing import TRACES, picklable, seems_normalized
from sb3_fa.policies.target import Agent
from sb3_fa.training.checkpoint import ESSENTIALS, Checkpoint, open_checkpoint


def load_agent(
    path: str | os.PathLike,
    vec_normalize: str | os.PathLike | Literal[False] | None = None,
    custom_objects: dict[str, Any] | None = None,
) -> Agent:
    """The policy in a checkpoint of SB3, sb3-contrib or this package, for use as a `target_policy`.

    Like any pickle, the file must come from a source that you trust.

    :param vec_normalize: the saved `VecNormalize` that it was trained with, or False for none. By default, the one in
        the checkpoint, or where `CheckpointCallback` or the Zoo keeps it.
    :param custom_objects: replace saved attributes, as in SB3's `load`.
    """
    file = Path(with_default_suffix(path, ".zip"))
    if not file.is_file():
        raise ValueError(f"{file} is missing.")
    with open_checkpoint(file) as checkpoint:
        if is_evaluator(checkpoint):
            raise ValueError(f"{file} holds an evaluator. Give the model whose policy it evaluates.")
        if not (weights := checkpoint.read("policy.pth")):
            raise ValueError(f"{file} holds no policy, so it is not a checkpoint of SB3's kind.")
        saved = checkpoint.objects(custom_objects, {*ESSENTIALS, *TRACES, "use_sde", "exploration_rate", "gamma"})
        if vec_normalize is None:
            normalizer = _own_normalizer(file, checkpoint, saved)
        else:
            normalizer = _read_normalizer(Path(vec_normalize)) if vec_normalize else None

    cls = POLICY_ALIASES.get(saved["policy_class"], saved["policy_class"])
    arguments = {name: saved[name] for name in ("observation_space", "action_space")}
    if not issubclass(cls, ValuePolicy):
        arguments.update(lr_schedule=ConstantSchedule(0.0), use_sde=saved.get("use_sde", False))
    state = th.load(io.BytesIO(weights), map_location="cpu", weights_only=True)
    policy = rebuilt(cls, {**arguments, **saved["policy_kwargs"]}, state)
    epsilon = checkpoint.state.get("exploration_rate", saved.get("exploration_rate", 0.0))
    # Only from SB3's off-policy algorithms is a file with no trace of the wrapper still in doubt.
    is_sure = vec_normalize is None and (checkpoint.keeps_normalizer or "learning_starts" not in saved)
    return Agent(policy, float(epsilon), normalizer, saved.get("gamma"), sees_raw=is_sure and normalizer is None)


def is_evaluator(checkpoint: Checkpoint) -> bool:
    return not {"PredictionAlgorithm", "Evaluator", "FQE"}.isdisjoint(checkpoint.header.get("algorithms", ()))


def _own_normalizer(file: Path, checkpoint: Checkpoint, saved: dict[str, Any]) -> VecNormalize | None:
    if checkpoint.keeps_normalizer:
        return _checked(checkpoint.normalizer(), file)
    for found in filter(Path.is_file, _kept_for(file)):
        return _read_normalizer(found)
    # Nothing ties these names to the model. They count if they saw its last step, or if it is alone and needs them.
    is_needed = seems_normalized(saved, lambda: _optimizer_state(checkpoint))
    is_alone = all(other == file for other in file.parent.glob("*.zip"))
    for found in filter(Path.is_file, map(file.with_name, ("vecnormalize.pkl", "vec_normalize.pkl"))):
        normalizer = unpickled(found.read_bytes(), "vec_normalize", is_native=False)
        if (is_needed and is_alone) or _saw_last_step(normalizer, saved.get("_last_obs")):
            return _checked(normalizer, found)
    if is_needed:
        raise ValueError(
            f"{file} learnt through `VecNormalize`, and its statistics were not found. Give their file as "
            "`vec_normalize`; or give False, if it rescaled only rewards or your env rescales observations as it did."
        )
    return None


def _optimizer_state(checkpoint: Checkpoint) -> Any:
    payload = checkpoint.read("policy.optimizer.pth") or checkpoint.read("actor.optimizer.pth")
    # Older ones may hold NumPy's numbers, which torch refuses.
    with contextlib.suppress(pickle.UnpicklingError):
        return payload and th.load(io.BytesIO(payload), map_location="cpu", weights_only=True)


def _kept_for(file: Path) -> Iterator[Path]:
    """Where `CheckpointCallback` and the Zoo keep the statistics of this very model."""
    if name := re.fullmatch(r"(.*)_(\d+_steps)", file.stem):
        yield file.with_name(f"{name[1]}_vecnormalize_{name[2]}.pkl")
    # The Zoo saves ENV_1/ENV.zip and ENV_1/ENV/vecnormalize.pkl.
    for found in file.resolve().parent.glob("*/vecnormalize.pkl"):
        if found.parents[1].name.startswith(f"{found.parent.name}_") or found.parent.name == file.stem:
            yield found


def _saw_last_step(normalizer: object, last_observations: object) -> bool:
    if not isinstance(normalizer, VecNormalize) or vars(normalizer).get("old_obs") is None or last_observations is None:
        return False
    shown, last = parts_of(normalizer.normalize_obs(normalizer.old_obs)), parts_of(last_observations)
    # In a stack of frames, the newest comes last.
    return all(key in last and np.array_equal(part, last[key][..., -part.shape[-1] :]) for key, part in shown.items())


def _read_normalizer(file: Path) -> VecNormalize | None:
    return _checked(unpickled(file.read_bytes(), "vec_normalize", is_native=False), file)


def _checked(normalizer: object, file: Path) -> VecNormalize | None:
    if not isinstance(normalizer, VecNormalize | None):
        cause = normalizer.cause if isinstance(normalizer, Missing) else f"it is a {type(normalizer).__name__}"
        raise ValueError(f"The `VecNormalize` in {file} cannot be read: {cause}.")
    return picklable(normalizer)
