"""The learning rules, after Sutton & Barto, 2nd ed.

ρ is a step's importance ratio, which is 1 on-policy. The target's emphasis multiplies it.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from sb3_fa.jit import jit_methods
from sb3_fa.rules.actors import act_greedily
from sb3_fa.rules.corrections import Correction, Pair
from sb3_fa.rules.optimizers import Descent
from sb3_fa.rules.trace_kinds import Accumulating, LinearKind, Visit
from sb3_fa.rules.traces import Trace
from sb3_fa.rules.values import Values
from sb3_fa.rules.window import Window
from sb3_fa.step import RUNNING, TERMINATED

#: Monte Carlo is the n-step rule with this n.
WHOLE_EPISODE = 2**62
#: An error this many times the largest reward, or than 1, counts as divergence.
DIVERGENCE_RATIO = 1e12


class Outcome(NamedTuple):
    """Where the newest step led, and what holds for its update."""

    ending: int
    observation: np.ndarray
    q: np.ndarray  # of that state, unless it is terminal
    allowed: np.ndarray
    bootstrap: float  # 0 at termination
    #: What the next action leaves of a trace: its ρ, times the target's carry.
    carry: float
    step_size: float
    largest_error: float


class Rule(Protocol):
    def update(self, values: Any, window: Window, env: int, outcome: Outcome) -> bool:
        """Use a step that has joined the window. Returns False, with the weights still finite, on divergence."""


@jit_methods
class NStepRule(NamedTuple):
    """w += α ρ₁…ρₙ (G − q̂) ∇q̂, with G = r₁ + γ r₂ + … + γⁿ × bootstrap (chapters 7 and 10).

    Rewards count relative to the average reward R̄, which follows R̄ += β (G − q̂). It stays 0 when β is 0.
    """

    optimizer: Descent
    n_steps: int
    gamma: float
    average_reward_rate: float
    average_reward: np.ndarray  # (1,)

    def update(self, values: Values, window: Window, env: int, outcome: Outcome) -> bool:
        length, total, ratio = window.lengths[env], outcome.bootstrap, 1.0
        if outcome.ending == RUNNING:
            if length < self.n_steps:
                return True
            while length > 0:
                length -= 1
                place = window.place(env, length)
                total, ratio = self.discount(window.rewards[env, place], total), ratio * window.ratios[env, place]
            return self.correct_oldest(values, window, env, total, ratio, outcome)
        # One backward pass replaces each reward by its return. The updates then go in time order.
        for age in range(length - 1, -1, -1):
            place = window.place(env, age)
            total = window.rewards[env, place] = self.discount(window.rewards[env, place], total)
            ratio = window.ratios[env, place] = ratio * window.ratios[env, place]
        for _ in range(length):
            place = window.place(env, 0)
            total, ratio = window.rewards[env, place], window.ratios[env, place]
            if not self.correct_oldest(values, window, env, total, ratio, outcome):
                return False
        return True

    def discount(self, reward: float, rest: float) -> float:
        return reward - self.average_reward[0] + self.gamma * rest

    def correct_oldest(
        self, values: Values, window: Window, env: int, target: float, ratio: float, outcome: Outcome
    ) -> bool:
        place = window.place(env, 0)
        x, output = window.codes[env, place], window.outputs[env, place]
        error = ratio * window.emphases[env, place] * (target - values.estimate(x, output))
        if not abs(error) <= outcome.largest_error:
            return False
        self.optimizer.nudge(values, x, output, outcome.step_size, error)
        if self.average_reward_rate:
            self.average_reward[0] += self.average_reward_rate * error
        window.drop(env, 1)
        return True


@jit_methods
class LongNStepRule(NamedTuple):
    """`NStepRule` at a cost per step that does not grow with n.

    Once in n steps, a backward pass sums the waiting steps from each one on. A return is then one of those sums, and a
    running sum of the steps that have come since. A sum is a row of its return, its discount and its ratio.
    """

    plain: NStepRule
    older: np.ndarray  # (n_envs, n_steps, 3); row k sums the last k + 1 steps of the pass
    n_older: np.ndarray  # (n_envs,)
    newer: np.ndarray  # (n_envs, 3)

    @classmethod
    def around(cls, plain: NStepRule, n_envs: int) -> LongNStepRule:
        return cls(plain, np.zeros((n_envs, plain.n_steps, 3)), np.zeros(n_envs, np.int64), np.zeros((n_envs, 3)))

    def update(self, values: Values, window: Window, env: int, outcome: Outcome) -> bool:
        n, gamma, newer = self.plain.n_steps, self.plain.gamma, self.newer[env]
        if outcome.ending != RUNNING or window.lengths[env] != n:
            self.n_older[env] = 0
            return self.plain.update(values, window, env, outcome)
        if self.n_older[env] == 0:
            total, discount, ratio = newer[0], newer[1], newer[2] = 0.0, 1.0, 1.0
            for k in range(n):
                place, row = window.place(env, n - 1 - k), self.older[env, k]
                row[0] = total = window.rewards[env, place] + gamma * total
                row[1], row[2] = discount, ratio = gamma * discount, window.ratios[env, place] * ratio
            self.n_older[env] = n
        else:
            place = window.place(env, n - 1)
            newer[0] += newer[1] * window.rewards[env, place]
            newer[1], newer[2] = gamma * newer[1], window.ratios[env, place] * newer[2]
        self.n_older[env] -= 1
        older = self.older[env, self.n_older[env]]
        # R̄ is 0 unless γ is 1.
        target = older[0] + older[1] * (newer[0] + newer[1] * outcome.bootstrap) - n * self.plain.average_reward[0]
        return self.plain.correct_oldest(values, window, env, target, older[2] * newer[2], outcome)

    def snapshot(self) -> dict[str, np.ndarray]:
        sums = {"older": self.older[:, : self.n_older.max()], "n_older": self.n_older, "newer": self.newer}
        return {**sums, "gamma": np.array(self.plain.gamma)}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        """The sums only keep the rounding as it was. Without them, the next step makes a new pass."""
        if saved.get("gamma") == self.plain.gamma:
            self.older[:, : saved["older"].shape[1]], self.newer[:] = saved["older"], saved["newer"]
            self.n_older[:] = saved["n_older"].clip(0, self.plain.n_steps)


@jit_methods
class TraceRule(NamedTuple):
    """w += α δ z, with δ = r + γ × bootstrap − q̂ and an eligibility trace z = ρ (γλ z + x) (chapter 12)."""

    optimizer: Descent
    trace: Trace
    kind: Accumulating | LinearKind
    gamma: float
    trace_decay: float

    def update(self, values: Any, window: Window, env: int, outcome: Outcome) -> bool:
        place, goes_on = window.place(env, 0), outcome.ending == RUNNING
        x, output = window.codes[env, place], window.outputs[env, place]
        estimate, ratio = values.estimate(x, output), window.ratios[env, place] * window.emphases[env, place]
        error = window.rewards[env, place] + self.gamma * outcome.bootstrap - estimate
        if not abs(error) <= outcome.largest_error:
            return False
        gain, drift = self.kind.prepare(values, self.trace, Visit(env, x, output, estimate, ratio, outcome.step_size))
        self.trace.mark(values, env, x, output, gain)
        decay = self.gamma * self.trace_decay * outcome.carry if goes_on else 0.0
        step_size = self.optimizer.follow(values, self.trace, env, x, output, outcome.step_size, error)
        self.trace.apply(values, env, step_size, error + drift, decay)
        self.kind.settle(values, env, window.codes[env, window.place(env, 1)], outcome.bootstrap, goes_on)
        window.drop(env, 1)
        return True

    def snapshot(self) -> dict[str, np.ndarray]:
        return self.trace.snapshot() | {name: getattr(self.kind, name) for name in self.kind._fields[1:]}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        self.trace.restore(saved)
        for name in self.kind._fields[1:]:
            getattr(self.kind, name)[:] = saved.get(name, np.nan)  # format 1 has no `next_values`


@jit_methods
class CorrectedRule(NamedTuple):
    """One step with a gradient `Correction`, for a bootstrap from the greatest output."""

    correction: Correction
    gamma: float

    def update(self, values: Values, window: Window, env: int, outcome: Outcome) -> bool:
        place = window.place(env, 0)
        x, output, ratio = window.codes[env, place], window.outputs[env, place], window.ratios[env, place]
        error = ratio * (window.rewards[env, place] + self.gamma * outcome.bootstrap - values.estimate(x, output))
        expected = self.correction.expected_error(x, output)
        if not abs(error) + abs(expected) <= outcome.largest_error:
            return False
        discount = 0.0 if outcome.ending == TERMINATED else self.gamma
        next_output = act_greedily(outcome.q, outcome.allowed, 0.0, 0.0)
        pair = Pair(x, output, window.codes[env, window.place(env, 1)], next_output, discount, ratio)
        self.correction.regularise(outcome.step_size)
        self.correction.apply(values, pair, error, expected, outcome.step_size, 1.0)
        window.drop(env, 1)
        return True
