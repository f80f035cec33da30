"""Proportional prioritized replay (Schaul et al., 2016), on a tree of sums."""

import numpy as np

from sb3_fa.jit import jit_leaf


@jit_leaf
def _assign(tree: np.ndarray, rows: np.ndarray, masses: np.ndarray) -> None:
    for i in range(len(rows)):
        node = len(tree) // 2 + rows[i]
        tree[node] = masses[i]
        while node > 1:
            node >>= 1
            # Summed afresh, so that rounding errors never build up.
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@jit_leaf
def _find(tree: np.ndarray, shares: np.ndarray, rows: np.ndarray) -> None:
    for i in range(len(rows)):
        node, rest = 1, shares[i] * tree[1]
        while node < len(tree) // 2:
            node *= 2
            if rest >= tree[node] and tree[node + 1] > 0.0:
                rest -= tree[node]
                node += 1
        rows[i] = node - len(tree) // 2


class Priorities:
    """Each row is drawn in proportion to its mass, which is its priority to the power α."""

    def __init__(self, n_rows: int) -> None:
        self._tree = np.zeros(2 << (n_rows - 1).bit_length())
        self.masses = self._tree[len(self._tree) // 2 :][:n_rows]
        #: The greatest mass so far, which new rows get.
        self.greatest = 1.0

    def assign(self, rows: np.ndarray, masses: np.ndarray | None = None) -> None:
        masses = np.full(len(rows), self.greatest) if masses is None else masses.astype(np.float64)
        self.masses[rows] = masses  # checks the bounds, which compiled code does not
        _assign(self._tree, rows.astype(np.int64) % len(self.masses), masses)
        self.greatest = float(masses.max(initial=self.greatest))

    def draw(self, draws: np.ndarray, importance_exponent: float) -> tuple[np.ndarray, np.ndarray]:
        """A row from each of `len(draws)` equal slices of the mass, and importance weights whose greatest is 1."""
        rows = np.empty(len(draws), dtype=np.int64)
        _find(self._tree, (np.arange(len(draws)) + draws) / len(draws), rows)
        masses = self.masses[rows]
        return rows, (masses.min() / masses) ** importance_exponent
