"""What a replay buffer keeps under `VecNormalize`: the numbers that it turns back into those that the model saw.

SB3 keeps the normaliser's own inputs, which miss the work of any wrapper around it, such as moving an image's channels.
"""

import copy
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_fa.data.transitions import map_parts


def original_observations(normalizer: VecNormalize, seen: Any, inputs: Any) -> Any:
    """New arrays for a batch that the model has `seen`, when the normaliser was given `inputs`."""
    if not normalizer.norm_obs:
        return copy.deepcopy(seen)
    if not isinstance(seen, dict):
        _check_shape(seen, inputs)
        return _chosen(seen, inputs, normalizer.normalize_obs(inputs), normalizer.unnormalize_obs(seen))
    keys, originals = normalizer.norm_obs_keys or [], copy.deepcopy(seen)
    for key in keys:
        _check_shape(seen.get(key), inputs[key])
    forwards, backwards = normalizer.normalize_obs(inputs), normalizer.unnormalize_obs(seen)
    return originals | {key: _chosen(seen[key], inputs[key], forwards[key], backwards[key]) for key in keys}


def original_rewards(normalizer: VecNormalize, seen: np.ndarray) -> np.ndarray:
    inputs = normalizer.get_original_reward()
    return _chosen(seen, inputs, normalizer.normalize_reward(inputs), normalizer.unnormalize_reward(seen))


def with_finals(observations: Any, dones: np.ndarray, infos: list[dict[str, Any]]) -> Any:
    """A copy of a batch, with each ended episode's last observation in place of the next one's first."""
    result = map_parts(np.array, observations)
    for env in dones.nonzero()[0]:
        if (final := infos[env].get("terminal_observation")) is not None:
            map_parts(lambda part, last, env=env: part.__setitem__(env, last), result, final)
    return result


def _chosen(seen: np.ndarray, inputs: np.ndarray, forwards: Any, backwards: Any) -> np.ndarray:
    """Each env's input where that accounts for what was seen, since undoing the normaliser rounds and clips."""
    is_explained = (forwards == seen).all(axis=tuple(range(1, seen.ndim)), keepdims=True)
    if inputs.dtype.kind in "iu":
        # A buffer of whole numbers would cut 2.9999 down to 2.
        backwards = np.where(np.isclose(backwards, np.rint(backwards), atol=1e-3), np.rint(backwards), backwards)
    return np.where(is_explained, inputs, backwards)


def _check_shape(seen: np.ndarray | None, inputs: np.ndarray | dict[str, np.ndarray]) -> None:
    if isinstance(inputs, dict) or getattr(seen, "shape", ()) != inputs.shape:
        raise ValueError(
            "A wrapper around `VecNormalize` reshapes the observations that it rescales, so replay cannot rescale "
            "them again. Put `VecNormalize` outside that wrapper, as in VecNormalize(VecFrameStack(env))."
        )
