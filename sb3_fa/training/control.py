"""What on-line control shares: ε-greedy acting."""

from collections.abc import Collection
from typing import Any

from sb3_fa.errors import check_count, check_number
from sb3_fa.rules.actors import Actor, GreedyActor
from sb3_fa.training.base import ActionValues
from sb3_fa.training.building import Fading
from sb3_fa.training.online import OnlineAlgorithm
from sb3_fa.training.roles import Roles
from sb3_fa.training.schedules import falling
from sb3_fa.training.unused import Unused

# Control remembers less than prediction does, since its older visits followed another policy.
_MONTE_CARLO_MEMORY, _PAIRS_MEMORY = 0.1, 0.02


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

    def _new_actor(self, roles: Roles) -> Actor:
        return GreedyActor() if self._target is None else roles.follow(self._target)

    def _fading(self) -> Fading:
        """Control does well on a constant step, unless it is prediction, or is close to Monte Carlo."""
        if self.target_policy is not None:
            return super()._fading()
        # A tile of two among many dimensions is visited so often that a constant step never lets it settle.
        return Fading(_PAIRS_MEMORY * getattr(self.policy, "has_default_pairs", False), _MONTE_CARLO_MEMORY, True)

    def _exploration_at(self, timestep: int, share_done: float) -> tuple[float, bool]:
        first, last, steps = self.exploration_initial_eps, self.exploration_final_eps, self.exploration_steps
        done, length = (share_done, self.exploration_fraction) if steps is None else (timestep, steps)
        return falling(first, last, done, length), done >= length or first == last

    def dump_logs(self) -> None:
        if self._target is None:
            self.logger.record("rollout/exploration_rate", self.exploration_rate)
        super().dump_logs()
