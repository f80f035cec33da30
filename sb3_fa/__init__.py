"""Reinforcement learning with function approximation, as a Stable-Baselines3 plugin."""

from sb3_fa import analysis, callbacks, zoo
from sb3_fa.algorithms import (
    LSPI,
    LSTD,
    LSTDQ,
    MonteCarloControl,
    MonteCarloPrediction,
    QLearning,
    ReportFinalMask,
    Sarsa,
    TDPrediction,
    collect,
    load_agent,
)
from sb3_fa.data import Transitions
from sb3_fa.envs import make_compiled_vec_env
from sb3_fa.errors import DivergenceError

__all__ = [
    "LSPI",
    "LSTD",
    "LSTDQ",
    "DivergenceError",
    "MonteCarloControl",
    "MonteCarloPrediction",
    "QLearning",
    "ReportFinalMask",
    "Sarsa",
    "TDPrediction",
    "Transitions",
    "analysis",
    "callbacks",
    "collect",
    "load_agent",
    "make_compiled_vec_env",
    "zoo",
]
