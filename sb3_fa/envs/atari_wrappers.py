"""The 2013 crop on Gymnasium's own Atari env, which can draw pictures."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.atari_wrappers import AtariWrapper, WarpFrame
from stable_baselines3.common.env_util import unwrap_wrapper

from sb3_fa.envs.atari import CROP, UNCROPPED_HEIGHT


class CroppedAtariWrapper(gym.ObservationWrapper):
    """SB3's `AtariWrapper`, with its arguments, showing what `make_atari_vec_env(crop=True)` does."""

    def __init__(self, env: gym.Env, **kwargs: Any) -> None:
        super().__init__(AtariWrapper(env, **kwargs))
        unwrap_wrapper(self.env, WarpFrame).height = UNCROPPED_HEIGHT  # type: ignore[union-attr]

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[CROP]
