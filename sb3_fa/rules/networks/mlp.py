"""A plain network as `Values`, with torch's Adam or SGD."""

import math
from typing import NamedTuple

import numpy as np

from sb3_fa.jit import jit_methods, jit_routine
from sb3_fa.rules.networks.adam import TINY, Adam
from sb3_fa.rules.networks.layers import BACKWARD, BACKWARD_ADDING, FORWARD, OUTPUTS, SLOPES, SUMS, WIDTH, Layers
from sb3_fa.rules.networks.units import GAIN, LARGEST_INPUT, MEAN, UNIT, Units
from sb3_fa.rules.values import Direction, Optimizer, move_towards

#: Rows of `Mlp.inputs`: what a dimension's code counts from, its first column, and what multiplies it there, or 0 if
#: it is one-hot.
ORIGIN, COLUMN, FACTOR = range(3)


@jit_routine
def _load(layers: Layers, inputs: np.ndarray, units: Units, x: np.ndarray, row: int) -> None:
    """Make a code one row of the first layer's input."""
    width = layers.plan[0, WIDTH]
    features = layers.part(0, OUTPUTS)[0][row * width :]
    for column in range(width if width > len(x) else 0):
        features[column] = 0.0
    for i in range(len(x)):
        if inputs[FACTOR, i]:
            features[np.uint64(inputs[COLUMN, i])] = x[i] * inputs[FACTOR, i]
        else:
            features[np.uint64(min(max(inputs[COLUMN, i] + x[i], 0.0), width - 1))] = 1.0
    for k in range(len(units.dimensions)):
        dimension = np.uint64(units.dimensions[k])
        standard = (x[dimension] - units.inputs[MEAN, k]) * units.inputs[GAIN, k]
        features[np.uint64(inputs[COLUMN, dimension])] = min(max(standard, -LARGEST_INPUT), LARGEST_INPUT)


@jit_methods
class Mlp(NamedTuple):
    """Its outputs are in the user's units, and its gradients and steps in its own."""

    layers: Layers
    inputs: np.ndarray  # (3, n_dimensions)
    units: Units
    adam: Adam
    #: A dueling head has one unit more.
    n_outputs: int

    def unit(self) -> float:
        return self.units.rewards[UNIT]

    def encode(self, observation: np.ndarray, x: np.ndarray) -> None:
        for i in range(len(x)):
            x[i] = observation[i] - self.inputs[ORIGIN, i]

    def pass_one(self, x: np.ndarray) -> None:
        _load(self.layers, self.inputs, self.units, x, 0)
        self.layers.run(1, FORWARD)

    def pass_rows(self, inputs: np.ndarray, x: np.ndarray) -> None:
        for row in range(len(inputs)):
            self.encode(inputs[row], x)
            _load(self.layers, self.inputs, self.units, x, row)
        self.layers.run(len(inputs), FORWARD)

    def head(self, row: int) -> tuple[np.ndarray, float]:
        """The sums of a row's outputs after a pass, and what a dueling head adds to each."""
        width = self.layers.plan[-1, WIDTH]
        sums, shift = self.layers.part(-1, SUMS)[0][row * width :], 0.0
        if width == self.n_outputs:
            return sums, shift
        for output in range(1, width):
            shift += sums[output]
        return sums[1:], sums[0] - shift / self.n_outputs

    def read(self, row: int, q: np.ndarray) -> None:
        sums, shift = self.head(row)
        for output in range(len(q)):
            q[output] = (sums[output] + shift) * self.unit()

    def aim(self, row: int, output: int, slope: float) -> None:
        """Give a row's one output its slope, for the backward pass."""
        width = self.layers.plan[-1, WIDTH]
        slopes, is_dueling = self.layers.part(-1, SLOPES)[0][row * width :], width - self.n_outputs
        for unit in range(width):
            slopes[unit] = -is_dueling * slope / self.n_outputs
        slopes[0] = is_dueling * slope
        slopes[np.uint64(output + is_dueling)] += slope

    def outputs(self, x: np.ndarray, q: np.ndarray) -> None:
        self.pass_one(x)
        self.read(0, q)

    def estimate(self, x: np.ndarray, output: int) -> float:
        self.pass_one(x)
        sums, shift = self.head(0)
        return (sums[output] + shift) * self.unit()

    def nudge(self, x: np.ndarray, output: int, step_size: float, error: float) -> None:
        self.aim(0, output, -error / self.unit())
        self.layers.run(1, BACKWARD)
        self.descend(step_size, math.inf)

    def add_gradient(self, vector: np.ndarray, x: np.ndarray, output: int, amount: float) -> None:
        self.aim(0, output, 1.0)
        self.layers.run(1, BACKWARD)
        gradient = self.layers.gradient
        for i in range(len(vector)):
            vector[i] += np.float32(amount) * gradient[i]

    def write_gradient(self, vector: np.ndarray, x: np.ndarray, output: int) -> None:
        for i in range(len(vector)):
            vector[i] = self.layers.gradient[i]

    def move_along(self, vector: np.ndarray, step_size: float, error: float, decay: float) -> None:
        if step_size or len(self.adam.counts):
            gradient, slope = self.layers.gradient, np.float32(-error / self.unit())
            for i in range(len(vector)):
                gradient[i] = slope * vector[i]
            self.descend(step_size, math.inf)
        for i in range(len(vector)):
            vector[i] = vector[i] * np.float32(decay) if abs(vector[i]) > TINY else np.float32(0.0)

    def step_by(self, optimizer: Optimizer, direction: Direction, error: float, step_size: float) -> None:
        optimizer.step(self.layers.weights, direction, error / self.unit(), step_size)

    def forward(self, inputs: np.ndarray, codes: np.ndarray, wanted: np.ndarray, q: np.ndarray, learns: bool) -> None:
        n_wanted, most = 0, self.layers.most_rows
        for row in range(len(wanted)):
            n_wanted += wanted[row] != 0
        for first in range(0, len(q) if learns or n_wanted else 0, most):
            rows = inputs[first : min(first + most, len(q))]
            self.pass_rows(rows, codes[0])
            for row in range(len(rows)):
                self.read(row, q[first + row])

    def backward(self, inputs: np.ndarray, codes: np.ndarray, outputs: np.ndarray, pulls: np.ndarray) -> None:
        most, n = self.layers.most_rows, len(outputs)
        for first in range(0, n, most):
            rows = inputs[first : min(first + most, n)]
            if n > most:  # only the last pass was kept
                self.pass_rows(rows, codes[0])
            for row in range(len(rows)):
                self.aim(row, outputs[first + row], pulls[first + row] / -n)
            self.layers.run(len(rows), BACKWARD_ADDING if first else BACKWARD)

    def descend(self, step_size: float, max_norm: float) -> None:
        self.adam.descend(self.layers.weights, self.layers.gradient, step_size, max_norm)

    def copy_from(self, other: Mlp, share: float) -> None:
        move_towards(self.layers.weights, other.layers.weights, share)


def evaluate_block(mlp: Mlp, codes: np.ndarray, rows: np.ndarray, q: np.ndarray) -> None:
    mlp.forward(rows, codes, q[:0, 0], q, True)
