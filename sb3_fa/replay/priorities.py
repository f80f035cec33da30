"""A buffer's priorities, for Python callers."""

import numpy as np

from sb3_fa.rules.priorities import add_up, draw_rows


class Priorities:
    """Holds the `tree` of `rules.priorities`."""

    def __init__(self, n_rows: int) -> None:
        self.tree = np.zeros(2 << (n_rows - 1).bit_length())
        self.masses = self.tree[len(self.tree) // 2 :][:n_rows]
        self.tree[0] = 1.0

    def assign(self, rows: np.ndarray, masses: np.ndarray | None = None) -> None:
        """By default, the greatest mass so far."""
        self.masses[rows] = self.tree[0] if masses is None else masses  # checks the bounds
        add_up(self.tree, rows.astype(np.int64) % len(self.masses))

    def draw(self, draws: np.ndarray, importance_exponent: float) -> tuple[np.ndarray, np.ndarray]:
        """Rows and their importance weights."""
        rows, weights = np.empty(len(draws), dtype=np.int64), np.array(draws, np.float64)
        draw_rows(self.tree, weights, float(importance_exponent), rows)
        return rows, weights
