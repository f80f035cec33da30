"""Opening a saved model of any algorithm, to act with it."""

import os
import pickle
import zipfile
from pathlib import Path
from typing import Any

from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import ConstantSchedule

from sb3_fa.algorithms.checkpoint import saved_by_us
from sb3_fa.errors import argument_names
from sb3_fa.files import with_default_suffix
from sb3_fa.policies import POLICY_ALIASES
from sb3_fa.policies.base import unpack_policy
from sb3_fa.policies.target import Agent


def load_agent(path: str | os.PathLike, vec_normalize: str | os.PathLike | None = None) -> Agent:
    """The policy in a checkpoint of SB3, sb3-contrib or this package, for use as a `target_policy`.

    Like any pickle, the file must come from a source that you trust.

    :param vec_normalize: the saved `VecNormalize` that it was trained with. By default, the one that the Zoo keeps
        beside the model, if there is one.
    """
    file = Path(with_default_suffix(path, ".zip"))
    if not zipfile.is_zipfile(file):
        raise ValueError(f"{file} is missing or truncated, or is not a checkpoint.")
    data: Any
    parameters: Any
    data, parameters, _ = load_from_zip_file(file, device="cpu")
    if not data or "policy" not in parameters:
        raise ValueError(f"{file} is truncated, or is not a checkpoint.")
    cls = POLICY_ALIASES.get(data["policy_class"], data["policy_class"])
    algorithms, state = saved_by_us(file)
    if {"PredictionAlgorithm", "Evaluator"} & set(algorithms):
        raise ValueError(f"{file} holds an evaluator. Give the model whose policy it evaluates.")
    offered = {**data, "lr_schedule": ConstantSchedule(0.0)}
    names = {"lr_schedule", "use_sde"} & argument_names(cls) & offered.keys()
    arguments = {**{name: offered[name] for name in names}, **data["policy_kwargs"]}
    arguments.update(observation_space=data["observation_space"], action_space=data["action_space"])
    policy = unpack_policy(cls, arguments, parameters["policy"])

    # The Zoo saves ENV_1/ENV.zip and ENV_1/ENV/vecnormalize.pkl.
    for found in file.resolve().parent.glob("*/vecnormalize.pkl"):
        if found.parents[1].name.startswith(f"{found.parent.name}_"):
            vec_normalize = vec_normalize or found
    normalizer = None if vec_normalize is None else pickle.loads(Path(vec_normalize).read_bytes())
    epsilon = state.get("exploration_rate", data.get("exploration_rate", 0.0))
    return Agent(policy, float(epsilon), normalizer, data.get("gamma"))
