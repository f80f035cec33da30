"""How good an estimate is: its error, its sampling interval, the data's coverage, TD's stability, and Atari scores."""

from sb3_fa.analysis.atari import AtariScores, evaluate_atari
from sb3_fa.analysis.diagnostics import Interval, Stability, start_value_interval, td_stability, uncovered_share
from sb3_fa.analysis.errors import ReferenceValues, rollout_values, true_values, value_error
from sb3_fa.analysis.offline import evaluate_offline

__all__ = [
    "AtariScores",
    "Interval",
    "ReferenceValues",
    "Stability",
    "evaluate_atari",
    "evaluate_offline",
    "rollout_values",
    "start_value_interval",
    "td_stability",
    "true_values",
    "uncovered_share",
    "value_error",
]
