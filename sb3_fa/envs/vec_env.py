"""An SB3 VecEnv over compiled dynamics."""

import os
from collections.abc import Callable, Collection, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_fa.envs.classic_control import TWINS
from sb3_fa.envs.compiled_env import CompiledEnv, Dynamics, try_out
from sb3_fa.envs.simulated import (
    EPISODES_PER_CALL,
    MOST_ENVS,
    SimulatedVecEnv,
    show_pictures,
    step_limit_of,
    without_own_wrappers,
)
from sb3_fa.envs.simulator import Simulator
from sb3_fa.errors import check_count
from sb3_fa.features.layout import Layout
from sb3_fa.jit import specialise
from sb3_fa.rng import rng_state
from sb3_fa.step import NOW, Step


def has_dynamics(env: gym.Env) -> bool:
    """Whether compiled dynamics would do just what this env, fresh from `gym.make`, does."""
    env = without_own_wrappers(env)
    if env.render_mode == "human":
        return False
    if isinstance(env, CompiledEnv):
        is_unchanged = type(env).step is CompiledEnv.step and type(env).reset is CompiledEnv.reset
        return is_unchanged and not hasattr(env, "action_masks")
    return type(env) in TWINS


class CompiledVecEnv(SimulatedVecEnv):
    """Copies of a compilable env, which share its parameters. They report episodes as `Monitor` does.

    :param template: an env from `gym.make`. It gives the parameters and the pictures, and is never stepped.
    :param n_envs: the number of copies.
    :param monitor_dir: where to write a Monitor file.
    """

    action_space: gym.spaces.Discrete

    def __init__(self, template: gym.Env, n_envs: int = 1, monitor_dir: str | os.PathLike | None = None) -> None:
        if not has_dynamics(template):
            raise ValueError(f"{template} has no compiled dynamics. Give it to `make_compiled_vec_env`.")
        n_envs = check_count("n_envs", n_envs, high=MOST_ENVS)
        self._template: Any = template.unwrapped
        show_pictures(self._template)
        state_size, dynamics = self._read_dynamics()
        actions: Any = template.action_space
        self.simulator = Simulator(
            dynamics,
            first_action=int(actions.start),
            step_limit=step_limit_of(template),
            observation=np.zeros(Layout(template.observation_space).size, template.observation_space.dtype),
            states=np.zeros((n_envs, state_size)),
            rngs=np.array([rng_state(None) for _ in range(n_envs)]),
            last_actions=np.zeros(n_envs, dtype=np.int64),
            running=np.zeros((n_envs, 2)),
            finished=np.zeros((EPISODES_PER_CALL + n_envs, 2)),
            n_finished=np.zeros(1, dtype=np.int64),
        )
        self._advance: Callable[[Simulator, Step, bool], None] | None = None
        super().__init__(template, n_envs, monitor_dir)
        self._try_out(dynamics, [])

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

    def last_actions(self) -> np.ndarray:
        return self.simulator.last_actions.copy()

    def close(self) -> None:
        self._template.close()
        super().close()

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
        self._check_method(method_name)
        results = [getattr(self._template_as(env), method_name)(*args, **kwargs) for env in self._get_indices(indices)]
        self._update_dynamics()
        return results

    def _template_as(self, env: int) -> Any:
        self._template.state = self.simulator.states[env].copy()
        return self._template
