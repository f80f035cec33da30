"""Sarsa, Monte Carlo control and Q-learning."""

from collections.abc import Collection
from typing import Any

from sb3_fa.algorithms.base import ActionValues
from sb3_fa.algorithms.online import OnlineAlgorithm
from sb3_fa.algorithms.options import check_correction, check_lookahead, check_trace
from sb3_fa.algorithms.roles import Roles
from sb3_fa.algorithms.run import Method
from sb3_fa.algorithms.schedules import falling
from sb3_fa.algorithms.unused import Unused
from sb3_fa.errors import check_count, check_flag, check_number
from sb3_fa.rules.actors import GreedyActor
from sb3_fa.rules.learner import EXPECTED, MAXIMUM, SAMPLED
from sb3_fa.rules.updates import WHOLE_EPISODE

# Control remembers less than prediction does, since its older visits followed another policy.
_MONTE_CARLO_MEMORY, _PAIRS_MEMORY = 0.1, 0.02
_MOST_STEPS_UNFADED = 16


class ControlAlgorithm(ActionValues, OnlineAlgorithm):
    """Acts ε-greedily on the action values that it learns. The other arguments are `ValueAlgorithm`'s.

    :param exploration_initial_eps: ε at the start.
    :param exploration_final_eps: ε at the end of its linear fall, and from then on.
    :param exploration_fraction: the share of `total_timesteps` over which ε falls.
    :param exploration_steps: the timesteps over which ε falls, in place of the fraction.
    """

    def __init__(
        self,
        *args: Any,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.1,
        exploration_fraction: float = 0.1,
        exploration_steps: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.exploration_initial_eps = exploration_initial_eps
        self.exploration_final_eps = exploration_final_eps
        self.exploration_fraction = exploration_fraction
        self.exploration_steps = exploration_steps
        super().__init__(*args, **kwargs)

    @property
    def exploration_rate(self) -> float:
        """The current ε."""
        return self.policy.exploration_rate

    @exploration_rate.setter
    def exploration_rate(self, epsilon: float) -> None:
        self.policy.exploration_rate = check_number("exploration_rate", epsilon, 0, 1)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        for name in ("exploration_initial_eps", "exploration_final_eps", "exploration_fraction"):
            setattr(self, name, check_number(name, getattr(self, name), 0, 1))
        if self.exploration_steps is not None:
            self.exploration_steps = check_count("exploration_steps", self.exploration_steps, low=0)

    def _unused_options(self, given: Collection[str]) -> Unused:
        yield from super()._unused_options(given)
        if self.target_policy is not None:
            for name in ("initial_eps", "final_eps", "fraction", "steps"):
                if getattr(self, f"exploration_{name}"):
                    yield f"exploration_{name}", "beside a `target_policy`, which is followed as it is"

    def _new_actor(self, roles: Roles) -> Any:
        return GreedyActor() if self._target is None else roles.follow(self._target)

    def _fading_where_needed(self, method: Method) -> Method:
        """Control does well on a constant step, unless it is prediction, or is close to Monte Carlo."""
        if self.target_policy is not None:
            return self._fading(method)
        if method.n_steps > _MOST_STEPS_UNFADED:
            return self._fading(method, _MONTE_CARLO_MEMORY)
        # A tile of two among many dimensions is visited so often that a constant step never lets it settle.
        return self._fading(method, _PAIRS_MEMORY) if getattr(self.policy, "has_default_pairs", False) else method

    def _exploration_at(self, timestep: int, share_done: float) -> tuple[float, bool]:
        first, last, steps = self.exploration_initial_eps, self.exploration_final_eps, self.exploration_steps
        done, length = (share_done, self.exploration_fraction) if steps is None else (timestep, steps)
        return falling(first, last, done, length), done >= length or first == last

    def dump_logs(self) -> None:
        if self._target is None:
            self.logger.record("rollout/exploration_rate", self.exploration_rate)
        super().dump_logs()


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


class MonteCarloControl(ControlAlgorithm):
    """Every-visit gradient Monte Carlo. With a `target_policy`, it follows that and estimates its action values.

    The updates come when an episode ends. A truncated episode bootstraps from its last state.
    """

    def _method(self) -> Method:
        return self._fading_where_needed(Method(SAMPLED, self.gamma, WHOLE_EPISODE))


class QLearning(ControlAlgorithm):
    """Semi-gradient Q-learning. It takes no `target_policy`.

    :param trace_decay: λ of Watkins's Q(λ), which drops the trace at an exploring action.
    :param trace: as in `Sarsa`.
    :param correction: "tdc" or "tdrc": a gradient correction that keeps one-step linear learning stable off-policy.
    :param correction_learning_rate: α_h, the step size of the correction's own weights. By default, `learning_rate`.
    """

    def __init__(
        self,
        *args: Any,
        trace_decay: float = 0.0,
        trace: str | None = None,
        correction: str | None = None,
        correction_learning_rate: float | None = None,
        **kwargs: Any,
    ) -> None:
        self.trace_decay = trace_decay
        self.trace = trace
        self.correction = correction
        self.correction_learning_rate = correction_learning_rate
        super().__init__(*args, **kwargs)

    def _check_arguments(self) -> None:
        if self.target_policy is not None:
            raise ValueError("QLearning learns the optimal values, and takes no `target_policy`. Use Sarsa for that.")
        super()._check_arguments()
        check_trace(self)
        check_correction(self, ("tdc", "tdrc"))

    def _method(self) -> Method:
        trace = self.trace or self.policy.trace_kinds[0]
        corrections = self.correction, self.correction_learning_rate
        return self._fading_where_needed(Method(MAXIMUM, self.gamma, 1, self.trace_decay, trace, None, *corrections))
