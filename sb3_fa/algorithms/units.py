"""Fitting a network to data in any units: its first and last layers take up the change of scale."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor

#: The root mean square that the values are given. Plain SGD learns larger ones sooner, until one long input in a small
#: batch throws it off. So the size is this much per sample in a batch, over the longest input, within those limits.
_SIZE_PER_SAMPLE, _LEAST_SIZE, _MOST_SIZE = 32.0, 8.0, 128.0
_MOST_ROWS_READ = 4096


def clear_head(policy: Any) -> None:
    """Start at 0 everywhere. A random start would drown values that are small."""
    for parameter in _layers(policy)[-1].parameters():
        th.nn.init.zeros_(parameter)


@contextlib.contextmanager
def working_units(
    policy: Any, rows: np.ndarray, size: float, batch_size: int
) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """While entered, the network takes (rows − centre) / spread, and gives values / unit. Yields those three.

    :param size: about how large the values to be learnt are.
    """
    first, last = _layers(policy)[0], _layers(policy)[-1]
    is_new = not any(parameter.any() for parameter in last.parameters())
    size = max(size, root_mean_square(policy.evaluate(rows[:: len(rows) // _MOST_ROWS_READ + 1])))
    centre, spread, longest = np.zeros(rows.shape[1]), np.ones(rows.shape[1]), _SIZE_PER_SAMPLE
    if scales_inputs := _takes_rows_as_they_are(policy):
        centre, spread = rows.mean(axis=0), rows.std(axis=0)
        # What never varies is constant to the network, and its weights should stay small.
        spread = np.where(spread > 1e-9 * np.abs(centre), spread, np.maximum(np.abs(centre), 1.0))
        longest = max(float(np.linalg.norm((rows - centre) / spread, axis=1).max()), 1.0)
        if not is_new:
            _take_inputs_as(first, centre, spread)
    unit = size / min(max(_SIZE_PER_SAMPLE * batch_size / longest, _LEAST_SIZE), _MOST_SIZE) or 1.0
    _scale_outputs(last, 1 / unit)
    try:
        yield centre, spread, unit
    finally:
        _scale_outputs(last, unit)
        if scales_inputs:
            _take_inputs_as(first, -centre / spread, 1 / spread)


def root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _layers(policy: Any) -> list[Any]:
    return [layer for layer in policy.q_net.q_net.modules() if isinstance(layer, th.nn.Linear)]


def _takes_rows_as_they_are(policy: Any) -> bool:
    is_flat = type(policy.q_net.features_extractor) is FlattenExtractor and policy.code.dtype == np.float32
    return is_flat and not policy.layout.discrete.any() and not is_image_space(policy.observation_space)


def _take_inputs_as(layer: Any, centre: np.ndarray, spread: np.ndarray) -> None:
    """Make the layer give for (x − centre) / spread what it gave for x."""
    weight, bias = (parameter.detach().cpu().double().numpy() for parameter in (layer.weight, layer.bias))
    layer.load_state_dict({"weight": th.from_numpy(weight * spread), "bias": th.from_numpy(bias + weight @ centre)})


def _scale_outputs(layer: Any, factor: float) -> None:
    for parameter in layer.parameters():
        parameter.detach().mul_(factor)
