"""Atari observations as cells, which are a screen's pixels or the RAM's bits, and what each cell usually holds."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_fa.features.palette import N_COLOURS, nearest_colours
from sb3_fa.jit import jit_helper, jit_methods

HEIGHT, WIDTH, RAM_BYTES = 210, 160, 128
N_PIXELS, RAM_BITS = HEIGHT * WIDTH, 8 * RAM_BYTES
_NO_COLOUR = 255


@jit_helper
def _byte(value: float) -> np.int32:
    return np.int32(min(max(value, 0.0), 255.0))


@jit_methods
class CellReader(NamedTuple):
    cells: np.ndarray  # (n_frames, n_cells), which `read` fills. The newest frame is last.
    starts: np.ndarray  # of each frame in the flat observation
    pixel_stride: int
    channel_stride: int  # 0 unless the screens are RGB
    colours: np.ndarray  # from `nearest_colours`

    def read(self, observation: np.ndarray) -> None:
        for frame in range(len(self.cells)):
            cells, source = self.cells[frame], observation[self.starts[frame] :]
            if len(cells) == RAM_BITS:
                for bit in range(RAM_BITS):
                    cells[bit] = _byte(source[bit >> 3]) >> (bit & 7) & 1
            elif self.channel_stride:
                greens, blues = source[self.channel_stride :], source[2 * self.channel_stride :]
                for pixel in range(N_PIXELS):
                    at = np.uint64(pixel * self.pixel_stride)
                    red, green, blue = _byte(source[at]), _byte(greens[at]), _byte(blues[at])
                    cells[pixel] = self.colours[red >> 2, green >> 2, blue >> 2]
            else:
                for pixel in range(N_PIXELS):
                    cells[pixel] = _byte(source[pixel]) & (N_COLOURS - 1)


def cell_reader(space: spaces.Space, reads_ram: bool, n_frames: int) -> CellReader | None:
    """A reader of the last `n_frames` in an observation, or None if the space does not show them."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8):
        return None
    shape, colours = space.shape, np.zeros((0, 0, 0), np.uint8)
    if reads_ram and shape == (RAM_BYTES,):
        frame_size, strides = RAM_BYTES, (1, 0)
    elif not reads_ram and shape[1:] == (HEIGHT, WIDTH) and space.high.max() == N_COLOURS - 1:
        frame_size, strides = N_PIXELS, (1, 0)
    elif not reads_ram and shape[1:] == (HEIGHT, WIDTH) and shape[0] % 3 == 0:
        frame_size, strides, colours = 3 * N_PIXELS, (1, N_PIXELS), nearest_colours()
    elif not reads_ram and shape[-3:] == (HEIGHT, WIDTH, 3):
        frame_size, strides, colours = 3 * N_PIXELS, (3, 1), nearest_colours()
    else:
        return None
    starts = np.arange(0, space.low.size, frame_size)[-n_frames:]
    cells = np.zeros((n_frames, RAM_BITS if reads_ram else N_PIXELS), np.uint8)
    return CellReader(cells, starts, *strides, colours) if len(starts) == n_frames else None


@jit_methods
class Histogram(NamedTuple):
    """How often each cell has held each value."""

    reader: CellReader
    counts: np.ndarray  # (n_cells, n_values)

    def note_reward(self, reward: float) -> None:
        pass

    def note(self, observation: np.ndarray, is_warming_up: bool) -> None:
        if is_warming_up:
            self.reader.read(observation)
            newest = self.reader.cells[-1]
            for cell in range(len(self.counts)):
                self.counts[cell, newest[cell]] += 1


class Background:
    """The commonest value of each cell in the warm-up. It takes the place of a policy's `Ranges`.

    :param is_removed: if not, there is no warm-up, every pixel counts, and a bit counts when it is 1.
    """

    follows_data = False

    def __init__(self, reader: CellReader, is_removed: bool) -> None:
        n_cells = reader.cells.shape[1]
        is_ram = n_cells == RAM_BITS
        self.usual = np.full(n_cells, 0 if is_ram else _NO_COLOUR, np.uint8)
        self.counts = np.zeros((n_cells * is_removed, 2 if is_ram else N_COLOURS), np.int32)
        self.recorder = Histogram(reader, self.counts)
        self.n_seen, self.is_known = np.zeros(1, np.int64), np.array([not is_removed])

    @property
    def is_warm(self) -> bool:
        return bool(self.is_known[0])

    def end_warm_up(self) -> None:
        self.usual[:], self.is_known[0] = self.counts.argmax(axis=1), True
        self.counts.fill(0)
