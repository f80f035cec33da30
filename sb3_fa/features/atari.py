"""Binary features of Atari games: Basic, BASS and RAM (Bellemare et al., 2013), and Blob-PROST.

An observation's code is the set of its primitive features, which is small. Their pairs may be many thousands, and are
listed when a rule asks for them. The last feature is a constant 1.
"""

from typing import NamedTuple

import numpy as np

from sb3_fa.features import bitsets
from sb3_fa.features.blobs import BLOB_WORDS, BlobFinder, BlobPairs
from sb3_fa.features.palette import N_COLOURS, N_LUMINANCES
from sb3_fa.features.screens import HEIGHT, RAM_BITS, WIDTH, CellReader
from sb3_fa.jit import jit_methods, jit_routine

#: The feature sets, and how many frames each one reads.
FRAMES_NEEDED = {"basic": 1, "bass": 1, "ram": 1, "blob-prost": 2}
DEFAULT_FEATURES = "blob-prost"
_TILE_HEIGHT, _TILE_WIDTH = 15, 10
_COLUMNS = WIDTH // _TILE_WIDTH
_N_TILES = HEIGHT // _TILE_HEIGHT * _COLUMNS


@jit_methods
class TileColours(NamedTuple):
    """Which colours appear in each tile of the screen, outside the background."""

    background: np.ndarray
    #: 128, or 8 for the SECAM palette, which tells luminances apart and not hues.
    n_colours: int

    def find(self, frames: np.ndarray, code: np.ndarray) -> None:
        code.fill(0)
        for y in range(HEIGHT):
            row, usual = frames[0, y * WIDTH : (y + 1) * WIDTH], self.background[y * WIDTH :]
            if not bitsets.are_equal(row, usual):
                for x in range(WIDTH):
                    if row[x] != usual[x]:
                        tile = y // _TILE_HEIGHT * _COLUMNS + x // _TILE_WIDTH
                        bitsets.add(code, tile * self.n_colours + (row[x] & (self.n_colours - 1)))


@jit_methods
class ChangedBits(NamedTuple):
    """Which bits of the RAM differ from the background."""

    background: np.ndarray

    def find(self, frames: np.ndarray, code: np.ndarray) -> None:
        code.fill(0)
        for bit in range(RAM_BITS):
            if frames[0, bit] != self.background[bit]:
                bitsets.add(code, bit)


@jit_methods
class Singles(NamedTuple):
    """The primitive features as they are."""

    unused: bool = False  # Numba has no empty NamedTuple

    def expand(self, code: np.ndarray, active: np.ndarray) -> int:
        return bitsets.list_members(code, active)


@jit_methods
class AllPairs(NamedTuple):
    """Feature j (j + 1) / 2 + i is on if the primitives i ≤ j both are."""

    members: np.ndarray  # scratch

    def expand(self, code: np.ndarray, active: np.ndarray) -> int:
        count = 0
        for n in range(1, bitsets.list_members(code, self.members) + 1):
            j, pairs = self.members[n - 1], active[count:]
            for i in range(n):
                pairs[i] = j * (j + 1) // 2 + self.members[i]
            count += n
        return count


@jit_methods
class AtariFeatures(NamedTuple):
    reader: CellReader
    primitives: TileColours | ChangedBits | BlobFinder
    combiner: Singles | AllPairs | BlobPairs
    #: A step goes back and forth between two states, so the last two codes are kept with their lists.
    codes: np.ndarray
    lists: np.ndarray  # (2, n_features)
    counts: np.ndarray
    newest: np.ndarray  # (1,)
    #: (1,): the most features that an update has seen on at once. Empty if the step does not depend on that.
    most_active: np.ndarray

    def encode(self, observation: np.ndarray, code: np.ndarray) -> None:
        self.reader.read(observation)
        self.primitives.find(self.reader.cells, code)

    def active(self, code: np.ndarray) -> tuple[np.ndarray, int]:
        """Valid until two other codes have been asked for."""
        kept = list_active(self, code)
        return self.lists[kept], self.counts[kept]

    def step_divisor(self, n_active: int) -> float:
        if len(self.most_active) == 0:
            return 1.0
        self.most_active[0] = max(self.most_active[0], n_active)
        return self.most_active[0]


@jit_routine
def list_active(features: AtariFeatures, code: np.ndarray) -> int:
    """The row of `features.lists` that now holds the code's features."""
    kept = features.newest[0]
    if not (features.counts[kept] and bitsets.are_equal(code, features.codes[kept])):
        kept = features.newest[0] = 1 - kept
        if not (features.counts[kept] and bitsets.are_equal(code, features.codes[kept])):
            bitsets.copy(code, features.codes[kept])
            count = features.combiner.expand(code, features.lists[kept])
            features.lists[kept, count], features.counts[kept] = features.lists.shape[1] - 1, count + 1
    return kept


def make_features(
    kind: str, reader: CellReader, background: np.ndarray, hash_size: int, most_active: np.ndarray
) -> AtariFeatures:
    """One of the four sets, with scratch space of its own."""
    parts: tuple[TileColours | ChangedBits | BlobFinder, Singles | AllPairs | BlobPairs]
    if kind == "blob-prost":
        n_words, n_features, parts = 2 * BLOB_WORDS, hash_size, (BlobFinder.new(), BlobPairs.new(hash_size))
    elif kind == "basic":
        n_features = _N_TILES * N_COLOURS
        n_words, parts = bitsets.n_words(n_features), (TileColours(background, N_COLOURS), Singles())
    else:
        n = RAM_BITS if kind == "ram" else _N_TILES * N_LUMINANCES
        primitives = ChangedBits(background) if kind == "ram" else TileColours(background, N_LUMINANCES)
        n_words, n_features, parts = bitsets.n_words(n), n * (n + 1) // 2, (primitives, AllPairs(np.zeros(n, np.int64)))
    codes, lists = np.zeros((2, n_words), np.uint64), np.zeros((2, n_features + 1), np.int32)
    reader = reader._replace(cells=reader.cells.copy())
    counts, newest = np.zeros(2, np.int64), np.zeros(1, np.int64)
    return AtariFeatures(reader, parts[0], parts[1], codes, lists, counts, newest, most_active)
