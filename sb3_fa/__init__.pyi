from . import analysis, callbacks, envs, plots, policies, zoo
from .algorithms import (
    DQN,
    LSPI,
    LSTD,
    LSTDQ,
    DeepSarsa,
    MonteCarloControl,
    MonteCarloPrediction,
    QLearning,
    ReportFinalMask,
    Sarsa,
    TDPrediction,
    collect,
    load_agent,
)
from .analysis import evaluate_atari
from .data import Transitions
from .envs import make_atari_linear_env, make_atari_vec_env, make_compiled_vec_env
from .errors import DivergenceError
from .policies.deep import CentredCnn, Cnn2013, RMSprop2015
from .replay import FrameReplayBuffer
from .studies import run_many

__all__ = [
    "DQN",
    "LSPI",
    "LSTD",
    "LSTDQ",
    "CentredCnn",
    "Cnn2013",
    "DeepSarsa",
    "DivergenceError",
    "FrameReplayBuffer",
    "MonteCarloControl",
    "MonteCarloPrediction",
    "QLearning",
    "RMSprop2015",
    "ReportFinalMask",
    "Sarsa",
    "TDPrediction",
    "Transitions",
    "analysis",
    "callbacks",
    "collect",
    "envs",
    "evaluate_atari",
    "load_agent",
    "make_atari_linear_env",
    "make_atari_vec_env",
    "make_compiled_vec_env",
    "plots",
    "policies",
    "run_many",
    "zoo",
]
