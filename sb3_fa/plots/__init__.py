"""Pictures of studies, values and features. Each function takes `ax`, draws on it or on new axes, and returns them.

Drawing needs the `plots` extra.
"""

from sb3_fa.plots.atari import human_normalized, human_normalized_scores, q_along_episode
from sb3_fa.plots.curves import learning_curves, parameter_study
from sb3_fa.plots.offline import offline_report
from sb3_fa.plots.values import cost_to_go, policy_map, tilings, value_estimates

__all__ = [
    "cost_to_go",
    "human_normalized",
    "human_normalized_scores",
    "learning_curves",
    "offline_report",
    "parameter_study",
    "policy_map",
    "q_along_episode",
    "tilings",
    "value_estimates",
]
