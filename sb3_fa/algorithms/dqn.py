"""DQN (Mnih et al., 2015)."""

from sb3_fa.training.deep.base import ReplayAlgorithm


class DQN(ReplayAlgorithm):
    """SB3's DQN. The arguments are `ReplayAlgorithm`'s."""
