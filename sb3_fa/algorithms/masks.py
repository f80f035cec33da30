"""Action masks, from an env's `action_masks()` method."""

from typing import Any

import gymnasium as gym

#: The info key for the mask of a truncated episode's last state, which a VecEnv resets before anyone can ask.
FINAL_MASK = "action_mask"


class ReportFinalMask(gym.Wrapper):
    """Puts the action mask into the info of a truncated step."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if truncated and not terminated:
            info = {**info, FINAL_MASK: list(self.env.get_wrapper_attr("action_masks")())}
        return observation, reward, terminated, truncated, info
