"""How good an estimate is: its error, its sampling interval, the data's coverage, and TD's stability."""

from sb3_fa.analysis.diagnostics import Interval, Stability, start_value_interval, td_stability, uncovered_share
from sb3_fa.analysis.errors import ReferenceValues, rollout_values, true_values, value_error

__all__ = [
    "Interval",
    "ReferenceValues",
    "Stability",
    "rollout_values",
    "start_value_interval",
    "td_stability",
    "true_values",
    "uncovered_share",
    "value_error",
]
