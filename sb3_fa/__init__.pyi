from . import algorithms, analysis, callbacks, data, envs, errors, features, plots, policies, replay, studies, zoo
from .algorithms import (
    DQN,
    FQE,
    LSPI,
    LSTD,
    LSTDQ,
    DeepSarsa,
    FittedQIteration,
    MonteCarloControl,
    MonteCarloPrediction,
    QLearning,
    Sarsa,
    TDPrediction,
)
from .analysis import evaluate_atari, evaluate_offline
from .data import Transitions
from .envs import make_atari_linear_env, make_atari_vec_env, make_compiled_vec_env
from .errors import DivergenceError, RefusedFit
from .policies.deep import CentredCnn, Cnn2013, RMSprop2015
from .replay import FrameReplayBuffer
from .studies import run_many
from .training.loading import load_agent
from .training.masks import ReportFinalMask
from .training.rollout import collect

__version__: str
__all__ = [
    "DQN",
    "FQE",
    "LSPI",
    "LSTD",
    "LSTDQ",
    "CentredCnn",
    "Cnn2013",
    "DeepSarsa",
    "DivergenceError",
    "FittedQIteration",
    "FrameReplayBuffer",
    "MonteCarloControl",
    "MonteCarloPrediction",
    "QLearning",
    "RMSprop2015",
    "RefusedFit",
    "ReportFinalMask",
    "Sarsa",
    "TDPrediction",
    "Transitions",
    "algorithms",
    "analysis",
    "callbacks",
    "collect",
    "data",
    "envs",
    "errors",
    "evaluate_atari",
    "evaluate_offline",
    "features",
    "load_agent",
    "make_atari_linear_env",
    "make_atari_vec_env",
    "make_compiled_vec_env",
    "plots",
    "policies",
    "replay",
    "run_many",
    "studies",
    "zoo",
]
