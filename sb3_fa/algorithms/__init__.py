"""The public classes."""

from sb3_fa.algorithms.control import MonteCarloControl, QLearning, Sarsa

__all__ = ["MonteCarloControl", "QLearning", "Sarsa"]
