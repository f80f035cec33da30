"""What fitted Q evaluation and iteration share: each `fit` starts afresh, from one data set."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any, Self

import numpy as np

from sb3_fa.data import Transitions
from sb3_fa.errors import check_count
from sb3_fa.offline.fitting import NETWORK, NETWORK_RATE, default_updates
from sb3_fa.offline.log import Log
from sb3_fa.policies import MlpPolicy
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.policies.network import suits_streaming
from sb3_fa.policies.scaling import units_of
from sb3_fa.rng import derived_generator
from sb3_fa.rules.actors import Actor
from sb3_fa.training.base import ActionValues
from sb3_fa.training.offline import DataAlgorithm
from sb3_fa.training.options import check_takes_batches
from sb3_fa.training.roles import Roles
from sb3_fa.training.rollout import collect
from sb3_fa.training.schedules import constant_of
from sb3_fa.training.unused import Unused

#: The first step of linear features, in their usual ones.
_LINEAR_RATES = 5


class FittedAlgorithm(ActionValues, DataAlgorithm):
    """The `learning_rate` is the first one, and falls to 0 over a fit. The other arguments are `DataAlgorithm`'s."""

    def _network_defaults(self) -> dict[str, object]:
        if not issubclass(self.policy_class, MlpPolicy):
            return {}
        given = self.policy_kwargs.keys() - {"optimizer_class", "optimizer_kwargs"}
        is_plain = suits_streaming(self.policy_class, given, self.observation_space)
        return NETWORK if is_plain else {"optimizer_class": NETWORK["optimizer_class"]}

    def _build_policy(self) -> None:
        # Saved with the rest, so that `load_agent` builds the same.
        self.policy_kwargs = {**self._network_defaults(), **self.policy_kwargs}
        super()._build_policy()
        if isinstance(learner := self._learner, FeaturePolicy):
            self.policy.default_learning_rate = _LINEAR_RATES * learner.default_learning_rate
        else:
            self.policy.default_learning_rate = NETWORK_RATE / (1 if units_of(learner).is_on else 10)

    @property
    def _learner(self) -> Any:
        """The policy that holds the values."""
        return self.policy

    @property
    def _step_size(self) -> float:
        return float(self.lr_schedule(1.0))

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_takes_batches(self.policy, type(self).__name__)
        if constant_of(self.learning_rate) is None:
            raise ValueError(f"The `learning_rate` of {type(self).__name__} is a number, from which it falls to 0.")

    def _unused_options(self, given: Collection[str]) -> Unused:
        yield from super()._unused_options(given)
        if self.env is None and self.behavior_policy is not None:
            yield "behavior_policy", "with no env to gather data on"

    def _new_actor(self, roles: Roles) -> Actor:
        return roles.follow(self._fixed_policy("behavior_policy"))

    def learn(self, total_timesteps: int, callback: Any = None, *_args: Any, **_kwargs: Any) -> Self:
        """Gather so many steps by `behavior_policy`, which is uniformly random if None, and `fit` them."""
        if self.env is None or callback is not None:
            raise ValueError(f"`learn` of {type(self).__name__} needs an env, and takes no callback. Use `fit`.")
        behavior, seed = self._fixed_policy("behavior_policy"), int(derived_generator(self._rng).integers(2**31))
        data = collect(behavior, self.env, check_count("total_timesteps", total_timesteps), seed, deterministic=False)
        self.num_timesteps = len(data)
        return self.fit(data)

    def fit(self, data: object, n_updates: int | None = None) -> Self:
        """Learn from these data alone, and return the model. After an error, it is as it was.

        :param data: `Transitions` or their file, an SB3 replay buffer, a Minari data set or a data frame.
        :param n_updates: of 64 rows each for a network, or of one for linear features. By default, as suits the data.
        """
        transitions: Transitions = self._whole_transitions(data)
        self._setup_lr_schedule()
        log = Log(transitions, self.policy.layout, self.policy.actions)
        n_updates = (
            default_updates(self._learner, len(log)) if n_updates is None else check_count("n_updates", n_updates)
        )
        self.policy.load_state_dict(self._fitted(log, n_updates, derived_generator(self._rng)))
        return self

    @abstractmethod
    def _fitted(self, log: Log, n_updates: int, rng: np.random.Generator) -> dict[str, Any]:
        """The policy's new `state_dict`."""
