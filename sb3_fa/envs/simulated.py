"""What the VecEnvs that a compiled loop can step have in common."""

import os
import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from sb3_fa.envs.monitor import monitor_file
from sb3_fa.features.actions import Actions
from sb3_fa.features.layout import Layout
from sb3_fa.step import FINAL, NOW, TRUNCATED, Step

#: How many episodes a compiled loop may finish before it has to hand them over.
EPISODES_PER_CALL = 4096
MOST_ENVS, _NO_LIMIT = 2**20, 2**62
# What `gym.make` adds by itself. A compiled env does their work.
OWN_WRAPPERS = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)


def without_own_wrappers(env: gym.Env) -> gym.Env:
    """A subclass of one may do more, but for the `TimeLimit` that the Zoo puts in Gymnasium's place."""
    while isinstance(env, OWN_WRAPPERS) and type(env).__module__.startswith(("gymnasium.", "rl_zoo3.gym_patches")):
        env = env.env
    return env


def has_step_limit(env: gym.Env | SimulatedVecEnv | DummyVecEnv) -> bool:
    return step_limit_of(env) < _NO_LIMIT


def step_limit_of(env: gym.Env | VecEnv) -> int:
    if isinstance(env, SimulatedVecEnv):
        return env.simulator.step_limit
    if isinstance(env, DummyVecEnv):
        return step_limit_of(env.envs[0])
    if not isinstance(env, gym.Wrapper):
        return _NO_LIMIT
    return min(getattr(env, "_max_episode_steps", _NO_LIMIT), step_limit_of(env.env))


class SimulatedVecEnv(VecEnv):
    """Its copies move together, and report episodes as `Monitor` does."""

    #: A compiled learner steps this directly.
    simulator: Any

    def __init__(self, template: gym.Env, n_envs: int, monitor_dir: str | os.PathLike | None) -> None:
        self.spec, self._layout, self._is_reset = template.spec, Layout(template.observation_space), False
        self._step = Step.zeros(n_envs, self._layout.size)
        super().__init__(n_envs, template.observation_space, template.action_space)
        self.metadata = template.metadata
        self._start_time, self._collected_at = time.time(), 0.0
        self._writer = monitor_file(monitor_dir, self._start_time, str(self.spec and self.spec.id))

    def lend(self, actions: Actions, allowed: np.ndarray) -> Any:
        """The simulator, for a learner that counts actions so, and reads the masks in `allowed`."""
        return self.simulator

    @abstractmethod
    def last_actions(self) -> np.ndarray: ...

    def check_is_reset(self) -> None:
        if not self._is_reset:
            raise gym.error.ResetNeeded("The env must be reset before its first step.")

    def report(self, step: Step, episodes: Sequence[dict[str, float]]) -> VecEnvStepReturn:
        """The last vector step in SB3's form. `episodes` must end with those that this step finished."""
        endings = step.endings.tolist()
        infos: list[dict[str, object]] = [{"TimeLimit.truncated": ending == TRUNCATED} for ending in endings]
        dones = step.endings.astype(bool)
        if any(endings):
            for env, episode in zip(reversed(dones.nonzero()[0]), reversed(episodes), strict=False):
                infos[env]["episode"] = episode
                infos[env]["terminal_observation"] = self._layout.unflatten(step.observations[FINAL, env])
        return self._layout.unflatten(step.observations[NOW]), step.rewards.astype(np.float32), dones, infos

    def collect_episodes(self, n_latest: int) -> list[dict[str, float]]:
        """Log the episodes that finished since the last call, and return the latest ones as `Monitor` infos."""
        n_episodes = int(self.simulator.n_finished[0])
        if n_episodes == 0:
            return []
        self.simulator.n_finished[0] = 0
        first = 0 if self._writer else max(n_episodes - n_latest, 0)
        # Compiled code reads no clock, so the times are spread evenly. SB3 sorts a Monitor file by them.
        before, self._collected_at = self._collected_at, time.time() - self._start_time
        times = (before + np.arange(first + 1, n_episodes + 1) * (self._collected_at - before) / n_episodes).round(9)
        finished = zip(*self.simulator.finished[first:n_episodes].T.tolist(), times.tolist(), strict=True)
        episodes = [{"r": total, "l": int(length), "t": at} for total, length, at in finished]
        if self._writer:
            self._writer.logger.writerows(episodes)
            self._writer.file_handler.flush()
        return episodes[-n_latest:]

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _check_method(self, method_name: str) -> None:
        if method_name in ("reset", "step"):
            raise ValueError(f"The copies of a compiled env move together. Call `{method_name}` on the VecEnv.")


def show_pictures(env: Any) -> None:
    """As SB3 asks of every env that it makes."""
    if env.render_mode is None and "rgb_array" in env.metadata.get("render_modes", ()):
        env.render_mode = "rgb_array"
