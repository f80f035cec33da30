"""Sarsa (Sutton & Barto, chapters 10 and 12)."""

from collections.abc import Collection
from typing import Any

from sb3_fa.errors import check_flag, check_number
from sb3_fa.rules.learner import EXPECTED, SAMPLED
from sb3_fa.training.control import ControlAlgorithm
from sb3_fa.training.options import check_lookahead, check_trace
from sb3_fa.training.run import Method
from sb3_fa.training.unused import Unused


class Sarsa(ControlAlgorithm):
    """On-policy TD control. With a `target_policy`, it follows that policy and estimates its action values.

    :param n_steps: how many rewards come before the bootstrap.
    :param trace_decay: λ.
    :param trace: "dutch" (true online; the default), "replacing" or "accumulating" (the only one for networks).
    :param expected: bootstrap from the mean action value under the policy, and not from the next action.
    :param average_reward_rate: β, the step size of the average reward. It selects differential Sarsa, which has
        no discount, and so takes no `gamma` but 1.
    """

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

    @property
    def average_reward(self) -> float:
        """R̄, the estimated reward per step of differential Sarsa."""
        return float(self._run.average_reward[0])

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

    def _method(self) -> Method:
        bootstrap = EXPECTED if self.expected else SAMPLED
        if self.average_reward_rate is not None:
            return Method(bootstrap, 1.0, self.n_steps, average_reward_rate=self.average_reward_rate)
        trace = self.trace or self.policy.trace_kinds[0]
        return self._fading_where_needed(Method(bootstrap, self.gamma, self.n_steps, self.trace_decay, trace))

    def dump_logs(self) -> None:
        if self.average_reward_rate is not None:
            self.logger.record("train/average_reward", self.average_reward)
        super().dump_logs()
