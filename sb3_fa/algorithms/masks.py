"""Action masks, from an env's `action_masks()` method."""

from typing import Any

import gymnasium as gym
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

#: The info key for the mask of a truncated episode's last state, which a VecEnv resets before anyone can ask.
FINAL_MASK = "action_mask"


class ReportFinalMask(gym.Wrapper):
    """Puts the action mask into the info of a truncated step."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if truncated and not terminated:
            info = {**info, FINAL_MASK: list(self.env.get_wrapper_attr("action_masks")())}
        return observation, reward, terminated, truncated, info


def report_final_masks(vec_env: VecEnv) -> None:
    """Add the wrapper to the envs that have masks, where they are within reach."""
    base = vec_env.unwrapped
    if isinstance(base, DummyVecEnv) and base.has_attr("action_masks"):
        base.envs = [env if is_wrapped(env, ReportFinalMask) else ReportFinalMask(env) for env in base.envs]
