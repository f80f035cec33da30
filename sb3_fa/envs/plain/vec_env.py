"""An SB3 VecEnv over plain envs that are compiled as they are written."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_fa.envs.plain.known import Path, is_literal
from sb3_fa.envs.plain.program import Handle, Program, program_for
from sb3_fa.envs.plain.simulator import PlainSimulator
from sb3_fa.envs.plain.source import Refusal, place_of
from sb3_fa.envs.simulated import EPISODES_PER_CALL, SimulatedVecEnv, step_limit_of, without_own_wrappers
from sb3_fa.features.actions import Actions
from sb3_fa.features.layout import Layout
from sb3_fa.jit import specialise
from sb3_fa.step import FINAL, FINAL_MASK, NOW, TRUNCATED, Step


class PlainVecEnv(SimulatedVecEnv):
    """Each copy is a Python env and a compiled state, of which the state is ahead after a step.

    `reset`, `get_attr`, `set_attr`, `env_method` and pictures bring the Python env up to date, and work on that.
    """

    def __init__(self, envs: list[gym.Env], monitor_dir: str | os.PathLike | None = None) -> None:
        for env in envs:
            _check_wrappers(env)
        self._envs, n_envs, self._action_layout = envs, len(envs), Layout(envs[0].action_space)
        Actions(envs[0].action_space, needs_values=False)
        self._variables: set[Path] = set()
        self._handles: list[Handle] = []
        self._is_ahead = [False] * n_envs
        self._program = program_for(envs[0].unwrapped, step_limit_of(envs[0]))
        self.simulator = PlainSimulator(
            self._program.address,
            handles=np.zeros(n_envs, np.int64),
            step_limit=step_limit_of(envs[0]),
            table=np.zeros((0, 0)),
            last_actions=np.zeros((n_envs, self._action_layout.size)),
            outcome=np.zeros(3),
            masks=np.ones((2, n_envs, self._program.mask_size), bool),
            mask_entries=np.zeros((0, 0), np.int64),
            allowed=np.zeros((0, 0, 0), bool),
            running=np.zeros((n_envs, 2)),
            finished=np.zeros((EPISODES_PER_CALL + n_envs, 2)),
            n_finished=np.zeros(1, np.int64),
        )
        self._lent: tuple[object, Actions, PlainSimulator] | None = None
        self._advance: Callable[[PlainSimulator, Step, bool], None] | None = None
        super().__init__(envs[0], n_envs, monitor_dir)

    def __getstate__(self) -> dict[str, object]:
        """A copy has no machine code, and does not write to the Monitor file."""
        self._up_to_date(None)
        simulator = self.simulator._replace(address=0, handles=0 * self.simulator.handles)
        dropped = dict.fromkeys(("_program", "_lent", "_advance", "_writer"))
        return {**vars(self), **dropped, "simulator": simulator, "_handles": []}

    def _up_to_date(self, indices: VecEnvIndices) -> list[gym.Env]:
        chosen = list(self._get_indices(indices))
        for i in (i for i in chosen if self._is_ahead[i]):
            self._program.write_back(self._handles[i], self._envs[i].unwrapped)
            self._is_ahead[i] = False
        return [self._envs[i] for i in chosen]

    def _load(self) -> None:
        """Go on from the Python envs, whatever has happened to them."""
        tasks, limits = [env.unwrapped for env in self._up_to_date(None)], set(map(step_limit_of, self._envs))
        self._handles = []
        if len(limits) > 1:
            raise ValueError(f"The copies of a compiled env share their step limit, but have {sorted(limits)}.")
        try:
            handles = (
                None
                if self._program is None or any(map(self._program.changed_constants, tasks))
                else list(map(self._program.load, tasks))
            )
        except TypeError, ValueError:
            handles = None
        self._handles = handles or list(map(self._compiled_again(tasks).load, tasks))
        self.simulator.handles[:] = [handle.address for handle in self._handles]
        if (self.simulator.address, {self.simulator.step_limit}) != (self._program.address, limits):
            self.simulator = self.simulator._replace(address=self._program.address, step_limit=limits.pop())
        for env, task in enumerate(tasks if self._program.mask_size else ()):
            self.simulator.masks[NOW, env] = np.ravel(task.action_masks())  # type: ignore[attr-defined]

    def _compiled_again(self, tasks: list[gym.Env]) -> Program:
        """An attribute that has been changed, or that differs between copies, becomes a field."""
        for _ in range(3):
            for task in tasks if self._program else ():
                changed = self._program.changed_constants(task)
                self._variables |= {path for path in changed if path.root is None and is_literal(path.get(task))}
            self._program = program_for(tasks[0], self.simulator.step_limit, self._variables)
            if not (changed := [path for task in tasks for path in self._program.changed_constants(task)]):
                return self._program
        raise Refusal(f"Its copies, or its resets, differ in `{changed[0]}`", "Let them differ only in numbers")

    def reset(self) -> VecEnvObs:
        self._is_reset = False
        for i, env in enumerate(self._up_to_date(None)):
            options = {"options": self._options[i]} if self._options[i] else {}
            observation, self.reset_infos[i] = env.reset(seed=self._seeds[i], **options)
            self._step.observations[NOW, i] = self._layout.flatten(observation)[0]
        self._reset_seeds()
        self._reset_options()
        self._load()
        self._is_reset, self.simulator.running[:] = True, 0.0
        return self._layout.unflatten(self._step.observations[NOW])

    def check_is_reset(self) -> None:
        """It is called before any steps."""
        super().check_is_reset()
        if not self._handles:
            self._load()
        self._is_ahead = [True] * self.num_envs

    def lend(self, actions: Actions, allowed: np.ndarray) -> PlainSimulator:
        lent = self._lent
        is_new = lent is None or lent[1] is not actions or lent[2].allowed is not allowed
        if self._is_reset and (
            not self._handles or (is_new and self._program.changed_constants(self._envs[0].unwrapped))
        ):
            self._load()
        if lent is None or is_new or lent[0] is not self.simulator:
            table, size = actions.table.reshape(actions.n, -1).astype(np.float64), self.simulator.masks.shape[2]
            entries = actions.mask_entries(size) if size else self.simulator.mask_entries
            simulator = self.simulator._replace(table=table, mask_entries=entries, allowed=allowed)
            lent = self._lent = self.simulator, actions, simulator
        if len(lent[2].mask_entries):
            allowed[NOW] = self.simulator.masks[NOW][:, lent[2].mask_entries].all(axis=2)
        return lent[2]

    def last_actions(self) -> np.ndarray:
        return self._action_layout.unflatten(self.simulator.last_actions)

    def step_async(self, actions: np.ndarray) -> None:
        layout, rows = self._action_layout, np.asarray(actions, np.float64)
        rows = rows.reshape(self.num_envs, -1) if (fits := rows.size == self.simulator.last_actions.size) else rows
        if not fits or (layout.discrete.all() and layout.fault(rows)):
            raise ValueError(f"Expected {self.num_envs} action(s) from {self.action_space}, but got {actions!r}.")
        self.simulator.last_actions[:] = rows

    def step_wait(self) -> VecEnvStepReturn:
        self.check_is_reset()
        self._advance = self._advance or specialise(PlainSimulator.advance, self.simulator, self._step, False)
        self._advance(self.simulator, self._step, False)
        return self.report(self._step, self.collect_episodes(self.num_envs))

    def report(self, step: Step, episodes: Sequence[dict[str, float]]) -> VecEnvStepReturn:
        result = super().report(step, episodes)
        for env in np.flatnonzero(step.endings == TRUNCATED) if self.simulator.masks.size else ():
            result[3][env][FINAL_MASK] = self.simulator.masks[FINAL, env].copy()
        return result

    def close(self) -> None:
        for env in self._envs:
            env.close()
        super().close()

    def get_images(self) -> Sequence[Any]:
        return [env.unwrapped.render() for env in self._up_to_date(None)]

    def has_attr(self, attr_name: str) -> bool:
        return self._envs[0].has_wrapper_attr(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        values = [env.get_wrapper_attr(attr_name) for env in self._up_to_date(indices)]
        if not all(map(is_literal, values)):  # the caller may change them
            self._up_to_date(None)
            self._handles = []
        return values

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if attr_name in ("observation_space", "action_space"):
            raise ValueError(f"The `{attr_name}` of a compiled env cannot change. Make a new one.")
        self._up_to_date(None)
        for env in self._up_to_date(indices):
            (env.set_wrapper_attr if env.has_wrapper_attr(attr_name) else env.unwrapped.__setattr__)(attr_name, value)
        self._handles = []

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        self._check_method(method_name)
        if method_name == "action_masks" and self._handles:
            return list(self.simulator.masks[NOW, list(self._get_indices(indices))])
        self._up_to_date(None)
        self._handles = []
        return [env.get_wrapper_attr(method_name)(*args, **kwargs) for env in self._up_to_date(indices)]


def _check_wrappers(env: gym.Env) -> None:
    if isinstance(env := without_own_wrappers(env), gym.Wrapper):
        own = (member for member in vars(type(env)).values() if hasattr(member, "__code__"))
        place = next(map(place_of, own), None)
        raise Refusal(
            f"It has the wrapper {type(env).__name__}", "Move its work into the env, or wrap the VecEnv", place
        )
