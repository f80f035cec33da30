"""Running DQN's steps in chunks, which end wherever Python has something to do."""

import functools
import math
import time
from collections.abc import Callable

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_fa.backends import updating
from sb3_fa.envs.simulated import EPISODES_PER_CALL
from sb3_fa.replay import ArrayReplayBuffer
from sb3_fa.rules.agent import EPSILON, IMPORTANCE_EXPONENT, MOST_PLANNED_STEPS, STEP_SIZE
from sb3_fa.training.deep.pair import CompiledAgent
from sb3_fa.training.deep.updating import Updating
from sb3_fa.training.interrupts import Interrupts
from sb3_fa.training.pacing import NEVER, Pacer, next_budget
from sb3_fa.training.roles import Roles
from sb3_fa.training.schedules import checked_step_size, constant_of
from sb3_fa.training.steppers import LastStep, Progress, Stepper, make_stepper

#: The methods that a chunk leaves out. A model with one of its own is stepped in Python.
_HOOKS = (
    *("collect_rollouts", "_sample_action", "predict", "_store_transition", "_update_info_buffer", "_on_step"),
    *("train", "_update_learning_rate", "dump_logs", "_dump_logs", "_update_current_progress_remaining"),
)
# A longer call of `train` is left to Python, where Ctrl-C is heard.
_MOST_SAMPLES_PER_TRAINING = 2**14


class Chunks(Updating):
    """A chunk stops short of storing its last step. The Python loop goes on from there, as if it had taken that step.

    So callbacks and logs see just what they do in SB3, and both loops give the same result.
    """

    #: If set, the schedules advance by episodes, and end with this many.
    _planned_episodes: int | None = None
    _stepper: Stepper | None = None
    _pacer: Pacer | None = None
    #: The most vector steps of the next chunk, and the most calls of `train` that it may stand for.
    _budget = 1, 0

    def _start_chunks(self, callback: BaseCallback) -> None:
        hooks = _HOOKS[:-1] if self._planned_episodes else _HOOKS
        has_hooks = any(n in vars(self) or getattr(type(self), n, None) is not getattr(Chunks, n, None) for n in hooks)
        pacer = Pacer(callback)
        self._pacer = None if has_hooks or self._has_own_predict or pacer.needs_every_step else pacer
        self._stepper, self._budget = None, (1, 0)

    def _stepper_for(self, env: VecEnv, train_freq: TrainFreq) -> tuple[Stepper, CompiledAgent] | None:
        if self._pacer is None or train_freq.unit != TrainFrequencyUnit.STEP:
            return None
        buffer, agent = self.replay_buffer, self._prepared_pair(self.batch_size).agent
        if agent is None or type(buffer).add is not ArrayReplayBuffer.add or "add" in vars(buffer):
            return None
        if self._stepper is None or self._stepper.learner is not agent.agent or self._stepper.env is not env:
            self._stepper = make_stepper(Roles(env, self._actions, self._rng), self._layout, agent.agent, agent.step)
            agent.observe = self._stepper.observe
        return self._stepper, agent

    def _take_steps(self, env: VecEnv, train_freq: TrainFreq, log_interval: int | None) -> LastStep | None:
        if (found := self._stepper_for(env, train_freq)) is None:
            return None
        (stepper, agent), started_at, pacer = found, time.perf_counter(), self._pacer
        assert pacer is not None
        n_steps = self._plan(agent, train_freq.frequency, *self._chunk_limits(pacer, log_interval))
        progress = _ModelProgress(self)
        last_step: LastStep | None = None
        try:
            with updating(agent.agent.values):
                stepper.start(self._last_obs, self.num_timesteps)
                last_step = stepper.run(progress, n_steps, NEVER, Interrupts())
        finally:
            is_left_open = last_step is not None and not agent.plan["fault"]
            self._catch_up(agent, progress, int(last_step["dones"].sum()) if last_step and is_left_open else 0, pacer)
        if not is_left_open:
            self._last_obs = last_step["new_obs"]
            self._raise_for(agent.plan["fault"])
        plan, seconds = agent.plan, time.perf_counter() - started_at
        n_trainings, n_updates = int(plan["updates"] // max(plan["gradient_steps"], 1)), int(plan["gradient_steps"])
        is_long = n_updates * self.batch_size > _MOST_SAMPLES_PER_TRAINING
        self._budget = next_budget(int(plan["steps"]) + 1, seconds), 0 if is_long else 8 * n_trainings + 1
        return last_step

    def _chunk_limits(self, pacer: Pacer, log_interval: int | None) -> tuple[int, int]:
        """In vector steps, and in episodes."""
        timesteps = self._total_timesteps - self.num_timesteps
        if (
            self._features is not None
            and (until_review := self._features.timesteps_until_review(self.n_envs)) is not None
        ):
            timesteps = min(timesteps, until_review)
        n_steps = min(timesteps / self.n_envs, self._budget[0], MOST_PLANNED_STEPS, pacer.steps_until_due())
        n_episodes = 1 if self._planned_episodes else min(pacer.episodes_until_due(), EPISODES_PER_CALL)
        # A log that goes nowhere is not worth stopping for.
        if log_interval is not None and self.logger.output_formats:
            n_episodes = min(n_episodes, abs(log_interval) - self._episode_num % abs(log_interval))
        return max(math.ceil(n_steps), 1), n_episodes

    def _plan(self, agent: CompiledAgent, train_freq: int, n_steps: int, n_episodes: int) -> int:
        """Returns the steps planned. Cheap steps, as before the first update, say nothing of how long updates take."""
        until_learning = min(self.learning_starts - self.num_timesteps, NEVER // 2) / self.n_envs
        first_trained = NEVER if self._is_warming_up else math.floor(until_learning) + 1
        trained = np.arange(train_freq - self._steps_since_training, n_steps, train_freq)
        trained = trained[trained >= first_trained]
        if len(trained) > self._budget[1]:
            n_steps, trained = int(trained[self._budget[1]]), trained[: self._budget[1]]
        agent.start_plan(
            n_steps=n_steps,
            n_episodes=n_episodes,
            n_random_steps=NEVER if self._is_warming_up else math.ceil(until_learning) * self._starts_at_random,
            first_trained_step=first_trained,
            train_freq=train_freq,
            gradient_steps=self.gradient_steps if self.gradient_steps >= 0 else train_freq * self.n_envs,
            copy_freq=min(self._copy_freq, NEVER),
            tau=self.tau,
            steps_since_copy=self._n_calls % self._copy_freq,
            steps_since_training=self._steps_since_training,
        )
        rates, schedule = agent.agent.rates, self.lr_schedule
        is_line = type(self.exploration_schedule) is LinearSchedule or self.exploration_steps is not None
        rates[EPSILON, 0] = self.exploration_rate
        rates[EPSILON, 1:n_steps] = self._read_ahead(self._exploration_at, is_line, np.arange(1, n_steps))
        is_constant = constant_of(schedule) is not None
        rates[STEP_SIZE, trained] = self._read_ahead(
            functools.partial(checked_step_size, schedule), is_constant, trained
        )
        is_constant = not self.prioritized or constant_of(self.importance_exponent) is not None
        rates[IMPORTANCE_EXPONENT, trained] = self._read_ahead(self._importance_at, is_constant, trained)
        return n_steps

    def _read_ahead(self, schedule: Callable[[float], float], is_monotonic: bool, steps: np.ndarray) -> list[float]:
        """Its value after each of these steps, or one value for all. It may read `num_timesteps`."""
        now, total = self.num_timesteps, float(self._total_timesteps or 1)

        def read(step: int) -> float:
            self.num_timesteps = now + step * self.n_envs
            return schedule(
                self._current_progress_remaining if self._planned_episodes else 1.0 - self.num_timesteps / total
            )

        try:
            if is_monotonic and len(steps) and (first := read(steps.item(0))) == read(steps.item(-1)):
                return [first]
            return list(map(read, steps.tolist()))
        finally:
            self.num_timesteps = now

    def _catch_up(self, agent: CompiledAgent, progress: _ModelProgress, n_open_episodes: int, pacer: Pacer) -> None:
        """Do the counting of the steps that were stored."""
        agent.end_plan()
        plan, n_steps, n_episodes = agent.plan, int(agent.plan["steps"]), progress.episodes - n_open_episodes
        if n_steps:
            self._last_obs = self._layout.unflatten(agent.agent.before)
            self.exploration_rate = float(agent.agent.rates[EPSILON, n_steps])
            self.logger.record("rollout/exploration_rate", self.exploration_rate)
            if not self._planned_episodes:
                stored = progress.first_timestep + n_steps * self.n_envs
                self._update_current_progress_remaining(stored, self._total_timesteps)
        if self._features is not None and self._features.ranges.recorder.is_needed[0]:
            self._features.ranges.n_seen += n_steps * self.n_envs
        self._steps_since_training = int(plan["steps_since_training"])
        self._n_calls, self._episode_num = self._n_calls + n_steps, self._episode_num + n_episodes
        self._n_updates += int(plan["updates"])
        if plan["updates"]:
            self._show_step_size(float(agent.agent.rates[STEP_SIZE, plan["last_trained_step"]]))
            self._show_updates(float(plan["loss"] / plan["gradient_steps"]))
        self.ep_info_buffer.extend(progress.reports[: len(progress.reports) - n_open_episodes])  # type: ignore[union-attr]
        self._update_info_buffer(progress.infos[:n_episodes], np.ones(n_episodes, dtype=bool))
        pacer.skip(n_steps, n_episodes)

    def __getstate__(self) -> dict[str, object]:
        return {**super().__getstate__(), "_stepper": None, "_pacer": None}

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_stepper", "_pacer", "_budget"]


class _ModelProgress(Progress):
    """Counts the timesteps in the model itself, where a wrapper of the env may read them."""

    def __init__(self, model: Chunks) -> None:
        self._model, self.first_timestep = model, model.num_timesteps
        super().__init__(model.num_timesteps, n_reported=model._stats_window_size + model.n_envs)

    @property
    def timesteps(self) -> int:
        return self._model.num_timesteps

    @timesteps.setter
    def timesteps(self, timesteps: int) -> None:
        self._model.num_timesteps = timesteps
