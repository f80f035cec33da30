"""What every algorithm shares: building its policy, its own randomness, values, saving and loading."""

import ast
import copy
import os
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from numpy.typing import ArrayLike
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.vec_env import VecNormalize

from sb3_fa.data.transitions import Field
from sb3_fa.errors import argument_names, check_count, check_flag, check_names, check_number
from sb3_fa.export import Exports
from sb3_fa.features.actions import ANY_ACTIONS, Actions
from sb3_fa.files import Destination, atomic_write
from sb3_fa.pickles import BYTECODE, Missing
from sb3_fa.policies import POLICY_ALIASES, ValuePolicy
from sb3_fa.policies.base import Masks, masked
from sb3_fa.policies.devices import is_auto
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.policies.network import MlpPolicy, MultiInputPolicy
from sb3_fa.policies.normalizing import observation_normalizer
from sb3_fa.policies.target import UNKNOWN, FixedPolicy, fixed_policy
from sb3_fa.rng import rng_state
from sb3_fa.training.checkpoint import Checkpoint, append_state, open_checkpoint
from sb3_fa.training.games import game_as_before, game_as_saved, game_for
from sb3_fa.training.options import check_keywords
from sb3_fa.training.placement import place, read_on_cpu, take_choice
from sb3_fa.training.schedules import constant_of
from sb3_fa.training.unused import RefusesUnused
from sb3_fa.training.wrapping import normalized_keys, vec_env_for


class ValueAlgorithm(BaseAlgorithm, RefusesUnused, Exports):
    """The arguments that every algorithm takes.

    :param policy: a policy's name, such as "TilePolicy", or its class.
    :param env: a Gymnasium id, an env or a VecEnv. An id runs compiled where that is possible.
    :param learning_rate: a number, or a function of the progress remaining (1 to 0). The default suits the policy.
    :param gamma: the discount.
    :param action_bins: for action values on a `Box`: how many evenly spaced values each dimension takes, ends
        included. One number, or one per dimension.
    :param target_policy: the policy to evaluate: an SB3 model or policy, a function from one observation to an
        action, a vector of action probabilities, or a table of them with a row per discrete state.
    :param target_deterministic: whether a model given as `target_policy` acts greedily.
    :param policy_kwargs: the policy's own arguments.
    :param stats_window_size: how many episodes the logged means cover.
    :param tensorboard_log: where to write TensorBoard logs.
    :param verbose: 1 prints the logs.
    :param seed: seeds the env and this model's own generators. Global generators are left alone.
    :param device: where a network runs. "auto" leaves a small MLP on the CPU. Linear policies always run there.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {**POLICY_ALIASES}
    #: Whether the model estimates state values, and not action values.
    state_values: ClassVar[bool] = False
    #: Whether it stands for its target policy when it acts, with None for a uniformly random one.
    acts_by_target: ClassVar[bool] = False
    #: Whether it can get its spaces from the data given to `fit`.
    fits: ClassVar[bool] = False
    #: The arguments that hold a policy.
    _policy_arguments: ClassVar[tuple[str, ...]] = ("target_policy",)
    #: The `learning_rate` that was taken because none was given.
    _default_rate: float | None = None
    policy: ValuePolicy
    _fixed_policies: dict[str, tuple[object, FixedPolicy]]
    #: The `VecNormalize` in the checkpoint that the model came from, until it learns on an env again.
    _saved_normalizer: VecNormalize | None = None

    def __init__(
        self,
        policy: str | type[ValuePolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | None = None,
        *,
        gamma: float = 0.99,
        action_bins: ArrayLike | None = None,
        target_policy: object = None,
        target_deterministic: bool = True,
        policy_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **unknown: object,
    ) -> None:
        check_keywords(type(self), policy, unknown)
        env = game_for(policy, policy_kwargs, env)
        super().__init__(
            policy,
            None if env is None else self._wrap_env(env, verbose),
            learning_rate,  # type: ignore[arg-type]
            policy_kwargs=_plain(policy_kwargs),
            stats_window_size=check_count("stats_window_size", stats_window_size),
            tensorboard_log=tensorboard_log and os.fspath(tensorboard_log),
            verbose=verbose,
            device=device,
            support_multi_env=True,
            seed=seed,
            supported_action_spaces=ANY_ACTIONS,
        )
        self.gamma, self._chooses_device = gamma, is_auto(device)
        self.action_bins, self.target_policy = _plain(action_bins), target_policy
        self.target_deterministic = target_deterministic
        if _init_setup_model and env is not None:
            self._setup_model()
            self._refuse_unused_by_parts()
        elif _init_setup_model and not self.fits:
            raise ValueError("`env` is needed, for its observation and action spaces.")
        self._refuse_unused(learning_rate=learning_rate)

    @classmethod
    def argument_names(cls) -> set[str]:
        """The keywords of the constructor."""
        return argument_names(cls) - {"_init_setup_model"}

    _wrap_env = staticmethod(vec_env_for)

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        super().set_env(game_as_before(env, self.observation_space, self.n_envs), force_reset)

    def _get_policy_from_name(self, policy_name: str) -> type[BasePolicy]:
        check_names("policy", [policy_name], self.policy_aliases)
        return self.policy_aliases[policy_name]

    def _setup_model(self) -> None:
        if isinstance(self.policy_class, str):
            self.policy_class = self._get_policy_from_name(self.policy_class)
        if not issubclass(self.policy_class, ValuePolicy):
            raise ValueError(f"The policy must be one of sb3_fa's, such as 'MlpPolicy', not {self.policy_class}.")
        self.seed = None if self.seed is None else check_count("seed", self.seed, low=0)
        self._build_policy()
        self.set_random_seed(self.seed)
        if self.learning_rate is None:
            self.learning_rate = self._default_rate = self.policy.default_learning_rate
        self._check_arguments()
        self._setup_lr_schedule()

    def _build_policy(self) -> None:
        given = {"observation_space", "action_space", "lr_schedule", "state_values"}
        check_names("key in `policy_kwargs`:", self.policy_kwargs, argument_names(self.policy_class) - given)
        self._rng = rng_state(None)
        kwargs = {**self._policy_defaults(), **self._with_bins(self.policy_kwargs)}
        kwargs |= {"state_values": True} if self.state_values else {}
        draws = not issubclass(self.policy_class, FeaturePolicy)
        with th.random.fork_rng(devices=[], enabled=draws):
            if draws:
                th.default_generator.manual_seed(int(np.random.SeedSequence(self.seed).generate_state(1)[0]))
            policy: Any = self.policy_class(self.observation_space, self.action_space, **kwargs)
        self.policy = policy
        place(self, take_choice(self))
        # A loaded model already knows which parts of its observations were normalised.
        if not hasattr(self, "_normalized_keys"):
            self._normalized_keys: list[Hashable] = []
            self._match_normalization()

    def _with_bins(self, policy_kwargs: dict[str, Any]) -> dict[str, Any]:
        return policy_kwargs if self.action_bins is None else policy_kwargs | {"action_bins": self.action_bins}

    def _policy_defaults(self) -> Mapping[str, object]:
        """The policy's arguments that suit this algorithm better than the policy's own defaults."""
        return {}

    def _match_normalization(self) -> None:
        """Scale the features to what the env shows. `VecNormalize` rescales observations, but not their space."""
        keys = normalized_keys(self._vec_normalize_env)
        if keys != self._normalized_keys and isinstance(self.policy, FeaturePolicy):
            if self.num_timesteps:
                now, before = ("with", "without") if keys else ("without", "with")
                raise ValueError(
                    f"The env comes {now} `VecNormalize`, but the model's features were scaled {before} it. "
                    "Wrap the env as it was, or start a new model."
                )
            self.policy.forget_bounds(keys)
        self._normalized_keys, self._fixed_policies, self._saved_normalizer = keys, {}, None

    def _check_arguments(self) -> None:
        """Check and tidy the settings. This runs after loading and before learning too, since they can be changed."""
        self.gamma = check_number("gamma", self.gamma, 0, 1)
        if (rate := constant_of(self.learning_rate)) is not None:
            self.learning_rate = check_number("learning_rate", rate, 0)
        self.target_deterministic = check_flag("target_deterministic", self.target_deterministic)
        self._fixed_policies = {}
        for name in self._policy_arguments:
            self._fixed_policy(name)

    def _fixed_policy(self, name: str) -> FixedPolicy:
        """The policy that an argument describes now. Only the target may be greedy, and None is uniform."""
        source = getattr(self, name)
        if name not in self._fixed_policies or self._fixed_policies[name][0] is not source:
            deterministic = self.target_deterministic and name == "target_policy"
            shown_by = (observation_normalizer(self) or UNKNOWN) if self._normalized_keys else None
            choices = self.policy.actions if name == "target_policy" else self._choices
            policy = fixed_policy(name, source, deterministic, self.policy.layout, choices, shown_by)
            self._fixed_policies[name] = source, policy
        return self._fixed_policies[name][1]

    @property
    def _choices(self) -> Actions:
        """How the actions are counted. State values take that from their target."""
        return self._fixed_policy("target_policy").choices

    @property
    def _target(self) -> Any:
        """The policy whose values are estimated, or None for control."""
        return self._fixed_policy("target_policy") if self.acts_by_target or self.target_policy is not None else None

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed this model's generators and its env, and no global generator."""
        if seed is None:
            return
        learning, predicting = np.random.SeedSequence(seed).spawn(2)
        self._rng[:] = rng_state(learning)
        self.policy.rng = np.random.default_rng(predicting)
        if self.env is not None:
            # Env i gets this plus i, so that runs with adjacent seeds share no env.
            self.env.seed(int(seed) * self.env.num_envs)

    def predict(
        self,
        observation: Field,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: Masks = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """An action for one observation or a batch.

        Control gives the first best action if `deterministic`, else an ε-greedy one. An evaluator gives its target
        policy's action.

        :param action_masks: True for each action that may be chosen.
        """
        if not self.acts_by_target:
            return self.policy.predict(observation, state, episode_start, deterministic, action_masks)
        rows, is_batch = self.policy.layout.flatten(observation)
        self.policy.layout.check(rows)
        actions = self._target.actions(rows, self.policy.rng, action_masks)
        return (actions if is_batch else actions[0]), state

    @property
    def q_net(self) -> th.nn.Module:
        """From a batch of observations as tensors to their values, with a column per action or one for the state."""
        return self.policy.as_q_net()

    def value(self, observation: Field, action_masks: Masks = None) -> Any:
        """v̂; or Σ π(a|s) q̂(s, a) under the target policy, and max q̂ without one. A float, or (batch,).

        :param action_masks: True for each action that counts.
        """
        rows, is_batch = self.policy.layout.flatten(observation)
        q, action_masks = self.policy.evaluate(rows), self.policy.actions.masks(action_masks)
        if self.state_values or self._target is None:
            values = masked(q, None if self.state_values else action_masks).max(axis=1)
        else:
            values = (self._target.probabilities(rows, action_masks) * q).sum(axis=1)
        return values if is_batch else values[0]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", *(["policy.optimizer"] if hasattr(self.policy, "optimizer") else [])], []

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "lr_schedule", "_rng", "_fixed_policies", "_saved_normalizer"]

    def _get_state(self) -> dict[str, np.ndarray]:
        """What learning needs, beyond the policy and the settings, to go on exactly."""
        return {"rng": self._rng}

    def _set_state(self, state: dict[str, np.ndarray]) -> None:
        self._rng[:] = state["rng"]

    def save(
        self, path: Destination, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """Save the model as SB3 does, with a format version. The old file survives a failure."""
        plain = copy.copy(self)
        if self.policy_aliases.get(self.policy_class.__name__) is self.policy_class:
            vars(plain)["policy_class"] = self.policy_class.__name__
        plain.policy_kwargs = self._with_bins(self.policy_kwargs)
        if self.policy_class in (MlpPolicy, MultiInputPolicy):  # whose default depends on the algorithm
            plain.policy_kwargs = plain.policy_kwargs | {"streaming": self.policy.is_streaming}
        for name in self._policy_arguments:
            setattr(plain, name, self._fixed_policy(name).portable())
        bases = [base.__name__ for base in type(self).__mro__ if issubclass(base, ValueAlgorithm)]
        with atomic_write(path, default_suffix=".zip") as file:
            BaseAlgorithm.save(plain, file, exclude, include)
            append_state(file, bases, self._get_state(), observation_normalizer(self))

    @classmethod
    def load(
        cls,
        path: Any,
        env: GymEnv | str | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Load a model as SB3 does. `kwargs` replace saved settings; a `seed` starts the generators afresh.

        Like any pickle, the file must come from a source that you trust.
        """
        check_names("argument", kwargs, cls.argument_names() - {"policy"})
        if "policy_kwargs" in kwargs:
            kwargs["policy_kwargs"] = _plain(kwargs["policy_kwargs"])
        algorithm = next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("sb3_fa."))
        with open_checkpoint(path, algorithm, takes_stock=False) as checkpoint:
            objects, env = checkpoint.objects_for_load(custom_objects, kwargs), game_as_saved(env, checkpoint)
            if cls.acts_by_target and "target_policy" not in objects:
                left_out = Missing(("target_policy",), "`save` was told to exclude it")
                kwargs.setdefault("target_policy", (custom_objects or {}).get("target_policy", left_out))
            kwargs["_saved_normalizer"] = checkpoint.normalizer()
            device, kwargs = read_on_cpu(device, kwargs)
            model = super().load(checkpoint.file, env, device, objects, print_system_info, force_reset, **kwargs)
            is_replaced = "target_policy" in {**(custom_objects or {}), **kwargs}
            model._set_state(model._migrated(checkpoint, is_replaced))
        if kwargs.get("learning_rate") is not None:
            model._default_rate = None
        model.set_random_seed(kwargs.get("seed"))
        model._refuse_unused_on_load(kwargs)
        return model

    def _migrated(self, checkpoint: Checkpoint, is_target_replaced: bool) -> dict[str, np.ndarray]:
        """The saved state. Sums note their target's fingerprint, which holds for one Python and one format only."""
        state = checkpoint.state
        if "sums/settings" not in state:
            return state
        settings = ast.literal_eval(state["sums/settings"].item())
        is_comparable = checkpoint.header.get("code") == BYTECODE and Missing.__name__ not in settings[-1]
        if is_comparable or (is_target_replaced and not checkpoint.lacks("target_policy")):
            return state
        return {**state, "sums/settings": np.array(repr([*settings[:-1], self._target.fingerprint()]))}


class ActionValues:
    """For the algorithms that estimate action values."""

    policy: Any

    def q_values(self, observation: Field) -> np.ndarray:
        """The action values: (n_actions,) for one observation, or (batch, n_actions)."""
        return self.policy.q_values(observation)


def _plain(value: Any) -> Any:
    """A copy with lists for tuples and arrays, as JSON would give it back."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [_plain(item) for item in value] if type(value) in (list, tuple, range) else value
