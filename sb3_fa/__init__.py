"""Reinforcement learning with function approximation, as a Stable-Baselines3 plugin."""

from sb3_fa import zoo
from sb3_fa.algorithms import MonteCarloControl, QLearning, Sarsa
from sb3_fa.envs import make_compiled_vec_env
from sb3_fa.errors import DivergenceError

__all__ = ["DivergenceError", "MonteCarloControl", "QLearning", "Sarsa", "make_compiled_vec_env", "zoo"]
