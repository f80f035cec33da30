"""DQN (Mnih et al., 2015), and its double form (van Hasselt et al., 2016)."""

from typing import NamedTuple

from sb3_fa.algorithms.q_learning import Maximum
from sb3_fa.rules.actors import Situation, act_greedily
from sb3_fa.rules.targets import Target, jit_target
from sb3_fa.training.deep.base import ReplayAlgorithm
from sb3_fa.training.setup import Setup


@jit_target
class Double(NamedTuple):
    acts_first: bool = False

    def bootstrap(self, situation: Situation, action: int) -> float:
        return situation.q[
            act_greedily(situation.online_q, situation.allowed, 0.0, 0.0)
        ]  # q̂(s′, argmax q̂(s′, ·; w); w⁻)

    def reads_online_values(self) -> bool:
        return True


class DQN(ReplayAlgorithm):
    """Q-learning on replayed mini-batches, with a frozen copy w⁻ of the weights. It is SB3's DQN, with more options.

        δ = r + γ max q̂(s′, ·; w⁻) − q̂(s, a; w);  minimise the mean loss of δ

    The arguments are `ReplayAlgorithm`'s.
    """

    def new_target(self, setup: Setup) -> Target:
        return Double() if self.double else Maximum()
