"""Proportional prioritized replay (Schaul et al., 2016), on a tree of sums.

Each row is drawn in proportion to its mass, which is its priority to the power α. The masses are the second half of the
tree, node 1 is their sum, and node 0 is the greatest mass so far, which new rows get. A batch moves through the tree a
level at a time, so that its reads overlap.
"""

import numpy as np

from sb3_fa.jit import jit_leaf

_LEAST_PRIORITY = 1e-6


@jit_leaf
def add_up(tree: np.ndarray, rows: np.ndarray) -> None:
    """Bring the sums up to date with the masses of these rows. They are summed afresh, so that no error builds up."""
    n_leaves, height = len(tree) // 2, 1
    for row in rows:
        tree[0] = max(tree[0], tree[n_leaves + row])
    while n_leaves >> height:
        for row in rows:
            node = (n_leaves + row) >> height
            tree[np.uint64(node)] = tree[np.uint64(2 * node)] + tree[np.uint64(2 * node + 1)]
        height += 1


@jit_leaf
def reprioritize(tree: np.ndarray, rows: np.ndarray, errors: np.ndarray, exponent: float) -> None:
    for i in range(len(rows)):
        tree[len(tree) // 2 + rows[i]] = (abs(errors[i]) + _LEAST_PRIORITY) ** exponent
    add_up(tree, rows)


@jit_leaf
def draw_rows(tree: np.ndarray, draws: np.ndarray, importance_exponent: float, rows: np.ndarray) -> None:
    """A row from each of equal slices of the mass. The uniform `draws` become importance weights of at most 1."""
    n_leaves, width, least = len(tree) // 2, 1, np.inf
    for i in range(len(rows)):
        rows[i], draws[i] = 1, (i + draws[i]) / len(rows) * tree[1]
    while width < n_leaves:
        width *= 2
        for i in range(len(rows)):
            left, right = tree[np.uint64(2 * rows[i])], tree[np.uint64(2 * rows[i] + 1)]
            goes_right = (draws[i] >= left) & (right > 0.0)
            rows[i], draws[i] = 2 * rows[i] + goes_right, draws[i] - goes_right * left
    for i in range(len(rows)):
        least = min(least, tree[rows[i]])
    for i in range(len(rows)):
        rows[i], draws[i] = rows[i] - n_leaves, (least / tree[rows[i]]) ** importance_exponent
