"""The matrix products of one layer. Arrays are flat, and `weights` begins with an (n_out, n_in) matrix and its bias."""

from typing import NamedTuple

import numpy as np

from sb3_fa.jit import jit_allocating, jit_methods, jit_routine
from sb3_fa.rules.networks.lanes import LANES, eight_units, last_units, product_tile

_BLOCK_HEIGHT, _BLOCK_WIDTH, _STRIP_WIDTH = 6, 2 * LANES, 8 * LANES
_block, _strip = product_tile(_BLOCK_HEIGHT, _BLOCK_WIDTH), product_tile(1, _STRIP_WIDTH)
_edge = product_tile(LANES, LANES, is_partial=True)
#: From this many multiplications, leaving out idle units saves more than BLAS spends on packing its operands.
LEAST_LARGE_PRODUCT = 2**21
_LEAST_ROWS_FOR_BLAS = 8


class Shape(NamedTuple):
    n_rows: int
    n_in: int
    n_out: int


@jit_routine
def multiply(
    left: np.ndarray, right: np.ndarray, out: np.ndarray, sizes: tuple[int, int, int, int, int], adds: bool
) -> None:
    """out = left × right, or += if it `adds`. The sizes are those of `product_tile`."""
    m, k, n, row_stride, k_stride = sizes
    column = 0
    while column < n:
        if min(m, k) < 3 and n - column >= _STRIP_WIDTH:
            for row in range(m):
                _strip((left, right, out, m, k, n, row_stride, k_stride, row, column, adds))
            column += _STRIP_WIDTH
        elif n - column >= _BLOCK_WIDTH:
            for row in range(0, m, _BLOCK_HEIGHT):
                _block((left, right, out, m, k, n, row_stride, k_stride, row, column, adds))
            column += _BLOCK_WIDTH
        else:
            for row in range(0, m, LANES):
                _edge((left, right, out, m, k, n, row_stride, k_stride, row, column, adds))
            column += LANES


@jit_routine
def _apply(inputs: np.ndarray, weights: np.ndarray, sums: np.ndarray, shape: Shape, scratch: np.ndarray) -> None:
    n_rows, n_in, n_out = shape
    if n_in < LANES:  # too few inputs to fill the lanes, so the units do
        biases = weights[n_in * n_out :]
        for k in range(n_in):
            for j in range(n_out):
                scratch[np.uint64(k * n_out + j)] = weights[np.uint64(j * n_in + k)]
        for row in range(n_rows):
            for j in range(n_out):
                sums[np.uint64(row * n_out + j)] = biases[j]
        multiply(inputs, scratch, sums, (n_rows, n_in, n_out, n_in, 1), True)
        return
    for first in range(0, n_out - LANES + 1, LANES):
        eight_units((inputs, weights, sums, n_rows, n_in, n_out, first))
    if n_out % LANES:
        last_units((inputs, weights, sums, n_rows, n_in, n_out, n_out - n_out % LANES))


@jit_methods
class Tiled(NamedTuple):
    """In vector registers."""

    scratch: np.ndarray  # LANES numbers for each unit of the widest layer

    def apply(self, inputs: np.ndarray, weights: np.ndarray, sums: np.ndarray, shape: Shape) -> None:
        """sums = inputs × weightᵀ + bias."""
        _apply(inputs, weights, sums, shape, self.scratch)

    def correlate(self, slopes: np.ndarray, inputs: np.ndarray, gradient: np.ndarray, shape: Shape, adds: bool) -> None:
        """gradient = slopesᵀ × inputs, or +=."""
        multiply(slopes, inputs, gradient, (shape.n_out, shape.n_rows, shape.n_in, 1, shape.n_out), adds)

    def send_back(self, slopes: np.ndarray, weights: np.ndarray, before: np.ndarray, shape: Shape) -> None:
        """before = slopes × weight."""
        multiply(slopes, weights, before, (shape.n_rows, shape.n_out, shape.n_in, shape.n_out, 1), False)


@jit_methods
class Pruned(NamedTuple):
    """`Tiled`, with large products left to BLAS. Many ReLU units are idle over a whole batch, and are left out."""

    small: Tiled

    def is_large(self, shape: Shape) -> bool:
        n_rows, n_in, n_out = shape
        return min(n_rows, n_in, n_out) >= _LEAST_ROWS_FOR_BLAS and n_rows * n_in * n_out >= LEAST_LARGE_PRODUCT

    def apply(self, inputs: np.ndarray, weights: np.ndarray, sums: np.ndarray, shape: Shape) -> None:
        if self.is_large(shape):
            _apply_large(inputs, weights, sums, shape)
        else:
            self.small.apply(inputs, weights, sums, shape)

    def correlate(self, slopes: np.ndarray, inputs: np.ndarray, gradient: np.ndarray, shape: Shape, adds: bool) -> None:
        if self.is_large(shape):
            _correlate_large(slopes, inputs, gradient, shape, adds)
        else:
            self.small.correlate(slopes, inputs, gradient, shape, adds)

    def send_back(self, slopes: np.ndarray, weights: np.ndarray, before: np.ndarray, shape: Shape) -> None:
        if self.is_large(shape):
            _send_back_large(slopes, weights, before, shape)
        else:
            self.small.send_back(slopes, weights, before, shape)


@jit_allocating
def _matrix(flat: np.ndarray, n_rows: int, n_columns: int) -> np.ndarray:
    return flat[: n_rows * n_columns].reshape(n_rows, n_columns)


@jit_allocating
def _active(matrix: np.ndarray) -> np.ndarray:
    """The columns that are not all 0."""
    counts = np.zeros(matrix.shape[1], np.int32)
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            counts[j] += np.int32(matrix[i, j] != 0.0)
    columns, n = np.empty(len(counts), np.uint32), 0
    for j in range(len(counts)):
        columns[n] = j
        # One column always stays, since BLAS writes nothing for an empty product.
        n += counts[j] > 0 or j == 0
    return columns[:n]


@jit_allocating
def _columns(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if len(columns) == matrix.shape[1]:
        return matrix
    kept = np.empty((len(matrix), len(columns)), np.float32)
    for i in range(len(matrix)):
        for j in range(len(columns)):
            kept[i, j] = matrix[i, columns[j]]
    return kept


@jit_allocating
def _apply_large(inputs: np.ndarray, weights: np.ndarray, sums: np.ndarray, shape: Shape) -> None:
    n_rows, n_in, n_out = shape
    x, y, bias = _matrix(inputs, n_rows, n_in), _matrix(sums, n_rows, n_out), weights[n_in * n_out :]
    used = _active(x)
    np.dot(_columns(x, used), _columns(_matrix(weights, n_out, n_in), used).T, y)
    for i in range(n_rows):
        for j in range(n_out):
            y[i, j] += bias[j]


@jit_allocating
def _correlate_large(slopes: np.ndarray, inputs: np.ndarray, gradient: np.ndarray, shape: Shape, adds: bool) -> None:
    n_rows, n_in, n_out = shape
    dy, x, whole = _matrix(slopes, n_rows, n_out), _matrix(inputs, n_rows, n_in), _matrix(gradient, n_out, n_in)
    units, used = _active(dy), _active(x)
    product = np.dot(_columns(dy, units).T, _columns(x, used))
    if not adds:
        gradient[: n_in * n_out] = 0.0
    for j in range(len(units)):
        for k in range(len(used)):
            whole[units[j], used[k]] += product[j, k]


@jit_allocating
def _send_back_large(slopes: np.ndarray, weights: np.ndarray, before: np.ndarray, shape: Shape) -> None:
    n_rows, n_in, n_out = shape
    dy, weight = _matrix(slopes, n_rows, n_out), _matrix(weights, n_out, n_in)
    units = _active(dy)
    rows = weight if len(units) == n_out else np.empty((len(units), n_in), np.float32)
    for j in range(len(units) if len(units) < n_out else 0):
        for k in range(n_in):
            rows[j, k] = weight[units[j], k]
    np.dot(_columns(dy, units), rows, _matrix(before, n_rows, n_in))
