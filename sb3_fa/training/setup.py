"""What a target or an optimizer is built from, and the arrays in which it keeps its state."""

from collections.abc import Sequence

import numpy as np

from sb3_fa.rules.actors import Actor
from sb3_fa.training.checkpoint import prefixed, under

#: Format 1 has these by their names alone.
_FIRST_NAMES = {
    "average_reward": "lasting/_average_reward",
    "helper_factor": "lasting/_helper_factor",
    "helper_weights": "per_weight/_helper_weights",
}


class Store:
    """Named arrays that outlast each `learn`, and are saved with the model."""

    def __init__(self) -> None:
        self._arrays: dict[str, np.ndarray] = {}
        self._fills: dict[str, float] = {}

    def array(self, name: str, shape: int | Sequence[int], fill: float, dtype: type = np.float64) -> np.ndarray:
        """The same one each time, unless another shape is asked for."""
        if name not in self._arrays or self._arrays[name].shape != np.broadcast_shapes(shape):
            self._arrays[name] = np.full(shape, float(fill), dtype) if fill else np.zeros(shape, dtype)
        self._arrays[name] = self._arrays[name].astype(dtype, copy=False)
        self._fills[name] = fill
        return self._arrays[name]

    def forget_features(self) -> None:
        """Start the arrays per weight again. One that nothing has asked for since loading is made when it is."""
        for name in [name for name in self._arrays if name.startswith("per_weight/")]:
            if name in self._fills:
                self._arrays[name].fill(self._fills[name])
            else:
                del self._arrays[name]

    def snapshot(self) -> dict[str, np.ndarray]:
        return prefixed("store/", self._arrays)

    def restore(self, state: dict[str, np.ndarray]) -> None:
        saved = {name: state[first] for first, name in _FIRST_NAMES.items() if first in state} | under("store/", state)
        self._arrays = {name: np.array(array, np.float64, order="C") for name, array in saved.items()}


class Setup:
    """What `new_target` and `new_optimizer` are given. It has `n_envs`, `n_outputs`, `n_weights` and the `actor`."""

    def __init__(self, store: Store, n_envs: int, n_outputs: int, n_weights: int, actor: Actor) -> None:
        self._store, self.actor = store, actor
        self.n_envs, self.n_outputs, self.n_weights = n_envs, n_outputs, n_weights

    def lasting(self, name: str, shape: int | Sequence[int] = 1, fill: float = 0.0) -> np.ndarray:
        """An array of float64 that outlasts episodes and calls of `learn`, and is saved with the model."""
        return self._store.array(f"lasting/{name}", shape, fill)

    def per_weight(self, name: str, fill: float = 0.0) -> np.ndarray:
        """A lasting array with an entry per weight. It starts again from `fill` when the features' ranges move."""
        return self._store.array(f"per_weight/{name}", self.n_weights, fill)
