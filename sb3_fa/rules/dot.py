"""A dot product that fills the vector units and, unlike fast-math or BLAS, rounds alike on every machine."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sb3_fa.jit import jit_helper

_LANES = 16


@intrinsic
def _dot_of_blocks(_context: Any, left: Any, right: Any, _n_blocks: Any) -> Any:
    """A sum for each lane, and then the lanes summed by halves."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = ir.VectorType(ir.DoubleType(), _LANES)
        arrays = (context.make_array(signature.args[i])(context, builder, args[i]) for i in range(2))
        starts = [builder.bitcast(array.data, block.as_pointer()) for array in arrays]
        sums = cgutils.alloca_once_value(builder, block([0.0] * _LANES))
        with cgutils.for_range(builder, args[2]) as loop:
            factors = (builder.load(builder.gep(start, [loop.index]), align=8) for start in starts)
            builder.store(builder.fadd(builder.load(sums), builder.fmul(*factors)), sums)
        lanes = [builder.extract_element(builder.load(sums), cgutils.int32_t(i)) for i in range(_LANES)]
        while half := len(lanes) // 2:
            lanes = list(map(builder.fadd, lanes[:half], lanes[half:], strict=True))
        return lanes[0]

    is_plain = all(array.layout == "C" and array.dtype == types.float64 for array in (left, right))
    return (types.float64(left, right, types.int64), generate) if is_plain else None


@jit_helper
def dot(left: np.ndarray, right: np.ndarray, n: int) -> float:
    """Of the first n entries. For compiled callers only."""
    rest = 0.0
    for i in range(n - n % _LANES, n):
        rest += left[np.uint64(i)] * right[np.uint64(i)]
    return rest if n < _LANES else rest + _dot_of_blocks(left, right, n // _LANES)
