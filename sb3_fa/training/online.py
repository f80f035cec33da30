"""The one `learn` loop of the algorithms that learn from each step as it comes."""

import sys
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import safe_mean

from sb3_fa.backends import is_compiled
from sb3_fa.captures import is_users
from sb3_fa.errors import check_count
from sb3_fa.policies.base import count_weights
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.policies.network import suits_streaming
from sb3_fa.rules.actors import Actor, OffPolicyActor
from sb3_fa.rules.targets import NextValue, Target, WholeTarget, checked_target, has_own
from sb3_fa.rules.updates import Rule
from sb3_fa.rules.values import Optimizer
from sb3_fa.training.base import ValueAlgorithm
from sb3_fa.training.building import Fading, Rules
from sb3_fa.training.interrupts import Interrupts
from sb3_fa.training.pacing import NEVER, Pacer, next_budget
from sb3_fa.training.roles import Roles
from sb3_fa.training.run import Parts, Run
from sb3_fa.training.schedules import checked_step_size, constant_of, grid_cell
from sb3_fa.training.setup import Setup
from sb3_fa.training.steppers import CompiledStepper, LastStep, Progress
from sb3_fa.training.wrapping import check_env_fits

LogInterval = int | Literal["auto"] | None

_FIRST_COMPILED_TIMESTEPS = 128
# The values of a fixed policy need a long stretch of small steps, to average over many episodes.
_PREDICTION_FALL = 4
_AUTO_LOGS_PER_RUN, _LEAST_AUTO_LOG_TIMESTEPS = 100, 1000


class OnlineAlgorithm(ValueAlgorithm):
    """Learns in chunks of steps, which end wherever a callback, a schedule or the log is due."""

    #: If set, the schedules advance by episodes, and end with this many.
    _planned_episodes: int | None = None
    #: Whether an MLP is a streaming one by default.
    _streams: ClassVar[bool] = False
    #: The timesteps at which the run began and is to end. A call that ends at the same one resumes it.
    _span: Sequence[int] = 0, 0
    _last_obs: Any

    def _setup_model(self) -> None:
        super()._setup_model()
        self._run = self._new_run()

    def _policy_defaults(self) -> Mapping[str, object]:
        has_own_step = is_users(type(self).new_optimizer)
        streams = (
            self._streams
            and not has_own_step
            and suits_streaming(self.policy_class, self.policy_kwargs, self.observation_space)
        )
        return {"streaming": True} if streams else {}

    def _new_run(self) -> Run:
        return Run()

    def new_target(self, setup: Setup) -> Target:
        """What completes each return. Override it for [a rule of your own](own-rules.md)."""
        return NextValue()

    def new_optimizer(self, setup: Setup) -> Optimizer | None:
        """How an error changes the weights, or None for the plain step. Override it likewise."""
        return None

    @abstractmethod
    def _new_actor(self, roles: Roles) -> Actor:
        """The actor that the learner follows."""

    def _new_rule(self, rules: Rules) -> Rule:
        return rules.looking_ahead(self.gamma)

    def _fading(self) -> Fading:
        """How the steps fade if no `learning_rate` says what they are."""
        return Fading(0.25, 0.25)

    @property
    def _rate_falls(self) -> bool:
        """A streaming network never settles at a constant rate. With none given, its rate falls to 0 in each run."""
        return self.policy.is_streaming and self.learning_rate == self._default_rate

    def _new_setup(self, actor: Actor) -> tuple[Setup, WholeTarget]:
        setup = Setup(self._run.store, self.n_envs, self.policy.n_outputs, count_weights(self.policy), actor)
        target = checked_target(self.new_target(setup))
        if getattr(self, "correction", None) and is_users(type(self).new_target):
            raise ValueError(f"The target {type(target).__name__} of `new_target` does not combine with `correction`.")
        return setup, target

    def _exploration_at(self, timestep: int, share_done: float) -> tuple[float, bool]:
        """ε, and whether it stays at that from now on."""
        return 0.0, True

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: LogInterval = "auto",
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Learn for `total_timesteps`, and return the model.

        :param log_interval: episodes between logs, or None for no logs. By default, about 100 logs a run.
        :param tb_log_name: the run's name in TensorBoard. By default, the algorithm's.
        :param reset_num_timesteps: False goes on exactly where the last call stopped.
        """
        total_timesteps = check_count("total_timesteps", total_timesteps, low=0)
        if log_interval not in ("auto", None):
            log_interval = check_count("log_interval", log_interval)
        if self.env is None:
            raise ValueError("The model has no env to learn on. Pass `env` to `load`, or call `set_env`.")
        tb_log_name = tb_log_name or type(self).__name__
        self._check_arguments()
        self._setup_lr_schedule()
        self._match_normalization()
        if reset_num_timesteps:
            self._last_obs = None
        resumes = self._last_obs is not None
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        if reset_num_timesteps or self._span[1] != total_timesteps:
            self._span = self.num_timesteps, total_timesteps
        self._start_run(resumes)

        env = self.env  # for callbacks
        callback.on_training_start(locals(), globals())
        with Interrupts() as interrupts:
            self._run_chunks(callback, _LogTimer(self, log_interval), interrupts)
        self._finish_learning()
        if isinstance(self.policy, FeaturePolicy) and self.num_timesteps:
            self.policy.warn_if_warming_up(self.n_envs)
        callback.on_training_end()
        return self

    def _start_run(self, resumes: bool) -> None:
        # Until the run has started, a failure must not leave it looking resumable.
        observations, self._last_obs = self._last_obs, None
        check_env_fits(self)
        assert self.env is not None
        roles = Roles(self.env, self._choices, self._rng, is_compiled(self.policy, self.policy))
        setup, target = self._new_setup(self._new_actor(roles))
        is_cut = has_own(target, "carry") or isinstance(setup.actor, OffPolicyActor)
        if getattr(self, "trace_decay", 0) and not target.acts_first and is_cut:
            raise ValueError(f"{type(target).__name__} needs acts_first=True, for its trace's `carry` or its ratios.")
        fading = self._fading() if self.learning_rate == self._default_rate else Fading()
        rules = Rules(self.policy, setup, self._run.store, self.new_optimizer(setup), fading)
        parts = Parts(self.policy, roles, setup, target, rules, self._new_rule)
        goes_on = self._run.prepare(parts, observations if resumes else None)
        self._read_schedules(self.num_timesteps)
        if not goes_on:
            observations = self.env.reset() if resumes or observations is None else observations
            self._run.stepper.start(observations, self.num_timesteps)
        self._last_obs = observations

    def _finish_learning(self) -> None:
        """What is left to do once the steps are taken."""

    def _run_chunks(self, callback: BaseCallback, log_timer: _LogTimer, interrupts: Interrupts) -> None:
        pacer, run, progress = Pacer(callback), self._run, Progress(read_schedules=self._read_schedules)
        budget = max(_FIRST_COMPILED_TIMESTEPS // self.n_envs, 1) if type(run.stepper) is CompiledStepper else 1
        while self.num_timesteps < self._total_timesteps:
            callback.on_rollout_start()
            if self._last_obs is None or self.env is not run.stepper.env:
                self._match_normalization()  # a callback has called `set_env`
                self._start_run(self._last_obs is not None)
            self._read_schedules(self.num_timesteps)
            n_steps = n_episodes = 1
            if not pacer.needs_every_step:
                stop = min(self._total_timesteps, log_timer.next_timestep)
                n_steps = -((self.num_timesteps - stop) // self.n_envs)
                n_steps = min(n_steps, budget, pacer.steps_until_due(), run.steps_allowed())
                n_episodes = min(pacer.episodes_until_due(), log_timer.next_episode - self._episode_num)
                n_episodes = min(n_episodes, 1) if self._planned_episodes and self._next_change < NEVER else n_episodes
                n_steps = n_steps if n_episodes > 0 else 1
            timesteps, episodes, started_at = self.num_timesteps, self._episode_num, time.perf_counter()

            interrupts.hold()
            self._last_obs = None  # if the chunk fails, the next `learn` resets the env
            last_step = self._advance(progress, n_steps, n_episodes, interrupts)
            self._last_obs = last_step["new_obs"]
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            if not pacer.needs_every_step:
                n_taken = (self.num_timesteps - timesteps) // self.n_envs
                pacer.skip(n_taken - 1, self._episode_num - episodes - sum(last_step["dones"].tolist()))
                budget = next_budget(n_taken, time.perf_counter() - started_at)
            interrupts.release()

            callback.update_locals(last_step)  # type: ignore[arg-type]
            goes_on = callback.on_step()
            callback.on_rollout_end()
            log_timer.log_if_due(is_last=not goes_on or self.num_timesteps >= self._total_timesteps)
            if not goes_on:
                return

    def _advance(self, progress: Progress, n_steps: int, n_episodes: int, interrupts: Interrupts) -> LastStep:
        progress.timesteps, progress.episodes = self.num_timesteps, self._episode_num
        progress.next_change, progress.n_reported = self._next_change, self._stats_window_size
        try:
            return self._run.advance(progress, n_steps, n_episodes, interrupts)
        finally:
            self.num_timesteps, self._episode_num = progress.timesteps, progress.episodes
            if progress.reports or progress.infos:
                self.ep_info_buffer.extend(progress.reports)  # type: ignore[union-attr]
                self._update_info_buffer(progress.infos, np.ones(len(progress.infos), dtype=bool))
                progress.reports, progress.infos = [], []

    def _read_schedules(self, timestep: int) -> int:
        """Give the learner its step size and ε. Notes and returns the timestep at which they may next change."""
        start, end = grid_cell(timestep)
        planned = self._planned_episodes
        share_done = self._episode_num / planned if planned else start / max(self._total_timesteps, 1)
        step_size = checked_step_size(self.lr_schedule, 1 - share_done)
        epsilon, is_settled = self._exploration_at(start, share_done)
        if self._rate_falls:
            first, last = self._span
            left = 1 - min(share_done if planned else max(start - first, 0) / max(last - first, 1), 1)
            step_size *= left if self._target is None else left**_PREDICTION_FALL
            is_settled = False
        self._run.set_rates(step_size, epsilon)
        self._next_change = NEVER if is_settled and constant_of(self.lr_schedule) is not None else end
        return self._next_change

    def dump_logs(self) -> None:
        """Write the usual SB3 figures to the logger."""
        seconds = max((time.time_ns() - self.start_time) / 1e9, sys.float_info.epsilon)
        self.logger.record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / seconds))
        self.logger.record("time/episodes", self._episode_num, exclude="tensorboard")
        self.logger.record("time/time_elapsed", int(seconds), exclude="tensorboard")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        if self.ep_info_buffer:
            self.logger.record("rollout/ep_rew_mean", safe_mean([episode["r"] for episode in self.ep_info_buffer]))
            self.logger.record("rollout/ep_len_mean", safe_mean([episode["l"] for episode in self.ep_info_buffer]))
        if self.ep_success_buffer:
            self.logger.record("rollout/success_rate", safe_mean(self.ep_success_buffer))
        self.logger.record("train/learning_rate", self._run.step_size)
        self.logger.dump(step=self.num_timesteps)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_run", "_next_change"]

    def _get_state(self) -> dict[str, np.ndarray]:
        epsilon = np.array(self.policy.exploration_rate)
        return {**super()._get_state(), **self._run.snapshot(), "exploration_rate": epsilon}

    def _set_state(self, state: dict[str, np.ndarray]) -> None:
        super()._set_state(state)
        self._run.restore(state)
        self.policy.exploration_rate = float(state["exploration_rate"])


class _LogTimer:
    """Decides when to log: every so many episodes, as SB3 does, or at even shares of the run and at its end."""

    def __init__(self, model: OnlineAlgorithm, log_interval: LogInterval) -> None:
        self._model = model
        # A log that goes nowhere is not worth stopping for.
        self._interval = log_interval if model.logger.output_formats else None
        length = model._total_timesteps - model.num_timesteps
        self._timesteps_apart = max(length // _AUTO_LOGS_PER_RUN, _LEAST_AUTO_LOG_TIMESTEPS)
        self.next_timestep = self.next_episode = NEVER
        self._plan()

    def _plan(self) -> None:
        if self._interval == "auto":
            self.next_timestep = (self._model.num_timesteps // self._timesteps_apart + 1) * self._timesteps_apart
        elif self._interval is not None:
            self.next_episode = (self._model._episode_num // self._interval + 1) * self._interval

    def log_if_due(self, is_last: bool) -> None:
        is_due = self._model.num_timesteps >= self.next_timestep or self._model._episode_num >= self.next_episode
        if is_due or (is_last and self._interval == "auto"):
            self._model.dump_logs()
            self._plan()
