"""Convolutions that do each distinct piece of work once.

The frames in a batch are mostly alike: the same background, walls and score. Where several show the same patch at the
same place, the first layer's output there is the same, and so on through the layers. Each layer is therefore a matrix
product over the distinct patches alone, and torch's autograd sums the gradients of those that stand for many.
"""

import math
from typing import Any

import numpy as np
import torch as th
from numpy.typing import ArrayLike
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.dqn.policies import QNetwork
from torch import nn
from torch.nn import functional

from sb3_fa.jit import jit_standalone
from sb3_fa.policies.deep import CentredCnn, Cnn2013, Dueling
from sb3_fa.policies.watch import has_hooks

# With fewer images, or with a greater share of distinct patches, a plain convolution is faster.
_LEAST_IMAGES, _MOST_DISTINCT = 8, 0.5
_EXTRACTORS = NatureCNN, Cnn2013, CentredCnn
_CELL = 4  # the pixels in a word, and the side of the cells that are compared first


@jit_standalone
def _distinct_windows(
    grid: np.ndarray, height: int, width: int, down: int, across: int
) -> tuple[np.ndarray, np.ndarray]:
    """Number the windows over a (batch, channel, y, x) grid, so that equal ones at the same place share a number.

    Returns the numbers, as a grid with one channel, and the contents of each distinct window in (channel, y, x) order.
    """
    n, channels = grid.shape[:2]
    n_rows, n_columns = (grid.shape[2] - height) // down + 1, (grid.shape[3] - width) // across + 1
    size, flat = channels * height * width, grid.ravel()
    offsets = np.empty(size, np.uint64)
    for k in range(size):
        offsets[k] = (k // (height * width) * grid.shape[2] + k // width % height) * grid.shape[3] + k % width
    is_like_first = _are_like_first(grid, height, width, down, across)
    numbers = np.empty((n, 1, n_rows, n_columns), np.int32)
    windows, keys, count = np.empty((n * n_rows * n_columns, size), np.int32), np.empty(n, np.int64), 0
    for row in range(n_rows):
        for column in range(n_columns):
            first = count
            for image in range(n):
                if is_like_first[image, row, column]:
                    numbers[image, 0, row, column] = first
                    continue
                corner = np.uint64((image * channels * grid.shape[2] + row * down) * grid.shape[3] + column * across)
                key = 0
                for k in range(size):
                    windows[count, k] = value = flat[corner + offsets[k]]
                    key += value * (2 * k + 1)
                number = count
                for earlier in range(first, count):
                    if keys[earlier - first] == key:
                        differences = 0
                        for k in range(size):
                            differences |= windows[earlier, k] ^ windows[count, k]
                        if differences == 0:
                            number = earlier
                            break
                numbers[image, 0, row, column] = number
                if number == count:
                    keys[count - first] = key
                    count += 1
    return numbers, windows[:count]


@jit_standalone
def _are_like_first(grid: np.ndarray, height: int, width: int, down: int, across: int) -> np.ndarray:
    """Which windows of the later images equal the first one's. Most do, and this finds them in memory order."""
    n, channels, grid_height, grid_width = grid.shape
    n_rows, n_columns = (grid_height - height) // down + 1, (grid_width - width) // across + 1
    planes, changes = grid.reshape(n, channels, -1), np.empty(grid_height * grid_width, np.int32)
    is_like = np.zeros((n, n_rows, n_columns), np.bool_)
    for image in range(1, n):
        changes[:] = 0
        for channel in range(channels):
            ours, firsts = planes[image, channel], planes[0, channel]
            for k in range(len(changes)):
                changes[k] |= ours[k] ^ firsts[k]
        for row in range(n_rows):
            for column in range(n_columns):
                differences = 0
                for y in range(row * down, row * down + height):
                    for x in range(column * across, column * across + width):
                        differences |= changes[np.uint64(y * grid_width + x)]
                is_like[image, row, column] = differences == 0
    return is_like


class ImageNetwork:
    """Computes what a Q-network over one of the known extractors does, on the CPU."""

    def __init__(self, network: Any) -> None:
        extractor = network.features_extractor
        self._convolutions = list(extractor.cnn[:-1:2])
        self._head = [*extractor.linear, *network.q_net]
        self._centring = extractor if type(extractor) is CentredCnn else None
        self._scale = 255.0 if network.normalize_images else 1.0

    @staticmethod
    def suits(network: nn.Module) -> bool:
        if type(network) is not QNetwork or type(extractor := network.features_extractor) not in _EXTRACTORS:
            return False
        parts: Any = extractor
        layers, head = list(parts.cnn), [*parts.linear, *network.q_net]
        kinds = [nn.Conv2d, nn.ReLU] * (len(layers) // 2) + [nn.Flatten]
        return (
            [type(layer) for layer in layers] == kinds
            and all(_is_plain(convolution) for convolution in layers[:-1:2])
            and all(side % _CELL == 0 for side in (*layers[0].kernel_size, *layers[0].stride))
            and all(type(layer) in (nn.Linear, nn.ReLU, nn.Tanh, nn.LayerNorm, Dueling) for layer in head)
            and is_image_space(network.observation_space)
            and network.device.type == "cpu"
            and not has_hooks(list(network.modules()))
        )

    def __call__(self, observations: ArrayLike) -> th.Tensor:
        images = np.asarray(observations)
        outputs = (
            self._by_distinct_patches(images) if images.dtype == np.uint8 and len(images) >= _LEAST_IMAGES else None
        )
        if outputs is None:
            outputs = th.as_tensor(images)
            if self._centring is None:
                outputs = outputs.contiguous(memory_format=th.channels_last).float() / self._scale
            else:
                outputs = self._centring.centre(outputs.float() / self._scale, self._centring.statistics[None])
                outputs = outputs.contiguous(memory_format=th.channels_last)
            for convolution in self._convolutions:
                outputs = functional.conv2d(outputs, convolution.weight, convolution.bias, convolution.stride).relu_()
        outputs = outputs.flatten(1)
        for layer in self._head:
            outputs = layer.forward(outputs)
        return outputs

    def _by_distinct_patches(self, images: np.ndarray) -> th.Tensor | None:
        n, channels, _, width = images.shape
        words = np.ascontiguousarray(images[..., : width - width % _CELL]).view(np.int32)
        numbers, cells = _distinct_windows(words, _CELL, 1, _CELL, 1)
        if len(cells) > _MOST_DISTINCT * numbers.size:
            return None
        outputs = th.from_numpy(cells.view(np.uint8)).float().div_(self._scale)
        if self._centring is not None:
            cells_there = _cells_at(self._centring.statistics, numbers, len(cells))
            outputs = self._centring.centre(outputs.view(-1, channels, _CELL, _CELL), cells_there).flatten(1)
        for depth, convolution in enumerate(self._convolutions):
            weight, sides = convolution.weight, (*convolution.kernel_size, *convolution.stride)
            if depth == 0:
                sides = tuple(side // _CELL for side in sides)
                weight = weight.view(-1, channels, sides[0], _CELL, sides[1], _CELL).permute(0, 2, 4, 1, 3, 5)
            else:
                weight = weight.permute(0, 2, 3, 1)
            if sides != (1, 1, 1, 1):
                numbers, windows = _distinct_windows(numbers, *sides)
                outputs = _Rows.apply(outputs, windows).view(len(windows), -1)
            outputs = functional.linear(outputs, weight.flatten(1), convolution.bias).relu_()
        return _Rows.apply(outputs, numbers).view(n, math.prod(numbers.shape[2:]), -1).transpose(1, 2)


def _cells_at(image: th.Tensor, numbers: np.ndarray, n_cells: int) -> th.Tensor:
    """The cell of a (channel, y, x) image that lies at the place of each numbered cell."""
    cells = image.unfold(1, _CELL, _CELL).unfold(2, _CELL, _CELL).permute(1, 2, 0, 3, 4).flatten(0, 1)
    # The first image has the lowest number at each place.
    counts = np.diff(numbers[0].ravel(), append=n_cells)
    return cells.index_select(0, th.from_numpy(np.arange(len(cells)).repeat(counts)))


@jit_standalone
def _add_rows(totals: np.ndarray, numbers: np.ndarray, rows: np.ndarray) -> None:
    for i in range(len(numbers)):
        total, row = totals[numbers[i]], rows[i]
        for k in range(len(row)):
            total[k] += row[k]


class _Rows(th.autograd.Function):
    """`index_select`, whose own backward pass takes longer than the convolutions do."""

    @staticmethod
    def forward(context: Any, matrix: th.Tensor, numbers: np.ndarray) -> th.Tensor:
        context.numbers, context.shape = numbers.ravel(), matrix.shape
        return matrix.index_select(0, th.from_numpy(context.numbers))

    @staticmethod
    def backward(context: Any, gradient: th.Tensor) -> tuple[th.Tensor, None]:
        totals = gradient.new_zeros(context.shape)
        _add_rows(totals.numpy(), context.numbers, gradient.contiguous().numpy())
        return totals, None


def _is_plain(convolution: nn.Conv2d) -> bool:
    is_dense = convolution.dilation == (1, 1) and convolution.groups == 1
    return is_dense and convolution.padding == (0, 0) and convolution.weight.dtype == th.float32
