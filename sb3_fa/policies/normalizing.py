"""Showing an agent observations through the `VecNormalize` that it learnt with."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import OptimizerStateDict
from stable_baselines3.common.vec_env import VecNormalize

from sb3_fa.pickles import require

#: The attributes of a model that `seems_normalized` reads.
TRACES = ("_normalized_keys", "_last_obs", "_last_original_obs", "learning_starts", "observation_space")

#: The steps since each episode began, where they are known.
type Ages = np.ndarray | None


def observation_normalizer(source: object) -> VecNormalize | None:
    """The `VecNormalize` that rescales the observations of a model or an `Agent`, or None."""
    if isinstance(source, BaseAlgorithm):
        normalizer = source.get_vec_normalize_env() or vars(source).get("_saved_normalizer")
    else:
        normalizer = getattr(source, "normalizer", None) if isinstance(source, tuple) else None
    require(normalizer)
    return normalizer if normalizer is not None and normalizer.norm_obs else None


def picklable[T](normalizer: T) -> T:
    """SB3 cannot pickle a `VecNormalize` that was itself unpickled, until these attributes are back."""
    if isinstance(normalizer, VecNormalize) and normalizer.venv is None:
        vars(normalizer).update(class_attributes={}, returns=None)
    return normalizer


def converted[T](observations: T, shown_by: VecNormalize | None, wanted: VecNormalize | None, ages: Ages) -> T:
    """A batch that came through one `VecNormalize`, as it would have come through another. None is no such wrapper."""
    if shown_by is wanted:
        return observations
    if shown_by is not None:
        observations = _by_frame(shown_by, shown_by.unnormalize_obs, observations, ages)
    return observations if wanted is None else _by_frame(wanted, wanted.normalize_obs, observations, ages)


def _by_frame(normalizer: VecNormalize, rescale: Callable[..., Any], observations: Any, ages: Ages) -> Any:
    """The statistics are those of one frame, if a `VecFrameStack` came after them."""
    if not isinstance(normalizer.obs_rms, dict):
        frames, axis = _frames(normalizer.obs_rms.mean.shape, observations)
        return _stacked(rescale(frames), axis, _is_blank(frames), ages) if axis else rescale(observations)
    parts = {key: _frames(rms.mean.shape, observations[key]) for key, rms in normalizer.obs_rms.items()}
    rescaled = rescale({key: frames for key, (frames, _) in parts.items()})
    # One entry may well be 0, so a frame is padding only where all the entries say so.
    is_blank = functools.reduce(np.logical_and, (_is_blank(frames) for frames, _ in parts.values()))
    return {**observations, **{key: _stacked(rescaled[key], axis, is_blank, ages) for key, (_, axis) in parts.items()}}


def _frames(shape: tuple[int, ...], batch: np.ndarray) -> tuple[np.ndarray, int]:
    """The frames, oldest first, as (n_frames, batch, *shape), and the axis of `batch` that they lay along."""
    if batch.shape[1:] == shape:
        return batch[None], 0
    for axis in (len(shape), 1) if len(shape) == batch.ndim - 1 > 0 else ():
        n_frames, rest = divmod(batch.shape[axis], shape[axis - 1])
        if not rest and (frames := np.stack(np.split(batch, n_frames, axis))).shape[2:] == shape:
            return frames, axis
    raise ValueError(f"The `VecNormalize` is for observations of shape {shape}, or stacks, not {batch.shape[1:]}.")


def _is_blank(frames: np.ndarray) -> np.ndarray:
    return ~frames.reshape(*frames.shape[:2], -1).any(axis=2)


def _stacked(frames: np.ndarray, axis: int, is_blank: np.ndarray, ages: Ages) -> np.ndarray:
    """Zeros stand for the frames before an episode began, and stay zeros."""
    steps_ago = np.arange(len(frames))[::-1, None]
    frames[np.logical_and.accumulate(is_blank) & (steps_ago > (0 if ages is None else ages))] = 0
    return np.concatenate(frames, axis)


def seems_normalized(attributes: Mapping[str, Any], optimizer_state: Callable[[], OptimizerStateDict | None]) -> bool:
    """Whether a model with these attributes learnt on rescaled observations. SB3 saves only traces of that.

    :param optimizer_state: gives the `state_dict` of the optimiser of the network that acts, if there is one.
    """
    if "_normalized_keys" in attributes:
        return bool(attributes["_normalized_keys"])
    shown, raw, space = (attributes.get(name) for name in ("_last_obs", "_last_original_obs", "observation_space"))
    if shown is None or raw is None:
        return False
    # An off-policy model keeps `_last_original_obs` with or without the wrapper. Any other keeps it only with it.
    is_wrapped = "learning_starts" not in attributes
    if isinstance(space, spaces.Dict):
        return any(_seems_rescaled(part, shown[key], raw.get(key), is_wrapped) for key, part in space.items())
    if _seems_rescaled(space, shown, raw, is_wrapped):
        return True
    if is_wrapped or not isinstance(space, spaces.Box):
        return False
    return shown.ndim == 2 and _learnt_beyond(space, optimizer_state())


def _learnt_beyond(space: spaces.Box, optimizer_state: OptimizerStateDict | None) -> bool:
    """Whether the first layer's inputs had a mean square of about 1, where the space's bounds rule that out.

    A weight's gradient is its input times its bias's gradient, and Adam keeps the mean square of both.
    """
    state = optimizer_state["state"] if optimizer_state else {}
    weights, biases = (state.get(place, {}).get("exp_avg_sq") for place in (0, 1))
    if weights is None or biases is None or weights.shape != (*biases.shape, *space.shape) or not biases.any():
        return False
    sizes = np.sqrt((weights.sum(dim=0) / biases.sum()).numpy(force=True))
    # The margins allow for gradients that cancel, and for envs that overstep their bounds.
    is_beyond = sizes / 1.5 > np.maximum(np.abs(space.low), np.abs(space.high))
    return bool(is_beyond.any() and np.all((sizes > 0.3) & (sizes < 5)))


def _seems_rescaled(space: spaces.Space | None, shown: np.ndarray, raw: np.ndarray, is_wrapped: bool) -> bool:
    if not (isinstance(space, spaces.Box) and shown.dtype.kind == "f") or np.array_equal(shown, raw):
        return False
    if is_wrapped or np.shape(raw) != shown.shape or raw.dtype != shown.dtype:
        return True

    def is_outside(batch: np.ndarray) -> bool:
        return bool((((batch < space.low) | (batch > space.high)) & (batch != 0)).any())

    return is_outside(shown) and not is_outside(raw)
