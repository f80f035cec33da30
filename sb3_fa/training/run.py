"""A learner at work: carried from one `learn` to the next, and saved as plain arrays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_fa.backends import values_of, watch_for
from sb3_fa.policies import ValuePolicy
from sb3_fa.policies.base import count_weights
from sb3_fa.policies.watch import Watch
from sb3_fa.rules.fading import unfaded
from sb3_fa.rules.learner import EPSILON, STEP_SIZE, WARMING_UP, Learner, new_controls
from sb3_fa.rules.targets import WholeTarget
from sb3_fa.rules.traces import Trace
from sb3_fa.rules.updates import Rule
from sb3_fa.rules.window import Window
from sb3_fa.step import NOW, Step
from sb3_fa.training.building import Rules
from sb3_fa.training.checkpoint import prefixed, under
from sb3_fa.training.interrupts import Interrupts
from sb3_fa.training.pacing import NEVER
from sb3_fa.training.roles import Roles
from sb3_fa.training.setup import Setup, Store
from sb3_fa.training.steppers import LastStep, Progress, Stepper, make_stepper


class Parts(NamedTuple):
    """What an algorithm gives its run."""

    policy: ValuePolicy
    roles: Roles
    setup: Setup
    target: WholeTarget
    rules: Rules
    new_rule: Callable[[Rules], Rule]


class Run:
    """Owns the state that is neither a weight nor a setting: waiting steps, traces, and the rules' `store`."""

    stepper: Stepper
    _policy: ValuePolicy
    _watch: Watch | None = None
    # The last trace, after what it is for: a policy, its number of weights, and the number of envs.
    _trace: tuple[object, Trace | None] = None, None

    def __init__(self) -> None:
        self.store, self._controls = Store(), new_controls()
        # The episodes under way: in `stepper` once there is one, and before that in `_saved`.
        self._saved: dict[str, np.ndarray] | None = {}
        # What must stay the same for them to go on.
        self._shape: list[int] = []

    def __getstate__(self) -> dict[str, object]:
        state = {**vars(self), "_saved": self._episodes()}
        live = "stepper", "_trace", "_policy", "_roles", "_watch"
        return {name: value for name, value in state.items() if name not in live}

    def prepare(self, parts: Parts, observations: VecEnvObs | None) -> bool:
        """Build the learner and its stepper. Returns whether the episodes go on, from the env's `observations`."""
        policy, roles, rules, n_envs = parts.policy, parts.roles, parts.rules, parts.setup.n_envs
        # A copy, since the new rule may take over the old one's trace.
        saved = self._saved = {} if observations is None else {n: a.copy() for n, a in self._episodes().items()}
        self._shape = self._shape if saved else []
        owner = policy, parts.setup.n_weights, n_envs
        rules.trace = self._trace[1] if self._trace[0] == owner else None
        step = Step.zeros(n_envs, policy.layout.size)
        learner, shape = self._new_learner(parts, step), [n_envs, rules.n_steps, rules.trace_kind]
        self._policy, self._trace = policy, (owner, rules.trace)
        if resumes := shape == self._shape:
            learner = learner._replace(window=learner.window.restored(under("window/", saved)))
            if hasattr(rule := unfaded(learner.rule), "restore"):
                rule.restore(under("rule/", saved))
            step.actions[:] = saved["actions"]
            policy.layout.write(step.observations[NOW], observations)
            _check_indices(learner, step, getattr(policy, "n_features", 0))
        self._roles, self._n_weights = roles, parts.setup.n_weights
        self._start_stepper(learner, step)
        self._saved, self._shape = None, shape
        return resumes

    def _start_stepper(self, learner: Learner, step: Step) -> None:
        make_inputs = None if learner.inputs is step.observations else self._policy.make_inputs
        self.stepper = make_stepper(self._roles, self._policy.layout, learner, step, make_inputs)
        self._watch = watch_for(learner.values, self._policy, self._policy)

    def _new_learner(self, parts: Parts, step: Step) -> Learner:
        policy, n_envs, rule = parts.policy, parts.setup.n_envs, parts.new_rule(parts.rules)
        values, window = (
            values_of(policy, policy, policy.layout),
            Window.empty(n_envs, min(parts.rules.n_steps, 15), policy.code),
        )
        inputs = step.observations if policy.make_inputs is None else np.zeros((2, n_envs, len(policy.code)))
        shared = self._controls, parts.roles.rng, inputs, parts.roles.allowed, policy.layout.limits
        q = np.zeros(policy.n_outputs)
        return Learner(values, parts.setup.actor, parts.target, rule, window, *shared, policy.recorder, q)

    @property
    def step_size(self) -> float:
        return float(self._controls[STEP_SIZE])

    def set_rates(self, step_size: float, epsilon: float) -> None:
        """Set the step size and ε. The warm-up acts at random and learns nothing."""
        is_warming_up = not self._policy.ranges.is_warm
        self._controls[STEP_SIZE], self._controls[WARMING_UP] = step_size, is_warming_up
        self._controls[EPSILON] = 1.0 if is_warming_up else epsilon
        vars(self._policy)["exploration_rate"] = epsilon  # torch's `__setattr__` takes as long as 30 steps

    def steps_allowed(self) -> int:
        """The most vector steps that the next `advance` may take."""
        return self._steps_until_review()

    def _steps_until_review(self) -> int:
        """The vector steps until the warm-up ends, or the ranges are next held against the observations."""
        timesteps = self._policy.timesteps_until_review(n_envs := self.stepper.env.num_envs)
        return NEVER if timesteps is None else max(-(-timesteps // n_envs), 1)

    def advance(self, progress: Progress, n_steps: int, n_episodes: int, interrupts: Interrupts) -> LastStep:
        """`Stepper.run`, which also reviews the ranges when that is due."""
        policy, stepper = self._policy, self.stepper
        if self._watch is not None and not self._watch.is_current():
            if count_weights(policy) != self._n_weights:
                raise ValueError("The network has changed its size within `learn`. Change it between two calls.")
            values = values_of(policy, policy, policy.layout)
            self._start_stepper(stepper.learner._replace(values=values, recorder=policy.recorder), stepper.step)
            stepper = self.stepper
        n_left, timesteps = self._steps_until_review(), progress.timesteps
        last_step = stepper.run(progress, n_steps, n_episodes, interrupts)
        if n_left < NEVER:
            policy.ranges.n_seen[0] += progress.timesteps - timesteps
            if progress.timesteps - timesteps >= n_left * stepper.env.num_envs and policy.review_ranges():
                self.set_rates(self.step_size, policy.exploration_rate)
                self.follow_ranges(last_step["new_obs"], progress.timesteps)
        return last_step

    def follow_ranges(self, observations: VecEnvObs | None = None, timestep: int = 0) -> None:
        """Drop what is in terms of the features as they were: waiting steps, traces and arrays per weight.

        :param observations: the ones that the env shows, if it is being stepped.
        """
        self.store.forget_features()
        if observations is None:
            self._shape = []
            return
        self.stepper.learner.window.lengths[:] = 0
        if (trace := self._trace[1]) is not None:
            trace.clear()
        self.stepper.start(observations, timestep)

    def _episodes(self) -> dict[str, np.ndarray]:
        if self._saved is not None:
            return self._saved
        learner = self.stepper.learner
        rule, window = unfaded(learner.rule), learner.window.snapshot()
        own = rule.snapshot() if hasattr(rule, "snapshot") else {}
        return {"actions": self.stepper.step.actions, **prefixed("window/", window), **prefixed("rule/", own)}

    def snapshot(self) -> dict[str, np.ndarray]:
        state = {"controls": self._controls, "shape": np.array(self._shape, dtype=np.int64)}
        return {**state, **self.store.snapshot(), **prefixed("episodes/", self._episodes())}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.store.restore(state)
        self._controls[:] = state["controls"]
        self._shape, self._saved = state["shape"].tolist(), under("episodes/", state)


def _check_indices(learner: Learner, step: Step, n_features: int) -> None:
    """Compiled code has no bounds checks, so a damaged checkpoint must stop here."""
    indices = [(learner.window.outputs, len(learner.q)), (step.actions, learner.allowed.shape[2])]
    if learner.window.codes.dtype == np.int64:
        indices.append((learner.window.codes, n_features))
    if any(array.min() < 0 or array.max() >= size for array, size in indices):
        raise ValueError("The saved episodes do not fit this policy. Load the model with `force_reset=True`.")
