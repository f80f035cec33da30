"""Keeping an episode's last step from the reset that follows it.

SB3's VecEnvs copy a step only after that reset. By then, an env that reuses one array has overwritten it.
Subprocesses import this module, so it stays apart from those that need Numba.
"""

import copy
import inspect
from collections.abc import Callable

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv


class _CopyingStep:
    """Stands in for an env's `step`. A wrapper would hide the env from `set_attr`, and cannot enter a subprocess."""

    def __init__(self, env: gym.Env) -> None:
        self._env, self._own_step = env, vars(env).get("step")

    #: A step that `uncopied` has taken, which the next call hands over in place of a new one.
    taken: tuple | None = None

    @property
    def uncopied(self) -> Callable[[object], tuple]:
        return self._own_step or type(self._env).step.__get__(self._env)

    def __call__(self, action: object) -> tuple[object, ...]:
        result, self.taken = self.taken or self.uncopied(action), None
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


def lone_step(vec_env: VecEnv, plain_classes: tuple[type, ...]) -> _CopyingStep | None:
    """That of its one env, if the VecEnv itself only copies what that returns."""
    is_plain = type(vec_env) in plain_classes and vars(vec_env).keys().isdisjoint({"step", "step_async", "step_wait"})
    step = vars(vec_env.envs[0]).get("step") if is_plain and vec_env.num_envs == 1 else None  # type: ignore[attr-defined]
    return step if isinstance(step, _CopyingStep) else None


def _keep_in(env: gym.Env) -> None:
    if not isinstance(vars(env).get("step"), _CopyingStep):
        vars(env)["step"] = _CopyingStep(env)


def _keep_in_worker() -> None:
    # SB3's worker calls this, and has no command that would pass it the env.
    for value in list(inspect.currentframe().f_back.f_locals.values()):  # type: ignore[union-attr]
        if isinstance(value, gym.Env):
            _keep_in(value)
