"""Atari games as the linear agents see them."""

from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from sb3_fa.envs.atari_ids import changed_settings, game_spec, note_preprocessing
from sb3_fa.errors import check_count, check_names
from sb3_fa.features.atari import DEFAULT_FEATURES, FRAMES_NEEDED
from sb3_fa.features.palette import N_COLOURS
from sb3_fa.features.screens import HEIGHT, RAM_BYTES, WIDTH


def make_atari_linear_env(
    env_id: str | EnvSpec, features: str = DEFAULT_FEATURES, *, frame_skip: int = 5, noop_max: int = 30, **kwargs: Any
) -> gym.Env:
    """The env for `AtariLinearPolicy`: whole games with their true rewards. It needs the `atari` extra.

    :param env_id: such as "ALE/Pong-v5" or "PongNoFrameskip-v4".
    :param features: those of the policy.
    :param frame_skip: the frames that an action lasts, in place of the id's own skip.
    :param noop_max: the most idle frames at the start of a game.
    :param kwargs: for `gymnasium.make`, such as `full_action_space`.
    """
    for name in kwargs.keys() & {"frameskip", "obs_type"}:
        raise ValueError(f"`{name}` follows from `frame_skip` and `features`. Give those.")
    # Of the observations that the game can give, the RAM costs least to ignore.
    env = gym.make(game_spec(env_id), **{"render_mode": "rgb_array", **kwargs}, obs_type="ram")
    return AtariLinearWrapper(env, features, frame_skip, noop_max)


class AtariLinearWrapper(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Shows the RAM, or the last screens as colour numbers from 0 to 127. See `make_atari_linear_env`."""

    def __init__(self, env: gym.Env, features: str = DEFAULT_FEATURES, frame_skip: int = 5, noop_max: int = 30) -> None:
        settings: dict[str, Any] = {"features": features, "frame_skip": frame_skip, "noop_max": noop_max}
        gym.utils.RecordConstructorArgs.__init__(self, **settings)
        super().__init__(env)
        check_names("`features`", [features], FRAMES_NEEDED)
        self._game = cast(Any, env.unwrapped)
        self._frame_skip, self._noop_max = check_count("frame_skip", frame_skip), check_count("noop_max", noop_max, 0)
        self._shows_ram = features == "ram"
        self._screens = np.zeros((FRAMES_NEEDED[features], HEIGHT, WIDTH), np.uint8)
        high, shape = (255, (RAM_BYTES,)) if self._shows_ram else (N_COLOURS - 1, self._screens.shape)
        self.observation_space = spaces.Box(0, high, shape, np.uint8)
        if not self._shows_ram and (size := tuple(self._game.ale.getScreenDims())) != (HEIGHT, WIDTH):
            raise ValueError(f"The screen features are for {HEIGHT}×{WIDTH} pixels, not {size}. Use features='ram'.")
        has_every_action = self.action_space == spaces.Discrete(len(self._game.ale.getLegalActionSet()))
        spec = self._game.spec
        settings.update(changed_settings(spec), full_action_space=has_every_action)
        note_preprocessing(self.observation_space, spec and spec.id, **settings)

    def reset(self, **kwargs: Any) -> tuple[np.ndarray, dict[str, Any]]:
        # The game has no setter. A copy of it starts from its first arguments again, and the Zoo's videos drop those.
        self._game._frameskip = self._frame_skip
        observation, info = self.env.reset(**kwargs)
        for _ in range(self.np_random.integers(self._noop_max + 1)):
            self._game.ale.act(0)
        self.observation(observation)  # the first screen stands for the one before it too
        return self.observation(observation), info

    def observation(self, observation: object) -> np.ndarray:
        if self._shows_ram:
            return self._game.ale.getRAM()
        self._screens[:-1] = self._screens[1:]
        # ALE numbers the colours in twos.
        np.right_shift(self._game.ale.getScreen(), 1, out=self._screens[-1])
        return self._screens.copy()
