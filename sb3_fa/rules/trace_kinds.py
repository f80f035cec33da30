"""What a kind of trace does before a state is marked, and after the update."""

from typing import Any, NamedTuple

import numpy as np

from sb3_fa.jit import jit_methods
from sb3_fa.rules.traces import Trace

ACCUMULATING, REPLACING, DUTCH = range(3)
TRACE_KINDS = {"accumulating": ACCUMULATING, "replacing": REPLACING, "dutch": DUTCH}


class Visit(NamedTuple):
    """The step that is being learnt from."""

    env: int
    x: np.ndarray
    output: int
    estimate: float
    ratio: float
    step_size: float


@jit_methods
class Accumulating(NamedTuple):
    """The one kind for networks."""

    code: int = ACCUMULATING

    def prepare(self, values: Any, trace: Trace, visit: Visit) -> tuple[float, float]:
        """Returns the gain of the mark, and what is added to δ."""
        return visit.ratio, 0.0

    def settle(self, values: Any, env: int, next_x: np.ndarray, bootstrap: float, goes_on: bool) -> None:
        pass


@jit_methods
class LinearKind(NamedTuple):
    """Any of the `TRACE_KINDS`.

    Dutch traces are the true online form: z = ρ (γλ z + (1 − αργλ z·x) x), and with the drift d = q̂ − q̂_old,
    w += α (δ + d) z − α ρ d x (van Hasselt, Mahmood and Sutton, 2014).

    That form holds only if no other env has moved q̂ since this one's last step: each would pass the others' updates on
    along its trace, as drift. If one has, d is 0, and the α inside z is that of all n envs, nα / (1 + (n − 1) α x·x).
    """

    code: int
    last_bootstraps: np.ndarray  # q̂_old per env
    #: (n_envs, n_outputs): those of each env's state straight after its last update, or NaN as an episode starts.
    next_values: np.ndarray

    def prepare(self, values: Any, trace: Trace, visit: Visit) -> tuple[float, float]:
        env, x, output, estimate, ratio, step_size = visit
        gain, drift, n_envs = ratio, 0.0, len(self.last_bootstraps)
        if self.code == DUTCH:
            if n_envs > 1 and abs(estimate - self.next_values[env, output]) > 0:
                step_size *= n_envs / (1.0 + (n_envs - 1) * step_size * values.squared_length(x, output))
            else:
                drift = estimate - self.last_bootstraps[env]
                values.nudge(x, output, step_size, -ratio * drift)
            gain *= 1.0 - step_size * trace.overlap(values, env, x, output)
        elif self.code == REPLACING:
            trace.erase(values, env, x, output)
        return gain, drift

    def settle(self, values: Any, env: int, next_x: np.ndarray, bootstrap: float, goes_on: bool) -> None:
        if self.code == DUTCH:
            self.last_bootstraps[env] = bootstrap if goes_on else 0.0
            if len(self.last_bootstraps) > 1 and goes_on:
                values.outputs(next_x, self.next_values[env])
            elif len(self.last_bootstraps) > 1:
                self.next_values[env].fill(np.nan)
