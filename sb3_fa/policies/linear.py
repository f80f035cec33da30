"""What the linear policies share: the weights, the observation ranges, and compiled evaluation."""

import functools
import warnings
from collections.abc import Callable, Hashable, Iterable
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from numpy.typing import ArrayLike
from scipy import sparse

from sb3_fa.data.transitions import Field
from sb3_fa.errors import check_count, check_memory, check_number
from sb3_fa.features.ranges import Ranges, per_dimension
from sb3_fa.features.refit import correct_tiles, dense_weights, points_around, resample_table, take_tile_means
from sb3_fa.features.tiles import Tiles
from sb3_fa.jit import specialise
from sb3_fa.policies.base import FOLLOWING, ValuePolicy, pack_policy, unpack_policy
from sb3_fa.rules.traces import DenseTrace, SparseTrace, Trace
from sb3_fa.rules.values import (
    DenseValues,
    Features,
    LinearValues,
    SparseFeatures,
    SparseValues,
    encode_rows,
    evaluate_rows,
    list_gradients,
)

#: The most weights of a linear policy, 8 GiB of them.
MOST_WEIGHTS = 2**30
# With many envs, a fixed number of observations would show only the first moments of each episode.
_LEAST_WARMUP_STEPS_PER_ENV = 50
# Keeps the cost of moving the ranges a small share of the learning so far.
_OBSERVATIONS_PER_POINT = 2
_LEAST_ROWS_FOR_BLAS, _LEAST_OUTPUTS_FOR_BLAS, _NUMBERS_PER_PRODUCT = 256, 8, 2**18


class FeaturePolicy(ValuePolicy):
    """Values that are linear in features. A subclass ends its constructor with `_build_sparse` or `_build_dense`.

    :param low: the lower end of the range that features cover: one number, or one (or None) per dimension.
    :param high: the upper end. By default both start at the space's bounds or the warm-up's, and follow the data.
    :param initial_value: the value of every state and action before learning.
    :param step_scale: the step is `learning_rate * step_scale`. By default the scale suits the features;
        1 gives the textbook's literal α.
    :param warmup_steps: how many observations give the missing ranges, and first tell whether the others are loose.
    """

    trace_kinds: ClassVar[tuple[str, ...]] = ("dutch", "accumulating", "replacing")
    #: What multiplies the learning rate, for each feature.
    step_scales: np.ndarray
    _make_values: Callable[[], LinearValues]

    def __init__(
        self,
        *args: Any,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        initial_value: float = 0.0,
        step_scale: float | None = None,
        warmup_steps: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.initial_value = check_number("initial_value", initial_value)
        self.step_scale = None if step_scale is None else check_number("step_scale", step_scale, 0)
        self.warmup_steps = check_count("warmup_steps", warmup_steps)
        size = self.layout.size
        self._given_bounds = np.array([per_dimension("low", low, size), per_dimension("high", high, size)])

    def _make_ranges(self, discrete_margin: float = 0.0, is_fixed: np.ndarray | bool = False) -> None:
        """Scale to the given bounds, or else the space's. A discrete value may stand for an interval around it.

        :param is_fixed: the continuous dimensions that do not follow the data, even if no bound is given.
        """
        margin = discrete_margin * self.layout.discrete
        declared = [self.layout.low - margin, self.layout.high + margin]
        is_given = ~np.isnan(self._given_bounds)
        low, high = np.where(is_given, self._given_bounds, declared)
        for i in np.flatnonzero(is_given.any(axis=0) & (low >= high))[:1]:
            raise ValueError(f"`low` must be below `high`, but dimension {i} has {low[i]} and {high[i]}.")
        self.ranges = Ranges(low, high, is_free=~(is_given | self.layout.discrete | is_fixed))

    def warmup_length(self, n_envs: int) -> int:
        """The timesteps that give the missing ranges."""
        return max(self.warmup_steps, min(self.warmup_steps, _LEAST_WARMUP_STEPS_PER_ENV) * n_envs)

    def warn_if_warming_up(self, n_envs: int) -> None:
        if not self.ranges.is_warm:
            warnings.warn(
                f"Nothing is learnt yet: the features are still in their warm-up of {self.warmup_length(n_envs):,} "
                "timesteps. Learn for longer, or lower `warmup_steps` in `policy_kwargs`.",
                stacklevel=3,
            )

    def forget_bounds(self, keys: Iterable[Hashable]) -> None:
        """Leave the range of these parts of the observation to the warm-up, since a wrapper rescales them."""
        for part in self.layout.parts:
            for bounds in (self.ranges.known, self.ranges.declared) if part.key in keys else ():
                is_missing = np.isnan(self._given_bounds[:, part.columns])
                bounds[:, part.columns] = np.where(is_missing, [[-np.inf], [np.inf]], bounds[:, part.columns])
        self.ranges.refresh()

    def centre_on(self, rows: np.ndarray) -> None:
        """Least squares call this with their first observations."""

    def timesteps_until_review(self, n_envs: int) -> int | None:
        ranges = self.ranges
        if ranges.is_warm and not ranges.follows_data:
            return None
        due = self.warmup_length(n_envs)
        return max(due, ranges.next_review.item() if ranges.is_warm else 0) - ranges.n_seen.item()

    def review_ranges(self, is_of_a_log: bool = False) -> bool:
        ranges, was_warm = self.ranges, self.ranges.is_warm
        if not was_warm:
            ranges.end_warm_up()
        bounds = ranges.review(not self.state_values, is_of_a_log) if ranges.follows_data else None
        if bounds is not None:
            self._move_ranges(bounds)
        return bounds is not None or not was_warm

    def see_data(self, observations: Iterable[np.ndarray], reset: bool = False) -> bool:
        """`review_ranges`, with these blocks of flat observations too. If one of them fails, nothing changes.

        :param reset: forget the earlier observations.
        """
        ranges = self.ranges
        if ranges.is_warm and not ranges.follows_data:
            return False
        before = [array.copy() for array in ranges.recorder]
        try:
            if reset:
                ranges.forget_observations()
            for rows in observations:
                ranges.see(rows)
        except BaseException:
            for array, old in zip(ranges.recorder, before, strict=True):
                array[:] = old
            raise
        ranges.n_seen[:] = ranges.n_observations
        return self.review_ranges(is_of_a_log=True)

    def _move_ranges(self, bounds: np.ndarray) -> None:
        """Scale the features to `bounds`, with weights that keep the values where the observations lie."""
        ranges, learnt = self.ranges, self._storage.copy()
        old_bounds, old_scaling = ranges.known.copy(), ranges.scaling.copy()
        features = self.new_values().features
        tiles = features if isinstance(features, Tiles) else None
        # Hashed tiles cannot be listed, so only points can find them.
        is_hashed = tiles is not None and tiles.hash_size
        n_more = ranges.n_observations // _OBSERVATIONS_PER_POINT if is_hashed else 0
        points = points_around(ranges.sample, ~self.layout.discrete, n_more, len(self.code))
        values, old_codes = self.evaluate(points), self.encode(points if is_hashed else points[:0])
        try:
            ranges.move_to(bounds)
            codes = self.encode(points)
            if tiles is None:
                self._start_weights()
                vectors = codes.reshape(-1, self.n_features)
                changes = (values - self.evaluate(points)).reshape(len(vectors), -1)
                self._weights += dense_weights(vectors, changes, self.step_scales).reshape(self._weights.shape)
                return
            if is_hashed:
                self._start_weights()
                take_tile_means(old_codes, learnt, codes, self._storage)
            else:
                resample_table(tiles, old_scaling, self._storage, self.initial_value / len(self.code))
            correct_tiles(codes, values, self._storage)
        except BaseException:
            self._storage[:] = learnt
            ranges.move_to(old_bounds)
            raise

    def _start_weights(self) -> None:
        """Set the weights that give `initial_value` everywhere."""
        self._weights[:] = self.initial_value / len(self.code) if self.is_sparse else 0.0
        if not self.is_sparse:
            self._weights[self.constant] = self.initial_value

    def _build_sparse(self, features: SparseFeatures, n_features: int, n_active: int) -> None:
        self._allocate_sparse(n_features)
        if not isinstance(features, Tiles):
            self.ranges.stop_following()  # nothing says how to carry such weights over
        self.code = np.zeros(n_active, dtype=np.int64)
        if self.initial_value:
            self._start_weights()
        scale = 1 / n_active if self.step_scale is None else self.step_scale
        self._make_values = functools.partial(SparseValues, features, self._storage.ravel(), self.n_outputs, scale)
        self.step_scales = np.broadcast_to(scale, n_features)
        self._register()

    def _build_dense(
        self,
        make_features: Callable[[], Features],
        step_scales: np.ndarray,
        constant: int | slice,
        is_joint: bool = False,
    ) -> None:
        """`constant` selects the weights that carry `initial_value`. Joint features have one weight vector."""
        n = len(step_scales)
        self._allocate(n, (n,) if is_joint or self.state_values else (self.n_outputs, n))
        self._weights, self.constant = self._storage.T, constant
        self.code = np.zeros(n * self.n_outputs if is_joint else n)
        self._start_weights()
        scales = step_scales if self.step_scale is None else np.full(n, self.step_scale)
        self.step_scales = scales
        rest = self._storage.ravel(), self.n_outputs, scales, *((0, n) if is_joint else (n, 0))
        self._make_values = lambda: DenseValues(make_features(), *rest)
        self._register()

    def _allocate_sparse(self, n_features: int) -> None:
        self._allocate(n_features, (n_features, self.n_outputs))
        self._weights = self._storage[:, 0] if self.state_values else self._storage

    def _allocate(self, n_features: int, shape: tuple[int, ...]) -> None:
        self._check_size(n_features)
        self.n_features = n_features
        self._storage = np.zeros(shape)

    def _check_size(self, n_features: int) -> None:
        if n_features * self.n_outputs > MOST_WEIGHTS:
            raise ValueError(
                f"{n_features:,} features for {self.n_outputs} actions would take "
                f"{8 * n_features * self.n_outputs:,} bytes; the limit is {8 * MOST_WEIGHTS:,}. Use fewer features."
            )

    def _register(self) -> None:
        """Show torch the arrays, so that SB3 saves them and loads into them in place."""
        self.weight = th.nn.Parameter(th.from_numpy(self._weights), requires_grad=False)
        for name in ("known", "seen", "n_seen"):
            self.register_buffer(f"range_{name}", th.from_numpy(getattr(self.ranges, name)))

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *args: Any) -> None:
        super()._save_to_state_dict(destination, prefix, *args)
        for name, array in self.ranges.snapshot().items():
            destination[f"{prefix}{FOLLOWING}{name}"] = th.tensor(array)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        # The sample's length varies, which a torch buffer's may not.
        start = prefix + FOLLOWING
        following = {key.removeprefix(start): state[key].cpu().numpy() for key in state if key.startswith(start)}
        super()._load_from_state_dict({k: v for k, v in state.items() if not k.startswith(start)}, prefix, *args)
        self.ranges.restore(following)

    def _apply(self, *_args: object, **_kwargs: object) -> Self:
        """Stay in float64 on the CPU: moving or casting would part the tensors from the arrays that learn."""
        return self

    @property
    def weights(self) -> np.ndarray:
        """The live weights: (n_features, n_actions), or (n_features,) for state values and with `joint_action`."""
        return self._weights

    @weights.setter
    def weights(self, weights: ArrayLike) -> None:
        self._weights[...] = weights

    @property
    def flat_weights(self) -> np.ndarray:
        """The live weights in the order of `gradients`."""
        return self._storage.ravel()

    def __reduce__(self) -> tuple:
        # Compiled code and views of the weights cannot be pickled or copied, so the policy is built anew.
        return unpack_policy, (type(self), *pack_policy(self)), {"exploration_rate": self.exploration_rate}

    def parameters_to_vector(self) -> np.ndarray:
        return self._weights.flatten()

    def load_from_vector(self, vector: np.ndarray) -> None:
        self.weights = np.reshape(vector, self._weights.shape)

    @property
    def is_sparse(self) -> bool:
        return self.code.dtype.kind != "f"

    @property
    def is_table(self) -> bool:
        """Whether each state has weights of its own."""
        return self.is_sparse and len(self.code) == 1 and bool(self.layout.discrete.all())

    def new_values(self) -> LinearValues:
        """The value function for the rules. It shares this policy's weights, and has its own scratch space."""
        return self._make_values()

    def new_trace(self, n_envs: int) -> Trace:
        return (SparseTrace if self.is_sparse else DenseTrace).zeros(n_envs, self._storage.size)

    @functools.cached_property
    def _evaluate_rows(self) -> Callable[[np.ndarray, np.ndarray], None]:
        values, x, matrix = self.new_values(), self.code.copy(), np.empty((0, 0))
        return functools.partial(specialise(evaluate_rows, values, x, matrix, matrix), values, x)

    def inputs_of(self, rows: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(rows)
        self.layout.check(rows)
        return rows if self.make_inputs is None else self.make_inputs(rows)

    def evaluate(self, rows: np.ndarray) -> np.ndarray:
        inputs, outputs = self.inputs_of(rows), np.empty((len(rows), self.n_outputs))
        if len(rows) < _LEAST_ROWS_FOR_BLAS or self.n_outputs < _LEAST_OUTPUTS_FOR_BLAS or not self._is_matrix:
            self._evaluate_rows(inputs, outputs)
            return outputs
        codes = np.empty((max(_NUMBERS_PER_PRODUCT // self.n_features, 8), self.n_features))
        for first in range(0, len(rows), len(codes)):
            block = slice(first, first + len(codes))
            self._encode_rows(inputs[block], codes)
            np.matmul(codes[: len(outputs[block])], self._weights, out=outputs[block])
        return outputs

    @property
    def _is_matrix(self) -> bool:
        """Whether the values of many observations are one product of dense matrices."""
        return not self.is_sparse and self._weights.ndim == 2

    @functools.cached_property
    def _encode_rows(self) -> Callable[[np.ndarray, np.ndarray], None]:
        values = self.new_values()
        return functools.partial(specialise(encode_rows, values, np.empty((0, 0)), self.code[None]), values)

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """The code of each flat observation: its active indices, or its feature vector."""
        codes = np.empty((len(rows), len(self.code)), self.code.dtype)
        self._encode_rows(self.inputs_of(rows), codes)
        return codes

    def gradients(self, rows: np.ndarray, shares: np.ndarray | None = None) -> Any:
        """A new matrix, sparse if the features are, with ∇v̂ in each row; or Σ share × ∇q̂ over the actions."""
        codes, n = self.encode(rows), len(rows)
        if not self.is_sparse:
            if shares is None:
                return codes
            blocks = codes.reshape(n, -1, self.n_features) * shares[:, :, None]
            return blocks.sum(axis=1) if self._storage.ndim == 1 else blocks.reshape(n, -1)
        shares = np.ones((n, 1)) if shares is None else np.ascontiguousarray(shares, np.float64)
        shares = shares.reshape(n, self.n_outputs)
        if (size := np.count_nonzero(shares) * len(self.code)) >= 2**31:
            raise ValueError(f"The gradients of {n:,} observations would have {size:,} entries; the limit is 2**31.")
        entries = np.empty(size), np.empty(size, np.int32), np.zeros(n + 1, np.int32)
        list_gradients(codes, shares, *entries)
        return sparse.csr_array(entries, shape=(n, self._storage.size))

    def _spread(self, codes: np.ndarray, vectors: np.ndarray) -> None:
        """Add each sparse code's features to its row."""
        np.add.at(vectors, (np.arange(len(codes))[:, None], codes), 1.0)

    def features(self, observation: Field) -> np.ndarray:
        """The dense feature vector of one observation or a batch. With `joint_action`, one per action."""
        rows, is_batch = self.layout.flatten(observation)
        vectors = codes = self.encode(rows)
        if self.is_sparse:
            check_memory("The dense form of these features", 8 * len(rows) * self.n_features, "Ask for fewer at once.")
            vectors = np.zeros((len(rows), self.n_features))
            self._spread(codes, vectors)
        elif len(self.code) > self.n_features:
            vectors = codes.reshape(len(rows), self.n_outputs, self.n_features)
        return vectors if is_batch else vectors[0]
