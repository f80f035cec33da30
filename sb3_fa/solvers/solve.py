"""Solving A w = b where A may be singular, as it always is with tile coding."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse import linalg as sparse_linalg

type Matrix = np.ndarray | sparse.csr_array | sparse.csc_array

#: Up to this many unknowns, a sparse system is factorised as a dense one.
LARGEST_DENSE = 2000
# So is a larger one that is this full, as small groups of tiles make it. Iteration would take minutes.
_LARGEST_FULL, _FULL_SHARE = 10_000, 0.125
# Directions that the data pin down less than this, relative to the best, are left where they started.
_RESOLUTION = 1e-11
_MOST_REFINEMENTS = 10
_MOST_FILL = 30_000_000
_KRYLOV_TOLERANCE, _KRYLOV_FAILURE, _MOST_KRYLOV_CYCLES = 1e-6, 1e-4, 200


def excited(a: Matrix) -> np.ndarray:
    """The unknowns that have an equation: the features that occurred."""
    return np.flatnonzero(a.any(axis=1) if isinstance(a, np.ndarray) else np.diff(a.indptr))


def restricted(a: Matrix, unknowns: np.ndarray) -> Matrix:
    return a if len(unknowns) == a.shape[0] else a[unknowns][:, unknowns]


def solve(a: Matrix, b: np.ndarray, ridge: float, transpose: bool = False) -> tuple[np.ndarray, float]:
    """The w of (A + ridge I) w = b that TD would reach from 0, and the share of b that it leaves unexplained."""
    w, unknowns = np.zeros(len(b)), excited(a)
    if not b[unknowns].any():
        return w, float(b.any() and not ridge)
    a, b = restricted(a, unknowns), b[unknowns]
    a = a.T if transpose else a
    # Dense features may differ in scale by any factor. Tiles do not, and generalise best if treated alike.
    sizes = _diagonal_sizes(a) if isinstance(a, np.ndarray) else np.full(len(b), max(a.data.max(), -a.data.min()))
    approximate = _factorise(a, ridge + _RESOLUTION * sizes)
    weighting = sizes**-0.5
    solution, residual = np.zeros(len(b)), b
    # Each pass takes away more of the bias that the small shift of the diagonal brings.
    for _ in range(_MOST_REFINEMENTS if approximate else 1):
        if (change := approximate(residual) if approximate else _iterate(a, b, ridge)) is None:
            return w, np.inf
        solution += change
        residual = b - a @ solution - ridge * solution
        if np.linalg.norm(weighting * residual) <= 1e-14 * np.linalg.norm(weighting * b):
            break
    w[unknowns] = solution
    return w, float(np.linalg.norm(weighting * residual) / np.linalg.norm(weighting * b))


def _diagonal_sizes(a: np.ndarray) -> np.ndarray:
    diagonal = np.abs(a.diagonal())
    return np.where(diagonal > 0, diagonal, np.abs(a).max(axis=1).clip(min=np.finfo(float).tiny))


def _factorise(a: Matrix, shift: np.ndarray) -> Callable[[np.ndarray], np.ndarray] | None:
    """A solver for A + diag(shift), or None if its factors would take too much memory."""
    n = a.shape[0]
    if not isinstance(a, np.ndarray) and n > LARGEST_DENSE and (n > _LARGEST_FULL or a.nnz < _FULL_SHARE * n**2):
        order = csgraph.reverse_cuthill_mckee(a.tocsr(), symmetric_mode=True)  # near enough, and copies nothing
        if _envelope(a.tocsr(), order) > _MOST_FILL:
            return None
        shifted = (a + sparse.diags_array(shift)).tocsr()[order][:, order].tocsc()
        lu = sparse_linalg.splu(shifted, permc_spec="NATURAL", diag_pivot_thresh=0.001)
        return lambda b: lu.solve(b[order])[np.argsort(order)]
    scale = shift**-0.5
    shifted = np.array(a, order="F") if isinstance(a, np.ndarray) else a.toarray(order="F")
    shifted *= scale[:, None]
    shifted *= scale
    shifted[np.diag_indices(len(shift))] += 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", linalg.LinAlgWarning)  # the residual tells
        factors = linalg.lu_factor(shifted, overwrite_a=True)
    return lambda b: scale * linalg.lu_solve(factors, scale * b, check_finite=False)


def _envelope(a: sparse.csr_array, order: np.ndarray) -> int:
    """A bound on the entries of the two factors, with the unknowns in this order and no pivoting."""
    rank = np.argsort(order).astype(np.int32)
    rows, columns = np.repeat(rank, np.diff(a.indptr)), rank[a.indices]
    firsts = np.arange(len(rank), dtype=np.int32)
    np.minimum.at(firsts, np.maximum(rows, columns), np.minimum(rows, columns))
    return 2 * int((np.arange(len(rank)) - firsts).sum())


def _iterate(a: Matrix, b: np.ndarray, ridge: float) -> np.ndarray | None:
    """None if it does not converge."""
    diagonal = np.abs(a.diagonal()) + ridge
    scale = np.where(diagonal > 0, diagonal, 1.0) ** -0.5
    operator = sparse_linalg.LinearOperator(
        a.shape, lambda y: scale * (a @ (scale * y) + ridge * scale * y), dtype=float
    )
    solution, _ = sparse_linalg.gcrotmk(operator, scale * b, rtol=_KRYLOV_TOLERANCE, maxiter=_MOST_KRYLOV_CYCLES)
    is_near = np.linalg.norm(operator @ solution - scale * b) <= _KRYLOV_FAILURE * np.linalg.norm(scale * b)
    return scale * solution if is_near else None
