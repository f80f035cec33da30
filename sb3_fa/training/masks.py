"""Action masks, from an env's `action_masks()` method."""

from collections.abc import Iterable
from typing import SupportsFloat

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_fa.envs.compiled_env import CompiledEnv
from sb3_fa.features.actions import Actions
from sb3_fa.policies.base import write_masks
from sb3_fa.step import FINAL, FINAL_MASK, NOW


class ReportFinalMask(gym.Wrapper):
    """Puts the action mask into the info of a truncated step."""

    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if truncated and not terminated:
            info = {**info, FINAL_MASK: list(self.env.get_wrapper_attr("action_masks")())}
        return observation, reward, terminated, truncated, info


def report_final_masks(vec_env: VecEnv) -> None:
    """Add the wrapper to the envs that have masks, where they are within reach."""
    base = vec_env.unwrapped
    if isinstance(base, DummyVecEnv) and base.has_attr("action_masks"):
        base.envs = [env if is_wrapped(env, ReportFinalMask) else ReportFinalMask(env) for env in base.envs]


def masks_by_state(env: gym.Env, n_states: int) -> np.ndarray | None:
    """The mask of each state of a textbook or toy-text env, if it has any. The env is left as it was."""
    if not env.has_wrapper_attr("action_masks"):
        return None
    task = env.unwrapped
    name = "state" if isinstance(task, CompiledEnv) else "s"
    if name == "s" and not type(task).__module__.startswith("gymnasium.") and not hasattr(task, "s"):
        raise ValueError(f"The masks of {task} cannot be read for each state, as it has no `s`. Use `rollout_values`.")
    masks, before = [], getattr(task, name, None)
    try:
        for state in range(n_states):
            setattr(task, name, np.array([state], np.float64) if name == "state" else state)
            masks.append(np.array(env.get_wrapper_attr("action_masks")(), dtype=bool))
    finally:
        setattr(task, name, before)
    return np.array(masks)


class MaskReader:
    """Keeps `allowed`, of shape (2, n_envs, n_actions) by NOW and FINAL, up to date with a VecEnv."""

    def __init__(self, env: VecEnv, actions: Actions, allowed: np.ndarray) -> None:
        self._env, self._actions, self.allowed, self._masks_vary = env, actions, allowed, False

    def read(self, truncated: Iterable[int], infos: list[dict]) -> None:
        """Call this after a step with the envs that it truncated, or after a reset with no infos."""
        before = self.allowed[NOW].copy()
        #: As the env gives them.
        self.given = self._env.env_method("action_masks")
        write_masks(self.allowed[NOW], self._actions.masks(self.given))
        self._masks_vary |= bool(infos) and (before != self.allowed[NOW]).any()
        for env in truncated:
            if self._masks_vary and FINAL_MASK not in infos[env]:
                raise ValueError(
                    f"env {env} was truncated and reset before its last action mask could be read. "
                    "Wrap each env in `sb3_fa.ReportFinalMask`."
                )
            final = self._actions.masks(infos[env].get(FINAL_MASK))
            write_masks(self.allowed[FINAL, env : env + 1], before[env] if final is None else final)
