"""Keeping an episode's last step from the reset that follows it.

SB3's VecEnvs copy a step only after that reset. By then, an env that reuses one array has overwritten it.
Subprocesses import this module, so it stays apart from those that need Numba.
"""

import copy
import inspect

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv


class CopyingStep:
    """Stands in for an env's `step`. A wrapper would hide the env from `set_attr`, and cannot enter a subprocess."""

    #: A step that has been taken already, which the next call hands over in place of a new one.
    taken: tuple | None = None

    def __init__(self, env: gym.Env) -> None:
        self._env, self.own_step = env, vars(env).get("step")

    def __call__(self, action: object) -> tuple[object, ...]:
        result, self.taken = self.taken, None
        result = result or (self.own_step(action) if self.own_step else type(self._env).step(self._env, action))
        if not (result[2] or result[3]):
            return result
        observation, *outcome, info = result
        final_info = dict(info)
        # In a dict that the env reuses, Monitor's entry would end an episode on every later step.
        info.pop("episode", None)
        return copy.deepcopy(observation), *outcome, final_info


def keep_final_steps(vec_env: VecEnv) -> None:
    """Have each env of SB3's two VecEnvs hand over a copy of its episodes' last steps."""
    base = vec_env.unwrapped
    if isinstance(base, DummyVecEnv):
        for env in base.envs:
            _keep_in(env)
    elif isinstance(base, SubprocVecEnv):
        base.set_attr("_keep_final_steps", _keep_in_worker)
        base.env_method("_keep_final_steps")


def _keep_in(env: gym.Env) -> None:
    if not isinstance(vars(env).get("step"), CopyingStep):
        vars(env)["step"] = CopyingStep(env)


def _keep_in_worker() -> None:
    # SB3's worker calls this, and has no command that would pass it the env.
    for value in list(inspect.currentframe().f_back.f_locals.values()):  # type: ignore[union-attr]
        if isinstance(value, gym.Env):
            _keep_in(value)
