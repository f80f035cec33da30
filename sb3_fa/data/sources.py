"""Other libraries' data as `Transitions`."""

import os
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_fa.data.endings import limit_marks, reset_rows
from sb3_fa.data.transitions import Transitions, flat, map_parts, parts_of, space_parts
from sb3_fa.features.layout import unnested


def as_transitions(data: object) -> Transitions:
    """`data` is `Transitions` or their file, an SB3 replay buffer, a Minari data set, or a data frame."""
    return _without_resets(data if isinstance(data, Transitions) else _read(data))


def check_in_order(data: Transitions) -> None:
    """Refuse data whose rows often fail to join up. A replay buffer has a few such, from the resets between runs."""
    pairs = zip(parts_of(data.observations).values(), parts_of(data.next_observations).values(), strict=True)
    jumps = np.any([(now[1:] != then[:-1]).any(axis=tuple(range(1, now.ndim))) for now, then in pairs], axis=0)
    gaps = np.flatnonzero(jumps & ~(data.terminations | data.truncations)[:-1] & ~data.episode_starts[1:])
    if len(gaps) > max(0.1 * len(data), 1):
        raise ValueError(
            f"The data jump after {len(gaps):,} rows, first after row {gaps[0]}, so their episodes are unknown. Keep "
            "them in time order and mark episodes' ends in `truncations`, or read them with `Transitions.from_log`."
        )


def _without_resets(data: Transitions) -> Transitions:
    ends = data.terminations | data.truncations
    after = data.rewards[1:][ends[:-1]]
    # Where next observations may be lacking, they do not come from a vector env.
    if data.has_next is not None or np.count_nonzero(after) >= len(after) / 2:
        return data
    resets = reset_rows(flat(data.observations), flat(data.next_observations), data.rewards, data.terminations, ends)
    return (
        data.replaced(~resets, episode_starts=data.episode_starts | np.append(False, resets[:-1]))
        if resets.any()
        else data
    )


def _read(data: object) -> Transitions:
    if isinstance(data, ReplayBuffer):
        return _from_replay_buffer(data)
    if isinstance(data, str | os.PathLike):
        if os.fspath(data).lower().endswith((".csv", ".parquet")):
            raise ValueError(f"Read {data} with `Transitions.from_log`, which takes the names of its columns.")
        return Transitions.load(data)
    if hasattr(data, "iterate_episodes"):
        return _from_minari(data)
    if hasattr(data, "columns"):
        return Transitions.from_frame(data)
    raise ValueError(
        f"`data` must be Transitions, an SB3 ReplayBuffer, a Minari data set or a data frame, not {type(data)}."
    )


def _from_replay_buffer(buffer: ReplayBuffer) -> Transitions:
    """Each env's steps in turn, oldest first."""
    times = np.arange(buffer.size())
    if buffer.full:
        # A buffer that saves memory has overwritten its oldest observation with the newest next one.
        times = (times[int(buffer.optimize_memory_usage) :] + buffer.pos) % buffer.buffer_size
    if len(times) == 0:
        raise ValueError("The replay buffer is empty.")

    def in_order(stored: np.ndarray, space: spaces.Space | None = None, shift: int = 0) -> np.ndarray:
        by_env = stored[(times + shift) % buffer.buffer_size].swapaxes(0, 1)
        return by_env.reshape(-1, *(() if space is None else space.shape or ()))

    space, action_space = buffer.observation_space, buffer.action_space
    parts = space_parts(space)
    observations = map_parts(in_order, buffer.observations, parts)
    if buffer.optimize_memory_usage:
        next_observations = in_order(buffer.observations, space, shift=1)
    else:
        next_observations = map_parts(in_order, buffer.next_observations, parts)
    actions = in_order(buffer.actions, action_space)
    if joint := getattr(buffer, "joint_actions", None):
        actions, action_space = joint.at(actions), joint.space
    elif isinstance(action_space, spaces.Box):
        # SB3 stores them scaled to [−1, 1].
        actions = action_space.low + (actions + 1) / 2 * (action_space.high - action_space.low)
    dones, timeouts = in_order(buffer.dones) > 0, in_order(buffer.timeouts) > 0
    terminations = dones & ~timeouts
    starts, ends = np.roll(dones, 1), dones.copy()
    starts[:: len(times)], ends[len(times) - 1 :: len(times)] = not buffer.full, True
    has_next = None
    if not buffer.handle_timeout_termination:
        terminations &= ~limit_marks(flat(observations), terminations, ends, starts)
        # One that saves memory has put the next episode's first observation there.
        has_next = ~(dones & ~terminations & buffer.optimize_memory_usage)
    return Transitions(
        observations,
        actions,
        in_order(buffer.rewards),
        next_observations,
        terminations,
        ends & ~terminations,
        episode_starts=starts,
        has_next=has_next,
        observation_space=space,
        action_space=action_space,
    )


def _from_minari(dataset: Any) -> Transitions:
    episodes = [episode for episode in dataset.iterate_episodes() if len(episode.rewards)]
    if not episodes:
        raise ValueError("The Minari data set is empty.")

    def joined(name: str, rows: slice = slice(None)) -> Any:
        fields = [unnested(getattr(episode, name)) for episode in episodes]
        return map_parts(lambda *arrays: np.concatenate([array[rows] for array in arrays]), *fields)

    terminations, truncations = joined("terminations").astype(bool), joined("truncations").astype(bool)
    lasts = np.cumsum([len(episode.rewards) for episode in episodes]) - 1
    truncations[lasts] = ~terminations[lasts]
    return Transitions(
        joined("observations", slice(-1)),
        joined("actions"),
        joined("rewards"),
        joined("observations", slice(1, None)),
        terminations,
        truncations,
        observation_space=spaces.Dict(list(unnested(space).items()))
        if isinstance(space := dataset.observation_space, spaces.Dict)
        else space,
        action_space=dataset.action_space,
    )
