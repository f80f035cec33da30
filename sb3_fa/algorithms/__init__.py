"""One algorithm a file."""

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_fa.algorithms.deep_sarsa import DeepSarsa
from sb3_fa.algorithms.dqn import DQN
from sb3_fa.algorithms.fitted_q_iteration import FittedQIteration as FittedQIteration
from sb3_fa.algorithms.fqe import FQE as FQE
from sb3_fa.algorithms.lspi import LSPI
from sb3_fa.algorithms.lstd import LSTD
from sb3_fa.algorithms.lstdq import LSTDQ as LSTDQ
from sb3_fa.algorithms.mc_control import MonteCarloControl
from sb3_fa.algorithms.mc_prediction import MonteCarloPrediction
from sb3_fa.algorithms.q_learning import QLearning
from sb3_fa.algorithms.sarsa import Sarsa
from sb3_fa.algorithms.td_prediction import TDPrediction

#: By their names in the Zoo.
ALGORITHMS: dict[str, type[BaseAlgorithm]] = {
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
