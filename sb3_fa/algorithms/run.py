"""A model's learner: built from its settings, carried from one `learn` to the next, and saved as plain arrays."""

from typing import Any, NamedTuple

import numpy as np

from sb3_fa.algorithms.interrupts import Interrupts
from sb3_fa.algorithms.pacing import NEVER
from sb3_fa.algorithms.steppers import Stepper, make_stepper
from sb3_fa.rules.actors import FixedActor, GreedyActor, SuppliedOdds
from sb3_fa.rules.learner import EPSILON, LARGEST_REWARD, MAXIMUM, SAMPLED, STEP_SIZE, WARMING_UP, Learner
from sb3_fa.rules.updates import TRACE_KINDS, NStepRule, TraceRule
from sb3_fa.rules.window import Window
from sb3_fa.step import Step

# With many envs, a fixed number of observations would show only the first moments of each episode.
_LEAST_WARMUP_STEPS_PER_ENV = 50


class Method(NamedTuple):
    """A choice of rule and bootstrap."""

    bootstrap: int
    gamma: float
    n_steps: int = 1
    trace_decay: float = 0.0
    trace: str = "accumulating"
    average_reward_rate: float = 0.0


class Run:
    """Owns the state that is neither a weight nor a setting: waiting steps, traces and the average reward."""

    stepper: Stepper

    def __init__(self, model: Any) -> None:
        self._model = model
        self._controls = np.zeros(4)
        self._controls[LARGEST_REWARD] = 1.0
        self.average_reward = np.zeros(1)
        # The episodes under way: in `stepper` once there is one, and before that in `_saved`.
        self._saved: dict[str, np.ndarray] | None = {}
        self._shape: list[int] = []

    def _shape_of(self, method: Method) -> list[int]:
        """What must stay the same for the episodes under way to go on."""
        trace = TRACE_KINDS[method.trace] if method.trace_decay else -1
        return [self._model.n_envs, method.n_steps, trace]

    def can_resume(self, method: Method) -> bool:
        return self._shape == self._shape_of(method)

    def prepare(self, method: Method, resumes: bool) -> None:
        """Build the learner and the way to run it."""
        model = self._model
        step = Step.zeros(model.n_envs, model.policy.layout.size)
        learner = self._new_learner(method, step)
        if resumes:
            saved = self._episodes()
            learner = learner._replace(window=learner.window.restored(_under("window/", saved)))
            learner.rule.restore(_under("rule/", saved))
            self._check_indices(learner.window)
            step.actions[:] = learner.window.outputs[np.arange(model.n_envs), learner.window.lengths]
        self.stepper, self._saved, self._shape = make_stepper(model, learner, step), None, self._shape_of(method)

    def _new_learner(self, method: Method, step: Step) -> Learner:
        model, policy, n_envs = self._model, self._model.policy, self._model.n_envs
        per_action = (2, n_envs, policy.n_outputs)
        rule: Any = NStepRule(method.n_steps, method.gamma, method.average_reward_rate, self.average_reward)
        if method.trace_decay:
            kind = TRACE_KINDS[method.trace]
            rule = TraceRule(policy.new_trace(n_envs), kind, method.gamma, method.trace_decay, np.zeros(n_envs))
        actor: Any = GreedyActor()
        if model._target is not None:
            odds = model._target.compiled_odds() or SuppliedOdds(np.zeros(per_action))
            actor = FixedActor(odds, np.zeros(policy.n_outputs))
        return Learner(
            policy.new_values(),
            rule,
            actor,
            Window.empty(n_envs, min(method.n_steps, 15), policy.code),
            method.bootstrap,
            acts_first=method.bootstrap == SAMPLED or (method.bootstrap == MAXIMUM and method.trace_decay > 0),
            controls=self._controls,
            rng=model._rng,
            inputs=step.observations if policy.make_inputs is None else np.zeros((2, n_envs, policy.n_features)),
            allowed=np.ones(per_action, dtype=bool),
            limits=policy.layout.limits,
            seen=policy.ranges.seen if policy.is_linear else np.zeros((2, 0)),
            q=np.zeros(policy.n_outputs),
        )

    def _check_indices(self, window: Window) -> None:
        """Compiled code has no bounds checks, so a damaged checkpoint must stop here."""
        policy = self._model.policy
        indices = [(window.outputs, policy.n_outputs)]
        if policy.is_linear and policy.is_sparse:
            indices.append((window.codes, policy.n_features))
        if any(array.min() < 0 or array.max() >= size for array, size in indices):
            raise ValueError("The saved episodes do not fit this policy. Load the model with `force_reset=True`.")

    @property
    def step_size(self) -> float:
        return float(self._controls[STEP_SIZE])

    def set_rates(self, step_size: float, epsilon: float) -> None:
        """Set the step size and ε. The warm-up acts at random and learns nothing."""
        policy = self._model.policy
        self._is_warming_up = policy.is_linear and not policy.ranges.is_frozen
        self._controls[STEP_SIZE], self._controls[WARMING_UP] = step_size, self._is_warming_up
        self._controls[EPSILON] = 1.0 if self._is_warming_up else epsilon
        vars(policy)["exploration_rate"] = epsilon  # torch's `__setattr__` takes as long as 30 steps

    def warmup_steps_left(self) -> int:
        """The vector steps until the ranges are frozen."""
        if not self._is_warming_up:
            return NEVER
        policy, n_envs = self._model.policy, self._model.n_envs
        length = max(policy.warmup_steps, min(policy.warmup_steps, _LEAST_WARMUP_STEPS_PER_ENV) * n_envs)
        return max(-((int(policy.ranges.n_seen[0]) - length) // n_envs), 1)

    def advance(self, n_steps: int, n_episodes: int, interrupts: Interrupts) -> dict[str, Any]:
        """`Stepper.run`, which also ends the warm-up when its time has come."""
        if not self._is_warming_up:
            return self.stepper.run(n_steps, n_episodes, interrupts)
        model, ranges = self._model, self._model.policy.ranges
        timesteps, n_left = model.num_timesteps, self.warmup_steps_left()
        last_step = self.stepper.run(n_steps, n_episodes, interrupts)
        ranges.n_seen += model.num_timesteps - timesteps
        if model.num_timesteps - timesteps >= n_left * model.n_envs:
            ranges.freeze()
            self.set_rates(self.step_size, model.policy.exploration_rate)
            self.stepper.start(last_step["new_obs"])
        return last_step

    def _episodes(self) -> dict[str, np.ndarray]:
        if self._saved is not None:
            return self._saved
        parts = {"window/": self.stepper.learner.window, "rule/": self.stepper.learner.rule}
        return {prefix + name: array for prefix, part in parts.items() for name, array in part.snapshot().items()}

    def snapshot(self) -> dict[str, np.ndarray]:
        return {
            "controls": self._controls,
            "average_reward": self.average_reward,
            "exploration_rate": np.array(self._model.policy.exploration_rate),
            "shape": np.array(self._shape, dtype=np.int64),
            **{f"episodes/{name}": array for name, array in self._episodes().items()},
        }

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self._controls[:], self.average_reward[:] = state["controls"], state["average_reward"]
        self._model.policy.exploration_rate = float(state["exploration_rate"])
        self._shape, self._saved = state["shape"].tolist(), _under("episodes/", state)


def _under(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
