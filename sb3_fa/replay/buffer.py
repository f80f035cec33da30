"""SB3's replay buffer, with n-step returns, next actions, masks and priorities for any observation space."""

import functools
import math
import operator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_fa.data.transitions import map_parts, parts_of, space_parts
from sb3_fa.errors import check_count, check_memory, check_number
from sb3_fa.features.actions import Actions
from sb3_fa.features.layout import Layout
from sb3_fa.files import check_format
from sb3_fa.jit import specialise
from sb3_fa.replay.frames import Compressor, FrameArray
from sb3_fa.replay.priorities import Priorities
from sb3_fa.rules.ring import Ring, Seen, SeenParts, Timeline, look_ahead

type Store = np.ndarray | FrameArray

BUFFER_FORMAT = 2
_REMEDY = "Lower `buffer_size`."
_COLUMNS = ("actions", "rewards", "dones", "timeouts", "ends")
_SETTINGS = ("observation_space", "action_space", "n_envs", "handle_timeout_termination", "n_steps", "gamma")


class Samples(NamedTuple):
    """Transitions of one or more steps. Each array has one entry per transition."""

    observations: VecEnvObs
    actions: np.ndarray  # (n, n_action_dimensions)
    next_observations: VecEnvObs
    terminated: np.ndarray
    rewards: np.ndarray  # discounted and summed
    discounts: np.ndarray | float
    #: For Sarsa: the action then taken, or −1 where none was, as after a truncation.
    next_actions: np.ndarray | None = None
    next_masks: np.ndarray | None = None


class ArrayReplayBuffer(NStepReplayBuffer):
    """Takes the arguments of SB3's `NStepReplayBuffer`, and has its arrays. A row is `time * n_envs + env`.

    A return stops wherever an observation does not follow from the step before, as after a reset between two runs.
    """

    compresses: ClassVar[bool] = False
    #: What `actions` are the indices of, if the env's are not `Discrete`.
    joint_actions: Actions | None = None
    action_space: Any
    observations: Any
    next_observations: Any

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_steps: int = 1,
        gamma: float | None = None,
    ) -> None:
        if gamma is None and n_steps != 1:
            raise ValueError("A buffer with `n_steps` needs the algorithm's `gamma` too, which SB3 does not hand on.")
        gamma = 0.99 if gamma is None else gamma
        # SB3's constructor would allocate every image twice over, and refuses Dict and Tuple spaces.
        self.observation_space, self.action_space, self.device = observation_space, action_space, get_device(device)
        self.n_envs, self.buffer_size = n_envs, max(check_count("buffer_size", buffer_size) // n_envs, 1)
        self.optimize_memory_usage, self.handle_timeout_termination = False, handle_timeout_termination
        self.n_steps, self.gamma = check_count("n_steps", n_steps), check_number("gamma", gamma, 0, 1)
        parts = space_parts(observation_space)
        self.obs_shape, self.action_dim = map_parts(_stored_shape, parts), get_action_dim(action_space)

        rows = self.buffer_size, n_envs
        row_bytes = sum(2 * self._stored_bytes(part) for part in parts_of(parts).values()) + 8 * self.action_dim + 13
        check_memory(f"A replay buffer of {math.prod(rows):,} steps", row_bytes * math.prod(rows), _REMEDY)
        compressors = map_parts(lambda _: Compressor(n_envs), parts)
        self.observations, self.next_observations = (map_parts(self._new_store, parts, compressors) for _ in range(2))
        later = parts_of(self.next_observations)
        self._parts = [(key, store, later[key]) for key, store in parts_of(self.observations).items()]
        self.actions = np.zeros((*rows, self.action_dim), self._maybe_cast_dtype(action_space.dtype))
        self.rewards, self.dones, self.timeouts = (np.zeros(rows, np.float32) for _ in range(3))
        #: Whether the env's next row belongs to another stretch of experience.
        self.ends = np.zeros(rows, dtype=bool)
        self.reset()

    def _is_compressed(self, space: Any) -> bool:
        return self.compresses and len(space.shape) > 1

    def _stored_bytes(self, space: Any) -> int:
        return 8 * min(space.shape) if self._is_compressed(space) else math.prod(space.shape) * space.dtype.itemsize

    def _new_store(self, space: Any, compressor: Compressor) -> Store:
        rows = self.buffer_size, self.n_envs
        if self._is_compressed(space):
            return FrameArray(rows, space.shape, space.dtype, compressor)
        return np.zeros((*rows, *_stored_shape(space)), space.dtype)

    def reset(self) -> None:
        super().reset()
        #: The action masks of the next observations, if the env has any.
        self.next_masks: np.ndarray | None = None
        self.priorities: Priorities | None = None
        self._n_added = 0

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[dict[str, Any]]) -> None:
        time = self.pos
        for key, store, next_store in self._parts:
            first, second = (obs, next_obs) if key is None else (obs[key], next_obs[key])
            store[time] = _shaped(first, store.shape[1:])
            self._note_gaps(store, next_store, time)
            next_store[time] = _shaped(second, store.shape[1:])
        self.actions[time] = np.asarray(action).reshape(self.n_envs, self.action_dim)
        self.rewards[time], self.dones[time], self.ends[time] = reward, done, done
        if self.handle_timeout_termination:
            for env, info in enumerate(infos):
                self.timeouts[time, env] = 1.0 if info.get("TimeLimit.truncated") else 0.0
        if self.next_masks is not None:
            self.next_masks[time] = True
        if self.priorities is not None:
            self.priorities.assign(time * self.n_envs + np.arange(self.n_envs))
        self.pos, self.full = (time + 1) % self.buffer_size, self.full or time + 1 == self.buffer_size
        self._n_added += 1

    def _note_gaps(self, observations: Store, next_observations: Store, time: int) -> None:
        now, expected = _kept(observations)[time], _kept(next_observations)[time - 1]
        if now.tobytes() != expected.tobytes():
            self.ends[time - 1] |= (now != expected).reshape(self.n_envs, -1).any(axis=1)

    def keep_masks(self) -> np.ndarray:
        """`next_masks`, which are kept from the first call on."""
        if self.next_masks is None:
            self.next_masks = np.ones((self.buffer_size, self.n_envs, self.action_space.n), dtype=bool)
        return self.next_masks

    def prioritize(self) -> Priorities:
        """The priorities, which are kept from the first call on."""
        if self.priorities is None:
            self.priorities = Priorities(self.buffer_size * self.n_envs)
            self.priorities.assign(np.arange(self.size() * self.n_envs))
        return self.priorities

    def check_room(self, n_steps: int) -> None:
        """Refuse to go on if this many more frames, of the sizes seen so far, would not fit in memory."""
        stores = [store for store in parts_of(self.observations).values() if isinstance(store, FrameArray)]
        per_step = sum(store.compressor.n_bytes for store in stores) / max(self._n_added * self.n_envs, 1)
        n_new = min(n_steps, (self.buffer_size - self.size()) * self.n_envs)
        check_memory(f"Replay of {n_new:,} more steps, at {per_step:,.0f} bytes each,", n_new * per_step, _REMEDY)

    def batch(
        self, rows: np.ndarray, n_steps: int, gamma: float, env: VecNormalize | None = None, next_actions: bool = False
    ) -> Samples:
        """The n-step transitions from these rows. Actions count from 0 if they are `Discrete`."""
        window, ends = np.zeros((len(rows), min(n_steps, self.buffer_size)), np.float32), np.empty((3, len(rows)), int)
        arguments = self._timeline(), rows % self.rewards.size, window, ends
        specialise(look_ahead, *arguments)(*arguments)
        (lengths, lasts, afters), window = ends, self._normalize_reward(window, env)
        rewards, discounts = window @ gamma ** np.arange(window.shape[1]), gamma ** lengths.astype(np.float64)
        actions, first_action, following = _take(self.actions, rows), getattr(self.action_space, "start", 0), None
        if next_actions:
            following = np.where(afters < 0, -1, self.actions.take(afters).astype(np.int64) - first_action)
        return Samples(
            self._normalize_obs(map_parts(lambda store: _take(store, rows), self.observations), env),
            actions - first_action if first_action else actions,
            self._normalize_obs(map_parts(lambda store: _take(store, lasts), self.next_observations), env),
            self.dones.take(lasts) > self.timeouts.take(lasts),
            rewards,
            discounts,
            following,
            None if self.next_masks is None else _take(self.next_masks, lasts),
        )

    def _timeline(self) -> Timeline:
        rewards, dones, timeouts, ends = (
            getattr(self, name).reshape(self.buffer_size * self.n_envs) for name in _COLUMNS[1:]
        )
        return Timeline(rewards, dones, timeouts, ends, np.array([self.pos, self.full]), self.n_envs)

    def parts_in_use(self) -> list[object]:
        """A `ring` holds while these are the same objects."""
        seen = self.observations, self.next_observations
        return [self, *seen, self.next_masks, self.priorities, *(getattr(self, name) for name in _COLUMNS)]

    def ring(self, layout: Layout, n_steps: int, gamma: float, next_actions: bool) -> Ring | None:
        """A view for compiled code, with a `place` of its own. None unless all is in plain arrays."""
        n_rows, stores = self.buffer_size * self.n_envs, self._stores()
        if not all(isinstance(a, np.ndarray) and a.flags.c_contiguous and a.dtype != np.float16 for a in stores):
            return None
        parts: list[Any] = []
        for key, _, columns in layout.parts:
            shape, first = (n_rows, columns.stop - columns.start), columns.start
            before, after = (
                parts_of(field)[key].reshape(shape) for field in (self.observations, self.next_observations)
            )
            parts.append(Seen(before, after, first))
        return Ring(
            self._timeline(),
            functools.reduce(SeenParts, parts),
            self.actions.reshape(n_rows),
            int(self.action_space.start),
            np.zeros((0, 0), bool) if self.next_masks is None else self.next_masks.reshape(n_rows, self.action_space.n),
            np.zeros(0) if self.priorities is None else self.priorities.tree,
            bool(self.handle_timeout_termination),
            next_actions,
            min(n_steps, self.buffer_size),
            float(gamma),
            np.zeros(self.n_envs, np.int64),
        )

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> Any:
        """What SB3's own algorithms sample, with the global generator as they expect."""
        rows = batch_inds * self.n_envs + np.random.randint(self.n_envs, size=len(batch_inds))
        batch = self.batch(rows, self.n_steps, self.gamma, env)
        seen = (map_parts(lambda array: self.to_torch(array, copy=False), field) for field in batch[:3])
        columns = np.broadcast_arrays(*batch[3:6])
        dones, rewards, discounts = (self.to_torch(column.astype(np.float32)[:, None]) for column in columns)
        samples: Any = DictReplayBufferSamples if isinstance(self.observations, dict) else ReplayBufferSamples
        # With no discounts, an algorithm uses its own γ.
        return samples(*seen, dones, rewards, discounts if self.n_steps > 1 else None)

    @classmethod
    def copied(cls, stock: ReplayBuffer) -> ArrayReplayBuffer:
        """A buffer with the steps in one of SB3's."""
        spaces_ = stock.observation_space, stock.action_space
        buffer = cls(stock.buffer_size * stock.n_envs, *spaces_, stock.device, stock.n_envs)
        # One that saves memory has overwritten its oldest observation with the newest next one.
        shift = int(stock.optimize_memory_usage)
        times = (np.arange(stock.size()) + stock.pos * stock.full)[shift * stock.full :] % stock.buffer_size
        buffer.pos = stock.pos if len(times) == stock.buffer_size else 0
        later = stock.observations if shift else stock.next_observations
        for time in times:
            first = map_parts(operator.itemgetter(time), stock.observations)
            second = map_parts(operator.itemgetter((time + shift) % stock.buffer_size), later)
            infos = [{"TimeLimit.truncated": timeout} for timeout in stock.timeouts[time]]
            buffer.add(first, second, stock.actions[time], stock.rewards[time], stock.dones[time], infos)
        buffer.handle_timeout_termination = stock.handle_timeout_termination
        return buffer

    def __getstate__(self) -> dict[str, object]:
        """Plain data, of the filled rows only. Pickle writes a frame once, however many entries refer to it."""
        n, priorities = self.size(), self.priorities
        return {
            "format": BUFFER_FORMAT,
            "settings": {name: getattr(self, name) for name in _SETTINGS},
            "place": (self.buffer_size, self.pos, self.full),
            "columns": [_kept(store)[:n] for store in self._stores()],
            "joint_actions": self.joint_actions and (self.joint_actions.space, self.joint_actions.bins),
            "next_masks": None if self.next_masks is None else self.next_masks[:n],
            "priorities": priorities and (priorities.masses[: n * self.n_envs], float(priorities.tree[0])),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format("The replay buffer", state["format"], BUFFER_FORMAT)
        length, position, is_full = state["place"]
        ArrayReplayBuffer.__init__(self, length * state["settings"]["n_envs"], device="cpu", **state["settings"])
        self.pos, self.full = range(length)[position], is_full
        for store, saved in zip(self._stores(), state["columns"], strict=True):
            _kept(store)[: self.size()] = saved
        if state.get("joint_actions"):  # format 1 has none
            self.joint_actions = Actions(*state["joint_actions"])
        if state["next_masks"] is not None:
            self.next_masks = np.ones((length, *state["next_masks"].shape[1:]), dtype=bool)
            self.next_masks[: self.size()] = state["next_masks"]
        if state["priorities"] is not None:
            masses, self.prioritize().tree[0] = state["priorities"]
            self.prioritize().assign(np.arange(len(masses)), masses)

    def _stores(self) -> list[Store]:
        seen = (store for field in (self.observations, self.next_observations) for store in parts_of(field).values())
        return [*seen, *(getattr(self, name) for name in _COLUMNS)]


class FrameReplayBuffer(ArrayReplayBuffer):
    """Keeps each frame of an image once, LZ4-compressed, and gives back exactly what it was given.

    It also works as `replay_buffer_class` in SB3's own algorithms. There, n-step returns need `n_steps` and `gamma` in
    `replay_buffer_kwargs`. `optimize_memory_usage` has nothing left to save, and is ignored.
    """

    compresses = True


def _stored_shape(space: Any) -> tuple[int, ...]:
    return (1,) if isinstance(space, spaces.Discrete) else space.shape


def _shaped(observations: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(observations)
    if array.shape == shape:
        return array
    if len(shape) == 4 and array.ndim > 2 and array.shape[-3:] != shape[1:]:
        # SB3 moves an image's channels to the front, and the env that fills a buffer by hand has them last.
        if array.shape[-3:] != (*shape[2:], shape[1]):
            raise ValueError(f"The replay buffer is for images of shape {shape[1:]}, not {array.shape[-3:]}.")
        array = np.moveaxis(array, -1, -3)
    return array.reshape(shape)


def _kept(store: Store) -> np.ndarray:
    return store.frames if isinstance(store, FrameArray) else store


def _take(store: Store, rows: np.ndarray) -> np.ndarray:
    if isinstance(store, FrameArray):
        return store[np.divmod(rows, store.shape[1])]
    return store.reshape(-1, *store.shape[2:]).take(rows, axis=0)
