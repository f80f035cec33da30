"""A ReLU network's forward pass, backward pass and optimiser step, in float32. Weights are (outputs, inputs)."""

import numba
import numpy as np

Arrays = tuple[np.ndarray, ...]
_kernel = numba.njit(error_model="numpy", fastmath={"reassoc", "contract"})
# The moments of a unit that never fires decay into subnormal numbers, which are slow. Below this they count as 0.
_TINY = np.float32(1e-30)


# With fewer rows a plain loop beats BLAS, and with fewer multiplications leaving out idle units gains nothing.
_LEAST_ROWS_FOR_BLAS, _LEAST_WORK_TO_PRUNE = 5, 2**19


@_kernel
def _active(matrix: np.ndarray, is_worthwhile: bool) -> np.ndarray:
    """The columns that are not all 0. Many ReLU units are idle over a whole batch, and add nothing to a product."""
    counts = np.full(matrix.shape[1], np.int32(not is_worthwhile))
    for i in range(matrix.shape[0] if is_worthwhile else 0):
        for j in range(matrix.shape[1]):
            counts[j] += np.int32(matrix[i, j] != 0.0)
    columns, n = np.empty(len(counts), np.uint32), 0
    for j in range(len(counts)):
        columns[n] = j
        # One column always stays, since BLAS writes nothing for an empty product.
        n += counts[j] > 0 or j == 0
    return columns[:n]


@_kernel
def _columns(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if len(columns) == matrix.shape[1]:
        return matrix
    kept = np.empty((len(matrix), len(columns)), np.float32)
    for i in range(len(matrix)):
        for j in range(len(columns)):
            kept[i, j] = matrix[i, columns[j]]
    return kept


@_kernel
def _forward(inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray, outputs: np.ndarray, is_hidden: bool) -> None:
    if min(len(inputs), len(weight)) < _LEAST_ROWS_FOR_BLAS:
        for i in range(len(inputs)):
            for j in range(len(weight)):
                total = np.float32(0.0)
                for k in range(inputs.shape[1]):
                    total += inputs[i, k] * weight[j, k]
                outputs[i, j] = total
    else:
        used = _active(inputs, len(inputs) * weight.size >= _LEAST_WORK_TO_PRUNE)
        np.dot(_columns(inputs, used), _columns(weight, used).T, outputs)
    floor = np.float32(0.0 if is_hidden else -np.inf)
    for i in range(outputs.shape[0]):
        for j in range(outputs.shape[1]):
            total = outputs[i, j] + bias[j]
            outputs[i, j] = floor if total < floor else total


@_kernel
def _backward(
    slopes: np.ndarray,
    inputs: np.ndarray,
    weight: np.ndarray,
    weight_gradient: np.ndarray,
    bias_gradient: np.ndarray,
    is_first: bool,
) -> tuple[np.ndarray, float]:
    """Write a layer's gradients. Returns the slopes of the layer before it, and the gradients' squared length."""
    bias_gradient[:] = 0.0
    for i in range(slopes.shape[0]):
        for j in range(slopes.shape[1]):
            bias_gradient[j] += slopes[i, j]
    is_large = len(inputs) * weight.size >= _LEAST_WORK_TO_PRUNE
    units, used = _active(slopes, is_large), _active(inputs, is_large)
    slopes = _columns(slopes, units)
    product = np.dot(slopes.T, _columns(inputs, used))
    weight_gradient[:] = 0.0
    for j in range(len(units)):
        for k in range(len(used)):
            weight_gradient[units[j], used[k]] = product[j, k]
    size = _squared_length(product.ravel()) + _squared_length(bias_gradient)
    if is_first:
        return slopes, size
    rows = weight if len(units) == len(weight) else np.empty((len(units), weight.shape[1]), np.float32)
    for j in range(len(units) if len(units) < len(weight) else 0):
        for k in range(weight.shape[1]):
            rows[j, k] = weight[units[j], k]
    before = np.dot(slopes, rows)
    for i in range(before.shape[0]):
        for j in range(before.shape[1]):
            before[i, j] = before[i, j] if inputs[i, j] > 0.0 else np.float32(0.0)
    return before, size


@_kernel
def _squared_length(vector: np.ndarray) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += np.float64(vector[i]) * vector[i]
    return total


@_kernel
def _adam(
    weights: np.ndarray, gradient: np.ndarray, means: np.ndarray, squares: np.ndarray, settings: np.ndarray
) -> None:
    factor, step_size, mean_share, square_share, square_correction, epsilon = settings
    for i in range(len(weights)):
        slope = gradient[i] = gradient[i] * factor
        mean = means[i] + mean_share * (slope - means[i])
        square = squares[i] + square_share * (slope * slope - squares[i])
        means[i] = mean if abs(mean) > _TINY else np.float32(0.0)
        squares[i] = square if square > _TINY else np.float32(0.0)
        weights[i] -= step_size * mean / (np.sqrt(square) * square_correction + epsilon)


def forward(inputs: np.ndarray, weights: Arrays, biases: Arrays, outputs: Arrays) -> None:
    """Write each layer's outputs."""
    for depth in range(len(weights)):
        before = outputs[depth - 1] if depth else inputs
        _forward(before, weights[depth], biases[depth], outputs[depth], depth < len(weights) - 1)


def backward(
    slopes: np.ndarray,
    inputs: np.ndarray,
    outputs: Arrays,
    weights: Arrays,
    weight_gradients: Arrays,
    bias_gradients: Arrays,
) -> float:
    """Write the gradients, and return their squared length."""
    squared_length = 0.0
    for depth in range(len(weights) - 1, -1, -1):
        before = outputs[depth - 1] if depth else inputs
        slopes, size = _backward(
            slopes, before, weights[depth], weight_gradients[depth], bias_gradients[depth], depth == 0
        )
        squared_length += size
    return squared_length


def adam(parameters: tuple[Arrays, ...], settings: np.ndarray) -> None:
    """A parameter is its weights, its gradient and its two moments. The gradient is first scaled by `settings[0]`."""
    for parameter in parameters:
        _adam(parameter[0], parameter[1], parameter[2], parameter[3], settings)


def sgd(parameters: tuple[Arrays, ...], settings: np.ndarray) -> None:
    """`adam` with no moments."""
    factor, step_size = settings[0], settings[1]
    for weights, gradient in parameters:
        for i in range(len(weights)):
            gradient[i] *= factor
            weights[i] -= step_size * gradient[i]
