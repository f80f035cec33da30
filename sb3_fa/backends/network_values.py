"""The value function and the trace through which the on-line rules, and `fit`, train a network."""

import numpy as np

from sb3_fa.backends import make_backend
from sb3_fa.backends.base import NetworkBackend
from sb3_fa.policies.network import ROWS_PER_PASS, MlpPolicy
from sb3_fa.rules.replay import Targets
from sb3_fa.rules.traces import check_trace_room


class NetworkValues:
    """The `Values` of the rules, for a network."""

    def __init__(self, policy: MlpPolicy) -> None:
        self._policy, self.n_outputs = policy, policy.n_outputs
        self.backend: NetworkBackend = make_backend(policy, policy, policy, is_online=True)

    def follow_changes(self) -> None:
        """Call this after a user's code has run, which may have replaced a layer or the optimiser."""
        if not self.backend.is_current(self._policy):
            self.backend = make_backend(self._policy, self._policy, self._policy, is_online=True)

    def new_trace(self, n_envs: int) -> NetworkTrace:
        return NetworkTrace(self._policy, n_envs)

    def encode(self, observation: np.ndarray, x: np.ndarray) -> None:
        x[:] = self._policy.encode(observation)

    def outputs(self, x: np.ndarray, q: np.ndarray) -> None:
        q[:] = self.backend.values(x[None])[0]

    def estimate(self, x: np.ndarray, output: int) -> float:
        return self.backend.estimates(x[None]).item(output)

    def differentiate(self, output: int, slope: float) -> None:
        """Make the gradient `slope` times that of the latest estimate."""
        slopes = np.zeros((1, self.n_outputs))
        slopes[0, output] = slope
        self.backend.differentiate(slopes)

    def descend(self, step_size: float) -> None:
        """w −= step_size × the gradient, or what the optimiser makes of that."""
        self.backend.set_learning_rate(float(step_size))
        self.backend.step()

    def nudge(self, x: np.ndarray, output: int, step_size: float, error: float) -> None:
        self.differentiate(output, -error)
        self.descend(step_size)

    def replay(
        self,
        codes: np.ndarray,
        next_codes: np.ndarray,
        batch_size: int,
        targets: Targets,
        order: np.ndarray,
        step_size: float,
        largest_error: float,
    ) -> bool:
        """`rules.replay.replay`, with many samples in each pass."""
        backend, targets = self.backend, Targets(*(array[order] for array in targets))
        bootstraps = targets.discounts.any()
        with backend.updating(min(batch_size, ROWS_PER_PASS)):
            for first in range(0, len(order), batch_size):
                stop, earlier = min(first + batch_size, len(order)), None
                for start in range(first, stop, ROWS_PER_PASS):
                    rows = slice(start, min(start + ROWS_PER_PASS, stop))
                    goals = targets.returns[rows]
                    if bootstraps:
                        next_values = backend.target_values(next_codes.take(targets.lasts[rows], axis=0))
                        goals = goals + targets.discounts[rows] * next_values[:, 0]
                    errors = targets.ratios[rows] * (goals - backend.estimates(codes.take(order[rows], axis=0))[:, 0])
                    if not np.abs(errors).max() <= largest_error:
                        return False
                    backend.differentiate(errors[:, None] / (first - stop))
                    if earlier is not None:
                        backend.set_gradient(earlier + backend.gradient())
                    earlier = backend.gradient().copy() if rows.stop < stop else None
                self.descend(step_size)
        return True


class NetworkTrace:
    """An accumulating trace per env."""

    def __init__(self, policy: MlpPolicy, n_envs: int) -> None:
        parameters = list(policy.parameters())
        ends = np.cumsum([parameter.numel() for parameter in parameters])
        check_trace_room(n_envs, ends[-1], parameters[0].element_size())
        self._amounts = parameters[0].new_zeros((n_envs, ends[-1]), device="cpu").numpy()
        parts = zip(np.split(self._amounts, ends, axis=1), parameters, strict=False)
        self._views = {f"amounts_{i}": part.reshape(n_envs, *p.shape) for i, (part, p) in enumerate(parts)}

    def mark(self, values: NetworkValues, env: int, x: np.ndarray, output: int, gain: float) -> None:
        values.differentiate(output, gain)
        self._amounts[env] += values.backend.gradient()

    def apply(self, values: NetworkValues, env: int, step_size: float, error: float, decay: float) -> None:
        amounts = self._amounts[env]
        values.backend.set_gradient(amounts * -float(error))
        values.descend(step_size)
        amounts *= float(decay)

    def snapshot(self) -> dict[str, np.ndarray]:
        return self._views

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        """A trace of other parameters than these is dropped."""
        if self._views.keys() == {name for name in saved if name.startswith("amounts_")}:
            for name, view in self._views.items():
                view[...] = saved[name]
