"""Episode returns in any units. SB3's `Monitor` rounds them to six decimals, and its `VecMonitor` sums in float32."""

import os
from typing import SupportsFloat

import numpy as np
from stable_baselines3.common.env_util import unwrap_wrapper
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn


class _Monitor(Monitor):
    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, dict[str, object]]:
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


MONITORS = Monitor, _Monitor


class _VecMonitor(VecMonitor):
    def reset(self) -> VecEnvObs:
        observations = super().reset()
        self.episode_returns = np.zeros(self.num_envs)  # type: ignore[assignment]
        return observations


class _SubprocVecEnv(SubprocVecEnv):
    def step_wait(self) -> VecEnvStepReturn:
        result = super().step_wait()
        for env, info in enumerate(result[3]):
            if "episode" in info:
                info["episode"]["r"] = self.env_method("get_episode_rewards", indices=env)[0][-1]
        return result


def monitor_file(folder: str | os.PathLike | None, start_time: float, env_id: str) -> ResultsWriter | None:
    """The one file of a VecEnv that reports its own episodes."""
    header: dict[str, float | str] = {"t_start": start_time, "env_id": env_id}
    return None if folder is None else ResultsWriter(os.path.join(folder, f"0.{Monitor.EXT}"), header)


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
