"""DQN and Deep Sarsa. SB3's class is extended one job at a time: its policy, its replay, acting, and learning."""

from sb3_fa.algorithms.deep.dqn import DQN, DeepSarsa

__all__ = ["DQN", "DeepSarsa"]
