"""The linear policy for Atari games."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, ClassVar, NoReturn

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_fa.errors import check_count, check_flag, check_names
from sb3_fa.features.atari import DEFAULT_FEATURES, FRAMES_NEEDED, list_active, make_features
from sb3_fa.features.blobs import N_OFFSETS
from sb3_fa.features.screens import Background, cell_reader
from sb3_fa.jit import specialise
from sb3_fa.policies.base import pack_policy, unpack_policy
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.rules.traces import SparseTrace
from sb3_fa.rules.values import SparseValues

_HASH_SIZE, _TRACE_CUTOFF = 2**22, 0.01


class AtariLinearPolicy(FeaturePolicy):
    """Sparse binary features of an Atari game's colour screen or RAM, for the on-line algorithms.

    The step is `learning_rate` over the most features that an update has seen on at once, unless `step_scale` is given.

    :param features: "basic", "bass", "ram" or "blob-prost".
    :param remove_background: a pixel or a bit counts only where it differs from its commonest value in the warm-up.
        Blob-PROST has no background.
    :param hash_size: how many features Blob-PROST's 114,702,400 are hashed into; by default 2**22.
    """

    default_learning_rate = 0.5
    trace_kinds: ClassVar[tuple[str, ...]] = ("replacing", "dutch", "accumulating")
    is_online_only = True
    ranges: Any

    def __init__(
        self,
        *args: Any,
        features: str = DEFAULT_FEATURES,
        remove_background: bool = True,
        hash_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        check_names("`features`", [features], FRAMES_NEEDED)
        if not np.isnan(self._given_bounds).all():
            raise ValueError("`low` and `high` do not apply to AtariLinearPolicy.")
        if hash_size is not None and features != "blob-prost":
            raise ValueError(f"`hash_size` is for 'blob-prost'. Each feature of {features!r} has a weight of its own.")
        hash_size = _HASH_SIZE if hash_size is None else check_count("hash_size", hash_size, N_OFFSETS)
        self._check_size(hash_size if features == "blob-prost" else 0)
        reader = cell_reader(self.observation_space, features == "ram", FRAMES_NEEDED[features])
        if reader is None:
            needs = {"ram": "the 128 bytes of RAM", "blob-prost": "the last two whole screens, in colour"}
            raise ValueError(
                f"The {features!r} features need {needs.get(features, 'the whole screen, in colour')}, but the env "
                f"shows {self.observation_space}. Give the model the game's id in place of an env, or use "
                f"sb3_fa.make_atari_linear_env(id, features={features!r}). Grey 84×84 frames are for CnnPolicy."
            )
        self.kind = features
        has_background = check_flag("remove_background", remove_background) and features != "blob-prost"
        self.ranges = Background(reader, has_background)
        self._most_active = np.ones(1 if self.step_scale is None else 0)
        self._new_features = lambda: make_features(features, reader, self.ranges.usual, hash_size, self._most_active)

        self._features = self._new_features()
        self.code = self._features.codes[0].copy()
        self._allocate_sparse(self._features.lists.shape[1])
        self._weights[-1] = self.initial_value
        self.weight = th.nn.Parameter(th.from_numpy(self._weights), requires_grad=False)

    def new_values(self) -> SparseValues:
        scale = 1.0 if self.step_scale is None else self.step_scale
        return SparseValues(self._new_features(), self.flat_weights, self.n_outputs, scale)

    def new_trace(self, n_envs: int) -> SparseTrace:
        return SparseTrace.zeros(n_envs, self.flat_weights.size, _TRACE_CUTOFF, steps_between_pruning=1)

    def forget_bounds(self, keys: Iterable[Hashable]) -> None:
        if keys:
            raise ValueError("AtariLinearPolicy needs the observations as they are. Give VecNormalize norm_obs=False.")

    def gradients(self, rows: np.ndarray, shares: np.ndarray | None = None) -> NoReturn:
        raise ValueError("AtariLinearPolicy has no matrix of gradients. `features` gives the vectors.")

    def reading(self, observation_space: spaces.Space) -> AtariLinearPolicy:
        """A copy for another form of the same observations."""
        arguments, weights = pack_policy(self)
        return unpack_policy(type(self), {**arguments, "observation_space": observation_space}, weights)

    @functools.cached_property
    def _list_active(self) -> Callable[..., int]:
        return specialise(list_active, self._features, self.code)

    def _indices_in(self, code: np.ndarray) -> np.ndarray:
        kept = self._list_active(self._features, code)
        return self._features.lists[kept, : self._features.counts[kept]]

    def _spread(self, codes: np.ndarray, vectors: np.ndarray) -> None:
        for code, vector in zip(codes, vectors, strict=True):
            vector[self._indices_in(code)] = 1.0

    def _saved_arrays(self) -> dict[str, np.ndarray]:
        background = {name: getattr(self.ranges, name) for name in ("usual", "counts", "n_seen", "is_known")}
        arrays = {"weights": self._storage, "most_active": self._most_active, **background}
        return {name: array.ravel() for name, array in arrays.items()}

    def _save_to_state_dict(self, destination: dict[str, th.Tensor], prefix: str, *_args: object) -> None:
        """Only the entries that are not 0, since most features never occur."""
        for name, array in self._saved_arrays().items():
            places = np.flatnonzero(array != 0)
            destination[f"{prefix}{name}_places"] = th.from_numpy(places.astype(np.int32))
            destination[f"{prefix}{name}_values"] = th.from_numpy(array[places])
        destination[f"{prefix}shape"] = th.tensor(self._storage.shape)

    def _load_from_state_dict(self, state: dict[str, th.Tensor], prefix: str, *_args: object) -> None:
        if f"{prefix}shape" not in state or tuple(state[f"{prefix}shape"].tolist()) != self._storage.shape:
            raise ValueError("The saved weights are for other features or actions than this policy's.")
        for name, array in self._saved_arrays().items():
            # Memory that is never written is never taken up.
            array[array != 0] = 0
            places, values = (state[f"{prefix}{name}_{part}"].cpu().numpy() for part in ("places", "values"))
            if len(array):
                array[places] = values
