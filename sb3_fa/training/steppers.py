"""The ways to move an env and a learner forward: in one compiled loop, or with one call per vector step."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_fa.envs.making import SIMULATED
from sb3_fa.envs.simulated import EPISODES_PER_CALL, SimulatedVecEnv
from sb3_fa.errors import divergence
from sb3_fa.features.layout import Layout, first_invalid_row
from sb3_fa.jit import Constant, runnable, specialise
from sb3_fa.rules.learner import BAD_OBSERVATION, BAD_REWARD, DIVERGED, FULL, PAUSED, STEP_SIZE
from sb3_fa.step import FINAL, NOW, RUNNING, STARTED, TERMINATED, TRUNCATED, Step
from sb3_fa.training import loop
from sb3_fa.training.interrupts import Interrupts
from sb3_fa.training.lone import LoneEnv, is_lone
from sb3_fa.training.masks import MaskReader
from sb3_fa.training.pacing import NEVER
from sb3_fa.training.roles import Roles

_FEW_STEPS = 2
#: Python code that turns flat observations into what the values encode.
type MakeInputs = Callable[[np.ndarray], np.ndarray] | None


@dataclasses.dataclass(slots=True)
class Progress:
    """The counts that a stepper carries forward. They hold even if it fails."""

    timesteps: int = 0
    episodes: int = 0
    #: The timestep at which the rates may next change, and a function that sets them and returns the next such one.
    next_change: int = NEVER
    read_schedules: Callable[[int], int] = lambda _: NEVER
    #: How many of the latest episodes a compiled env should report, and its reports.
    n_reported: int = 0
    reports: list[dict[str, float]] = dataclasses.field(default_factory=list)
    #: The last infos of the episodes of any other env.
    infos: list[dict[str, object]] = dataclasses.field(default_factory=list)


class LastStep(TypedDict):
    """The locals of callbacks."""

    actions: np.ndarray
    new_obs: VecEnvObs
    rewards: np.ndarray
    dones: np.ndarray
    infos: list[dict]


class Stepper(ABC):
    """Steps an env and a learner, which is a `Learner` or DQN's `Agent`."""

    #: Lets the learner observe `step` as it is, and returns its status.
    observe: Callable[[], int]

    def __init__(self, roles: Roles, layout: Layout, learner: Any, step: Step) -> None:
        self.env, self.layout, self.step, self._roles = roles.env, layout, step, roles
        self.bind(learner)

    @abstractmethod
    def run(self, progress: Progress, n_steps: int, n_episodes: int, interrupts: Interrupts) -> LastStep:
        """Take at least one vector step, and stop by either count."""

    def _observe_start(self, timestep: int) -> int:
        return self.observe()

    def bind(self, learner: Any) -> None:
        """Tie the compiled code to this learner."""
        self.learner = learner

    def start(self, observations: VecEnvObs, timestep: int) -> None:
        """Choose the first actions, with no step to learn from."""
        self.layout.write(self.step.observations[NOW], observations)
        self.step.endings[:], self.step.rewards[:] = STARTED, 0.0
        self._settle(self._observe_start(timestep), timestep)
        self.step.endings[:] = RUNNING

    def _settle(self, status: int, timestep: int) -> None:
        """Act on what the learner returned."""
        if status == FULL:
            self.bind(self.learner._replace(window=self.learner.window.restored(self.learner.window.snapshot())))
        elif status > 0:
            raise self._error(*divmod(status - 1, 4), timestep)

    def _error(self, env: int, fault_index: int, timestep: int) -> ValueError:
        fault, where = fault_index + 1, f"timestep {timestep}, in env {env}"
        if fault == DIVERGED:
            return divergence(where, self.learner.controls[STEP_SIZE])
        if fault == BAD_REWARD:
            return ValueError(f"The reward at {where}, is {self.step.rewards[env]}; it must not be NaN or infinite.")
        row = self.step.observations[fault - BAD_OBSERVATION, env]
        return ValueError(f"The observation at {where}, is invalid: {self.layout.describe_invalid(row)}.")


def make_stepper(roles: Roles, layout: Layout, learner: Any, step: Step, make_inputs: MakeInputs = None) -> Stepper:
    """The fastest way that suits the learner and the env."""
    if type(roles.env) in SIMULATED and not (make_inputs or roles.needs_python) and isinstance(learner.values, tuple):
        return CompiledStepper(roles, layout, learner, step)
    return VecEnvStepper(roles, layout, learner, step, make_inputs)


class CompiledStepper(Stepper):
    """The env and the learner run in one compiled loop."""

    env: SimulatedVecEnv

    def bind(self, learner: Any) -> None:
        super().bind(learner)
        self._simulator = self.env.lend(self._roles.actions, learner.allowed)
        sizes = [Constant(n) for n in (learner.allowed.shape[2], learner.values.n_outputs, self.layout.size)]
        parts = self._simulator, learner, self.step, *sizes
        simulate: Callable[..., tuple[int, int]] = specialise(loop.simulate, *parts, 0, 0, is_long=True)
        self._simulate = functools.partial(simulate, *parts)
        self.observe = lambda: simulate(*parts, 0, 0)[1]

    def _observe_start(self, timestep: int) -> int:
        if self.env.lend(self._roles.actions, self.learner.allowed) is not self._simulator:
            self.bind(self.learner)
        return self.observe()

    def run(self, progress: Progress, n_steps: int, n_episodes: int, interrupts: Interrupts) -> LastStep:
        env = self.env
        env.check_is_reset()
        if env.lend(self._roles.actions, self.learner.allowed) is not self._simulator:
            self.bind(self.learner)
        n_episodes, n_finished = min(n_episodes, EPISODES_PER_CALL), self._simulator.n_finished
        try:
            while True:
                until_change = -((progress.timesteps - progress.next_change) // env.num_envs)
                n_taken, status = self._simulate(min(n_steps, until_change), n_episodes)
                progress.timesteps += n_taken * env.num_envs
                n_steps -= n_taken
                if status or not n_steps or n_finished[0] >= n_episodes:
                    break
                progress.next_change = progress.read_schedules(progress.timesteps)
        finally:
            progress.episodes += int(n_finished[0])
            progress.reports = env.collect_episodes(max(progress.n_reported, env.num_envs))
        self._settle(status, progress.timesteps)
        new_obs, rewards, dones, infos = env.report(self.step, progress.reports)
        actions = env.last_actions()
        return {"actions": actions, "new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos}


class VecEnvStepper(Stepper):
    """For every VecEnv, with one call to the learner per vector step: compiled, or interpreted for a network."""

    def __init__(self, roles: Roles, layout: Layout, learner: Any, step: Step, make_inputs: MakeInputs) -> None:
        super().__init__(roles, layout, learner, step)
        self._make_inputs = make_inputs
        self._is_masked = roles.is_masked and roles.chooser is None
        self._masks = MaskReader(self.env, roles.actions, learner.allowed)
        self._needs_python = self._is_masked or bool(make_inputs or roles.supplied) or roles.counts_steps

    def bind(self, learner: Any) -> None:
        super().bind(learner)
        self.observe = functools.partial(runnable(learner.values, loop.observe, learner, self.step), learner, self.step)

    def _observe_start(self, timestep: int) -> int:
        self._prepare([], timestep)
        return self.observe()

    def run(self, progress: Progress, n_steps: int, n_episodes: int, interrupts: Interrupts) -> LastStep:
        env, step, roles, write = self.env, self.step, self._roles, self.layout.write
        now, n_envs, last_episode = step.observations[NOW], env.num_envs, progress.episodes + n_episodes
        chooser, actions_at = roles.chooser, roles.actions.at
        is_direct = n_steps > _FEW_STEPS and not (chooser or self._needs_python) and is_lone(env)
        lone = LoneEnv(env, self.layout, step, roles.actions.table) if is_direct else None
        last_timestep = progress.timesteps + n_steps * n_envs
        while progress.timesteps < last_timestep:
            indices, status = step.actions, None
            if progress.timesteps >= progress.next_change:
                progress.next_change = progress.read_schedules(progress.timesteps)
            if lone:
                index, status = lone.run(self.observe, progress, last_timestep, interrupts)
                indices = np.array([index])
            actions = actions_at(indices) if chooser is None else roles.choose(chooser, now)
            new_obs, rewards, dones, infos = env.step(actions)
            progress.timesteps += n_envs
            write(now, new_obs)
            step.rewards[...] = rewards
            has_ending = any(dones.tolist())
            if has_ending:
                self._note_endings(progress, dones, infos)
            if self._needs_python:
                self._prepare(infos, progress.timesteps)
            status = self.observe() if status is None else status
            if status:
                self._settle(status, progress.timesteps)
            if has_ending:
                step.endings.fill(RUNNING)
                if progress.episodes >= last_episode:
                    break
            if status == PAUSED or interrupts.is_pending:
                break
        return {"actions": actions, "new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos}

    def _note_endings(self, progress: Progress, dones: np.ndarray, infos: list[dict]) -> None:
        for env in dones.nonzero()[0]:
            info = infos[env]
            is_truncated = info.get("TimeLimit.truncated", False)
            self.step.endings[env] = TRUNCATED if is_truncated else TERMINATED
            if is_truncated or "terminal_observation" in info:
                self.step.observations[FINAL, env] = self.layout.flatten(info["terminal_observation"])[0]
            progress.episodes += 1
            progress.infos.append({**info, "terminal_observation": None})

    def _prepare(self, infos: list[dict], timestep: int) -> None:
        """Fill in what only Python code can give: masks, a user's features, and a target policy's choices."""
        truncated = (self.step.endings == TRUNCATED).nonzero()[0]
        self._roles.count_step(self.step.endings)
        try:
            if self._is_masked:
                self._masks.read(truncated, infos)
            if len(truncated):
                self._supply(FINAL, truncated)
            self._supply(NOW, slice(None))
        except ValueError as error:
            raise ValueError(f"At timestep {timestep}: {error}") from error

    def _supply(self, moment: int, envs: np.ndarray | slice) -> None:
        rows = self.step.observations[moment, envs]
        if first_invalid_row(rows, self.layout.limits) >= 0:
            return  # the learner reports it
        if self._make_inputs:
            self.learner.inputs[moment, envs] = self._make_inputs(rows)
        masks = self.learner.allowed[moment, envs] if self._is_masked else None
        for policy, probabilities in self._roles.supplied:
            probabilities[moment, envs] = policy.probabilities(rows, masks, self._roles.ages[moment, envs])
