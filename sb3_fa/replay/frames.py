"""Images as compressed frames, each kept once."""

import math
import sys
from types import EllipsisType

import lz4.block
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

type Index = int | slice | np.ndarray | EllipsisType


class Compressor:
    """Gives a frame that an env showed a moment ago the same bytes object again, however its stack has moved."""

    def __init__(self, n_envs: int) -> None:
        self._recent: list[dict[bytes, bytes]] = [{} for _ in range(n_envs)]
        #: The memory of all the frames so far, with those that are gone again.
        self.n_bytes = 0

    def compress(self, env: int, frames: np.ndarray) -> list[bytes]:
        known, raw = self._recent[env], [frame.tobytes() for frame in frames]
        for frame in raw:
            if frame not in known:
                known[frame] = lz4.block.compress(frame)
                self.n_bytes += sys.getsizeof(known[frame])
        self._recent[env] = {frame: known[frame] for frame in raw}
        return [known[frame] for frame in raw]


class FrameArray:
    """Stands in for an array of images with the shape (times, envs, *image).

    A frame is one channel. It lives for as long as an entry refers to it, so nothing is overwritten too early.
    """

    def __init__(self, rows: tuple[int, int], image: tuple[int, ...], dtype: DTypeLike, compressor: Compressor) -> None:
        self.shape, self.dtype, self.compressor = (*rows, *image), np.dtype(dtype), compressor
        self._is_channels_last = len(image) == 3 and image[2] < image[0]
        self._stack = (image[2], *image[:2]) if self._is_channels_last else image if len(image) > 2 else (1, *image)
        self.frames = np.full((*rows, self._stack[0]), b"", dtype=object)

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, time: int, images: ArrayLike) -> None:
        for env, image in enumerate(np.asarray(images, self.dtype).reshape(self.shape[1:])):
            stack = np.moveaxis(image, 2, 0) if self._is_channels_last else image.reshape(self._stack)
            self.frames[time, env] = self.compressor.compress(env, stack)

    def __getitem__(self, index: Index | tuple[Index, ...]) -> np.ndarray:
        if isinstance(index, tuple) and len(index) > 2:
            images = self[index[:2]]
            return images[(*[slice(None)] * (images.ndim - len(self.shape) + 2), *index[2:])]
        chosen = self.frames[index]
        frames, blank = chosen.ravel().tolist(), bytes(math.prod(self._stack[1:]) * self.dtype.itemsize)
        raw = bytearray().join([lz4.block.decompress(frame) if frame else blank for frame in frames])
        stacks = np.frombuffer(raw, self.dtype).reshape(*chosen.shape[:-1], *self._stack)
        images = np.moveaxis(stacks, -3, -1) if self._is_channels_last else stacks
        return images.reshape(*chosen.shape[:-1], *self.shape[2:])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)
