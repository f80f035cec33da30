"""Atari games with DQN's preprocessing, as an SB3 VecEnv over ale-py's native envs."""

import os
import time
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_fa.envs.atari_games import SIDE, Game, NativeGame, PlainGame
from sb3_fa.envs.atari_ids import game_spec, id_settings, note_preprocessing
from sb3_fa.envs.monitor import monitor_file
from sb3_fa.errors import check_count, check_number

#: The 2013 paper scales the screen to 110×84, and keeps the square that shows the playing area.
UNCROPPED_HEIGHT, CROP = 110, slice(18, 18 + SIDE)
_NO_FRAME_LIMIT = 2**30


def make_atari_vec_env(
    env_id: str | EnvSpec,
    n_envs: int = 1,
    seed: int | None = None,
    *,
    terminal_on_life_loss: bool = True,
    clip_reward: bool = True,
    noop_max: int = 30,
    frame_skip: int = 4,
    n_stack: int = 4,
    crop: bool = False,
    full_action_space: bool | None = None,
    repeat_action_probability: float | None = None,
    max_num_frames_per_episode: int | None = None,
    mode: int | None = None,
    difficulty: int | None = None,
    monitor_dir: str | os.PathLike | None = None,
) -> AtariVecEnv:
    """What SB3's `make_atari_env` and `VecFrameStack` give, with the channels first. It needs the `atari` extra.

    :param env_id: such as "ALE/Pong-v5" or "PongNoFrameskip-v4".
    :param seed: env i gets `seed + i`.
    :param terminal_on_life_loss: a lost life ends the episode, but not the game.
    :param clip_reward: rewards are reduced to their sign. `info["episode"]` has the true score of a whole game.
    :param noop_max: the most idle frames at the start of a game.
    :param frame_skip: the frames that an action lasts. The id's own skip is not added to it.
    :param n_stack: the frames in an observation.
    :param crop: show the playing area, as in the 2013 paper, and not the whole screen.
    :param full_action_space: all 18 actions. By default as the id has it, like the next four.
    :param repeat_action_probability: how sticky the actions are.
    :param max_num_frames_per_episode: a game is truncated after this many frames.
    :param mode: the game's variant.
    :param difficulty: the console's difficulty switches.
    :param monitor_dir: where to write a Monitor file.
    """
    spec = game_spec(env_id)
    given = {
        "full_action_space": full_action_space,
        "repeat_action_probability": repeat_action_probability,
        "max_num_frames_per_episode": max_num_frames_per_episode,
        "mode": mode,
        "difficulty": difficulty,
    }
    given = {name: value for name, value in given.items() if value is not None}
    settings = {**id_settings(spec), **given}
    if settings["continuous"]:
        raise ValueError(f"{spec.id} has continuous actions. Use SB3's `make_atari_env` for it.")
    check_number("repeat_action_probability", settings["repeat_action_probability"], 0, 1)
    limit = settings["max_num_frames_per_episode"]
    limit = _NO_FRAME_LIMIT if limit is None else check_count("max_num_frames_per_episode", limit)
    settings.update(max_num_frames_per_episode=limit, frameskip=check_count("frame_skip", frame_skip))
    # ale-py's native env has no way to take these.
    is_plain = settings["mode"] or settings["difficulty"] or spec.additional_wrappers
    view = (UNCROPPED_HEIGHT, CROP) if crop else (SIDE, slice(None))
    games: list[Game] = [
        (PlainGame if is_plain else NativeGame)(spec, settings, check_count("noop_max", noop_max, low=0), *view)
        for _ in range(check_count("n_envs", n_envs))
    ]
    env = AtariVecEnv(games, spec, check_count("n_stack", n_stack), terminal_on_life_loss, clip_reward, monitor_dir)
    shown = {"frame_skip": frame_skip, "n_stack": n_stack, "crop": crop, "noop_max": noop_max}
    episodes = {"terminal_on_life_loss": terminal_on_life_loss, "clip_reward": clip_reward}
    note_preprocessing(env.observation_space, spec.id, **shown, **episodes, **given)
    if seed is not None:
        env.seed(seed)
    return env


class AtariVecEnv(VecEnv):
    """See `make_atari_vec_env`. Native games step in parallel threads."""

    def __init__(
        self,
        games: list[Game],
        spec: EnvSpec,
        n_stack: int,
        terminal_on_life_loss: bool,
        clip_reward: bool,
        monitor_dir: str | os.PathLike | None,
    ) -> None:
        self._games, self.spec, self.render_mode = games, spec, "rgb_array"
        self._ends_with_life, self._clips = terminal_on_life_loss, clip_reward
        self._stacks: Any = None
        space = spaces.Box(0, 255, (n_stack, SIDE, SIDE), np.uint8)
        super().__init__(len(games), space, spaces.Discrete(len(games[0].meanings)))
        self.metadata = {**self.metadata, "render_fps": 15}  # type: ignore[dict-item]
        self._start_time = time.time()
        self._writer = monitor_file(monitor_dir, self._start_time, spec.id)

    def reset(self) -> VecEnvObs:
        self._stacks = np.zeros((self.num_envs, *self.observation_space.shape), np.uint8)  # type: ignore[misc]
        for game, stack, seed in zip(self._games, self._stacks, self._seeds, strict=True):
            game.is_over = True
            game.begin_episode(seed)
            stack[-1] = game.frame
        self._reset_seeds()
        return self._stacks.copy()

    def step_async(self, actions: np.ndarray) -> None:
        chosen = np.ravel(actions).tolist()
        # The native env would hang on an action that it does not have.
        if len(chosen) != self.num_envs or not all(action in range(len(self._games[0].meanings)) for action in chosen):
            raise ValueError(f"Expected {self.num_envs} action(s) from {self.action_space}, but got {actions!r}.")
        if self._stacks is None:
            raise gym.error.ResetNeeded("The env must be reset before its first step.")
        self._actions = chosen

    def step_wait(self) -> VecEnvStepReturn:
        for game, action in zip(self._games, self._actions, strict=True):
            game.send(action)
        self._stacks[:, :-1] = self._stacks[:, 1:]
        lives = [game.lives for game in self._games]
        rewards = np.array([game.receive() for game in self._games], np.float32)
        dones, infos = np.zeros(self.num_envs, dtype=bool), list[dict[str, object]]()
        for env, (game, stack) in enumerate(zip(self._games, self._stacks, strict=True)):
            stack[-1] = game.frame
            has_lost_life = self._ends_with_life and 0 < game.lives < lives[env]
            info: dict[str, Any] = {"lives": game.lives, "TimeLimit.truncated": game.is_truncated and not has_lost_life}
            if game.is_over:
                info["episode"] = {"r": game.score, "l": game.n_frames, "t": round(time.time() - self._start_time, 6)}
                if self._writer:
                    self._writer.write_row(info["episode"])
            if game.is_over or has_lost_life:
                dones[env], info["terminal_observation"] = True, stack.copy()
                game.begin_episode()
                stack[:-1], stack[-1] = 0, game.frame
            infos.append(info)
        return self._stacks.copy(), np.sign(rewards) if self._clips else rewards, dones, infos

    def get_images(self) -> Sequence[np.ndarray | None]:
        """The grey frames that the agent sees. The native env has no others."""
        return [np.repeat(game.frame[:, :, None], 3, axis=2) for game in self._games]

    def get_action_meanings(self) -> list[str]:
        return self._games[0].meanings

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[object]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        raise ValueError("A native Atari env is set up when it is made. Use SB3's `make_atari_env` to change one.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name != "get_action_meanings":
            raise AttributeError(f"A native Atari env has no `{method_name}`. Use SB3's `make_atari_env` for it.")
        return [self.get_action_meanings() for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]
