"""Sums and tiles of matrix products in vector registers, for compiled callers. Arrays are flat float32.

The order of each sum is fixed, as it would not be under fast-math, so every caller rounds alike.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
_INDEX = cgutils.intp_t


class _Vectors:
    """Emits the instructions for vectors of one width."""

    def __init__(self, builder: ir.IRBuilder, width: int = LANES) -> None:
        self.builder, self.width, self.type = builder, width, ir.VectorType(ir.FloatType(), width)
        self.zeros = self.type([0.0] * width)

    def call(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), args)

    def shuffle(self, left: ir.Value, right: ir.Value, lanes: list[int]) -> ir.Value:
        return self.builder.shuffle_vector(left, right, ir.VectorType(cgutils.int32_t, len(lanes))(lanes))

    def spread(self, number: ir.Value) -> ir.Value:
        vector = self.builder.insert_element(ir.VectorType(number.type, self.width)(None), number, cgutils.int32_t(0))
        return self.shuffle(vector, vector, [0] * self.width)

    def first(self, n: ir.Value) -> ir.Value:
        """The mask of the first n lanes."""
        lanes = ir.VectorType(cgutils.int32_t, self.width)(list(range(self.width)))
        return self.builder.icmp_signed("<", lanes, self.spread(self.builder.trunc(n, cgutils.int32_t)))

    def load(self, start: ir.Value, offset: ir.Value, mask: ir.Value | None) -> ir.Value:
        place = self.builder.bitcast(self.builder.gep(start, [offset]), self.type.as_pointer())
        if mask is None:
            return self.builder.load(place, align=4)
        return self.call(
            f"llvm.masked.load.v{self.width}f32.p0", self.type, place, cgutils.int32_t(4), mask, self.zeros
        )

    def store(self, vector: ir.Value, start: ir.Value, offset: ir.Value, mask: ir.Value | None) -> None:
        place = self.builder.bitcast(self.builder.gep(start, [offset]), self.type.as_pointer())
        if mask is None:
            self.builder.store(vector, place, align=4)
        else:
            self.call(f"llvm.masked.store.v{self.width}f32.p0", ir.VoidType(), vector, place, cgutils.int32_t(4), mask)

    def add_product(self, total: ir.Value, left: ir.Value, right: ir.Value) -> None:
        """`total` is a variable."""
        terms = left, right, self.builder.load(total)
        self.builder.store(self.call(f"llvm.fmuladd.v{self.width}f32", self.type, *terms), total)

    def along(self, n: ir.Value, emit: Callable[[ir.Value, ir.Value | None], None]) -> None:
        """Emit a loop over n numbers, given the code for one offset and its mask."""
        whole = self.builder.and_(n, _INDEX(-self.width))
        with cgutils.for_range_slice(self.builder, _INDEX(0), whole, _INDEX(self.width)) as (offset, _):
            emit(offset, None)
        with self.builder.if_then(self.builder.icmp_signed("<", whole, n)):
            emit(whole, self.first(self.builder.sub(n, whole)))

    def rows(self, start: ir.Value, first: ir.Value, count: int, end: ir.Value, stride: ir.Value) -> list[ir.Value]:
        """Pointers to `count` rows. Those from `end` on repeat the last one."""
        builder, last = self.builder, self.builder.sub(end, _INDEX(1))
        wanted = (builder.add(first, _INDEX(i)) for i in range(count))
        rows = (builder.select(builder.icmp_signed("<", row, last), row, last) for row in wanted)
        return [builder.gep(start, [builder.mul(row, stride)]) for row in rows]


def _kernel(emit: Callable[..., ir.Value | None], n_arrays: int, result: types.Type = types.void) -> Any:
    """A function of one tuple: some arrays, and then whole numbers. `emit` gets the arrays as pointers."""

    def typer(_context: object, given: types.BaseTuple) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, _signature: object, args: list[ir.Value]) -> ir.Value:
            parts = list(zip(given, cgutils.unpack_tuple(builder, args[0]), strict=True))
            starts = [context.make_array(kind)(context, builder, part).data for kind, part in parts[:n_arrays]]
            numbers = [context.cast(builder, part, kind, types.intp) for kind, part in parts[n_arrays:]]
            return emit(builder, *starts, *numbers) or context.get_dummy_value()

        is_plain = all(array.layout == "C" and array.dtype == types.float32 for array in given[:n_arrays])
        return (result(given), generate) if is_plain else None

    return intrinsic(typer)


def _emit_sum(builder: ir.IRBuilder, *args: ir.Value) -> ir.Value:
    vectors, starts = _Vectors(builder, 4 * LANES), [builder.gep(start, [args[-2]]) for start in args[:-2]]
    total, ones = cgutils.alloca_once_value(builder, vectors.zeros), vectors.type([1.0] * vectors.width)

    def add(offset: ir.Value, mask: ir.Value | None) -> None:
        factors = [*(vectors.load(start, offset, mask) for start in starts), ones]
        vectors.add_product(total, *factors[:2])

    vectors.along(args[-1], add)
    sums = builder.load(total)
    while half := sums.type.count // 2:
        sums = builder.fadd(*(vectors.shuffle(sums, sums, list(range(at, at + half))) for at in (0, half)))
    return builder.extract_element(sums, cgutils.int32_t(0))


#: (array, first, n): the sum of those entries. (left, right, first, n): the sum of their products.
plain_sum, product_sum = _kernel(_emit_sum, 1, types.float32), _kernel(_emit_sum, 2, types.float32)


def _unit_sums(is_partial: bool) -> Any:
    """(inputs, weights, sums, n_rows, n_in, n_out, first): eight units' columns of inputs × weightᵀ + bias."""

    def emit(builder: ir.IRBuilder, inputs: ir.Value, weights: ir.Value, sums: ir.Value, *sizes: ir.Value) -> None:
        vectors, (n_rows, n_in, n_out, first) = _Vectors(builder), sizes
        units, mask = vectors.rows(weights, first, LANES, n_out, n_in), None
        if is_partial:
            mask = vectors.first(builder.sub(n_out, first))
        biases = vectors.load(weights, builder.add(builder.mul(n_in, n_out), first), mask)
        with cgutils.for_range(builder, n_rows) as loop:
            row = builder.gep(inputs, [builder.mul(loop.index, n_in)])
            totals = [cgutils.alloca_once_value(builder, vectors.zeros) for _ in units]

            def add(offset: ir.Value, among: ir.Value | None) -> None:
                x = vectors.load(row, offset, among)
                for total, unit in zip(totals, units, strict=True):
                    vectors.add_product(total, x, vectors.load(unit, offset, among))

            vectors.along(n_in, add)
            # Each round adds neighbouring lanes of two vectors, until each vector has become one lane.
            parts, evens, halves = (
                list(map(builder.load, totals)),
                [0, 2, 8, 10, 4, 6, 12, 14],
                [0, 1, 2, 3, 8, 9, 10, 11],
            )
            for lanes, apart in ((evens, 1), (evens, 1), (halves, 4)):
                pairs, others = zip(parts[::2], parts[1::2], strict=True), [lane + apart for lane in lanes]
                parts = [builder.fadd(vectors.shuffle(*pair, lanes), vectors.shuffle(*pair, others)) for pair in pairs]
            vectors.store(
                builder.fadd(parts[0], biases), sums, builder.add(builder.mul(loop.index, n_out), first), mask
            )

    return _kernel(emit, 3)


eight_units, last_units = _unit_sums(False), _unit_sums(True)


def product_tile(height: int, width: int, is_partial: bool = False) -> Any:
    """(left, right, out, m, k, n, row_stride, k_stride, row, column, adds): a tile of out = left × right, or +=.

    `out` is m by n, `right` is k by n, and the strides are those of `left`.
    """

    def emit(builder: ir.IRBuilder, left: ir.Value, right: ir.Value, out: ir.Value, *sizes: ir.Value) -> None:
        vectors, (m, k, n, row_stride, k_stride, row, column, adds) = _Vectors(builder, width), sizes
        lefts, outs = vectors.rows(left, row, height, m, row_stride), vectors.rows(out, row, height, m, n)
        mask = vectors.first(builder.sub(n, column)) if is_partial else None
        totals = [cgutils.alloca_once_value(builder, vectors.zeros) for _ in outs]
        with builder.if_then(cgutils.is_true(builder, adds)):
            for total, start in zip(totals, outs, strict=True):
                builder.store(vectors.load(start, column, mask), total)
        with cgutils.for_range(builder, k) as loop:
            factors = vectors.load(right, builder.add(builder.mul(loop.index, n), column), mask)
            for total, start in zip(totals, lefts, strict=True):
                number = builder.load(builder.gep(start, [builder.mul(loop.index, k_stride)]))
                vectors.add_product(total, vectors.spread(number), factors)
        for total, start in zip(totals, outs, strict=True):
            vectors.store(builder.load(total), start, column, mask)

    return _kernel(emit, 3)
