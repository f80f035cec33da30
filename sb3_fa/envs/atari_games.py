"""One emulator with its frames skipped, pooled and scaled: by ale-py's native env, or by Gymnasium's wrapper."""

from abc import ABC, abstractmethod
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import ArrayLike

SIDE = 84
_NOOP, _FIRE, _AFTER_FIRE = 0, 1, 2
_NATIVE_SETTINGS = ("frameskip", "full_action_space", "max_num_frames_per_episode", "repeat_action_probability")

#: The frame, the reward, whether the game has terminated, whether it was truncated, and the info.
type Result = tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, ArrayLike]]


class Game(ABC):
    """Keeps the score of the game under way."""

    meanings: list[str]
    is_over = True
    _rows: slice

    @abstractmethod
    def _reset(self, seed: int | None) -> tuple[np.ndarray, dict[str, ArrayLike]]: ...

    @abstractmethod
    def send(self, action: int) -> None: ...

    @abstractmethod
    def _result(self) -> Result: ...

    def restart(self, seed: int | None) -> None:
        self._note(*self._reset(None if seed is None else int(seed) % 2**31))
        self.score, self.is_over = 0.0, False

    def receive(self) -> float:
        frame, reward, terminated, truncated, info = self._result()
        self.is_truncated, self.is_over = bool(truncated and not terminated), bool(terminated or truncated)
        self.score += float(reward)
        self._note(frame, info)
        return float(reward)

    def _note(self, frame: np.ndarray, info: dict[str, ArrayLike]) -> None:
        self.frame = frame[self._rows]
        self.lives, self.n_frames = (np.asarray(info[name]).item() for name in ("lives", "episode_frame_number"))

    def begin_episode(self, seed: int | None = None) -> None:
        """Start a game, or go on with the next life, and press fire, as SB3's wrappers do."""
        actions = ([] if self.is_over else [_NOOP]) + ([_FIRE, _AFTER_FIRE] if "FIRE" in self.meanings else [])
        if self.is_over:
            self.restart(seed)
        for action in actions:
            self.send(action)
            self.receive()
            if self.is_over:
                self.restart(None)


class NativeGame(Game):
    """A native env of one game, since only then can a game be stepped alone, to press fire after a lost life."""

    def __init__(self, spec: EnvSpec, settings: dict[str, Any], noop_max: int, height: int, rows: slice) -> None:
        import ale_py

        own = {name: settings[name] for name in _NATIVE_SETTINGS}
        own.update(noop_max=noop_max, img_height=height, img_width=SIDE, maxpool=settings["frameskip"] > 1)
        plain = {"stack_num": 1, "reward_clipping": False, "use_fire_reset": False}
        self.native, self._rows = ale_py.AtariVectorEnv(settings["game"], 1, **own, **plain), rows
        self.meanings = [action.name for action in self.native.ale.get_action_set()]

    def _reset(self, seed: int | None) -> tuple[np.ndarray, dict[str, ArrayLike]]:
        frames, info = self.native.reset(seed=seed)
        return frames[0, 0], info

    def send(self, action: int) -> None:
        self.native.send(np.array([action], dtype=np.int64))

    def _result(self) -> Result:
        frames, rewards, terminated, truncated, info = self.native.recv()
        return frames[0, 0], rewards[0], terminated[0], truncated[0], info


class PlainGame(Game):
    """For a mode, a difficulty or an id's own wrappers, which the native env cannot take."""

    def __init__(self, spec: EnvSpec, settings: dict[str, Any], noop_max: int, height: int, rows: slice) -> None:
        game = gym.make(spec, -1, True, **{**settings, "frameskip": 1, "obs_type": "grayscale"})
        self._env = gym.wrappers.AtariPreprocessing(game, noop_max, settings["frameskip"], (SIDE, height))
        self.meanings, self._rows = game.unwrapped.get_wrapper_attr("get_action_meanings")(), rows

    def _reset(self, seed: int | None) -> tuple[np.ndarray, dict[str, ArrayLike]]:
        return self._env.reset(seed=seed)

    def send(self, action: int) -> None:
        self._action = action

    def _result(self) -> Result:
        return self._env.step(self._action)
