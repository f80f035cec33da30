"""Stepping one Python env past its `DummyVecEnv` and `Monitor`, which cost more than a small env's step.

They still get each step at which they do more than copy and count: an episode's last, and the last of a chunk.
"""

import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_fa.envs.monitor import MONITORS
from sb3_fa.features.layout import Layout
from sb3_fa.final_steps import CopyingStep
from sb3_fa.step import NOW, Step
from sb3_fa.training.interrupts import Interrupts
from sb3_fa.training.wrapping import DUMMY_VEC_ENVS

if TYPE_CHECKING:
    from sb3_fa.training.steppers import Progress

_MOST_LISTED = 64


def is_lone(vec_env: Any) -> bool:
    """Whether it is one env in a `Monitor`, with no code of the user's around that."""
    if type(vec_env) not in DUMMY_VEC_ENVS or not vars(vec_env).keys().isdisjoint({"step", "step_async", "step_wait"}):
        return False
    monitor, step = vec_env.envs[0], vars(vec_env.envs[0]).get("step")
    is_plain = type(monitor) in MONITORS and isinstance(step, CopyingStep) and step.own_step is None
    return is_plain and vec_env.num_envs == 1 and not monitor.needs_reset


class LoneEnv:
    """:param table: every action, by its index."""

    def __init__(self, vec_env: VecEnv, layout: Layout, step: Step, table: np.ndarray) -> None:
        env: Any = vec_env
        self._monitor, self._table, self._is_composite = env.envs[0], table, layout.is_composite
        self._listed = list(table) if table.ndim == 1 and len(table) <= _MOST_LISTED else None
        # Each value passes through the VecEnv's buffer, for its type.
        now = step.observations[NOW, 0]
        self._copies = [(key, env.buf_obs[key], env.buf_obs[key].ravel(), now[at]) for key, _, at in layout.parts]
        self._views: list[Any] = [array.data for array in (env.buf_rews, step.rewards, step.actions)]

    def run(
        self, observe: Callable[[], int], progress: Progress, last_timestep: int, interrupts: Interrupts
    ) -> tuple[int, int | None]:
        """Go on up to a step that the VecEnv must see. That is not counted, and its next `step` will give it.

        Returns that step's action, and the learner's status if it has observed the step.
        """
        monitor, listed, table, copies, is_composite = (
            self._monitor,
            self._listed,
            self._table,
            self._copies,
            self._is_composite,
        )
        take_step, note_reward, (narrow, wide, chosen) = monitor.env.step, monitor.rewards.append, self._views
        first = progress.timesteps
        timestep, status = first + 1, None
        try:
            while True:
                index = chosen[0]
                observation, reward, terminated, truncated, _ = result = take_step(
                    listed[index] if listed else table[index].copy()
                )
                if terminated or truncated or timestep == last_timestep or interrupts.is_pending:
                    break
                for key, buffer, flat, row in copies:
                    buffer[0] = observation[key] if is_composite else observation
                    row[...] = flat
                narrow[0] = reward = float(reward)
                wide[0] = narrow[0]
                if status := observe() or None:
                    break
                note_reward(reward)
                progress.timesteps = timestep  # the env may read it
                timestep += 1
                if timestep > progress.next_change:
                    progress.next_change = progress.read_schedules(timestep - 1)
        finally:
            monitor.total_steps += timestep - 1 - first
        inner, monitor.env = monitor.env, types.SimpleNamespace(step=lambda _: result)
        try:
            monitor.step.taken = type(monitor).step(monitor, None)
        finally:
            monitor.env = inner
        return index, status
