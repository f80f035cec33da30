"""The forms that a policy to be evaluated can take, behind one interface."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_fa.features.layout import Layout
from sb3_fa.policies.base import ValuePolicy, pack_policy, unpack_policy
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.rules.actors import LinearOdds, TableOdds


class FixedPolicy(ABC):
    """A policy that is followed or evaluated, and not learnt. It takes flat observations."""

    def __init__(self, name: str, layout: Layout, action_space: Any) -> None:
        self.name, self.layout, self.action_space = name, layout, action_space

    @abstractmethod
    def probabilities(self, rows: np.ndarray, action_masks: Any = None) -> np.ndarray:
        """The probability of each action. Only this package's agents heed the masks."""

    @abstractmethod
    def portable(self) -> Any:
        """What a checkpoint keeps, for `fixed_policy` to take back."""

    def compiled_odds(self) -> Any:
        """Its probabilities for compiled code, if that is possible."""
        return None

    def _one_hot(self, actions: Any) -> np.ndarray:
        matches = np.reshape(actions, (-1, 1)) == self.action_space.start + np.arange(self.action_space.n)
        for row in np.flatnonzero(~matches.any(axis=1))[:1]:
            raise ValueError(f"`{self.name}` chose {np.ravel(actions)[row]}, which is not in {self.action_space}.")
        return matches.astype(np.float64)


def fixed_policy(name: str, source: Any, deterministic: bool, layout: Layout, action_space: Any) -> FixedPolicy:
    """Make sense of the argument `name`: a model, a policy, a function, or action probabilities."""
    if isinstance(source, dict) and "weights" in source:
        policy = unpack_policy(source["class"], source["arguments"], source["weights"])
        policy.exploration_rate = source["exploration_rate"]
        source = policy
    if isinstance(source, BaseAlgorithm | BasePolicy):
        return _Agent(name, layout, action_space, source, deterministic)
    if callable(source):
        return _Function(name, layout, action_space, source)
    return _Table(name, layout, action_space, source)


class _Table(FixedPolicy):
    def __init__(self, name: str, layout: Layout, action_space: Any, source: Any) -> None:
        super().__init__(name, layout, action_space)
        try:
            self._given = np.array(source, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"`{name}` must be a model, a policy, a function or action probabilities, not {source!r}."
            ) from error
        n_actions, counts = int(action_space.n), layout.counts
        shapes = [(n_actions,), *([(math.prod(counts), n_actions), (*counts, n_actions)] if all(counts) else [])]
        if self._given.shape not in shapes:
            raise ValueError(
                f"`{name}` must have the shape {' or '.join(map(str, shapes[:2]))}, not {self._given.shape}."
            )
        table = self._given.reshape(-1, n_actions)
        sums = table.sum(axis=1, keepdims=True)
        for row in np.flatnonzero(~((table >= 0) & (np.abs(sums - 1) <= 1e-5)).all(axis=1))[:1]:
            raise ValueError(f"`{name}` must hold probabilities that sum to 1, but row {row} is {table[row]}.")
        strides = np.zeros(layout.size)
        if self._given.ndim > 1:
            strides[:] = [math.prod(counts[i + 1 :]) for i in range(layout.size)]
        self._odds = TableOdds(np.ascontiguousarray(table / sums), np.where(layout.discrete, layout.low, 0), strides)

    def probabilities(self, rows: np.ndarray, action_masks: Any = None) -> np.ndarray:
        table, low, strides = self._odds
        return table[((rows - low) @ strides).astype(np.int64)]

    def portable(self) -> Any:
        return self._given.tolist()

    def compiled_odds(self) -> TableOdds:
        return self._odds


class _Function(FixedPolicy):
    def __init__(self, name: str, layout: Layout, action_space: Any, function: Callable[[Any], Any]) -> None:
        super().__init__(name, layout, action_space)
        self._function = function

    def probabilities(self, rows: np.ndarray, action_masks: Any = None) -> np.ndarray:
        actions = [self._function(self.layout.unflatten(row)) for row in rows]
        for action in actions:
            if isinstance(action, tuple) or np.size(action) != 1:
                raise ValueError(f"`{self.name}` must return one action, not {action!r}.")
        return self._one_hot(actions)

    def portable(self) -> Any:
        return self._function


class _Agent(FixedPolicy):
    def __init__(self, name: str, layout: Layout, action_space: Any, source: Any, deterministic: bool) -> None:
        super().__init__(name, layout, action_space)
        self._source, self._deterministic = source, deterministic
        self._policy: Any = source.policy if isinstance(source, BaseAlgorithm) else source
        if hasattr(self._policy, "lstm_actor"):
            raise ValueError(f"`{name}` is recurrent. Its actions depend on a state that observations do not show.")
        theirs = Layout(self._policy.observation_space)
        if self._policy.action_space != action_space or _shapes(theirs) != _shapes(layout):
            raise ValueError(
                f"`{name}` is for {theirs.space} and {self._policy.action_space}, "
                f"but the env has {layout.space} and {action_space}."
            )
        self._reads_our_rows = list(_shapes(theirs)) == list(_shapes(layout))

    @property
    def _exploration_rate(self) -> float:
        return float(getattr(self._source, "exploration_rate", 0.0))

    def probabilities(self, rows: np.ndarray, action_masks: Any = None) -> np.ndarray:
        policy, observations = self._policy, self.layout.unflatten(rows)
        if isinstance(policy, ValuePolicy):
            return policy.action_probabilities(
                policy.layout.flatten(observations)[0], self._deterministic, action_masks
            )
        if not self._deterministic and hasattr(policy, "get_distribution"):
            policy.set_training_mode(False)
            with th.no_grad():
                logits = policy.get_distribution(policy.obs_to_tensor(observations)[0]).distribution.logits
            return logits.cpu().double().softmax(dim=1).numpy()
        greedy = self._one_hot(policy.predict(observations, deterministic=True)[0])
        epsilon = 0.0 if self._deterministic else self._exploration_rate
        return (1 - epsilon) * greedy + epsilon / greedy.shape[1]

    def portable(self) -> Any:
        arguments, weights = pack_policy(self._policy)
        rate = self._exploration_rate
        return {"class": type(self._policy), "arguments": arguments, "weights": weights, "exploration_rate": rate}

    def compiled_odds(self) -> LinearOdds | None:
        policy = self._policy
        if not (isinstance(policy, FeaturePolicy) and policy.make_inputs is None and self._reads_our_rows):
            return None
        return LinearOdds(policy.new_values(), policy.code.copy(), self._deterministic, self._exploration_rate)


def _shapes(layout: Layout) -> dict[Any, Any]:
    """What must agree between two observation spaces: all but the bounds of a Box."""
    return {key: space.shape if isinstance(space, spaces.Box) else space for key, space, _ in layout.parts}
