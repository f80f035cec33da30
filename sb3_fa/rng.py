"""NumPy's PCG64 stream with its state in an integer array, which compiled code can use and a checkpoint can hold."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sb3_fa.jit import jit_leaf

_MULTIPLIER_HIGH = np.uint64(0x2360ED051FC65DA4)
_MULTIPLIER_LOW = np.uint64(0x4385DF649FCCF645)


def rng_state(seed: int | np.random.SeedSequence | None) -> np.ndarray:
    """The state from which `uniform` gives the numbers of `np.random.default_rng(seed).random()`."""
    return state_of(np.random.PCG64(seed).state)


def state_of(saved: Mapping[str, Any]) -> np.ndarray:
    """From the `state` of NumPy's generator."""
    numbers = saved["state"]
    return np.array([*divmod(numbers["state"], 2**64), *divmod(numbers["inc"], 2**64)], dtype=np.uint64)


@intrinsic
def _high_product(_context: object, _left: types.Type, _right: types.Type) -> tuple[object, Callable[..., ir.Value]]:
    def generate(_target: object, builder: ir.IRBuilder, _signature: object, args: Sequence[ir.Value]) -> ir.Value:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(args[0], wide), builder.zext(args[1], wide))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), generate


@jit_leaf
def uniform(rng: np.ndarray) -> float:
    """Draw a number from [0, 1), advancing the state `rng`."""
    low = rng[1] * _MULTIPLIER_LOW + rng[3]
    high = rng[0] * _MULTIPLIER_LOW + rng[1] * _MULTIPLIER_HIGH + _high_product(rng[1], _MULTIPLIER_LOW)
    high += rng[2] + np.uint64(low < rng[3])
    rng[0], rng[1] = high, low
    folded, rotation = high ^ low, high >> np.uint64(58)
    bits = (folded >> rotation) | (folded << ((np.uint64(64) - rotation) & np.uint64(63)))
    return np.int64(bits >> np.uint64(11)) * 2.0**-53


@jit_leaf
def fill_uniform(rng: np.ndarray, draws: np.ndarray) -> None:
    for i in range(len(draws)):
        draws[i] = uniform(rng)


def uniforms(rng: np.ndarray, n: int) -> np.ndarray:
    fill_uniform(rng, draws := np.empty(n))
    return draws


def derived_generator(rng: np.ndarray) -> np.random.Generator:
    """A NumPy generator seeded by one draw from `rng`, so that saving `rng` is enough."""
    return np.random.default_rng(int(uniform(rng) * 2**53))
