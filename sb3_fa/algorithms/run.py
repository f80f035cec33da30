"""A model's learner: built from its settings, carried from one `learn` to the next, and saved as plain arrays."""

from typing import Any, NamedTuple

import numpy as np

from sb3_fa.algorithms.checkpoint import prefixed, under
from sb3_fa.algorithms.interrupts import Interrupts
from sb3_fa.algorithms.pacing import NEVER
from sb3_fa.algorithms.roles import Roles
from sb3_fa.algorithms.steppers import Stepper, make_stepper
from sb3_fa.backends.network_values import NetworkValues
from sb3_fa.rules.corrections import CORRECTIONS, TDC, UNCORRECTED, Correction
from sb3_fa.rules.fading import DenseFading, SparseFading, unfaded
from sb3_fa.rules.learner import EPSILON, LARGEST_REWARD, MAXIMUM, SAMPLED, STEP_SIZE, WARMING_UP, Learner
from sb3_fa.rules.updates import TRACE_KINDS, CorrectedRule, LongNStepRule, NStepRule, TraceRule
from sb3_fa.rules.window import MOST_WAITING_STEPS, Window
from sb3_fa.step import NOW, Step

# Up to here, summing each return afresh is as quick.
_LEAST_LONG_N_STEPS = 17
# A network's steps fade as a linear policy's do with about 12 weights, given their default learning rates.
_NETWORK_SHARING = 0.025


class Method(NamedTuple):
    """A choice of rule and bootstrap."""

    bootstrap: int
    gamma: float
    n_steps: int = 1
    trace_decay: float = 0.0
    trace: str = "accumulating"
    average_reward_rate: float | None = None
    correction: str | None = None
    correction_learning_rate: float | None = None
    #: If not 0, the steps fade: see `rules.fading`.
    memory: float = 0.0


class _NoRecorder:
    def note(self, observation: np.ndarray, is_warming_up: bool) -> None:
        """A network has no ranges."""


class Run:
    """Owns the state that is neither a weight nor a setting: waiting steps, traces, R̄, TDC's h and faded steps."""

    stepper: Stepper
    # The last trace, after the policy and the number of envs that it is for. A large one is slow to make.
    _trace: tuple[Any, int, Any] = None, 0, None

    def __init__(self, model: Any) -> None:
        self._model = model
        self._controls = np.zeros(4)
        self._controls[LARGEST_REWARD] = 1.0
        self.average_reward = np.zeros(1)
        self._helper_weights, self._helper_factor = np.zeros(0), np.ones(1)
        self._step_factors, self._tally = np.ones(0), np.zeros(2)
        # The episodes under way: in `stepper` once there is one, and before that in `_saved`.
        self._saved: dict[str, np.ndarray] | None = {}
        self._shape: list[int] = []

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_saved": self._episodes()}
        return {name: value for name, value in state.items() if name not in ("stepper", "_trace")}

    def _shape_of(self, method: Method) -> list[int]:
        """What must stay the same for the episodes under way to go on."""
        trace = TRACE_KINDS[method.trace] if method.trace_decay else -1
        return [self._model.n_envs, method.n_steps, trace]

    def can_resume(self, method: Method) -> bool:
        return self._shape == self._shape_of(method)

    def prepare(self, method: Method, observations: Any, resumes: bool) -> None:
        """Build the learner and the way to run it. `observations` are the ones that the env shows now."""
        model = self._model
        step, roles = Step.zeros(model.n_envs, model.policy.layout.size), Roles(model)
        # A copy, since the new rule may take over the old one's trace.
        saved = self._saved = {name: array.copy() for name, array in self._episodes().items()} if resumes else {}
        learner = self._new_learner(method, step, model._new_actor(roles))
        if resumes:
            learner = learner._replace(window=learner.window.restored(under("window/", saved)))
            if hasattr(rule := unfaded(learner.rule), "restore"):
                rule.restore(under("rule/", saved))
            step.actions[:] = saved["actions"]
            model.policy.layout.write(step.observations[NOW], observations)
            self._check_indices(learner, step)
        self.stepper = make_stepper(model, learner, step, roles)
        self._saved, self._shape = None, self._shape_of(method)

    def _new_learner(self, method: Method, step: Step, actor: Any) -> Learner:
        policy, n_envs = self._model.policy, self._model.n_envs
        values, code, inputs = self._new_values(step)
        return Learner(
            values,
            self._faded(self._new_rule(method, values), method),
            actor,
            Window.empty(n_envs, min(method.n_steps, 15), code),
            method.bootstrap,
            acts_first=method.bootstrap == SAMPLED or (method.bootstrap == MAXIMUM and method.trace_decay > 0),
            controls=self._controls,
            rng=self._model._rng,
            inputs=inputs,
            allowed=np.ones((2, n_envs, policy.n_actions), dtype=bool),
            limits=policy.layout.limits,
            recorder=policy.ranges.recorder if policy.is_linear else _NoRecorder(),
            q=np.zeros(values.n_outputs),
        )

    def _new_values(self, step: Step) -> tuple[Any, np.ndarray, np.ndarray]:
        """The value function, an array like its codes, and the array that it encodes from."""
        policy = self._model.policy
        inputs = step.observations
        if policy.make_inputs is not None:
            inputs = np.zeros((2, self._model.n_envs, policy.n_features))
        return policy.new_values() if policy.is_linear else NetworkValues(policy), policy.code, inputs

    def _new_rule(self, method: Method, values: Any) -> Any:
        n_envs, rate = self._model.n_envs, method.average_reward_rate
        if method.correction:
            return CorrectedRule(self.new_correction(method), method.gamma)
        if method.trace_decay:
            kind = TRACE_KINDS[method.trace]
            carried = np.zeros(n_envs), np.full((n_envs, values.n_outputs), np.nan)
            return TraceRule(self._empty_trace(values), kind, method.gamma, method.trace_decay, *carried)
        average_reward = np.zeros(1) if rate is None else self.average_reward
        rule = NStepRule(method.n_steps, method.gamma, rate or 0.0, average_reward)
        # A longer look ahead than any window can hold always ends with its episode.
        is_long = _LEAST_LONG_N_STEPS <= method.n_steps <= MOST_WAITING_STEPS // n_envs
        return LongNStepRule.around(rule, n_envs) if is_long else rule

    def _faded(self, rule: Any, method: Method) -> Any:
        policy = self._model.policy
        is_sparse, decay = policy.is_linear and policy.is_sparse, method.trace_decay
        can_fade = isinstance(rule, NStepRule | LongNStepRule) or (isinstance(rule, TraceRule) and is_sparse)
        if not (method.memory and can_fade) or policy.is_online_only:
            return rule
        if len(self._step_factors) != (size := policy.weights.size if is_sparse else 1):
            self._step_factors = np.ones(size)
        if is_sparse:
            reach = decay / max(1 - decay, 1e-9)
            return SparseFading(rule, self._step_factors, self._tally, method.memory, method.gamma, reach)
        # Control has to keep moving for longer than prediction does.
        n_sharing = _NETWORK_SHARING
        if policy.is_linear:
            n_sharing = float(policy.weights.size if self._model._target is None else 1)
        return DenseFading(rule, self._step_factors, method.memory, n_sharing)

    def _empty_trace(self, values: Any) -> Any:
        policy, n_envs = self._model.policy, self._model.n_envs
        if not policy.is_linear:
            return values.new_trace(n_envs)
        if self._trace[:2] != (policy, n_envs):
            self._trace = policy, n_envs, policy.new_trace(n_envs)
        self._trace[2].clear()
        return self._trace[2]

    def new_correction(self, method: Method) -> Correction:
        policy, kind = self._model.policy, CORRECTIONS.get(method.correction or "", UNCORRECTED)
        if kind >= TDC and len(self._helper_weights) != policy.weights.size:
            self._helper_weights = np.zeros(policy.weights.size)
        helper = policy.new_values()._replace(weights=self._helper_weights)
        rate = -1.0 if method.correction_learning_rate is None else method.correction_learning_rate
        return Correction(kind, helper, self._helper_factor, rate, float(policy.step_scales.mean()))

    def _check_indices(self, learner: Learner, step: Step) -> None:
        """Compiled code has no bounds checks, so a damaged checkpoint must stop here."""
        indices = [(learner.window.outputs, len(learner.q)), (step.actions, learner.allowed.shape[2])]
        if learner.window.codes.dtype == np.int64:
            indices.append((learner.window.codes, self._model.policy.n_features))
        if any(array.min() < 0 or array.max() >= size for array, size in indices):
            raise ValueError("The saved episodes do not fit this policy. Load the model with `force_reset=True`.")

    @property
    def step_size(self) -> float:
        return float(self._controls[STEP_SIZE])

    def set_rates(self, step_size: float, epsilon: float) -> None:
        """Set the step size and ε. The warm-up acts at random and learns nothing."""
        policy = self._model.policy
        is_warming_up = policy.is_linear and not policy.ranges.is_warm
        self._controls[STEP_SIZE], self._controls[WARMING_UP] = step_size, is_warming_up
        self._controls[EPSILON] = 1.0 if is_warming_up else epsilon
        vars(policy)["exploration_rate"] = epsilon  # torch's `__setattr__` takes as long as 30 steps

    def steps_allowed(self) -> int:
        """The most vector steps that the next `advance` may take."""
        return self._steps_until_review()

    def _steps_until_review(self) -> int:
        """The vector steps until the warm-up ends, or the ranges are next held against the observations."""
        policy, n_envs = self._model.policy, self._model.n_envs
        timesteps = policy.timesteps_until_review(n_envs) if policy.is_linear else None
        return NEVER if timesteps is None else max(-(-timesteps // n_envs), 1)

    def advance(self, n_steps: int, n_episodes: int, interrupts: Interrupts) -> dict[str, Any]:
        """`Stepper.run`, which also reviews the ranges when that is due."""
        if isinstance(values := self.stepper.learner.values, NetworkValues):
            values.follow_changes()
        model, n_left = self._model, self._steps_until_review()
        timesteps, last_step = model.num_timesteps, self.stepper.run(n_steps, n_episodes, interrupts)
        if n_left < NEVER:
            model.policy.ranges.n_seen += model.num_timesteps - timesteps
            if model.num_timesteps - timesteps >= n_left * model.n_envs and model.policy.review_ranges():
                self.set_rates(self.step_size, model.policy.exploration_rate)
                self.follow_ranges(last_step["new_obs"])
        return last_step

    def follow_ranges(self, observations: Any = None) -> None:
        """Drop what is in terms of the features as they were: waiting steps, traces, TDC's h and faded steps.

        :param observations: the ones that the env shows, if it is being stepped.
        """
        self._helper_weights[:], self._step_factors[:] = 0.0, 1.0
        if observations is None:
            self._shape = []
            return
        self.stepper.learner.window.lengths[:] = 0
        if (trace := self._trace[2]) is not None:
            trace.clear()
        self.stepper.start(observations)

    def _episodes(self) -> dict[str, np.ndarray]:
        if self._saved is not None:
            return self._saved
        learner = self.stepper.learner
        rule = unfaded(learner.rule).snapshot() if hasattr(unfaded(learner.rule), "snapshot") else {}
        window = learner.window.snapshot()
        return {"actions": self.stepper.step.actions, **prefixed("window/", window), **prefixed("rule/", rule)}

    def snapshot(self) -> dict[str, np.ndarray]:
        return {
            "controls": self._controls,
            "average_reward": self.average_reward,
            "exploration_rate": np.array(self._model.policy.exploration_rate),
            "shape": np.array(self._shape, dtype=np.int64),
            "helper_weights": self._helper_weights,
            "helper_factor": self._helper_factor,
            "step_factors": self._step_factors,
            "tally": self._tally,
            **prefixed("episodes/", self._episodes()),
        }

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self._controls[:], self.average_reward[:] = state["controls"], state["average_reward"]
        self._model.policy.exploration_rate = float(state["exploration_rate"])
        self._helper_weights = state["helper_weights"].astype(np.float64).ravel()
        self._helper_factor[:] = state["helper_factor"]
        self._step_factors = state.get("step_factors", np.ones(0)).astype(np.float64).ravel()  # format 1 has none
        self._tally[:] = state.get("tally", 0.0)
        self._shape, self._saved = state["shape"].tolist(), under("episodes/", state)
