"""Dense feature vectors. Each basis writes its features for one observation into `x`."""

import math
from typing import NamedTuple

import numpy as np

from sb3_fa.jit import jit_helper, jit_methods

#: The most features of a dense basis: each one is computed on every step.
LARGEST_BASIS = 2**20


def check_size(description: str, n_features: int, remedy: str) -> int:
    """Refuse a basis that is too large, before anything is allocated."""
    if n_features > LARGEST_BASIS:
        size = f"{n_features:,}" if n_features < 10**30 else f"about 10^{math.log10(n_features):.0f}"
        raise ValueError(
            f"{description} would take {size} features, of 8 bytes per action each; the limit is {LARGEST_BASIS:,}. "
            f"Lower `{remedy}`, or use TilePolicy with `groups` of dimensions, or MlpPolicy."
        )
    return n_features


@jit_helper
def _unit(scaling: np.ndarray, observation: np.ndarray, dimension: int) -> float:
    """The dimension's value, scaled and clipped to [0, 1]."""
    return min(max((observation[dimension] - scaling[0, dimension]) / scaling[1, dimension], 0.0), 1.0)


@jit_methods
class Flat(NamedTuple):
    """Continuous dimensions shifted and scaled, discrete ones one-hot, then a constant 1 if `x` has room for it."""

    scaling: np.ndarray
    counts: np.ndarray  # values per dimension, 0 for a continuous one

    def encode(self, observation: np.ndarray, x: np.ndarray) -> None:
        at = 0
        for dimension in range(len(self.counts)):
            shifted = observation[dimension] - self.scaling[0, dimension]
            if self.counts[dimension] == 0:
                x[at] = shifted / self.scaling[1, dimension]
                at += 1
            for value in range(self.counts[dimension]):
                x[at] = value == shifted
                at += 1
        if at < len(x):
            x[at] = 1.0


@jit_methods
class Lookup(NamedTuple):
    """A given row of features for each state of one discrete dimension."""

    table: np.ndarray
    first_state: int

    def encode(self, observation: np.ndarray, x: np.ndarray) -> None:
        for i in range(len(x)):
            x[i] = self.table[int(observation[0]) - self.first_state, i]


@jit_methods
class Fourier(NamedTuple):
    """cos(π c·s) for every c in {0, …, order}^d, in C order (Konidaris et al., 2011)."""

    scaling: np.ndarray
    order: int
    sines: np.ndarray  # scratch, one per feature

    def encode(self, observation: np.ndarray, x: np.ndarray) -> None:
        # Each block is the one before it turned by an angle: a complex product per feature, in place of a cosine.
        x[0], self.sines[0] = 1.0, 0.0
        size = 1
        for dimension in range(len(observation) - 1, -1, -1):
            angle = math.pi * _unit(self.scaling, observation, dimension)
            cos, sin = math.cos(angle), math.sin(angle)
            turn_cos, turn_sin = 1.0, 0.0
            for frequency in range(1, self.order + 1):
                turn_cos, turn_sin = turn_cos * cos - turn_sin * sin, turn_sin * cos + turn_cos * sin
                block_cos, block_sin = x[frequency * size :], self.sines[frequency * size :]
                for i in range(size):
                    first_cos, first_sin = x[i], self.sines[i]
                    block_cos[i] = first_cos * turn_cos - first_sin * turn_sin
                    block_sin[i] = first_sin * turn_cos + first_cos * turn_sin
            size *= self.order + 1


def fourier_norms(order: int, n_dimensions: int) -> np.ndarray:
    """‖c‖ for each feature, and 1 for c = 0."""
    squares = np.zeros(1)
    for _ in range(n_dimensions):
        squares = np.add.outer(squares, np.arange(order + 1) ** 2).ravel()
    return np.sqrt(np.maximum(squares, 1))


@jit_methods
class Monomials(NamedTuple):
    """All monomials up to a total degree, lowest degree first. With the action as a variable, a block per action."""

    scaling: np.ndarray
    #: Rows of a variable, a first place and a count: the next monomials are that variable times those earlier ones.
    runs: np.ndarray
    action_levels: np.ndarray  # the value of the last variable in each block
    variables: np.ndarray  # scratch

    def encode(self, observation: np.ndarray, x: np.ndarray) -> None:
        for dimension in range(len(observation)):
            self.variables[dimension] = _unit(self.scaling, observation, dimension)
        for action in range(len(self.action_levels)):
            self.variables[len(observation)] = self.action_levels[action]
            block, size = x[action * (len(x) // len(self.action_levels)) :], 1
            block[0] = 1.0
            for run in range(len(self.runs)):
                factor, count = self.variables[self.runs[run, 0]], self.runs[run, 2]
                earlier, later = block[self.runs[run, 1] :], block[size:]
                for i in range(count):
                    later[i] = factor * earlier[i]
                size += count


def monomial_runs(degree: int, n_variables: int) -> np.ndarray:
    """The `runs` of `Monomials`. A variable multiplies the monomials of one degree less with no earlier variable."""
    runs, firsts, size = [], [0] * n_variables, 1
    for _ in range(degree):
        stop = size
        for variable, first in enumerate(firsts):
            runs.append((variable, first, stop - first))
            firsts[variable], size = size, size + stop - first
    return np.array(runs, dtype=np.int64).reshape(-1, 3)


@jit_methods
class Gaussians(NamedTuple):
    """exp(−‖s − c‖² / 2σ²) for the centres c of an even grid, in C order, then a constant 1."""

    scaling: np.ndarray
    n_centers: np.ndarray  # per dimension
    widths: np.ndarray  # σ per dimension, as a share of its range

    def encode(self, observation: np.ndarray, x: np.ndarray) -> None:
        # A Gaussian is a product over dimensions, so one exponential serves a whole block.
        x[0] = 1.0
        size = 1
        for dimension in range(len(observation) - 1, -1, -1):
            position, n = _unit(self.scaling, observation, dimension), self.n_centers[dimension]
            for center in range(n - 1, -1, -1):
                distance = (position - (center / (n - 1) if n > 1 else 0.5)) / self.widths[dimension]
                # Beyond 12σ the products could turn subnormal, which is slow.
                factor = math.exp(-0.5 * distance * distance) if abs(distance) < 12.0 else 0.0
                block = x[center * size :]
                for i in range(size):
                    block[i] = x[i] * factor
            size *= n
        x[size] = 1.0
