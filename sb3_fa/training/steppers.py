"""The ways to move an env and a learner forward: in one compiled loop, or with one call per vector step."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_fa.envs.vec_env import EPISODES_PER_CALL, CompiledVecEnv
from sb3_fa.errors import divergence
from sb3_fa.jit import Constant, specialise
from sb3_fa.rules.learner import BAD_OBSERVATION, BAD_REWARD, DIVERGED, FULL, STEP_SIZE, Learner
from sb3_fa.step import FINAL, NOW, RUNNING, STARTED, TERMINATED, TRUNCATED, Step
from sb3_fa.training import loop
from sb3_fa.training.interrupts import Interrupts
from sb3_fa.training.masks import MaskReader
from sb3_fa.training.roles import Roles


class Stepper(ABC):
    """Steps a model's env and learner, and keeps the model's counters and episode statistics."""

    #: Whether `run` goes on across the points at which the schedules are read, and reads them itself.
    reads_schedules = False

    def __init__(self, model: Any, learner: Learner, step: Step) -> None:
        self.model, self.learner, self.step = model, learner, step
        self.env, self.layout = model.env, model.policy.layout

    @abstractmethod
    def run(self, n_steps: int, n_episodes: int, interrupts: Interrupts) -> dict[str, Any]:
        """Take at least one vector step, and stop by either count. Returns the last step, as callbacks' locals."""

    @abstractmethod
    def _observe_start(self) -> int: ...

    @abstractmethod
    def _bind(self) -> None:
        """Tie the compiled code to the current learner."""

    def start(self, observations: Any) -> None:
        """Choose the first actions, with no step to learn from."""
        self.layout.write(self.step.observations[NOW], observations)
        self.step.endings[:], self.step.rewards[:] = STARTED, 0.0
        self._settle(self._observe_start())
        self.step.endings[:] = RUNNING

    def _settle(self, status: int) -> None:
        """Act on what the learner returned."""
        if status == FULL:
            window = self.learner.window
            self.learner = self.learner._replace(window=window.restored(window.snapshot()))
            self._bind()
        elif status:
            raise self._error(*divmod(status - 1, 4))

    def _error(self, env: int, fault_index: int) -> ValueError:
        fault, where = fault_index + 1, f"timestep {self.model.num_timesteps}, in env {env}"
        if fault == DIVERGED:
            return divergence(where, self.learner.controls[STEP_SIZE])
        if fault == BAD_REWARD:
            return ValueError(f"The reward at {where}, is {self.step.rewards[env]}; it must not be NaN or infinite.")
        row = self.step.observations[fault - BAD_OBSERVATION, env]
        return ValueError(f"The observation at {where}, is invalid: {self.layout.describe_invalid(row)}.")


def make_stepper(model: Any, learner: Learner, step: Step, roles: Roles) -> Stepper:
    """The fastest way that suits the model and its env."""
    is_all_compiled = model.policy.is_linear and learner.inputs is step.observations and not roles.needs_python
    if is_all_compiled and type(model.env) is CompiledVecEnv:
        return CompiledStepper(model, learner, step)
    return VecEnvStepper(model, learner, step, roles)


class CompiledStepper(Stepper):
    """The env and the learner run in one compiled loop."""

    reads_schedules = True

    def __init__(self, model: Any, learner: Learner, step: Step) -> None:
        super().__init__(model, learner, step)
        self.env.check_is_reset()
        self._bind()

    def _bind(self) -> None:
        self._simulator = self.env.simulator
        parts = self._simulator, self.learner, self.step
        sizes = [Constant(n) for n in (self.learner.allowed.shape[2], len(self.learner.q), self.layout.size)]
        self._simulate: Any = functools.partial(
            specialise(loop.simulate, *parts, *sizes, 0, 0, is_long=True), *parts, *sizes
        )

    def _observe_start(self) -> int:
        return self._simulate(0, 0)[1]

    def run(self, n_steps: int, n_episodes: int, interrupts: Interrupts) -> dict[str, Any]:
        model, env = self.model, self.env
        if env.simulator is not self._simulator:
            self._bind()
        n_episodes, n_finished = min(n_episodes, EPISODES_PER_CALL), self._simulator.n_finished
        try:
            while True:
                until_change = -((model.num_timesteps - model._next_change) // env.num_envs)
                n_taken, status = self._simulate(min(n_steps, until_change), n_episodes)
                model.num_timesteps += n_taken * env.num_envs
                n_steps -= n_taken
                if status or not n_steps or n_finished[0] >= n_episodes:
                    break
                model._read_schedules()
        finally:
            model._episode_num += int(n_finished[0])
            episodes = env.collect_episodes(max(model._stats_window_size, env.num_envs))
        model.ep_info_buffer.extend(episodes)
        self._settle(status)
        new_obs, rewards, dones, infos = env.report(self.step, episodes)
        actions = self._simulator.last_actions.copy()
        return {"actions": actions, "new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos}


class VecEnvStepper(Stepper):
    """Any VecEnv, with one call to the learner per vector step: compiled, or interpreted for a network."""

    def __init__(self, model: Any, learner: Learner, step: Step, roles: Roles) -> None:
        super().__init__(model, learner, step)
        self._roles = roles
        self._is_masked = roles.chooser is None and self.env.has_attr("action_masks")
        self._masks = MaskReader(self.env, learner.allowed)
        self._makes_inputs = learner.inputs is not step.observations
        self._needs_python = self._is_masked or self._makes_inputs or bool(roles.supplied) or roles.counts_steps
        self._bind()

    def _bind(self) -> None:
        parts = self.learner, self.step
        observe = specialise(loop.observe, *parts) if self.model.policy.is_linear else loop.observe
        self._observe: Callable[[], int] = functools.partial(observe, *parts)

    def _observe_start(self) -> int:
        self._prepare([])
        return self._observe()

    def run(self, n_steps: int, n_episodes: int, interrupts: Interrupts) -> dict[str, Any]:
        model, env, step, write = self.model, self.env, self.step, self.layout.write
        now, n_envs = step.observations[NOW], env.num_envs
        chooser, env_actions = self._roles.chooser, model.policy.env_actions
        last_episode = model._episode_num + n_episodes
        for _ in range(n_steps):
            actions = env_actions(step.actions) if chooser is None else chooser(now)
            new_obs, rewards, dones, infos = env.step(actions)
            model.num_timesteps += n_envs
            write(now, new_obs)
            step.rewards[...] = rewards
            has_ending = any(dones.tolist())
            if has_ending:
                self._note_endings(dones, infos)
            if self._needs_python:
                self._prepare(infos)
            status = self._observe()
            if status:
                self._settle(status)
            if has_ending:
                step.endings.fill(RUNNING)
                if model._episode_num >= last_episode:
                    break
            if interrupts.is_pending:
                break
        return {"actions": actions, "new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos}

    def _note_endings(self, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
        for env in dones.nonzero()[0]:
            info = infos[env]
            is_truncated = info.get("TimeLimit.truncated", False)
            self.step.endings[env] = TRUNCATED if is_truncated else TERMINATED
            if is_truncated or "terminal_observation" in info:
                self.step.observations[FINAL, env] = self.layout.flatten(info["terminal_observation"])[0]
            self.model._episode_num += 1
        self.model._update_info_buffer(infos, dones)

    def _prepare(self, infos: list[dict[str, Any]]) -> None:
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
            raise ValueError(f"At timestep {self.model.num_timesteps}: {error}") from error

    def _supply(self, moment: int, envs: Any) -> None:
        rows = self.step.observations[moment, envs]
        if self.layout.fault(rows):
            return  # the learner reports it
        if self._makes_inputs:
            self.learner.inputs[moment, envs] = self.model.policy.make_inputs(rows)
        masks = self.learner.allowed[moment, envs] if self._is_masked else None
        for policy, probabilities in self._roles.supplied:
            probabilities[moment, envs] = policy.probabilities(rows, masks, self._roles.ages[moment, envs])
