"""The learning rules, after Sutton & Barto, 2nd ed.

`update` is called when a step has joined the window. `bootstrap` is the estimate for the state that it led to,
0 at termination. It returns False, with the weights still finite, if the estimates have diverged.
"""

from typing import Any, NamedTuple

import numpy as np

from sb3_fa.jit import jit_methods
from sb3_fa.rules.values import Values
from sb3_fa.rules.window import Window

ACCUMULATING, REPLACING, DUTCH = range(3)
TRACE_KINDS = {"accumulating": ACCUMULATING, "replacing": REPLACING, "dutch": DUTCH}
#: Monte Carlo is the n-step rule with this n.
WHOLE_EPISODE = 2**62


class Limits(NamedTuple):
    """What holds for one update, beside the transition itself."""

    step_size: float
    largest_error: float


@jit_methods
class NStepRule(NamedTuple):
    """w += α (G − q̂) ∇q̂, with G = r₁ + γ r₂ + … + γⁿ × bootstrap (chapter 10).

    Rewards count relative to the average reward R̄, which follows R̄ += β (G − q̂). It stays 0 when β is 0.
    """

    n_steps: int
    gamma: float
    average_reward_rate: float
    average_reward: np.ndarray  # (1,)

    def update(
        self, values: Values, window: Window, env: int, bootstrap: float, ends: bool, _cuts: bool, limits: Limits
    ) -> bool:
        length, total = window.lengths[env], bootstrap
        if not ends:
            if length < self.n_steps:
                return True
            while length > 0:
                length -= 1
                total = self.discount(window.rewards[env, window.place(env, length)], total)
            return self.correct_oldest(values, window, env, total, limits)
        # One backward pass replaces each reward by its return. The updates then go in time order.
        for age in range(length - 1, -1, -1):
            place = window.place(env, age)
            total = window.rewards[env, place] = self.discount(window.rewards[env, place], total)
        for _ in range(length):
            if not self.correct_oldest(values, window, env, window.rewards[env, window.place(env, 0)], limits):
                return False
        return True

    def discount(self, reward: float, rest: float) -> float:
        return reward - self.average_reward[0] + self.gamma * rest

    def correct_oldest(self, values: Values, window: Window, env: int, target: float, limits: Limits) -> bool:
        place = window.place(env, 0)
        x, output = window.codes[env, place], window.outputs[env, place]
        error = target - values.estimate(x, output)
        if not abs(error) <= limits.largest_error:
            return False
        values.nudge(x, output, limits.step_size, error)
        if self.average_reward_rate:
            self.average_reward[0] += self.average_reward_rate * error
        window.drop(env, 1)
        return True

    def snapshot(self) -> dict[str, np.ndarray]:
        return {}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        """The rule has no memory of the episode beyond the window."""


@jit_methods
class TraceRule(NamedTuple):
    """w += α δ z, with δ = r + γ × bootstrap − q̂ and an eligibility trace z that decays by γλ (chapter 12).

    Dutch traces are the true online form: z = γλz + (1 − αγλ z·x) x and w += α (δ + q̂ − q̂_old) z − α (q̂ − q̂_old) x.
    `cuts` drops the trace after this update, as Watkins's Q(λ) does before an exploring action.
    """

    trace: Any
    kind: int
    gamma: float
    trace_decay: float
    last_bootstraps: np.ndarray  # q̂_old per env

    def update(
        self, values: Values, window: Window, env: int, bootstrap: float, ends: bool, cuts: bool, limits: Limits
    ) -> bool:
        place = window.place(env, 0)
        x, output = window.codes[env, place], window.outputs[env, place]
        estimate = values.estimate(x, output)
        error = window.rewards[env, place] + self.gamma * bootstrap - estimate
        if not abs(error) <= limits.largest_error:
            return False
        gain, drift = 1.0, 0.0
        if self.kind == DUTCH:
            gain -= limits.step_size * self.trace.overlap(values, env, x, output)
            drift = estimate - self.last_bootstraps[env]
            self.last_bootstraps[env] = 0.0 if ends else bootstrap
            values.nudge(x, output, limits.step_size, -drift)
        elif self.kind == REPLACING:
            self.trace.erase(values, env, x, output)
        self.trace.mark(values, env, x, output, gain)
        decay = 0.0 if ends or cuts else self.gamma * self.trace_decay
        self.trace.apply(values, env, limits.step_size, error + drift, decay)
        window.drop(env, 1)
        return True

    def snapshot(self) -> dict[str, np.ndarray]:
        return {**self.trace.snapshot(), "last_bootstraps": self.last_bootstraps}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        self.trace.restore(saved)
        self.last_bootstraps[:] = saved["last_bootstraps"]
