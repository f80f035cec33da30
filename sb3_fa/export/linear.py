"""The values of a linear policy, from float64 rows. Each function mirrors the `encode` of its features."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_fa.export.graph import Tensor
from sb3_fa.features.bases import Flat, Fourier, Gaussians, Lookup, Monomials
from sb3_fa.features.tiles import GOLDEN, NUDGE, Tiles
from sb3_fa.policies.linear import FeaturePolicy


def linear_values(policy: FeaturePolicy, rows: Tensor) -> Tensor:
    features: Any = policy.new_values().features
    if policy.make_inputs is not None:
        raise ValueError("ONNX cannot hold features that a Python function makes. Have the env give them.")
    if type(features) is Tiles:
        table = policy.weights.reshape(policy.n_features, -1)
        return _rows_of(table, _active(features, rows)).then("ReduceSum", [1], keepdims=0)
    if type(features) not in _BASES:
        raise ValueError(f"ONNX cannot hold the features of {type(policy).__name__}. `torch.export` can.")
    return _BASES[type(features)](features, rows).then("MatMul", policy.weights).each_as(policy.n_outputs)


def _rows_of(table: np.ndarray, indices: Tensor) -> Tensor:
    """The tiles that were never visited share one row."""
    is_own = (table != np.median(table[:: len(table) // 1000 + 1], axis=0)).any(axis=1)
    if is_own.mean() < 0.5:
        places = np.where(is_own, is_own.cumsum(), 0).astype(np.int32)
        indices, table = (
            indices.graph.node("Gather", places, indices),
            np.vstack([table[is_own.argmin()], table[is_own]]),
        )
    return indices.graph.node("Gather", table, indices)


def _active(tiles: Tiles, rows: Tensor) -> Tensor:
    graph, n_tilings = rows.graph, tiles.offsets.shape[1]
    dimensions, n_tiles, strides, wraps, firsts = tiles.axes.T
    (low, width), spans = tiles.scaling[:, dimensions], n_tiles.astype(np.float64)
    position = (rows.take(dimensions) - low) * (spans / width) + NUDGE
    if wraps.any():
        position -= (position / spans).then("Floor") * (spans * wraps)
    position = graph.node("Where", position.then("Greater", 0.0), position.then("Min", spans - 0.5 / n_tilings), 0.0)
    tile = position.astype(np.int64)
    to_next_tile = (tile + 1) * n_tilings - (position * float(n_tilings)).astype(np.int64)
    beyond = (tile + 1) * tile.then("Less", n_tiles - wraps).astype(np.int64)
    tile, to_next_tile, beyond = (part.each_as(len(dimensions), 1) for part in (tile, to_next_tile, beyond))
    terms = graph.node("Where", to_next_tile.then("LessOrEqual", tiles.offsets), beyond, tile) * strides[:, None]
    # `Add` wraps around as the hash needs, which a reduction need not do.
    _, starts, sizes = np.unique(firsts, return_index=True, return_counts=True)
    active = graph.constant(tiles.origins.reshape(-1, n_tilings))
    for rank in range(sizes.max()):
        active += terms.take(starts + np.minimum(rank, sizes - 1), 1) * (rank < sizes).astype(np.int64)[:, None]
    if tiles.hash_size:
        key = _upper_half(active.then("BitwiseXor", _upper_half(active)) * GOLDEN.astype(np.int64))
        active = _upper_half(key * tiles.hash_size)
    return active.each_as(len(tiles.origins))


def _upper_half(numbers: Tensor) -> Tensor:
    return numbers.astype(np.uint64).then("BitShift", np.uint64(32), direction="RIGHT").astype(np.int64)


def _unit(scaling: np.ndarray, rows: Tensor) -> Tensor:
    return ((rows - scaling[0]) / scaling[1]).clip(0.0, 1.0)


def _grid_sums(terms: list[Tensor], counts: list[int]) -> Tensor:
    """Each sum of one term from every dimension, in C order."""
    total, size = terms[0], counts[0]
    for term, count in zip(terms[1:], counts[1:], strict=True):
        total, size = total.each_as(size, 1) + term.each_as(1, count), size * count
    return total.each_as(size)


def _with_one(vectors: Tensor) -> Tensor:
    return vectors.then("Pad", [0, 0, 0, 1], 1.0)


def _flat(flat: Flat, rows: Tensor) -> Tensor:
    widths = np.maximum(flat.counts, 1)
    dimensions, values = np.arange(len(widths)).repeat(widths), np.concatenate([np.arange(n) for n in widths])
    shifted = (rows - flat.scaling[0]).take(dimensions)
    one_hot = shifted.then("Equal", values.astype(np.float64)).astype(np.float64)
    is_discrete = flat.counts[dimensions] > 0
    return _with_one(rows.graph.node("Where", is_discrete, one_hot, shifted / flat.scaling[1, dimensions]))


def _lookup(lookup: Lookup, rows: Tensor) -> Tensor:
    return rows.graph.node("Gather", lookup.table, rows.take(0).astype(np.int64) - lookup.first_state)


def _fourier(basis: Fourier, rows: Tensor) -> Tensor:
    unit, size, rates = _unit(basis.scaling, rows), basis.scaling.shape[1], math.pi * np.arange(basis.order + 1)
    angles = _grid_sums([unit.take([d]) * rates for d in range(size)], [len(rates)] * size)
    # Runtimes have had `Sin` for doubles far longer than `Cos`.
    return (angles + math.pi / 2).then("Sin")


def _monomials(basis: Monomials, rows: Tensor) -> Tensor:
    size, levels = basis.scaling.shape[1], basis.action_levels
    # The variables, then the action, and then 1, which pads the monomials of lower degrees.
    added = np.zeros((len(levels), size + 2))
    added[:, size], added[:, -1] = levels, 1.0
    variables = _unit(basis.scaling, rows).then("Pad", [0, 0, 0, 2]).each_as(1, size + 2) + added
    factors: list[tuple[int, ...]] = [()]
    for variable, first, count in basis.runs.tolist():
        factors += [(variable, *earlier) for earlier in factors[first : first + count]]
    vectors = variables.take([size + 1] * len(factors))
    for place in range(len(factors[-1])):
        vectors *= variables.take([each[place] if place < len(each) else size + 1 for each in factors])
    return vectors


def _gaussians(basis: Gaussians, rows: Tensor) -> Tensor:
    unit, counts = _unit(basis.scaling, rows), basis.n_centers.tolist()
    centres = [np.linspace(0, 1, n) if n > 1 else np.array([0.5]) for n in counts]
    distances = [(unit.take([d]) - centres[d]) / width for d, width in enumerate(basis.widths)]
    return _with_one((_grid_sums([each * each for each in distances], counts) * -0.5).then("Exp"))


_BASES: dict[type, Callable[[Any, Tensor], Tensor]] = {
    Flat: _flat,
    Lookup: _lookup,
    Fourier: _fourier,
    Monomials: _monomials,
    Gaussians: _gaussians,
}
