"""A Gymnasium env made from dynamics that can also be compiled."""

import copy
import pickle
from collections.abc import Collection
from typing import Any, Protocol, SupportsInt

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_fa.captures import is_users
from sb3_fa.features.layout import Layout
from sb3_fa.rng import rng_state

#: The package's own dynamics that have passed `try_out` from a new state, each pickled with what it had to fit.
_passed: set[bytes] = set()


class Dynamics(Protocol):
    """A NamedTuple of parameters, decorated with `jit_methods`. `state` is a float64 vector, changed in place."""

    def reset(self, state: np.ndarray, rng: np.ndarray) -> None:
        """Draw the first state of an episode."""

    def step(self, state: np.ndarray, action: int, rng: np.ndarray) -> tuple[float, bool]:
        """Move to the next state. Returns the reward, and whether the episode has terminated."""

    def observe(self, state: np.ndarray, observation: np.ndarray) -> None:
        """Write the flat observation."""


class CompiledEnv(gym.Env):
    """An ordinary Gymnasium env, whose dynamics `make_compiled_vec_env` runs as machine code.

    :param dynamics: the env's `reset`, `step` and `observe`.
    :param state_size: the length of the state vector.
    :param observation_space: a Box, Discrete, MultiDiscrete or MultiBinary space.
    :param action_space: a Discrete space.
    :param render_mode: "human" prints the state on `render`, and "ansi" returns it as text.
    """

    metadata = {"render_modes": ["human", "ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        dynamics: Dynamics,
        state_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        render_mode: str | None = None,
    ) -> None:
        # SB3 asks every env for pictures.
        self.render_mode = render_mode if render_mode in self.metadata["render_modes"] else None
        self.dynamics = dynamics
        self.state = np.zeros(state_size)
        self.observation_space = observation_space
        self.action_space = action_space
        self._layout = Layout(observation_space)
        if self._layout.is_composite or not isinstance(action_space, spaces.Discrete):
            raise ValueError(
                "A compiled env needs Discrete actions and observations that are one array, "
                f"not {action_space} and {observation_space}."
            )
        self._rng = rng_state(None)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._rng = rng_state(seed)
        self.dynamics.reset(self.state, self._rng)
        return self._observation(), {}

    def step(self, action: SupportsInt) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"The action {action!r} is not in {self.action_space}.")
        reward, terminated = self.dynamics.step(self.state, int(action), self._rng)
        return self._observation(), float(reward), bool(terminated), False, {}

    def render(self) -> Any:
        if self.render_mode == "human":
            print(self.state)
        return str(self.state) if self.render_mode == "ansi" else None

    def _observation(self) -> Any:
        row = np.zeros(self._layout.size, self.observation_space.dtype)
        self.dynamics.observe(self.state, row)
        return self._layout.unflatten(row)


def try_out(dynamics: Dynamics, states: Collection[np.ndarray], size: int, layout: Layout, actions: range) -> None:
    """Take the first and the last action from a new state and from these, in Python, which checks each index."""
    is_repeatable = not (len(states) or is_users(type(dynamics)))
    if is_repeatable and (key := pickle.dumps((dynamics, size, layout.size, actions))) in _passed:
        return
    dynamics, rng, first = copy.deepcopy(dynamics), rng_state(0), np.zeros(size)
    observation = np.zeros(layout.size, layout.space.dtype)
    try:
        dynamics.reset(first, rng)
        dynamics.observe(first, observation)
        for state in states:
            if not np.isfinite(state).all():
                raise ValueError(f"A `state` must be finite, not {state}.")
            dynamics.observe(state, observation)
            if fault := layout.fault(observation[None].astype(np.float64)):
                raise ValueError(f"The observation of the `state` {state} is invalid: {fault[1]}.")
        for state in (first, *states):
            for action in (actions[0], actions[-1]):
                dynamics.step(state.copy(), action, rng)
    except IndexError as error:
        raise ValueError(f"The dynamics do not fit their `state`, observation or actions: {error}.") from error
    if is_repeatable:
        _passed.add(key)
