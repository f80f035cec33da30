"""The public classes."""

from typing import Any

from sb3_fa.algorithms.collect import collect
from sb3_fa.algorithms.control import MonteCarloControl, QLearning, Sarsa
from sb3_fa.algorithms.deep import DQN, DeepSarsa
from sb3_fa.algorithms.least_squares import LSPI, LSTD, LSTDQ
from sb3_fa.algorithms.loading import load_agent
from sb3_fa.algorithms.masks import ReportFinalMask
from sb3_fa.algorithms.prediction import MonteCarloPrediction, TDPrediction

__all__ = [
    "DQN",
    "LSPI",
    "LSTD",
    "LSTDQ",
    "DeepSarsa",
    "MonteCarloControl",
    "MonteCarloPrediction",
    "QLearning",
    "ReportFinalMask",
    "Sarsa",
    "TDPrediction",
    "collect",
    "load_agent",
]

#: By their names in the Zoo.
ALGORITHMS: dict[str, Any] = {
    "sarsa": Sarsa,
    "mc_control": MonteCarloControl,
    "q_learning": QLearning,
    "td_prediction": TDPrediction,
    "mc_prediction": MonteCarloPrediction,
    "lstd": LSTD,
    "lspi": LSPI,
    "fa_dqn": DQN,
    "deep_sarsa": DeepSarsa,
}
