"""The forms that a policy to be evaluated can take, behind one interface."""

import copy
import functools
import hashlib
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_fa.features.layout import Layout
from sb3_fa.policies.base import ValuePolicy, pack_policy, unpack_policy, write_masks
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.policies.network import ROWS_PER_PASS
from sb3_fa.rules.actors import LinearOdds, TableOdds


class Agent(NamedTuple):
    """A trained policy, with what else it needs in order to act."""

    policy: BasePolicy
    exploration_rate: float = 0.0
    #: The `VecNormalize` through which it must see raw observations.
    normalizer: Any = None
    #: The discount that it was trained for.
    gamma: float | None = None


class FixedPolicy(ABC):
    """A policy that is followed or evaluated, and not learnt. It takes flat observations."""

    #: The share of its choices that are uniform among the allowed actions, on top of `compiled_odds`.
    exploration = 0.0

    def __init__(self, name: str, layout: Layout, action_space: Any) -> None:
        self.name, self.layout, self.action_space = name, layout, action_space
        self.is_discrete = isinstance(action_space, spaces.Discrete)

    def actions(self, rows: np.ndarray, rng: np.random.Generator, action_masks: Any = None) -> np.ndarray:
        """Draw an action for each flat observation."""
        if not self.is_discrete:
            return self._other_actions(rows, rng)
        cumulative = self.probabilities(rows, action_masks).cumsum(axis=1)
        indices = (cumulative <= rng.random((len(rows), 1)) * cumulative[:, -1:]).sum(axis=1)
        return (indices + self.action_space.start).astype(self.action_space.dtype)

    def _other_actions(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`actions`, where they are not `Discrete`."""
        raise NotImplementedError

    @abstractmethod
    def probabilities(self, rows: np.ndarray, action_masks: Any = None) -> np.ndarray:
        """The probability of each action. Only this package's agents heed the masks."""

    @abstractmethod
    def portable(self) -> Any:
        """What a checkpoint keeps, for `fixed_policy` to take back."""

    def fingerprint(self) -> str:
        """Text that changes with the policy, and survives a checkpoint."""
        return hashlib.sha256(repr(self.portable()).encode()).hexdigest()

    def compiled_odds(self) -> Any:
        """Its probabilities for compiled code, if that is possible."""
        return None

    def _one_hot(self, actions: Any) -> np.ndarray:
        matches = np.reshape(actions, (-1, 1)) == self.action_space.start + np.arange(self.action_space.n)
        for row in np.flatnonzero(~matches.any(axis=1))[:1]:
            raise ValueError(f"`{self.name}` chose {np.ravel(actions)[row]}, which is not in {self.action_space}.")
        return matches.astype(np.float64)


def fixed_policy(
    name: str, source: Any, deterministic: bool, layout: Layout, action_space: Any, is_normalized: bool = False
) -> FixedPolicy:
    """Make sense of the argument `name`: a model, a policy, a function, action probabilities, or None.

    :param is_normalized: whether the observations come through a `VecNormalize` already.
    """
    if source is None:
        return _Uniform(name, layout, action_space)
    if getattr(source, "acts_by_target", False):
        inner = source.target_policy, source.target_deterministic
        return fixed_policy(name, *inner, layout, action_space, is_normalized)
    if isinstance(source, dict) and "weights" in source:
        policy = unpack_policy(source["class"], source["arguments"], source["weights"])
        source = Agent(policy, source["exploration_rate"], source["normalizer"])
    if isinstance(source, BaseAlgorithm | BasePolicy | Agent):
        return _Agent(name, layout, action_space, source, deterministic, is_normalized)
    if callable(source):
        return _Function(name, layout, action_space, source)
    return _Table(name, layout, action_space, source)


class _Uniform(FixedPolicy):
    exploration = 1.0

    def probabilities(self, rows: np.ndarray, action_masks: Any = None) -> np.ndarray:
        allowed = np.ones((len(rows), self.action_space.n), dtype=bool)
        if action_masks is not None:
            write_masks(allowed, action_masks)
        return allowed / allowed.sum(axis=1, keepdims=True)

    def _other_actions(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        actions = self._action_layout
        draws = rng.uniform(actions.low, actions.high + actions.discrete, (len(rows), actions.size))
        return actions.unflatten(np.where(actions.discrete, np.floor(draws), draws))

    @functools.cached_property
    def _action_layout(self) -> Layout:
        return Layout(self.action_space)

    def portable(self) -> None:
        return None

    def compiled_odds(self) -> TableOdds:
        return TableOdds(np.zeros((1, self.action_space.n)), *np.zeros((2, self.layout.size)))


class _Table(FixedPolicy):
    def __init__(self, name: str, layout: Layout, action_space: Any, source: Any) -> None:
        super().__init__(name, layout, action_space)
        if not self.is_discrete:
            raise ValueError(f"`{name}` must be a model, a policy or a function for the actions {action_space}.")
        try:
            self._given = np.array(source, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"`{name}` must be a model, a policy, a function or action probabilities, not {source!r}. "
                "`sb3_fa.load_agent` opens a saved model."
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
        return self._one_hot(self._choices(rows))

    def _other_actions(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._choices(rows).astype(self.action_space.dtype)

    def _choices(self, rows: np.ndarray) -> np.ndarray:
        # The function may overwrite one array with each choice.
        actions = [copy.copy(self._function(self.layout.unflatten(row))) for row in rows]
        shape = self.action_space.shape
        for action in actions:
            # A tuple is most likely what `predict` returns.
            if isinstance(action, tuple) or np.size(action) != math.prod(shape):
                raise ValueError(f"`{self.name}` must return one action of {self.action_space}, not {action!r}.")
        return np.array([np.reshape(action, shape) for action in actions])

    def portable(self) -> Any:
        return self._function

    def fingerprint(self) -> str:
        # What a function captures may change harmlessly, as a generator does, so only its own text counts.
        code = getattr(self._function, "__code__", None)
        text = code and (code.co_names, [constant for constant in code.co_consts if not inspect.iscode(constant)])
        return repr([getattr(self._function, "__name__", type(self._function).__name__), text])


def observation_normalizer(source: Any) -> Any:
    """The `VecNormalize` that rescales the observations of a model or an `Agent`, or None."""
    normalizer = source.normalizer if isinstance(source, Agent) else getattr(source, "_vec_normalize_env", None)
    return normalizer if normalizer is not None and normalizer.norm_obs else None


class _Agent(FixedPolicy):
    def __init__(
        self, name: str, layout: Layout, action_space: Any, source: Any, deterministic: bool, is_normalized: bool
    ) -> None:
        super().__init__(name, layout, action_space)
        self._source, self._deterministic = source, deterministic
        if hasattr(source, "_solve_if_needed"):  # its weights may be waiting for a solve that Ctrl-C cut short
            source._solve_if_needed()
        self._policy: Any = source if isinstance(source, BasePolicy) else source.policy
        self.normalizer = None if is_normalized else observation_normalizer(source)
        if isinstance(source, Agent) and isinstance(self._policy, ValuePolicy):
            self._policy.exploration_rate = source.exploration_rate
        if hasattr(self._policy, "lstm_actor"):
            raise ValueError(f"`{name}` is recurrent. Its actions depend on a state that observations do not show.")
        if getattr(self._policy, "state_values", False):
            raise ValueError(f"`{name}` estimates state values, and chooses no actions.")
        theirs = Layout(self._policy.observation_space)
        if self._policy.action_space != action_space or theirs.shapes != layout.shapes:
            raise ValueError(
                f"`{name}` is for {theirs.space} and {self._policy.action_space}, "
                f"but the env has {layout.space} and {action_space}."
            )
        self._reads_our_rows = list(theirs.shapes) == list(layout.shapes)

    @property
    def _exploration_rate(self) -> float:
        return float(getattr(self._source, "exploration_rate", 0.0))

    def _observations(self, rows: np.ndarray) -> Any:
        observations = self.layout.unflatten(rows)
        return observations if self.normalizer is None else self.normalizer.normalize_obs(observations)

    def probabilities(self, rows: np.ndarray, action_masks: Any = None) -> np.ndarray:
        if action_masks is not None or len(rows) <= ROWS_PER_PASS:
            return self._probabilities(rows, action_masks)
        batches = np.split(rows, range(ROWS_PER_PASS, len(rows), ROWS_PER_PASS))
        return np.concatenate([self._probabilities(batch, None) for batch in batches])

    def _probabilities(self, rows: np.ndarray, action_masks: Any) -> np.ndarray:
        policy, observations = self._policy, self._observations(rows)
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

    def _other_actions(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        observations = self._observations(rows)
        if self._deterministic:
            return self._policy.predict(observations, deterministic=True)[0]
        # SB3's policies draw from torch's global generator, which must neither change nor matter.
        device, seed = self._policy.device, int(rng.integers(2**63))
        with th.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            generator = th.cuda.default_generators[device.index] if device.type == "cuda" else th.default_generator
            generator.manual_seed(seed)
            return self._policy.predict(observations, deterministic=False)[0]

    def portable(self) -> Any:
        arguments, weights = pack_policy(self._policy)
        if self.normalizer is not None and self.normalizer.venv is None:
            # SB3 cannot pickle one that was itself unpickled, until these are back.
            vars(self.normalizer).update(class_attributes={}, returns=None)
        rest = {"exploration_rate": self._exploration_rate, "normalizer": self.normalizer}
        return {"class": type(self._policy), "arguments": arguments, "weights": weights, **rest}

    def fingerprint(self) -> str:
        weights = hashlib.sha256(b"".join(array.tobytes() for array in pack_policy(self._policy)[1].values()))
        return repr([weights.hexdigest(), "greedy" if self._deterministic else self._exploration_rate])

    def compiled_odds(self) -> LinearOdds | None:
        policy = self._policy
        reads_our_rows = self._reads_our_rows and self.normalizer is None
        if not (isinstance(policy, FeaturePolicy) and policy.make_inputs is None and reads_our_rows):
            return None
        return LinearOdds(policy.new_values(), policy.code.copy(), self._deterministic, self._exploration_rate)
