"""Episode returns in any units. SB3's `Monitor` rounds them to six decimals, and its `VecMonitor` sums in float32."""

from typing import Any

import numpy as np
from stable_baselines3.common.env_util import unwrap_wrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper, VecMonitor


class _Monitor(Monitor):
    def step(self, action: Any) -> Any:
        writer, self.results_writer = self.results_writer, None
        try:
            result = Monitor.step(self, action)
        finally:
            self.results_writer = writer
        if self.needs_reset:
            episode = result[4]["episode"]
            episode["r"] = self.episode_returns[-1]
            if writer:
                writer.write_row(episode)
        return result


class _VecMonitor(VecMonitor):
    def reset(self) -> Any:
        observations = super().reset()
        self.episode_returns = np.zeros(self.num_envs)  # type: ignore[assignment]
        return observations


class _SubprocVecEnv(SubprocVecEnv):
    def step_wait(self) -> Any:
        result = super().step_wait()
        for env, info in enumerate(result[3]):
            if "episode" in info:
                info["episode"]["r"] = self.env_method("get_episode_rewards", indices=env)[0][-1]
        return result


def keep_returns_exact(env: VecEnv) -> None:
    """Make SB3's monitors in an env report returns as they are."""
    if type(env) is VecMonitor:
        env.__class__ = _VecMonitor
    if isinstance(env, VecEnvWrapper):
        keep_returns_exact(env.venv)
    elif isinstance(env, DummyVecEnv):
        for monitor in (unwrap_wrapper(each, Monitor) for each in env.envs):
            if type(monitor) is Monitor:
                monitor.__class__ = _Monitor
    elif type(env) is SubprocVecEnv and all(env.env_is_wrapped(Monitor)):
        env.__class__ = _SubprocVecEnv
