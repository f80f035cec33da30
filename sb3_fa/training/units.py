"""Fitting a network to data in any units: its first and last layers take up the change of scale."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch as th
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor

from sb3_fa.policies.network import MlpPolicy

#: The root mean square that the values are given. Plain SGD learns larger ones sooner, until one long input in a small
#: batch throws it off. So the size is this much per sample in a batch, over the longest input, within those limits.
_SIZE_PER_SAMPLE, _LEAST_SIZE, _MOST_SIZE = 32.0, 8.0, 128.0
_MOST_ROWS_READ = 4096


def clear_head(policy: MlpPolicy) -> None:
    """Start at 0 everywhere. A random start would drown values that are small."""
    for parameter in _layers(policy)[-1].parameters():
        th.nn.init.zeros_(parameter)


@contextlib.contextmanager
def working_units(
    policy: MlpPolicy, rows: np.ndarray, size: float, batch_size: int
) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """While entered, the network takes (rows − centre) / spread, and gives values / unit. Yields those three.

    :param size: about how large the values to be learnt are.
    """
    first, last = _layers(policy)[0], _layers(policy)[-1]
    size = max(size, root_mean_square(policy.evaluate(rows[:: len(rows) // _MOST_ROWS_READ + 1])))
    dimensions, columns = _plain_inputs(policy)
    centre, spread, numbers = np.zeros(rows.shape[1]), np.ones(rows.shape[1]), rows[:, dimensions]
    means, deviations = numbers.mean(axis=0), numbers.std(axis=0)
    varies = deviations > 1e-9 * np.abs(means)
    centre[dimensions], spread[dimensions] = means, np.where(varies, deviations, 1.0)
    lengths = np.linalg.norm((numbers - means) / spread[dimensions], axis=1)
    longest = max(float(lengths.max()), 1.0) if len(dimensions) else _SIZE_PER_SAMPLE
    unit = size / min(max(_SIZE_PER_SAMPLE * batch_size / longest, _LEAST_SIZE), _MOST_SIZE) or 1.0
    # Until the head has left 0 the first layer has learnt nothing, and so has no units yet.
    if _has_learnt(last):
        _take_inputs_as(first, columns, means, spread[dimensions])
    _scale_outputs(last, 1 / unit)
    try:
        yield centre, spread, unit
    finally:
        _scale_outputs(last, unit)
        if _has_learnt(last):
            # The weights of a constant are random, and would swamp a later fit in which it varies.
            inverse = np.where(varies, 1 / spread[dimensions], 0.0)
            _take_inputs_as(first, columns, -means * inverse, inverse)


def root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _layers(policy: MlpPolicy) -> list[th.nn.Linear]:
    return [layer for layer in policy.q_net.q_net.modules() if isinstance(layer, th.nn.Linear)]


def _has_learnt(head: th.nn.Linear) -> bool:
    return any(parameter.any() for parameter in head.parameters())


def _plain_inputs(policy: MlpPolicy) -> tuple[np.ndarray, np.ndarray]:
    """The continuous dimensions that reach the first layer as they are, and their places in its input."""
    layout, is_flat = policy.layout, type(policy.q_net.features_extractor) in (FlattenExtractor, CombinedExtractor)
    if not is_flat or policy.code.dtype != np.float32 or any(is_image_space(part.space) for part in layout.parts):
        return np.zeros(0, dtype=int), np.zeros(0, dtype=int)
    # Each dimension is marked by a number of its own, above those of one-hot inputs.
    marks, inputs = np.where(layout.discrete, 0, 2 + np.arange(layout.size)), []
    with _layers(policy)[0].register_forward_pre_hook(lambda _, given: inputs.append(given[0][0].numpy(force=True))):
        policy.outputs(marks[None].astype(np.float32))
    columns = np.flatnonzero(inputs[0] >= 2)
    return inputs[0][columns].astype(int) - 2, columns


def _take_inputs_as(layer: th.nn.Linear, columns: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> None:
    """Make the layer give for (x − centre) / spread in these columns what it gave for x."""
    weight, bias = (parameter.numpy(force=True).astype(np.float64) for parameter in (layer.weight, layer.bias))
    bias += weight[:, columns] @ centre
    weight[:, columns] *= spread
    layer.load_state_dict({"weight": th.from_numpy(weight), "bias": th.from_numpy(bias)})


def _scale_outputs(layer: th.nn.Linear, factor: float) -> None:
    for parameter in layer.parameters():
        parameter.detach().mul_(factor)
