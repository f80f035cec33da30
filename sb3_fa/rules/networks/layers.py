"""The forward and backward passes of linear layers with layer normalisation and ReLUs between them."""

import itertools
from typing import NamedTuple

import numpy as np

from sb3_fa.jit import address_of, jit_helper, jit_methods, jit_routine
from sb3_fa.linking import call_at
from sb3_fa.rules.networks.lanes import LANES, plain_sum, product_sum
from sb3_fa.rules.networks.products import LEAST_LARGE_PRODUCT, Pruned, Shape, Tiled, multiply

#: Columns of `Layers.plan`: a level's width, and where its parts begin. Level 0 is the input.
WIDTH, WEIGHTS, SUMS, OUTPUTS, SLOPES, GAINS = range(6)
#: Ways to `run`: from the OUTPUTS of level 0 to the SUMS of the last; then from its SLOPES to the gradient, or onto it.
FORWARD, BACKWARD, BACKWARD_ADDING = range(3)
# A pass of a small network then stays in the cache.
_MOST_ROWS, _MOST_LARGE_ROWS, _LEAST_LARGE_WEIGHTS = 128, 2048, 2**15
_CACHE_LINE = 16


@jit_methods
class Layers(NamedTuple):
    weights: np.ndarray  # flat, in torch's order
    gradient: np.ndarray
    plan: np.ndarray
    work: np.ndarray  # begins with a 1
    most_rows: int
    is_large: bool  # whether it has products for BLAS
    scratch: np.ndarray
    leak: np.float32  # the slope below 0
    norm_epsilon: np.float32  # 0 for no normalisation
    address: int = 0  # of the machine code of its passes

    @classmethod
    def around(
        cls, weights: np.ndarray, gradient: np.ndarray, widths: list[int], n_rows: int, leak: float, epsilon: float
    ) -> Layers:
        """With room for passes over `n_rows`, or as many of them as is quickest."""
        sizes = [n_out * (n_in + 1) for n_in, n_out in itertools.pairwise(widths)]
        n_rows = min(n_rows, _MOST_LARGE_ROWS if max(sizes) > _LEAST_LARGE_WEIGHTS else _MOST_ROWS)
        is_large = max(sizes) > _LEAST_LARGE_WEIGHTS and n_rows * max(sizes) >= LEAST_LARGE_PRODUCT
        # Odd numbers of lines keep the parts from sharing the same few cache sets.
        lines = (n_rows * np.array([[width, width, width, 1] for width in widths]) // _CACHE_LINE + 1) | 1
        ends = _CACHE_LINE * (1 + lines.cumsum().reshape(lines.shape))
        plan = np.column_stack([widths, np.cumsum([0, 0, *sizes[:-1]]), ends - _CACHE_LINE * lines])
        work = np.zeros(ends.max() + _CACHE_LINE, np.float32)
        work = work[-work.ctypes.data // work.itemsize % _CACHE_LINE :]
        work[0], scratch = 1.0, np.zeros(LANES * max(widths[1:]), np.float32)
        layers = cls(weights, gradient, plan, work, n_rows, is_large, scratch, np.float32(leak), np.float32(epsilon))
        return layers._replace(address=address_of(_large_pass if is_large else _small_pass, layers, 0, FORWARD))

    def run(self, n_rows: int, way: int) -> None:
        call_at(self.address, (self, n_rows, way))

    def part(self, level: int, column: int) -> tuple[np.ndarray]:
        """The work array from there on."""
        return (self.work[self.plan[level, column] :],)


@jit_routine
def _normalize(sums: np.ndarray, gains: np.ndarray, n_rows: int, n: int, epsilon: np.float32) -> None:
    # A pass for each stage, so that the rows' chains of latency overlap.
    for row in range(n_rows):
        gains[row] = plain_sum((sums, row * n, n)) / np.float32(n)
    for row in range(n_rows):
        mean, units = gains[row], sums[row * n :]
        for j in range(n):
            units[j] -= mean
    for row in range(n_rows):
        gains[row] = np.float32(1.0) / np.sqrt(product_sum((sums, sums, row * n, n)) / np.float32(n) + epsilon)
    for row in range(n_rows):
        gain, units = gains[row], sums[row * n :]
        for j in range(n):
            units[j] *= gain


@jit_routine
def _back_through_norm(slopes: np.ndarray, normalized: np.ndarray, gains: np.ndarray, n_rows: int, n: int) -> None:
    for row in range(n_rows):
        mean = plain_sum((slopes, row * n, n)) / np.float32(n)
        overlap = product_sum((slopes, normalized, row * n, n)) / np.float32(n)
        gain, own, units = gains[row], slopes[row * n :], normalized[row * n :]
        for j in range(n):
            own[j] = gain * (own[j] - mean - overlap * units[j])


@jit_routine
def _forward(layers: Layers, products: Tiled | Pruned, n_rows: int) -> None:
    plan, leak = layers.plan, layers.leak
    for level in range(1, len(plan)):
        shape = Shape(n_rows, plan[level - 1, WIDTH], plan[level, WIDTH])
        sums, outputs = layers.part(level, SUMS)[0], layers.part(level, OUTPUTS)[0]
        products.apply(layers.part(level - 1, OUTPUTS)[0], layers.weights[plan[level, WEIGHTS] :], sums, shape)
        if level < len(plan) - 1:
            if layers.norm_epsilon:
                _normalize(sums, layers.part(level, GAINS)[0], n_rows, shape.n_out, layers.norm_epsilon)
            for i in range(n_rows * shape.n_out):
                outputs[i] = sums[i] * (np.float32(1.0) if sums[i] > 0 else leak)


@jit_routine
def _backward(layers: Layers, products: Tiled | Pruned, n_rows: int, adds: bool) -> None:
    plan, leak = layers.plan, layers.leak
    for level in range(len(plan) - 1, 0, -1):
        n_in, n_out, first = plan[level - 1, WIDTH], plan[level, WIDTH], plan[level, WEIGHTS]
        shape, slopes = Shape(n_rows, n_in, n_out), layers.part(level, SLOPES)[0]
        products.correlate(slopes, layers.part(level - 1, OUTPUTS)[0], layers.gradient[first:], shape, adds)
        multiply(layers.work, slopes, layers.gradient[first + n_in * n_out :], (1, n_rows, n_out, 0, 0), adds)
        if level > 1:
            before, sums = layers.part(level - 1, SLOPES)[0], layers.part(level - 1, SUMS)[0]
            products.send_back(slopes, layers.weights[first:], before, shape)
            for i in range(n_rows * n_in):
                before[i] *= np.float32(1.0) if sums[i] > 0 else leak
            if layers.norm_epsilon:
                _back_through_norm(before, sums, layers.part(level - 1, GAINS)[0], n_rows, n_in)


@jit_helper
def _pass(layers: Layers, products: Tiled | Pruned, n_rows: int, way: int) -> None:
    if way == FORWARD:
        _forward(layers, products, n_rows)
    else:
        _backward(layers, products, n_rows, way == BACKWARD_ADDING)


def _small_pass(layers: Layers, n_rows: int, way: int) -> None:
    _pass(layers, Tiled(layers.scratch), n_rows, way)


def _large_pass(layers: Layers, n_rows: int, way: int) -> None:
    _pass(layers, Pruned(Tiled(layers.scratch)), n_rows, way)
