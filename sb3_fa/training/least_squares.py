"""What LSTD, LSTDQ and LSPI share: their experience, and solving when asked."""

import contextlib
import math
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from sb3_fa.data.steps import Steps
from sb3_fa.data.transitions import Field, Transitions
from sb3_fa.errors import DivergenceError, RefusedFit, check_flag, check_number
from sb3_fa.features.layout import Layout
from sb3_fa.offline.log import Log
from sb3_fa.offline.safety import never_ends
from sb3_fa.policies.base import Masks
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.policies.tiles import TilePolicy, is_grouped_by_default, lean_tiles
from sb3_fa.solvers.equations import Equations, Recipe, ready_stretches
from sb3_fa.solvers.probe import Probe
from sb3_fa.solvers.solve import excited, solve
from sb3_fa.solvers.sums import Sums
from sb3_fa.training.base import ActionValues
from sb3_fa.training.checkpoint import prefixed, under
from sb3_fa.training.offline import DataAlgorithm
from sb3_fa.training.options import check_takes_batches
from sb3_fa.training.recording import RecordingRun
from sb3_fa.training.schedules import constant_of
from sb3_fa.training.unused import Unused

#: A dense A of this many weights takes 512 MiB.
MOST_DENSE_WEIGHTS = 2**13
_MOST_UNEXPLAINED, _SLACK, MOST_LEAK = 1e-4, 0.05, 0.05
_MOST_FOLLOWED = 50_000
_CHANGED = (
    "The experience so far was summed with another `gamma`, `n_steps`, `trace_decay` or `objective`, or "
    "the target policy has changed since. Use `fit(data, reset=True)`, or a new model."
)


class LeastSquares(DataAlgorithm):
    """Solves for the weights from all the experience so far. The other arguments are `DataAlgorithm`'s.

    `learn` and `fit` solve as they end. In between, `value`, `q_values`, `predict` and `save` solve when called.
    There is no step size, and so no `learning_rate`.

    :param ridge: added to the diagonal of A, which is a sum over steps. It pulls values towards `initial_value`.
    """

    policy: FeaturePolicy
    _run: RecordingRun
    #: Whether a `learn` or `fit` has ended and its solve has not. Queries then finish it, or fail as it did.
    _owes_solution = False
    _refusal = ""
    _reward_range: Sequence[float] = ()

    def __init__(self, *args: Any, ridge: float | None = 0.0, **kwargs: Any) -> None:
        self.ridge = ridge
        super().__init__(*args, **kwargs)

    def _setup_model(self) -> None:
        super()._setup_model()
        self._first_weights, self._is_solved = self.policy.flat_weights.copy(), True
        self._forget()

    def _policy_defaults(self) -> Mapping[str, object]:
        if self.policy_class is not TilePolicy or self.policy_kwargs.get("groups") is not None:
            return {}
        layout = Layout(self.observation_space)
        return lean_tiles(layout.size) if is_grouped_by_default(layout) else {}

    def _check_arguments(self) -> None:
        for hook in ("new_target", "new_optimizer"):
            if getattr(type(self), hook) is not getattr(DataAlgorithm, hook):
                raise ValueError(f"`{hook}` does not combine with least squares, which solve for their weights.")
        if not isinstance(self.policy, FeaturePolicy):
            raise ValueError(f"{type(self).__name__} needs a linear policy, not {type(self.policy).__name__}.")
        check_takes_batches(self.policy, type(self).__name__)
        n = self.policy.weights.size
        if not self.policy.is_sparse and n > MOST_DENSE_WEIGHTS:
            raise ValueError(
                f"Least squares on {n:,} dense weights would take {8 * n * n:,} bytes; the limit is "
                f"{MOST_DENSE_WEIGHTS:,} weights. Use a smaller basis, or TilePolicy."
            )
        super()._check_arguments()
        self.ridge = None if self.ridge is None else check_number("ridge", self.ridge, 0)

    def _unused_options(self, given: Collection[str]) -> Unused:
        yield from super()._unused_options(given)
        # The Zoo loads every model with a rate of 0.
        if constant_of(self.learning_rate) != 0:
            yield "learning_rate", f"on {type(self).__name__}, which solves for its weights and takes no steps"

    def _new_run(self) -> RecordingRun:
        return RecordingRun(self.policy.layout, self._absorb, self._note_news)

    def _note_news(self) -> None:
        self._is_solved = False

    @abstractmethod
    def _forget(self) -> None:
        """Start again with no experience."""

    @abstractmethod
    def _absorb(self, streams: list[Steps]) -> list[int]:
        """See `RecordingRun`."""

    @abstractmethod
    def _add(self, blocks: Iterable[Steps], reset: bool) -> None:
        """Take in a data set: all of it, or after an error none."""

    @abstractmethod
    def _solve(self, is_strict: bool) -> None:
        """Set the weights. If no finite ones fit, raise if `is_strict`, and else take the nearest."""

    def fit(self, data: object, reset: bool = False, check: bool = True) -> Self:
        """Add the data to the experience so far, solve, and return the model.

        A result that the data do not bear out is a `RefusedFit`, as is each query until more data come.

        :param data: `Transitions` or their file, an SB3 replay buffer, a Minari data set or a data frame.
        :param reset: forget the earlier experience.
        :param check: False takes the solution as it is.
        """
        whole, check = self._whole_transitions(data), check_flag("check", check)
        transitions = self._usable(whole)
        self._learn_ranges_from(transitions, reset)
        self._add(self._blocks(transitions), reset)
        if reset:
            self._run.forget()
        probe = Probe.of(transitions, self.policy.layout, np.array([] if reset else self._reward_range))
        self._reward_range = probe.rewards.tolist()
        self._finish_learning()
        if check and (reason := self._why_refused(whole, probe)):
            self._refusal = f"{reason}. To take the solution as it is, `fit` with check=False."
            raise RefusedFit(self._refusal)
        return self

    @abstractmethod
    def _why_refused(self, data: Transitions, probe: Probe) -> str:
        """What is wrong with the solution, if anything."""

    def _finish_learning(self) -> None:
        self._is_solved, self._owes_solution, self._refusal = False, True, ""
        self._solve_if_needed()

    def _start_run(self, resumes: bool) -> None:
        # Until an episode has terminated, no finite values may fit, and a callback's query must not fail for that.
        self._owes_solution, self._refusal = False, ""
        super()._start_run(resumes)

    def _ridge_for(self, equations: Equations) -> float:
        return self._default_ridge(equations) if self.ridge is None else self.ridge

    def _default_ridge(self, equations: Equations) -> float:
        return 0.0

    def _solution(self, equations: Equations, is_strict: bool) -> np.ndarray:
        a, b, _ = equations
        change, unexplained = solve(a, b - a @ self._first_weights, self._ridge_for(equations))
        if is_strict and unexplained == math.inf:
            raise DivergenceError(
                "The equations are too large to factorise, and iteration fails on them. "
                "Use fewer features, or a lower `gamma`."
            )
        if is_strict and unexplained > _MOST_UNEXPLAINED:
            raise DivergenceError(
                "No finite values fit these data, as when `gamma` is 1 and no episode terminates. "
                "Add more data, or use a lower `gamma` or a `ridge`."
            )
        return self._first_weights + change

    def _solve_if_needed(self) -> None:
        if self._refusal:
            raise RefusedFit(self._refusal)
        if vars(self).get("_is_solved", True) or not self.policy.ranges.is_warm:
            return
        try:
            self._is_solved = True  # already, since the target policy may query this model
            self._solve(is_strict=self._owes_solution)
        except BaseException:
            self._is_solved = False
            raise
        self._owes_solution = False

    def value(self, observation: Field, action_masks: Masks = None) -> Any:
        self._solve_if_needed()
        return super().value(observation, action_masks)

    def get_parameters(self) -> dict[str, dict]:
        # `save` calls this too, and the experience is worth keeping even if no values fit it yet.
        with contextlib.suppress(DivergenceError, RefusedFit):
            self._solve_if_needed()
        return super().get_parameters()

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.get_parameters()  # solves this model, where `save` would solve only its copy
        super().save(*args, **kwargs)

    def _get_state(self) -> dict[str, np.ndarray]:
        return {**super()._get_state(), **({} if self._is_solved else {"is_unsolved": np.array(True)})}

    def _set_state(self, state: dict[str, np.ndarray]) -> None:
        super()._set_state(state)
        self._is_solved, self._owes_solution = "is_unsolved" not in state, "is_unsolved" in state

    def _excluded_save_params(self) -> list[str]:
        ours = ["_first_weights", "_is_solved", "_owes_solution", "_sums", "_experience"]
        return [*super()._excluded_save_params(), *ours]


class Evaluator(LeastSquares):
    """Keeps the sums A and b, and a bounded number of steps, so its memory does not grow with the data."""

    acts_by_target = True
    _checked_settings: tuple = ()

    @abstractmethod
    def _recipe(self) -> Recipe: ...

    def _forget(self) -> None:
        self._sums, self._summed_with = Sums.zeros(self.policy), self._summing_settings()

    def _summing_settings(self) -> str:
        return repr([*self._recipe()[1:5], self._target.fingerprint()])

    def _sums_to_extend(self) -> Sums:
        if self._sums.equations.n_steps and self._summed_with != self._summing_settings():
            raise ValueError(_CHANGED)
        self._sums, self._summed_with = self._sums.current(self._recipe()), self._summing_settings()
        return self._sums

    def _check_settings(self) -> None:
        has_experience = self._sums.equations.n_steps or self._run.has_pending
        if self._summed_with != (settings := self._summing_settings()) and has_experience:
            raise RefusedFit(_CHANGED)
        self._summed_with = settings

    def _start_run(self, resumes: bool) -> None:
        self._check_settings()
        super()._start_run(resumes)

    def _solve_if_needed(self) -> None:
        settings = (
            *(vars(self).get(name) for name in ("gamma", "n_steps", "trace_decay", "objective")),
            id(self.target_policy),
        )
        if settings != self._checked_settings and hasattr(self, "_sums"):
            self._check_settings()
            self._checked_settings = settings
        super()._solve_if_needed()

    def _why_refused(self, data: Transitions, probe: Probe) -> str:
        equations = self.equations()
        if self.gamma == 1 and not self.state_values:
            log = Log(data.replaced(slice(_MOST_FOLLOWED)), self.policy.layout, self.policy.actions)
            if never_ends(log, log.choices(self._target.probabilities)):
                return (
                    "`target_policy` seems never to end, so it has no value with `gamma=1`. Use `FQE` with a `horizon`"
                )
        if (leak := self.leak(equations, probe.starts)) > MOST_LEAK:
            return (
                f"In {min(leak, 1):.0%} of its episodes, `target_policy` comes to an action that the data never take "
                "there, whose value is unknown. Add data, or use `evaluate_offline`"
            )
        return next(
            filter(
                None,
                (
                    self.impossibility(self.value(self.policy.layout.unflatten(rows)).mean(), probe, equations)
                    for rows in probe[:2]
                ),
            ),
            "",
        )

    def leak(self, equations: Equations, starts: np.ndarray) -> float:
        """How much of the start states' mean value rests on action values that the data say nothing of."""
        if self.state_values or not self.policy.is_table:
            return 0.0
        unknown = np.ones(len(equations.b))
        unknown[excited(equations.a)] = 0.0
        reliance, _ = solve(equations.a, -(equations.a @ unknown), self._ridge_for(equations))
        return float((self.policy.gradients(starts, self._target.probabilities(starts)) @ (unknown + reliance)).mean())

    def impossibility(self, value: float, probe: Probe, equations: Equations) -> str:
        low, high = probe.bounds(self.gamma, equations.n_steps)
        low, high = min(low, self.policy.initial_value), max(high, self.policy.initial_value)
        # After `learn`, the rewards are not all known.
        slack = np.abs(probe.rewards).max()
        if self.num_timesteps or (1 + _SLACK) * low - slack <= value <= (1 + _SLACK) * high + slack:
            return ""
        return (
            f"The values come to {value:.4g} on average, where the rewards allow {low:.4g} to {high:.4g}. "
            "The features do not suit these data, or the policy never ends. Use `FQE` or `evaluate_offline`"
        )

    def _with_streams(self, streams: list[Steps]) -> tuple[Sums, list[int]]:
        recipe = self._recipe()
        n_ready = [recipe.n_ready(steps) for steps in streams]
        if not (any(n_ready) or self._sums.is_stale(self.policy)):
            return self._sums, n_ready
        return self._sums_to_extend().plus(recipe, zip(streams, n_ready, strict=True)), n_ready

    def _absorb(self, streams: list[Steps]) -> list[int]:
        sums, n_used = self._with_streams(streams)
        self._hold(sums)
        return n_used

    def _hold(self, sums: Sums) -> None:
        self._sums = sums
        if sums.limits is not None:
            self.policy.ranges.stop_following()

    def _add(self, blocks: Iterable[Steps], reset: bool) -> None:
        sums = Sums.zeros(self.policy) if reset else self._sums_to_extend()
        self._hold(sums.plus(self._recipe(), ready_stretches(self._recipe(), blocks)))
        self._summed_with = self._summing_settings()

    def equations(self) -> Equations:
        """A, b and the number of steps that they sum, with the weights in the order of `policy.flat_weights`."""
        return self._with_streams(self._run.pending())[0].equations

    def _solve(self, is_strict: bool) -> None:
        self.policy.flat_weights[:] = self._solution(self.equations(), is_strict)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_summed_with", "_checked_settings"]

    def _get_state(self) -> dict[str, np.ndarray]:
        sums = {**self._sums.snapshot(), "settings": np.array(self._summed_with)}
        return {**super()._get_state(), **prefixed("sums/", sums)}

    def _set_state(self, state: dict[str, np.ndarray]) -> None:
        super()._set_state(state)
        self._sums = Sums.restored(under("sums/", state), self.policy)
        self._summed_with = state["sums/settings"].item()


class ActionLeastSquares(ActionValues, LeastSquares):
    """Least squares for action values, which can use any policy's data."""

    policy: FeaturePolicy

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.env is not None and self.env.has_attr("action_masks"):
            raise ValueError(
                f"{type(self).__name__} learns from data that hold no action masks. Use Sarsa or QLearning."
            )

    def _usable(self, data: Transitions) -> Transitions:
        if data.next_action_masks is not None and not data.next_action_masks.all() and not self._heeds_masks:
            raise ValueError(
                f"{type(self).__name__} does not heed the data's action masks. Use `FQE` or `FittedQIteration`."
            )
        return super()._usable(data)

    @property
    def _heeds_masks(self) -> bool:
        return False

    def q_values(self, observation: Field) -> np.ndarray:
        self._solve_if_needed()
        return super().q_values(observation)
