"""Sets of small numbers, as arrays of 64-bit words."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from sb3_fa.jit import jit_helper


def n_words(n_numbers: int) -> int:
    return -(-n_numbers // 64)


@jit_helper
def add(words: np.ndarray, number: int) -> bool:
    """Returns whether it is new."""
    at, bit = np.uint64(number >> 6), np.uint64(1) << np.uint64(number & 63)
    is_new = words[at] & bit == 0
    words[at] |= bit
    return is_new


@jit_helper
def list_members(words: np.ndarray, members: np.ndarray) -> int:
    """Write the members in rising order, and return their count."""
    count = 0
    for at in range(len(words)):
        word = words[at]
        while word:
            members[count] = 64 * at + np.int64(trailing_zeros(word))
            count += 1
            word &= word - np.uint64(1)
    return count


@jit_helper
def are_equal(left: np.ndarray, right: np.ndarray) -> bool:
    """Of two arrays of integers."""
    differs = False
    for i in range(len(left)):
        differs |= left[i] != right[i]
    return not differs


@jit_helper
def copy(source: np.ndarray, target: np.ndarray) -> None:
    # Numba's slice assignment may allocate.
    for i in range(len(source)):
        target[i] = source[i]
