"""Building DQN's policy and its target, and asking them for values and actions."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.dqn.dqn import DQN as StockDQN
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork

from sb3_fa.backends import TorchValues
from sb3_fa.data.transitions import Field, map_parts, parts_of, space_parts
from sb3_fa.errors import check_names
from sb3_fa.features.actions import Actions, ActionSpaceError
from sb3_fa.features.layout import Layout
from sb3_fa.policies import POLICY_ALIASES, ValuePolicy
from sb3_fa.policies.base import Masks, choose_actions, masked
from sb3_fa.policies.compiled import ROWS_PER_PASS, Evaluator, is_plain
from sb3_fa.policies.deep import Cnn2013Policy, DuelingHead, dueling_policy
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.policies.scaling import scaling_modules
from sb3_fa.policies.tensors import QNet
from sb3_fa.policies.watch import Watch
from sb3_fa.training.deep.pair import Pair
from sb3_fa.training.options import check_takes_batches

_IMAGES_PER_PASS = 64
#: What may be added to the arguments of one of our networks.
_AS_IN_SB3: dict[str, object] = {"optimizer_class": th.optim.Adam}
#: With one of these in `policy_kwargs`, our network takes the place of SB3's.
OUR_OPTIONS = {"layer_norm", "scaled"}
_DUELING: dict[str, object] = {"dueling": True}


class Networks(StockDQN):
    """With one of this package's policies, `q_net` stands for the policy itself, and `q_net_target` for a copy."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        **POLICY_ALIASES,
        **StockDQN.policy_aliases,
        "Cnn2013Policy": Cnn2013Policy,
    }
    policy: Any
    dueling: bool
    _predicting_rng: np.random.Generator
    _layout: Layout
    _actions: Actions
    _cached_pair: Pair | None = None
    #: How one of SB3's networks is evaluated: the network, its watch, and a function of a batch.
    _reader: tuple[object, Watch, Callable[[Any], np.ndarray]] | None = None

    def _get_policy_from_name(self, policy_name: str) -> type[BasePolicy]:
        check_names("policy", [policy_name], self.policy_aliases)
        return self.policy_aliases[policy_name]

    def _choose_policy_class(self) -> None:
        check_takes_batches(self.policy_class, type(self).__name__)
        if not self.dueling and (issubclass(self.policy_class, DuelingHead) or self.policy_kwargs.get("dueling")):
            raise ValueError(f"This policy has a dueling head. Give `dueling=True` to {type(self).__name__} itself.")
        stock_names = {cls: name for name, cls in StockDQN.policy_aliases.items()}
        needs_ours = not (
            _suit_sb3(self.observation_space, self.action_space) and OUR_OPTIONS.isdisjoint(self.policy_kwargs)
        )
        if self.policy_kwargs.get("streaming"):
            raise ValueError("`streaming` does not combine with replay. Give `layer_norm` and `scaled`.")
        if self.policy_class in stock_names and needs_ours:
            self.policy_class = POLICY_ALIASES[stock_names[self.policy_class]]
            self.policy_kwargs = _AS_IN_SB3 | self.policy_kwargs
        if self._actions.is_joint and not issubclass(self.policy_class, ValuePolicy):
            raise ActionSpaceError(f"{self.policy_class.__name__} needs Discrete actions. Give one of our policies.")
        if "dueling" in self.policy_kwargs and self.policy_class in stock_names:
            raise ValueError(f"Give `dueling` to {type(self).__name__} itself, and not in `policy_kwargs`.")
        if issubclass(self.policy_class, FeaturePolicy):
            self.device = th.device("cpu")
            if self.dueling:
                raise ValueError("`dueling` needs a network. On linear features it would add nothing.")
        elif self.dueling and issubclass(self.policy_class, ValuePolicy):
            self.policy_kwargs = self.policy_kwargs | _DUELING
        elif self.dueling:
            self.policy_class = dueling_policy(self.policy_class)

    def _create_aliases(self) -> None:
        self._cached_pair = None
        #: The policy, if it has ranges that follow the data.
        self._features = self.policy if isinstance(self.policy, FeaturePolicy) else None
        if not isinstance(self.policy, ValuePolicy):
            return super()._create_aliases()
        # Both networks work in the same units.
        frozen = copy.deepcopy(self.policy, {id(module): module for module in scaling_modules(self.policy)})
        self.q_net, self.q_net_target = QNet(self.policy), QNet(frozen)  # type: ignore[assignment]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        if not isinstance(self.policy, ValuePolicy):
            return super()._get_torch_save_params()
        return ["policy", "q_net_target", *(["policy.optimizer"] if hasattr(self.policy, "optimizer") else [])], []

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        self._cached_pair = None
        super().set_parameters(*args, **kwargs)

    def __getstate__(self) -> dict[str, object]:
        # The values' arrays would be copied apart from the tensors that they stand for.
        return {**vars(self), "_cached_pair": None, "_reader": None}

    def _networks(self) -> tuple[Any, Any]:
        """The online one and the frozen one."""
        if _inner(self.q_net) is not (self.policy if isinstance(self.policy, ValuePolicy) else self.policy.q_net):
            self._create_aliases()
        return _inner(self.q_net), _inner(self.q_net_target)

    def _evaluate(self, observations: Any) -> np.ndarray:
        """All values of a batch, as a VecEnv gives it."""
        if isinstance(self.policy, ValuePolicy):
            return self.policy.evaluate(self._layout.rows_of(observations))
        network = self.policy.q_net
        if (reader := self._reader) is None or reader[0] is not network or not reader[1].is_current():
            if is_plain(network):
                evaluate = functools.partial(_on_rows, Evaluator(network, self._layout), self._layout)
            else:
                evaluate = functools.partial(TorchValues(network, self.policy, switches_modes=True).evaluate)
            reader = self._reader = network, Watch(network, None), evaluate
        return reader[2](observations)

    def _q_batch(self, observation: Any) -> tuple[np.ndarray, bool]:
        """The values of one observation or a batch, as a batch, and which it was."""
        if isinstance(self.policy, ValuePolicy):
            rows, is_batch = self.policy.layout.flatten(observation)
            return self.policy.evaluate(rows), is_batch
        shape = self.observation_space.shape
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            return self.policy.predict(observation)  # raises SB3's own advice
        is_array = isinstance(observation, np.ndarray) and type(self.policy).obs_to_tensor is BasePolicy.obs_to_tensor
        if is_array and shape and shape in (observation.shape, observation.shape[1:]):
            batch, is_batch = np.ascontiguousarray(observation).reshape(-1, *shape), observation.shape != shape
        else:
            tensors, is_batch = self.policy.obs_to_tensor(observation)
            batch = map_parts(lambda tensor: tensor.cpu().numpy(), tensors)
        if not is_finite(batch):
            raise ValueError("An observation must not be NaN or infinite.")
        parts = list(parts_of(batch).values())
        size = _IMAGES_PER_PASS if any(part.ndim > 3 for part in parts) else ROWS_PER_PASS
        if len(parts[0]) <= size:
            return self._evaluate(batch), is_batch
        blocks = (map_parts(lambda part, i=i: part[i : i + size], batch) for i in range(0, len(parts[0]), size))
        return np.concatenate([self._evaluate(block) for block in blocks]), is_batch

    def q_values(self, observation: Field) -> np.ndarray:
        """The action values: (n_actions,) for one observation, or (batch, n_actions)."""
        q, is_batch = self._q_batch(observation)
        return q if is_batch else q[0]

    def value(self, observation: Field, action_masks: Masks = None) -> Any:
        """max q̂ of the actions that `action_masks` allows: a float, or (batch,)."""
        q, is_batch = self._q_batch(observation)
        values = masked(q, self._actions.masks(action_masks)).max(axis=1).astype(np.float64)
        return values if is_batch else values[0]

    @property
    def _acts_on_values(self) -> bool:
        """False if a user's policy has its own way to choose."""
        policy = type(self.policy)
        if issubclass(policy, ValuePolicy):
            return True
        methods = policy.predict, policy.obs_to_tensor, policy._predict, type(self.policy.q_net)._predict
        return methods == (BasePolicy.predict, BasePolicy.obs_to_tensor, DQNPolicy._predict, QNetwork._predict)

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: Masks = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The first best action if `deterministic`, else an ε-greedy one, drawn for each observation by itself.

        :param action_masks: True for each action that may be chosen.
        """
        if not self._acts_on_values and action_masks is None:
            return super().predict(observation, state, episode_start, deterministic)
        q, is_batch = self._q_batch(observation)
        draws = None if deterministic else self._predicting_rng.random(len(q))
        actions = self._actions.at(choose_actions(q, self._actions.masks(action_masks), self.exploration_rate, draws))
        return (actions if is_batch else actions.squeeze(axis=0)), state


def _on_rows(evaluator: Evaluator, layout: Layout, observations: Any) -> np.ndarray:
    """In torch's precision."""
    rows = layout.rows_of(observations)
    layout.check(rows)
    return evaluator(rows).astype(np.float32)


def _inner(network: Any) -> Any:
    return network.policy if isinstance(network, QNet) else network


def as_completed(policy_kwargs: dict[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    """With what `_choose_policy_class` added to the saved ones, to which SB3's `load` compares them."""
    return {key: value for key, value in (_AS_IN_SB3 | _DUELING).items() if saved.get(key) is value} | policy_kwargs


def is_finite(batch: Field) -> bool:
    if isinstance(batch, dict | tuple):
        return all(map(is_finite, parts_of(batch).values()))
    array = np.asarray(batch)
    # For a few numbers, a plain sum is the quickest test. It can only err by overflowing.
    if array.size <= 64 and math.isfinite(sum(array.ravel().tolist())):
        return True
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())


def _suit_sb3(observation_space: spaces.Space, action_space: spaces.Space) -> bool:
    """SB3's networks know no Tuple and no other actions, and count discrete values from 0 along one axis."""
    parts = [*parts_of(space_parts(observation_space)).values(), action_space]
    starts = [np.asarray(getattr(part, "start", 0)) for part in parts]
    is_plain = isinstance(action_space, spaces.Discrete) and not isinstance(observation_space, spaces.Tuple)
    return is_plain and not any(s.any() or s.ndim > 1 for s in starts)
