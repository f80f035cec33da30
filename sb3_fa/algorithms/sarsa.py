"""Sarsa (Sutton & Barto, chapters 10 and 12)."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sb3_fa.errors import check_flag, check_number
from sb3_fa.rules.actors import Actor, Situation
from sb3_fa.rules.targets import Target, jit_target
from sb3_fa.rules.updates import Rule
from sb3_fa.training.building import Rules, average_reward
from sb3_fa.training.control import ControlAlgorithm
from sb3_fa.training.options import check_lookahead, check_trace
from sb3_fa.training.setup import Setup
from sb3_fa.training.unused import Unused


@jit_target
class NextAction(NamedTuple):
    acts_first: bool = True

    def bootstrap(self, situation: Situation, action: int) -> float:
        return situation.q[action]  # q̂(s′, a′)


@jit_target
class Expected(NamedTuple):
    actor: Actor
    acts_first: bool = False

    def bootstrap(self, situation: Situation, action: int) -> float:
        return self.actor.expect(situation)  # Σ π(a|s′) q̂(s′, a)


class Sarsa(ControlAlgorithm):
    """On-policy TD control. With a `target_policy`, it follows that policy and estimates its action values.

        δ = r + γ q̂(s′, a′) − q̂(s, a);  z = γλz + ∇q̂(s, a);  w += α δ z

    :param n_steps: how many rewards come before the bootstrap.
    :param trace_decay: λ.
    :param trace: "dutch" (true online; the default), "replacing" or "accumulating" (the only one for networks).
    :param expected: bootstrap from the mean action value under the policy, and not from the next action.
    :param average_reward_rate: β, the step size of the average reward. It selects differential Sarsa, which has
        no discount, and so takes no `gamma` but 1.
    """

    _streams = True

    def __init__(
        self,
        *args: Any,
        n_steps: int = 1,
        trace_decay: float = 0.0,
        trace: str | None = None,
        expected: bool = False,
        average_reward_rate: float | None = None,
        **kwargs: Any,
    ) -> None:
        self.n_steps = n_steps
        self.trace_decay = trace_decay
        self.trace = trace
        self.expected = expected
        self.average_reward_rate = average_reward_rate
        super().__init__(*args, **kwargs)

    def new_target(self, setup: Setup) -> Target:
        return Expected(setup.actor) if self.expected else NextAction()

    def _new_rule(self, rules: Rules) -> Rule:
        if self.average_reward_rate is not None:
            return rules.differential(self.n_steps, self.average_reward_rate)
        return rules.looking_ahead(self.gamma, self.n_steps, self.trace_decay, self.trace)

    @property
    def average_reward(self) -> float:
        """R̄, the estimated reward per step of differential Sarsa."""
        return float(average_reward(self._run.store)[0])

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_lookahead(self)
        self.expected = check_flag("expected", self.expected)
        check_trace(self)
        if self.average_reward_rate is not None:
            self.average_reward_rate = check_number("average_reward_rate", self.average_reward_rate, 0, 1)
            if self.trace_decay:
                raise ValueError("`average_reward_rate` does not combine with `trace_decay`. Use `n_steps`.")

    def _unused_options(self, given: Collection[str]) -> Unused:
        yield from super()._unused_options(given)
        if self.average_reward_rate is not None and self.gamma != 1:
            yield "gamma", "beside `average_reward_rate`, which has no discount"

    def dump_logs(self) -> None:
        if self.average_reward_rate is not None:
            self.logger.record("train/average_reward", self.average_reward)
        super().dump_logs()
