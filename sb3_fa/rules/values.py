"""Value functions, as the rules see them. A state value is an action value with one output."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from sb3_fa.jit import jit_helper, jit_leaf, jit_methods
from sb3_fa.rules.dot import dot

_MOST_OUTPUTS_IN_REGISTERS = 12
_ALMOST_SUBNORMAL = 1e-200


class Direction(NamedTuple):
    """The weights that an update touches, with an entry in each array for each of them."""

    addresses: np.ndarray
    amounts: np.ndarray  # z × step_scale
    gradient: np.ndarray  # ∇estimate


class Optimizer(Protocol):
    def step(self, weights: np.ndarray, direction: Direction, error: float, step_size: float) -> None:
        """Change the flat weights in place. The plain step is w += step_size × error × amounts."""


class Values(Protocol):
    """`x` is an observation's code: its active indices, its feature vector, or a network's input."""

    @property
    def n_outputs(self) -> int: ...

    def unit(self) -> float:
        """What errors are measured in, for a loss or a step. A gradient is that of the estimate over this."""

    def encode(self, observation: np.ndarray, x: np.ndarray) -> None:
        """Write the observation's code into `x`."""

    def outputs(self, x: np.ndarray, q: np.ndarray) -> None:
        """Write every output into `q`."""

    def estimate(self, x: np.ndarray, output: int) -> float:
        """One output. A rule calls this before it uses that output's gradient."""

    def nudge(self, x: np.ndarray, output: int, step_size: float, error: float) -> None:
        """w += step_size × error × ∇estimate."""

    def step_by(self, optimizer: Optimizer, direction: Direction, error: float, step_size: float) -> None:
        """Let the optimizer change the weights."""

    def forward(self, inputs: Any, codes: np.ndarray, wanted: np.ndarray, q: np.ndarray, learns: bool) -> None:
        """`encode` and `outputs` for a batch: for the rows that are `wanted`, or for all if it `learns` from them."""


class BatchValues(Values, Protocol):
    """Values that keep a gradient of their own."""

    def backward(self, inputs: Any, codes: np.ndarray, outputs: np.ndarray, pulls: np.ndarray) -> None:
        """Make it the mean of −pull × ∇estimate, over the rows that it last `learns` from."""

    def descend(self, step_size: float, max_norm: float) -> None:
        """Clip it, and step against it."""


class Features(Protocol):
    def encode(self, observation: np.ndarray, x: np.ndarray) -> None: ...


class SparseFeatures(Features, Protocol):
    def active(self, x: np.ndarray) -> tuple[np.ndarray, int]: ...

    def step_divisor(self, n_active: int) -> float: ...


@jit_leaf
def move_towards(weights: np.ndarray, others: np.ndarray, share: float) -> None:
    for i in range(len(weights)):
        weights[i] = (1.0 - share) * weights[i] + share * others[i]


@jit_helper
def _forward(
    values: Values, inputs: np.ndarray, codes: np.ndarray, wanted: np.ndarray, q: np.ndarray, learns: bool
) -> None:
    for row in range(len(q)):
        if learns or wanted[row]:
            x = codes[np.uint64(min(row, len(codes) - 1))]
            values.encode(inputs[row], x)
            if values.n_outputs == 1:
                q[row, 0] = values.estimate(x, 0)
            else:
                values.outputs(x, q[row])


@jit_methods
class SparseValues(NamedTuple):
    """Linear in binary features, which list the active indices of a code. An index that occurs twice counts twice."""

    features: SparseFeatures
    weights: np.ndarray  # flat, with the outputs of a feature side by side
    n_outputs: int
    step_scale: float

    def encode(self, observation: np.ndarray, x: np.ndarray) -> None:
        self.features.encode(observation, x)

    def active(self, x: np.ndarray) -> tuple[np.ndarray, int]:
        """An array that begins with the indices, and their count."""
        return self.features.active(x)

    def scale(self, n_active: int) -> float:
        """What multiplies the step size of an update to this many features."""
        return self.step_scale / self.features.step_divisor(n_active)

    def address(self, feature: int, output: int) -> np.uint64:
        # An unsigned index needs no check for counting from the end.
        return np.uint64(feature * self.n_outputs + output)

    def visit(self, address: np.uint64) -> float:
        """What multiplies the step size of this weight alone, at this visit."""
        return 1.0

    def squared_length(self, x: np.ndarray, output: int) -> float:
        """By how much a nudge with a step size and an error of 1 moves the estimate."""
        n = self.active(x)[1]
        return n * self.scale(n)

    def outputs(self, x: np.ndarray, q: np.ndarray) -> None:
        # Each output is summed in the order of `estimate`.
        active, n = self.active(x)
        if self.n_outputs > _MOST_OUTPUTS_IN_REGISTERS:
            q.fill(0.0)
            for i in range(n):
                row = self.weights[self.address(active[i], 0) :]
                for output in range(len(q)):
                    q[output] += row[output]
            return
        # Four outputs a pass. Spare lanes repeat the last output.
        first, last = 0, self.n_outputs - 1
        while first <= last:
            second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
            a = b = c = d = 0.0
            for i in range(n):
                a += self.weights[self.address(active[i], first)]
                b += self.weights[self.address(active[i], second)]
                c += self.weights[self.address(active[i], third)]
                d += self.weights[self.address(active[i], fourth)]
            q[np.uint64(first)], q[np.uint64(second)], q[np.uint64(third)], q[np.uint64(fourth)] = a, b, c, d
            first += 4

    def estimate(self, x: np.ndarray, output: int) -> float:
        active, n = self.active(x)
        total = 0.0
        for i in range(n):
            total += self.weights[self.address(active[i], output)]
        return total

    def nudge(self, x: np.ndarray, output: int, step_size: float, error: float) -> None:
        active, n = self.active(x)
        change = step_size * self.scale(n) * error
        for i in range(n):
            self.weights[self.address(active[i], output)] += change

    def step_by(self, optimizer: Optimizer, direction: Direction, error: float, step_size: float) -> None:
        optimizer.step(self.weights, direction, error, step_size)

    def forward(self, inputs: np.ndarray, codes: np.ndarray, wanted: np.ndarray, q: np.ndarray, learns: bool) -> None:
        _forward(self, inputs, codes, wanted, q, learns)

    def unit(self) -> float:
        return 1.0

    def copy_from(self, other: SparseValues, share: float) -> None:
        move_towards(self.weights, other.weights, share)

    def unscaled(self) -> tuple[SparseValues, np.ndarray]:
        """The same with no step scale, and that scale."""
        return self._replace(step_scale=1.0), np.array([self.step_scale])


@jit_methods
class DenseValues(NamedTuple):
    """Linear in a dense vector. Outputs differ in their block of weights, or else in their block of features."""

    features: Features
    weights: np.ndarray  # flat
    n_outputs: int
    step_scales: np.ndarray  # per feature
    weight_stride: int
    feature_stride: int

    def encode(self, observation: np.ndarray, x: np.ndarray) -> None:
        self.features.encode(observation, x)

    def outputs(self, x: np.ndarray, q: np.ndarray) -> None:
        for output in range(self.n_outputs):
            q[output] = self.estimate(x, output)

    def estimate(self, x: np.ndarray, output: int) -> float:
        return self.project(self.weights, x, output)

    def nudge(self, x: np.ndarray, output: int, step_size: float, error: float) -> None:
        self.add_gradient(self.weights, x, output, step_size * error)

    def squared_length(self, x: np.ndarray, output: int) -> float:
        """By how much a nudge with a step size and an error of 1 moves the estimate."""
        features, total = x[output * self.feature_stride :], 0.0
        for i in range(len(self.step_scales)):
            total += self.step_scales[i] * features[i] * features[i]
        return total

    def project(self, vector: np.ndarray, x: np.ndarray, output: int) -> float:
        """vector · ∇estimate, for a vector shaped like the weights."""
        return dot(vector[output * self.weight_stride :], x[output * self.feature_stride :], len(self.step_scales))

    def add_gradient(self, vector: np.ndarray, x: np.ndarray, output: int, amount: float) -> None:
        """vector += amount × step_scales × ∇estimate."""
        block, features = vector[output * self.weight_stride :], x[output * self.feature_stride :]
        for i in range(len(self.step_scales)):
            block[i] += amount * self.step_scales[i] * features[i]

    def write_gradient(self, vector: np.ndarray, x: np.ndarray, output: int) -> None:
        """vector = ∇estimate."""
        vector.fill(0.0)
        for i in range(len(self.step_scales)):
            vector[output * self.weight_stride + i] = x[output * self.feature_stride + i]

    def move_along(self, vector: np.ndarray, step_size: float, error: float, decay: float) -> None:
        """w += step_size × error × vector, then vector *= decay."""
        change = step_size * error
        for i in range(len(vector)):
            amount = vector[i]
            self.weights[i] += change * amount
            vector[i] = amount * decay if abs(amount) > _ALMOST_SUBNORMAL else 0.0

    def step_by(self, optimizer: Optimizer, direction: Direction, error: float, step_size: float) -> None:
        optimizer.step(self.weights, direction, error, step_size)

    def forward(self, inputs: np.ndarray, codes: np.ndarray, wanted: np.ndarray, q: np.ndarray, learns: bool) -> None:
        _forward(self, inputs, codes, wanted, q, learns)

    def unit(self) -> float:
        return 1.0

    def copy_from(self, other: DenseValues, share: float) -> None:
        move_towards(self.weights, other.weights, share)

    def unscaled(self) -> tuple[DenseValues, np.ndarray]:
        return self._replace(step_scales=np.ones(len(self.step_scales))), self.step_scales


type LinearValues = SparseValues | DenseValues


def evaluate_rows(values: Values, x: np.ndarray, inputs: np.ndarray, outputs: np.ndarray) -> None:
    for row in range(len(inputs)):
        values.encode(inputs[row], x)
        values.outputs(x, outputs[row])


def encode_rows(values: Values, inputs: np.ndarray, codes: np.ndarray) -> None:
    for row in range(len(inputs)):
        values.encode(inputs[row], codes[row])


@jit_leaf
def list_gradients(
    codes: np.ndarray, shares: np.ndarray, amounts: np.ndarray, addresses: np.ndarray, starts: np.ndarray
) -> None:
    """Σ share × ∇estimate over the outputs, for each sparse code, as the three arrays of a CSR matrix."""
    at, n_outputs = 0, shares.shape[1]
    for row in range(len(codes)):
        for output in range(n_outputs):
            if shares[row, output] != 0.0:
                for i in range(codes.shape[1]):
                    place = np.uint64(at + i)
                    amounts[place], addresses[place] = shares[row, output], codes[row, i] * n_outputs + output
                at += codes.shape[1]
        starts[row + 1] = at
