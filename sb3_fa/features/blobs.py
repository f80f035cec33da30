"""Blob-PROST (Liang, Machado, Talvitie and Bowling, 2016): blobs, and their pairwise offsets in space and time."""

from typing import NamedTuple

import numpy as np

from sb3_fa.features import bitsets
from sb3_fa.features.palette import N_COLOURS
from sb3_fa.features.screens import HEIGHT, N_PIXELS, WIDTH
from sb3_fa.jit import jit_helper, jit_methods

#: Pixels of one colour belong to one blob if they fit in a square of this side.
_TOLERANCE = 6
_TILE_HEIGHT, _TILE_WIDTH = 7, 4
_ROWS, _COLUMNS = HEIGHT // _TILE_HEIGHT, WIDTH // _TILE_WIDTH
_N_TILES, N_OFFSETS = _ROWS * _COLUMNS, (2 * _ROWS - 1) * (2 * _COLUMNS - 1)
#: A frame's blobs are the set of `colour * n_tiles + tile`.
BLOB_WORDS = bitsets.n_words(N_COLOURS * _N_TILES)
# Columns of `BlobFinder.runs`. The bounds of a root are those of its whole blob.
_PARENT, _COLOUR, _LAST_ROW, _TOP, _BOTTOM, _LEFT, _RIGHT = range(7)
_ALONE, _IN_SPACE, _IN_TIME = range(3)
_GOLDEN, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


@jit_methods
class BlobFinder(NamedTuple):
    """Union-find over runs: stretches of a row in one colour, which grow downwards while the rows stay the same."""

    runs: np.ndarray
    latest: np.ndarray  # (colour, column): the last run there, or −1
    #: The last screen and its blobs, since one step's newer frame is the next step's older one.
    known_screen: np.ndarray
    known_blobs: np.ndarray

    @classmethod
    def new(cls) -> BlobFinder:
        no_screen = np.full(N_PIXELS, N_COLOURS, np.uint8)
        tables = np.zeros((N_PIXELS, 7), np.int32), np.zeros((N_COLOURS, WIDTH), np.int32)
        return cls(*tables, no_screen, np.zeros(BLOB_WORDS, np.uint64))

    def find(self, frames: np.ndarray, code: np.ndarray) -> None:
        for frame in range(2):
            self.find_in(frames[frame], code[frame * BLOB_WORDS :])

    def find_in(self, screen: np.ndarray, blobs: np.ndarray) -> None:
        """Each blob lies in the tile of the centre of its bounding box."""
        if not bitsets.are_equal(screen, self.known_screen):
            bitsets.copy(screen, self.known_screen)
            self.known_blobs.fill(0)
            for number in range(self.join_runs(screen)):
                run = self.runs[number]
                if run[_PARENT] == number:
                    row = (run[_TOP] + run[_BOTTOM]) // 2 // _TILE_HEIGHT
                    column = (run[_LEFT] + run[_RIGHT]) // 2 // _TILE_WIDTH
                    bitsets.add(self.known_blobs, run[_COLOUR] * _N_TILES + row * _COLUMNS + column)
        bitsets.copy(self.known_blobs, blobs)

    def join_runs(self, screen: np.ndarray) -> int:
        """Returns the number of runs."""
        self.latest.fill(-1)
        n_runs = top = 0
        while top < HEIGHT:
            row, bottom = screen[top * WIDTH : (top + 1) * WIDTH], top
            while bottom + 1 < HEIGHT and bitsets.are_equal(row, screen[(bottom + 1) * WIDTH :]):
                bottom += 1
            left = 0
            for right in range(WIDTH):
                if right + 1 == WIDTH or row[np.uint64(right + 1)] != row[right]:
                    self.add_run(n_runs, row[right], top, bottom, left, right)
                    n_runs, left = n_runs + 1, right + 1
            top = bottom + 1
        return n_runs

    def add_run(self, number: int, colour: int, top: int, bottom: int, left: int, right: int) -> None:
        run, latest, previous = self.runs[number], self.latest[colour], -1
        run[_PARENT], run[_COLOUR], run[_LAST_ROW] = number, colour, bottom
        run[_TOP], run[_BOTTOM], run[_LEFT], run[_RIGHT] = top, bottom, left, right
        # Any older run within reach in a column is already joined to the latest one there.
        for column in range(max(left - _TOLERANCE + 1, 0), min(right + _TOLERANCE, WIDTH)):
            other = latest[np.uint64(column)]
            if other != previous:
                previous = other
                if other >= 0 and top - self.runs[other, _LAST_ROW] < _TOLERANCE:
                    self.absorb(number, other)
        latest[left : right + 1].fill(number)

    def absorb(self, root: int, other: int) -> None:
        while self.runs[other, _PARENT] != other:
            parent = self.runs[other, _PARENT]
            self.runs[other, _PARENT], other = root, parent
        ours, theirs = self.runs[root], self.runs[other]
        theirs[_PARENT] = root
        ours[_TOP], ours[_LEFT] = min(ours[_TOP], theirs[_TOP]), min(ours[_LEFT], theirs[_LEFT])
        ours[_RIGHT] = max(ours[_RIGHT], theirs[_RIGHT])


@jit_helper
def _block_start(kind: int, first_colour: int, second_colour: int, n_slots: int) -> int:
    """Where the offsets of a pair of colours lie, side by side. Saved models depend on these values."""
    key = np.uint64((kind * N_COLOURS + first_colour) * N_COLOURS + second_colour + 1) * _GOLDEN
    key = ((key ^ (key >> _HALF)) * _GOLDEN) >> _HALF
    return np.int64((key * np.uint64(n_slots - N_OFFSETS + 1)) >> _HALF)  # type: ignore[return-value]


@jit_methods
class BlobPairs(NamedTuple):
    """Lists the features of two frames' blobs, hashed into `n_slots`. Each slot comes once."""

    n_slots: int
    #: Of the older and the newer frame. A place is such that the difference of two numbers their offset.
    places: np.ndarray
    colours: np.ndarray
    listed: np.ndarray  # a set, empty between calls

    @classmethod
    def new(cls, n_slots: int) -> BlobPairs:
        places, colours = np.zeros((2, 2, 64 * BLOB_WORDS), np.int32)
        return cls(n_slots, places, colours, np.zeros(bitsets.n_words(n_slots), np.uint64))

    def expand(self, blobs: np.ndarray, active: np.ndarray) -> int:
        """Write the slots into `active`, which has room for one more than all of them, and return their count."""
        n_older, n_newer, count = self.unpack(0, blobs), self.unpack(1, blobs), 0
        for i in range(n_newer):
            place, colour = self.places[1, i], self.colours[1, i]
            count = self.offer(_block_start(_ALONE, colour, 0, self.n_slots) + place, active, count)
            # Blobs are sorted, so this gives each unordered pair one form.
            count = self.pair(_IN_SPACE, place, colour, 1, i + 1, active, count)
            count = self.pair(_IN_TIME, place, colour, 0, n_older, active, count)
        for i in range(count):
            self.listed[np.uint64(active[i] >> 6)] = 0
        return count

    def unpack(self, frame: int, blobs: np.ndarray) -> int:
        places = self.places[frame]
        count = bitsets.list_members(blobs[frame * BLOB_WORDS : (frame + 1) * BLOB_WORDS], places)
        for i in range(count):
            self.colours[frame, i], tile = divmod(places[i], _N_TILES)
            places[i] = tile // _COLUMNS * (2 * _COLUMNS - 1) + tile % _COLUMNS
        return count

    def pair(self, kind: int, place: int, colour: int, frame: int, n: int, active: np.ndarray, count: int) -> int:
        """Pair one blob with the first n of a frame."""
        places, colours, other_colour, origin = self.places[frame], self.colours[frame], -1, 0
        for j in range(n):
            if colours[j] != other_colour:
                other_colour = colours[j]
                origin = _block_start(kind, colour, other_colour, self.n_slots) + N_OFFSETS // 2 + place
            count = self.offer(origin - places[j], active, count)
        return count

    def offer(self, slot: int, active: np.ndarray, count: int) -> int:
        active[np.uint64(count)] = slot
        return count + bitsets.add(self.listed, slot)
