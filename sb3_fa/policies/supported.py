"""Action values that keep to the actions which a log supports."""

from typing import Any

import numpy as np
import torch as th

from sb3_fa.policies.base import ValuePolicy
from sb3_fa.rules.traces import Trace

#: An action is allowed if its support is at least this share of the best one's.
LEAST_SHARE = 0.5


class SupportedPolicy(ValuePolicy):
    """Two policies of one kind. `support` gives about 1 for an action that the log has nearby, and else about 0.

    Any other action's value is that of `values`, less a `penalty` that puts it below all the rest.
    """

    trace_kinds = ()
    penalty: th.Tensor

    def __init__(self, *args: Any, kind: type[ValuePolicy], kind_kwargs: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        spaces: dict[str, Any] = {"observation_space": self.observation_space, "action_space": self.action_space}
        self.values, self.support = (kind(**spaces, action_bins=self.actions.bins, **kind_kwargs) for _ in range(2))
        self.default_learning_rate, self.is_online_only = self.values.default_learning_rate, kind.is_online_only  # type: ignore[misc]
        self.register_buffer("penalty", th.zeros((), dtype=th.float64))

    def allowed(self, rows: np.ndarray) -> np.ndarray:
        support = self.support.evaluate(rows)
        best = support.max(axis=1, keepdims=True)
        return support >= np.minimum(LEAST_SHARE * best, best)

    def evaluate(self, rows: np.ndarray) -> np.ndarray:
        return self.values.evaluate(rows) - self.penalty.item() * ~self.allowed(rows)

    def inputs_of(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def new_trace(self, n_envs: int) -> Trace:
        raise ValueError("A `SupportedPolicy` learns from a log alone, by `FittedQIteration`.")
