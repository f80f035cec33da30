"""An SB3 VecEnv over compiled dynamics."""

import os
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_fa.envs.classic_control import TWINS
from sb3_fa.envs.compiled_env import CompiledEnv, Dynamics, try_out
from sb3_fa.envs.monitor import monitor_file
from sb3_fa.envs.simulator import Simulator
from sb3_fa.errors import check_count
from sb3_fa.features.layout import Layout
from sb3_fa.jit import specialise
from sb3_fa.rng import rng_state
from sb3_fa.step import FINAL, NOW, TRUNCATED, Step

#: How many episodes a compiled loop may finish before it has to hand them over.
EPISODES_PER_CALL = 4096
_NO_LIMIT, _MOST_ENVS = 2**62, 2**20
# What `gym.make` adds by itself. The compiled env does their work.
OWN_WRAPPERS = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)


def is_compilable(env: gym.Env) -> bool:
    """Whether compiled dynamics would do just what this env, fresh from `gym.make`, does."""
    while isinstance(env, OWN_WRAPPERS):
        env = env.env
    if env.render_mode == "human":
        return False
    if isinstance(env, CompiledEnv):
        is_unchanged = type(env).step is CompiledEnv.step and type(env).reset is CompiledEnv.reset
        return is_unchanged and not hasattr(env, "action_masks")
    return type(env) in TWINS


def compiled_if_possible(env: gym.Env) -> gym.Env | CompiledVecEnv:
    return CompiledVecEnv(env) if is_compilable(env) else env


def has_step_limit(env: gym.Env | CompiledVecEnv | DummyVecEnv) -> bool:
    return _step_limit(env) < _NO_LIMIT


def _step_limit(env: gym.Env | VecEnv) -> int:
    if isinstance(env, CompiledVecEnv):
        return env.simulator.step_limit
    if isinstance(env, DummyVecEnv):
        return _step_limit(env.envs[0])
    if not isinstance(env, gym.Wrapper):
        return _NO_LIMIT
    return min(getattr(env, "_max_episode_steps", _NO_LIMIT), _step_limit(env.env))


def make_compiled_vec_env(
    env_id: str,
    n_envs: int = 1,
    seed: int | None = None,
    *,
    max_episode_steps: int | None = None,
    monitor_dir: str | os.PathLike | None = None,
    env_kwargs: dict[str, Any] | None = None,
) -> CompiledVecEnv:
    """The compiled counterpart of SB3's `make_vec_env`. The same seed gives the same episodes, up to rounding.

    :param env_id: MountainCar, CartPole, Acrobot, or the id of any `CompiledEnv`.
    :param n_envs: the number of copies.
    :param seed: env i gets `seed + i`.
    :param max_episode_steps: the step limit. None keeps the registered one, and -1 removes it, as in `gym.make`.
    :param monitor_dir: where to write a Monitor file.
    :param env_kwargs: further arguments for `gym.make`.
    """
    kwargs = dict(env_kwargs or {})
    if (limit := max_episode_steps) is not None:
        kwargs["max_episode_steps"] = -1 if limit == -1 else check_count("max_episode_steps", limit)
    env = CompiledVecEnv(gym.make(env_id, **kwargs), n_envs, monitor_dir)
    if seed is not None:
        env.seed(seed)
    return env


class CompiledVecEnv(VecEnv):
    """Copies of a compilable env, which share its parameters. They report episodes as `Monitor` does.

    :param template: an env from `gym.make`. It gives the parameters and the pictures, and is never stepped.
    :param n_envs: the number of copies.
    :param monitor_dir: where to write a Monitor file.
    """

    action_space: gym.spaces.Discrete

    def __init__(self, template: gym.Env, n_envs: int = 1, monitor_dir: str | os.PathLike | None = None) -> None:
        if not is_compilable(template):
            raise ValueError(
                f"{template} is not compiled. Use SB3's `make_vec_env` for it, or subclass `sb3_fa.envs.CompiledEnv`. "
                "Wrappers, `action_masks` and render_mode='human' also need `make_vec_env`."
            )
        n_envs = check_count("n_envs", n_envs, high=_MOST_ENVS)
        self.spec = template.spec
        self._template: Any = template.unwrapped
        if self._template.render_mode is None and "rgb_array" in template.metadata.get("render_modes", ()):
            self._template.render_mode = "rgb_array"
        self._layout = Layout(template.observation_space)
        state_size, dynamics = self._read_dynamics()
        actions: Any = template.action_space
        self._step = Step.zeros(n_envs, self._layout.size)
        #: A compiled learner steps this directly.
        self.simulator = Simulator(
            dynamics,
            first_action=int(actions.start),
            step_limit=_step_limit(template),
            observation=np.zeros(self._layout.size, template.observation_space.dtype),
            states=np.zeros((n_envs, state_size)),
            rngs=np.array([rng_state(None) for _ in range(n_envs)]),
            last_actions=np.zeros(n_envs, dtype=np.int64),
            running=np.zeros((n_envs, 2)),
            finished=np.zeros((EPISODES_PER_CALL + n_envs, 2)),
            n_finished=np.zeros(1, dtype=np.int64),
        )
        self._advance: Callable[[Simulator, Step, bool], None] | None = None
        self._is_reset = False
        super().__init__(n_envs, template.observation_space, template.action_space)
        self._try_out(dynamics, [])
        self.metadata = template.metadata
        self._start_time, self._collected_at = time.time(), 0.0
        self._writer = monitor_file(monitor_dir, self._start_time, str(self.spec and self.spec.id))

    def _actions(self) -> range:
        return range(self.simulator.first_action, self.simulator.first_action + self.action_space.n)

    def _read_dynamics(self) -> tuple[int, Dynamics]:
        if isinstance(self._template, CompiledEnv):
            return len(self._template.state), self._template.dynamics
        state_size, read = TWINS[type(self._template)]
        return state_size, read(self._template)

    def reset(self) -> VecEnvObs:
        if any(self._options):
            raise ValueError("A compiled env takes no reset options. Use SB3's `make_vec_env` for them.")
        for env, seed in enumerate(self._seeds):
            if seed is not None:
                self.simulator.rngs[env] = rng_state(seed)
        self._reset_seeds()
        self._update_dynamics()
        self._move(restarts=True)
        self._is_reset = True
        return self._layout.unflatten(self._step.observations[NOW])

    def step_async(self, actions: np.ndarray) -> None:
        allowed, chosen = self._actions(), np.ravel(actions).tolist()
        if len(chosen) != self.num_envs or not all(action in allowed for action in chosen):
            raise ValueError(f"Expected {self.num_envs} action(s) from {self.action_space}, but got {actions!r}.")
        self._step.actions[:] = [action - allowed.start for action in chosen]

    def step_wait(self) -> VecEnvStepReturn:
        self.check_is_reset()
        self._move(restarts=False)
        return self.report(self._step, self.collect_episodes(self.num_envs))

    def _move(self, restarts: bool) -> None:
        self._advance = self._advance or specialise(Simulator.advance, self.simulator, self._step, True)
        self._advance(self.simulator, self._step, restarts)

    def __getstate__(self) -> dict[str, object]:
        """A copy has no machine code, and does not write to the Monitor file."""
        return {**vars(self), "_advance": None, "_writer": None}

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
        self._template.close()
        if self._writer:
            self._writer.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return [self._template_as(env).render() for env in range(self.num_envs)]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self._template_as(env), attr_name) for env in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        envs = list(self._get_indices(indices))
        if attr_name == "state":
            states = np.empty_like(self.simulator.states[envs])
            states[:] = value
            self._try_out(self.simulator.dynamics, states)
            self.simulator.states[envs] = states
            return
        if len(set(envs)) != self.num_envs:
            raise ValueError(f"The copies of a compiled env share `{attr_name}`. Set it for all of them.")
        if attr_name in ("observation_space", "action_space"):
            raise ValueError(f"The `{attr_name}` of a compiled env cannot change. Make a new one.")
        if attr_name == "_max_episode_steps":
            self.simulator = self.simulator._replace(step_limit=check_count(attr_name, value))
        dynamics: Any = getattr(self._template, "dynamics", None)
        setattr(self._template, attr_name, value)
        # The env has built its dynamics from its arguments, and does not read its own attributes again.
        if attr_name in getattr(dynamics, "_fields", ()) and self._template.dynamics is dynamics:
            field = np.array(value) if isinstance(getattr(dynamics, attr_name), np.ndarray) else value
            self._template.dynamics = dynamics._replace(**{attr_name: field})
        self._update_dynamics()

    def _try_out(self, dynamics: Dynamics, states: Collection[np.ndarray]) -> None:
        # Gymnasium's own tasks use no state as an index.
        if isinstance(self._template, CompiledEnv):
            try_out(dynamics, states, self.simulator.states.shape[1], self._layout, self._actions())

    def _update_dynamics(self) -> None:
        dynamics = self._read_dynamics()[1]
        if dynamics is not self.simulator.dynamics:
            try:
                self._try_out(dynamics, self.simulator.states if self._is_reset else [])
            except ValueError:
                self._template.dynamics = self.simulator.dynamics
                raise
            self.simulator, self._advance = self.simulator._replace(dynamics=dynamics), None

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name in ("reset", "step"):
            raise ValueError(f"The copies of a compiled env move together. Call `{method_name}` on the VecEnv.")
        results = [getattr(self._template_as(env), method_name)(*args, **kwargs) for env in self._get_indices(indices)]
        self._update_dynamics()
        return results

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _template_as(self, env: int) -> Any:
        self._template.state = self.simulator.states[env].copy()
        return self._template
