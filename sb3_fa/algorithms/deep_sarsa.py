"""Deep Sarsa (Zhao et al., 2016)."""

from typing import NamedTuple

from sb3_fa.algorithms.dqn import DQN
from sb3_fa.rules.actors import Situation, mean_value
from sb3_fa.rules.targets import Target, WholeTarget, checked_target, jit_target
from sb3_fa.training.setup import Setup


@jit_target
class StoredAction(NamedTuple):
    greedy: WholeTarget
    acts_first: bool = True

    def bootstrap(self, situation: Situation, action: int) -> float:
        if action >= 0:
            return situation.q[action]  # q̂(s′, a′; w⁻)
        best, epsilon = self.greedy.bootstrap(situation, action), situation.epsilon
        return (1 - epsilon) * best + epsilon * mean_value(situation.q, situation.allowed)

    def reads_online_values(self) -> bool:
        return self.greedy.reads_online_values()


class DeepSarsa(DQN):
    """DQN with the stored next action in place of the best one. It takes the same arguments.

        δ = r + γ q̂(s′, a′; w⁻) − q̂(s, a; w)

    Where no action followed, as after a truncation, the target is the mean over an ε-greedy choice.
    """

    needs_next_actions = True

    def new_target(self, setup: Setup) -> Target:
        return StoredAction(checked_target(super().new_target(setup)))
