"""Other libraries' data as `Transitions`."""

import os
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_fa.data.transitions import Transitions, map_parts, space_parts


def as_transitions(data: object) -> Transitions:
    """`data` is `Transitions` or their file, an SB3 replay buffer, a Minari data set, or a data frame."""
    if isinstance(data, Transitions):
        return data
    if isinstance(data, ReplayBuffer):
        return _from_replay_buffer(data)
    if isinstance(data, str | os.PathLike):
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
    return Transitions(
        observations,
        actions,
        in_order(buffer.rewards),
        next_observations,
        terminations,
        ends & ~terminations,
        episode_starts=starts,
        observation_space=space,
        action_space=action_space,
    )


def _from_minari(dataset: Any) -> Transitions:
    episodes = [episode for episode in dataset.iterate_episodes() if len(episode.rewards)]
    if not episodes:
        raise ValueError("The Minari data set is empty.")

    def joined(name: str, rows: slice = slice(None)) -> Any:
        fields = [getattr(episode, name) for episode in episodes]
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
        observation_space=dataset.observation_space,
        action_space=dataset.action_space,
    )
