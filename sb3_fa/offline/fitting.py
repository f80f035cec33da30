"""Regressing a policy's weights on a log's returns."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th

from sb3_fa.backends import inputs_for, updating, values_of
from sb3_fa.errors import divergence
from sb3_fa.jit import precompiled, runnable
from sb3_fa.offline.knots import Knots
from sb3_fa.offline.log import Log, span
from sb3_fa.policies import ValuePolicy
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.policies.scaling import note_steps, units_of
from sb3_fa.rng import rng_state
from sb3_fa.rules.batch import Batch, BatchOptimizer, Loss
from sb3_fa.rules.fitted import Expectation, Returns, RowByRow, fit_rows
from sb3_fa.rules.optimizers import Sgd
from sb3_fa.rules.values import Values

#: What a network gets unless it is told otherwise.
NETWORK = {"layer_norm": True, "scaled": True, "optimizer_class": th.optim.Adam}
NETWORK_RATE, NETWORK_BATCH = 2e-3, 64
_MOST_STEPS, _TAU, _ROWS_PER_PASS = 32, 0.2, 2**14


def new_policy(cls: type[ValuePolicy], arguments: dict[str, Any], rng: np.random.Generator) -> Any:
    with th.random.fork_rng(devices=[]):
        th.default_generator.manual_seed(int(rng.integers(2**63)))
        return cls(**arguments)


def linears(policy: ValuePolicy) -> list[th.nn.Linear]:
    return [layer for layer in policy.modules() if isinstance(layer, th.nn.Linear)]


class Fitter:
    """It starts the policy's values at the logged mean.

    :param policy: has an output for each knot and action.
    """

    _values: Values
    _frozen: Values

    def __init__(self, policy: ValuePolicy, log: Log, knots: Knots, rng: np.random.Generator) -> None:
        self.policy, self._log, self._knots, self._rng = policy, log, knots, rng
        steps, self.is_linear = log.steps, isinstance(policy, FeaturePolicy)
        self.batch_size = size = 1 if self.is_linear else NETWORK_BATCH
        if isinstance(policy, FeaturePolicy):
            policy.see_data([steps.observations])
            self._values = self._frozen = policy.new_values()
            self._optimizer: BatchOptimizer = RowByRow()
        else:
            self._start_network()
            self._values, self._optimizer = values_of(policy, policy, log.layout, size), Sgd()
            self._twin = copy.deepcopy(policy)
            self._frozen = values_of(self._twin, None, log.layout, size)
        inputs, next_inputs = (inputs_for(self._values, policy, rows) for rows in steps[:2])
        self._batch = Batch.empty(size, policy.n_outputs, policy.code, Loss(), 1e300)
        self._target = Expectation(np.zeros((size, log.n_actions)), np.zeros((size, 4)))
        lefts = np.array([1, knots.horizon]) if knots.is_endless else np.arange(len(knots.places)).clip(1)
        self._returns = Returns(
            *(inputs, next_inputs, log.actions, steps.rewards, knots.gamma * (log.has_next & ~steps.terminated)),
            steps.ends,
            np.zeros((0, 0), np.float32),
            *(knots.steps_left, knots.places, log.bounds(knots.gamma, lefts), _MOST_STEPS),
            np.zeros((2, size, inputs.shape[1]), inputs.dtype),
            rng_state(int(rng.integers(2**63))),
        )

    def _start_network(self) -> None:
        steps, knots, units, head = self._log.steps, self._knots, units_of(self.policy), linears(self.policy)[-1]
        lasting = span(knots.gamma * (1 - steps.terminated.mean()), np.minimum(knots.steps_left, knots.horizon))
        if units.is_on:
            note_steps(self.policy, steps.observations, steps.rewards)
        with th.no_grad():
            head.weight.mul_(0.1)
            if len(head.bias) == self.policy.n_outputs:
                head.bias.copy_(
                    th.tensor(np.repeat(steps.rewards.mean() * lasting / units.rewards[-1], self._log.n_actions))
                )

    def draws(self, weights: np.ndarray, n_updates: int, n_rounds: int) -> Iterator[tuple[float, np.ndarray]]:
        """For each round: the share of them that is left, and rows drawn by these weights."""
        totals = np.cumsum(weights)
        n_rows = max(n_updates // n_rounds, 1) * self.batch_size
        for number in range(n_rounds):
            rows = np.searchsorted(
                totals, (np.arange(n_rows) + self._rng.random(n_rows)) * (totals[-1] / n_rows), "right"
            )
            yield 1 - number / n_rounds, self._rng.permutation(rows.clip(max=len(totals) - 1))

    def update(self, choices: np.ndarray, rows: np.ndarray, step_size: float) -> None:
        """:param choices: the target's probabilities at the next observations."""
        returns, batch = self._returns._replace(choices=choices), self._batch
        if not isinstance(self._values, tuple):
            returns = precompiled(returns, "sample", rows, batch, self._target)
            batch = precompiled(batch, "find_errors", self._target, 0, 0.0, 1.0)
        tau = 0.0 if self.is_linear else _TAU
        arguments = self._values, self._frozen, self._target, self._optimizer, batch, returns, rows, step_size, tau
        with updating(self._values):
            if not runnable(self._values, fit_rows, *arguments)(*arguments):
                raise divergence("an update of the fit", step_size)

    def evaluate(self, choices: np.ndarray, weights: np.ndarray, n_updates: int, step_size: float) -> None:
        """Fitted Q evaluation, with a step that falls to 0."""
        for left, rows in self.draws(weights, n_updates, max(50, n_updates * self.batch_size // 2**16)):
            self.update(choices, rows, step_size * self.fall(left))

    def fall(self, left: float) -> float:
        return left ** (2 if self.is_linear else 1)

    def means(self, rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """For each row and knot: the mean of its action values, by these shares; or that of one action."""
        result = np.empty((len(rows), len(self._knots)))
        for first in range(0, len(rows), _ROWS_PER_PASS):
            block = slice(first, first + _ROWS_PER_PASS)
            q = self.policy.evaluate(rows[block]).reshape(-1, len(self._knots), self._log.n_actions)
            is_one = shares.ndim == 1
            result[block] = (
                q[np.arange(len(q)), :, shares[block]] if is_one else np.einsum("nka,na->nk", q, shares[block])
            )
        return result


def default_updates(policy: ValuePolicy, n_rows: int) -> int:
    if isinstance(policy, FeaturePolicy):
        return max(min(4_000_000, 10**9 // (len(policy.code) * policy.n_outputs)), 20 * n_rows)
    return int(np.clip(2 * n_rows, 12_000, 40_000) * max(math.sqrt(n_rows / 200_000), 1))


def with_last_outputs(wide: ValuePolicy, policy: ValuePolicy) -> dict[str, Any]:
    """The state of `wide`, cut down to the shapes of a policy that has only its last outputs."""
    state, n = wide.state_dict(), policy.n_outputs
    if wide.n_outputs == n:
        return state
    if isinstance(wide, FeaturePolicy) and wide.weights.ndim == 2:
        return state | {"weight": state["weight"][:, -n:]}
    if isinstance(wide, FeaturePolicy) or (head := linears(wide)[-1]).out_features != wide.n_outputs:
        raise ValueError("`joint_action` and `dueling` do not combine with a finite `horizon`.")
    name = next(name for name, layer in wide.named_modules() if layer is head)
    return state | {key: state[key][-n:] for key in (f"{name}.weight", f"{name}.bias")}
