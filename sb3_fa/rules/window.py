"""The recent steps of each env that still wait for their update."""

from typing import NamedTuple

import numpy as np

from sb3_fa.jit import jit_methods

#: The most memory that waiting steps may take.
LARGEST_WINDOW_BYTES = 2**32
MOST_WAITING_STEPS = LARGEST_WINDOW_BYTES // 32
_RINGS = ("codes", "outputs", "rewards", "ratios", "emphases")


@jit_methods
class Window(NamedTuple):
    """A ring per env: `lengths` finished steps from `starts` on, and then the state that the env is in now."""

    codes: np.ndarray  # (n_envs, capacity, code size); the capacity is a power of two
    outputs: np.ndarray  # (n_envs, capacity): the action taken, or 0 for state values
    rewards: np.ndarray
    ratios: np.ndarray
    emphases: np.ndarray
    starts: np.ndarray  # (n_envs,)
    lengths: np.ndarray

    @classmethod
    def empty(cls, n_envs: int, n_steps: int, code: np.ndarray) -> Window:
        """A window with room for `n_steps` finished steps, with codes like `code`."""
        shape = (n_envs, 1 << int(n_steps).bit_length())
        n_bytes = shape[0] * shape[1] * (code.nbytes + 32)
        if n_bytes > LARGEST_WINDOW_BYTES:
            raise ValueError(
                f"Holding {n_steps:,} steps per env until their update would take {n_bytes:,} bytes, over the limit of "
                f"{LARGEST_WINDOW_BYTES:,}. Give the env a step limit, or use fewer `n_steps`, envs or features."
            )
        starts, lengths = np.zeros((2, n_envs), dtype=np.int64)
        codes = np.zeros((*shape, len(code)), code.dtype)
        return cls(codes, np.zeros(shape, np.int64), np.zeros(shape), np.zeros(shape), np.zeros(shape), starts, lengths)

    def place(self, env: int, age: int) -> np.uint64:
        """Where the step that is `age` steps after the oldest one lies."""
        return np.uint64((self.starts[env] + age) & (self.rewards.shape[1] - 1))

    def drop(self, env: int, n_steps: int) -> None:
        """Forget the oldest steps."""
        self.starts[env] += n_steps
        self.lengths[env] -= n_steps

    def is_full(self, env: int) -> bool:
        """Whether one more step would overwrite the oldest."""
        return self.lengths[env] + 1 >= self.rewards.shape[1]

    def snapshot(self) -> dict[str, np.ndarray]:
        envs = np.arange(len(self.starts))[:, None]
        places = (self.starts[:, None] + np.arange(self.lengths.max() + 1)) % self.rewards.shape[1]
        rings = {name: getattr(self, name)[envs, places] for name in _RINGS}
        return {**rings, "lengths": self.lengths}

    def restored(self, saved: dict[str, np.ndarray]) -> Window:
        """A window like this one that holds the saved steps, with room for at least one more."""
        n_saved = saved["rewards"].shape[1]
        if not ((saved["lengths"] >= 0) & (saved["lengths"] < n_saved)).all():
            raise ValueError("The saved window is damaged.")
        window = Window.empty(len(self.starts), n_saved, self.codes[0, 0])
        saved = {"emphases": np.ones(1), **saved}  # format 1 has none
        for name in _RINGS:
            getattr(window, name)[:, :n_saved] = saved[name]
        window.lengths[:] = saved["lengths"]
        return window
