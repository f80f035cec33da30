"""Deep Sarsa (Zhao et al., 2016)."""

from sb3_fa.algorithms.dqn import DQN


class DeepSarsa(DQN):
    """DQN with the stored next action in place of the best one (Zhao et al., 2016). It takes the same arguments.

    Where no action followed, as after a truncation, the target is the mean over an ε-greedy choice.
    """

    needs_next_actions = True
