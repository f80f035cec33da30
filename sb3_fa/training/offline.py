"""What the algorithms with a `fit` share: a behaviour policy, and reading data."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecTransposeImage

from sb3_fa.data import Transitions, as_transitions
from sb3_fa.data.filling import with_next_observations
from sb3_fa.data.sources import check_in_order
from sb3_fa.data.steps import Steps, read_steps, rows_per_block
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.policies.network import MlpPolicy
from sb3_fa.policies.normalizing import observation_normalizer
from sb3_fa.rules.actors import UNCOVERED, Actor, FixedActor, OffPolicyActor
from sb3_fa.training.online import OnlineAlgorithm
from sb3_fa.training.roles import Roles


class DataAlgorithm(OnlineAlgorithm):
    """Learns from an env, or from data. The other arguments are `ValueAlgorithm`'s.

    :param env: may be None if the data carry their spaces. The model is then built by its first `fit`.
    :param behavior_policy: the policy that acts, or that made the data, in any form that `target_policy` takes.
        A model acts as its `predict` does with `deterministic=False`.
    """

    fits = True
    #: `Transitions.names` of its first data.
    _names: Mapping[str, list] = {}
    _policy_arguments: ClassVar[tuple[str, ...]] = ("target_policy", "behavior_policy")

    def __init__(self, policy: Any, env: Any = None, *args: Any, behavior_policy: object = None, **kwargs: Any) -> None:
        self.behavior_policy = behavior_policy
        super().__init__(policy, env, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "policy":
            raise AttributeError("The model has no policy yet. Give it an env, or `fit` data that carry their spaces.")
        return super().__getattribute__(name)

    @property
    def _block_size(self) -> int:
        return rows_per_block(self.policy.layout)

    def _transitions(self, data: object) -> Transitions:
        return self._usable(self._whole_transitions(data))

    def _usable(self, data: Transitions) -> Transitions:
        """The steps that it can learn from."""
        return with_next_observations(data)

    def _whole_transitions(self, data: object) -> Transitions:
        """The data as this model must see them. It is built now if it had no env."""
        transitions = as_transitions(data)
        if not hasattr(self, "policy"):
            self._build_for(transitions.observation_space, transitions.action_space)
        self._check_arguments()
        self.check_names(transitions)
        self._names = self._names or transitions.names
        for name in self._policy_arguments if self.env is None and not isinstance(data, ReplayBuffer) else ():
            if isinstance(source := getattr(self, name), BaseAlgorithm) and observation_normalizer(source):
                raise ValueError(
                    f"`{name}` acts through `VecNormalize`, and the data may be raw or normalised. "
                    "Give the model an `env` that shows observations as the data do."
                )
        normalizer = self._vec_normalize_env
        if isinstance(data, ReplayBuffer) and normalizer is not None:
            # A replay buffer holds raw numbers, which SB3 normalises as it samples.
            fields: dict[str, Any] = {
                name: normalizer.normalize_obs(getattr(transitions, name))
                for name in ("observations", "next_observations")
            }
            return transitions.replaced(**fields, rewards=normalizer.normalize_reward(transitions.rewards))
        return transitions

    def check_names(self, data: Transitions) -> None:
        """Refuse a log that numbers its text otherwise than the first one did."""
        for column, names in data.names.items():
            if self._names.get(column, names) != names:
                raise ValueError(
                    f"The model knows `{column}` as {self._names[column]}, but these data as {names}. "
                    "Give `from_log` the model's order, as `categories` or `action_names`."
                )

    def _build_for(self, observation_space: spaces.Space | None, action_space: spaces.Space | None) -> None:
        if observation_space is None or action_space is None:
            raise ValueError("The data carry no spaces. Give the model an `env`, or give `Transitions` both spaces.")
        space: Any = observation_space
        kind: Any = self._get_policy_from_name(name) if isinstance(name := self.policy_class, str) else name
        if issubclass(kind, MlpPolicy) and is_image_space(space) and not is_image_space_channels_first(space):
            observation_space = VecTransposeImage.transpose_space(space)  # as SB3 does for an env
        self.observation_space, self.action_space, self.n_envs = observation_space, action_space, 1
        try:
            self._setup_model()
            self._refuse_unused_by_parts()
        except ValueError:
            vars(self).pop("policy", None)
            raise

    def _blocks(self, data: Transitions) -> Iterator[Steps]:
        """The data, checked, a block at a time."""
        return read_steps(data, self.policy.layout, self._choices, self._block_size)

    def _learn_ranges(self, observations: Iterable[np.ndarray], reset: bool = False) -> None:
        """Let the ranges follow blocks of flat observations."""
        if isinstance(self.policy, FeaturePolicy) and self.policy.see_data(observations, reset):
            self._run.follow_ranges()

    def _learn_ranges_from(self, data: Transitions, reset: bool = False) -> None:
        # The first data set is checked in full, so that one that is refused leaves no ranges behind.
        blocks = DataAlgorithm._blocks(self, data) if self.policy.ranges.is_warm else self._blocks(data)
        self._learn_ranges((rows for steps in blocks for rows in steps.states()), reset)


class PredictionAlgorithm(DataAlgorithm):
    """Estimates the state values of `target_policy`, which is uniformly random if None."""

    state_values = True
    acts_by_target = True
    n_steps = 1

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.behavior_policy is not None and not self._target.is_discrete:
            raise ValueError(f"`behavior_policy` needs Discrete actions for its ratios, not {self.action_space}.")

    def _new_actor(self, roles: Roles) -> Actor:
        if self.behavior_policy is None:
            return roles.follow(self._target)
        behavior, target = roles.follow(self._fixed_policy("behavior_policy")), roles.follow(self._target)
        assert isinstance(behavior, FixedActor) and isinstance(target, FixedActor)
        return OffPolicyActor(behavior, target)

    def _usable(self, data: Transitions) -> Transitions:
        if self._looks_ahead:
            check_in_order(data)
        return super()._usable(data)

    @property
    def _looks_ahead(self) -> bool:
        """Whether a step's target needs the steps after it."""
        settings = vars(self)
        return self.n_steps > 1 or settings.get("trace_decay", 0) > 0 or settings.get("objective") == "mc"

    def _blocks(self, data: Transitions) -> Iterator[Steps]:
        """Also makes sure that the data can tell the target policy's values, and gives their importance ratios."""
        first = 0
        for steps in super()._blocks(data):
            if self.behavior_policy is not None:
                steps = steps._replace(ratios=self._ratios(steps, first))
            elif self.target_policy is not None:
                for row in np.flatnonzero(~self._follows_target(steps))[:1]:
                    raise ValueError(
                        "State values from data are those of the policy that made the data, and `target_policy` "
                        f"would not surely take the action in row {first + row}. Use LSTDQ to evaluate it from these "
                        "data, or give the `behavior_policy` that made them. If it made them itself, leave it out."
                    )
            first += steps.size
            yield steps

    def _follows_target(self, steps: Steps) -> np.ndarray:
        if self._target.is_discrete:
            return _of_actions_taken(self._target.probabilities(steps.observations), steps) == 1
        # Two draws, so that a random policy shows itself. Logged actions may have been rounded to float32.
        draws = (self._target.actions(steps.observations, np.random.default_rng(seed)) for seed in range(2))
        matches = [np.isclose(draw.reshape(steps.size, -1), steps.actions, atol=1e-4).all(axis=1) for draw in draws]
        return matches[0] & matches[1]

    def _ratios(self, steps: Steps, first: int) -> np.ndarray:
        if self.env is not None and self.env.has_attr("action_masks"):
            raise ValueError("Ratios depend on the env's action masks, which data do not hold. Use `learn`.")
        target = self._target.probabilities(steps.observations)
        behavior = self._fixed_policy("behavior_policy").probabilities(steps.observations)
        likelihoods = _of_actions_taken(behavior, steps)
        for row in np.flatnonzero(likelihoods == 0)[:1]:
            raise ValueError(f"`behavior_policy` cannot have made the data: it never takes row {first + row}'s action.")
        for row in np.flatnonzero(((target > 0) & (behavior == 0)).any(axis=1))[:1]:
            raise ValueError(f"In row {first + row}, {UNCOVERED}")
        return _of_actions_taken(target, steps) / likelihoods


def _of_actions_taken(probabilities: np.ndarray, steps: Steps) -> np.ndarray:
    return np.take_along_axis(probabilities, steps.actions.astype(np.int64), axis=1)[:, 0]
