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
from numpy.typing import ArrayLike
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_fa.features.actions import Actions
from sb3_fa.features.layout import Layout
from sb3_fa.pickles import missing_in
from sb3_fa.policies.base import Masks, ValuePolicy, pack_policy
from sb3_fa.policies.foreign import action_scores, rebuilt, recipe_of
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.policies.masking import Scores, by_scores, drawn, redrawn, restricted
from sb3_fa.policies.network import ROWS_PER_PASS
from sb3_fa.policies.normalizing import Ages, converted, observation_normalizer, picklable, seems_normalized
from sb3_fa.rules.actors import LinearOdds, Odds, TableOdds

#: In place of a `VecNormalize` whose statistics were not saved.
UNKNOWN = object()


class Agent(NamedTuple):
    """A trained policy, with what else it needs in order to act."""

    policy: BasePolicy
    exploration_rate: float = 0.0
    #: The `VecNormalize` through which it must see raw observations.
    normalizer: VecNormalize | None = None
    #: The discount that it was trained for.
    gamma: float | None = None
    #: Whether it is known to have learnt on raw observations. Without that or a `normalizer`, it sees what it is shown.
    sees_raw: bool = False


Trained = BaseAlgorithm | BasePolicy | Agent


class FixedPolicy(ABC):
    """A policy that is followed or evaluated, and not learnt. It takes flat observations."""

    #: The share of its choices that are uniform among the allowed actions, on top of `compiled_odds`.
    exploration = 0.0
    #: Whether its choices depend on `ages`.
    reads_ages = False

    def __init__(self, name: str, layout: Layout, choices: Actions) -> None:
        self.name, self.layout, self.choices, self.action_space = name, layout, choices, choices.space
        self.is_discrete, self._n_actions = choices.is_listed, choices.n
        #: A function may draw its actions, and shows only the one that it drew.
        self.knows_probabilities = self.is_discrete and not isinstance(self, _Function)

    def actions(
        self, rows: np.ndarray, rng: np.random.Generator, action_masks: Masks = None, ages: Ages = None
    ) -> np.ndarray:
        """Draw an action for each flat observation. The other arguments are those of `probabilities`."""
        if self.is_discrete:
            return self.choices.at(drawn(self.probabilities(rows, self.choices.masks(action_masks), ages), rng))
        actions = self._other_actions(rows, rng, ages)
        if action_masks is None or isinstance(self.action_space, spaces.Box):
            return actions
        return redrawn(actions, self.action_space, action_masks, *self._preferences(rows, ages), rng)

    def _other_actions(self, rows: np.ndarray, rng: np.random.Generator, ages: Ages) -> np.ndarray:
        """`actions`, where they are not `Discrete`, with no regard to masks."""
        raise NotImplementedError

    def _preferences(self, rows: np.ndarray, ages: Ages) -> tuple[Scores, bool]:
        """Its `action_scores`, and whether it takes the best one."""
        return None, False

    @abstractmethod
    def probabilities(self, rows: np.ndarray, action_masks: Masks = None, ages: Ages = None) -> np.ndarray:
        """The probability of each action.

        :param action_masks: True for each action that may be chosen.
        :param ages: the steps since each episode began, which tell the padding of stacked frames from true zeros.
        """

    @abstractmethod
    def portable(self) -> object:
        """What a checkpoint keeps, for `fixed_policy` to take back."""

    def fingerprint(self) -> str:
        """Text that changes with the policy, and survives a checkpoint."""
        return hashlib.sha256(repr(self.portable()).encode()).hexdigest()

    def compiled_odds(self) -> Odds | None:
        """Its probabilities for compiled code, if that is possible."""
        return None

    def _one_hot(self, actions: ArrayLike) -> np.ndarray:
        indices = self.choices.indices_of(actions)
        for row in np.flatnonzero(indices < 0)[:1]:
            chosen = np.reshape(actions, (len(indices), -1))[row].squeeze()
            raise ValueError(f"`{self.name}` chose {chosen}, which is not in {self.choices.describe()}.")
        return (indices[:, None] == np.arange(self._n_actions)).astype(np.float64)


def fixed_policy(
    name: str, source: Any, deterministic: bool, layout: Layout, choices: Actions, shown_by: object = None
) -> FixedPolicy:
    """Make sense of the argument `name`: a model, a policy, a function, action probabilities, or None.

    :param shown_by: the `VecNormalize` that the observations come through, if any, or `UNKNOWN`.
    """
    if isinstance(source, FixedPolicy):
        return source
    if source is None:
        return _Uniform(name, layout, choices)
    if getattr(source, "acts_by_target", False):
        inner = source.target_policy, source.target_deterministic
        return fixed_policy(name, *inner, layout, choices, shown_by)
    source = next(missing_in(source), source)
    if isinstance(source, dict) and "normalizer" in source:
        policy = source.get("policy") or rebuilt(source["class"], source["arguments"], source["weights"])
        # One that shared the env's statistics goes on sharing them, as they change.
        shares_env = source.get("shares_env")
        normalizer = shown_by if shares_env and isinstance(shown_by, VecNormalize) else source["normalizer"]
        source = Agent(policy, source["exploration_rate"], normalizer, sees_raw=source.get("sees_raw", False))
    if isinstance(source, Trained):
        return _Agent(name, layout, choices, source, deterministic, shown_by)
    if callable(source):
        return _Function(name, layout, choices, source)
    return _Table(name, layout, choices, source)


class _Uniform(FixedPolicy):
    exploration = 1.0

    def probabilities(self, rows: np.ndarray, action_masks: Masks = None, ages: Ages = None) -> np.ndarray:
        return restricted(np.full((len(rows), self._n_actions), 1 / self._n_actions), action_masks)

    def _other_actions(self, rows: np.ndarray, rng: np.random.Generator, ages: Ages) -> np.ndarray:
        actions = self._action_layout
        draws = rng.uniform(actions.low, actions.high + actions.discrete, (len(rows), actions.size))
        return actions.unflatten(np.where(actions.discrete, np.floor(draws), draws))

    @functools.cached_property
    def _action_layout(self) -> Layout:
        return Layout(self.action_space)

    def portable(self) -> None:
        return None

    def compiled_odds(self) -> TableOdds:
        return TableOdds(np.zeros((1, self._n_actions)), *np.zeros((2, self.layout.size)))


class _Table(FixedPolicy):
    def __init__(self, name: str, layout: Layout, choices: Actions, source: ArrayLike) -> None:
        super().__init__(name, layout, choices)
        if not self.is_discrete:
            raise ValueError(f"`{name}` must be a model, a policy or a function for the actions {choices.space}.")
        try:
            self._given = np.array(source, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"`{name}` must be a model, a policy, a function or action probabilities, not {source!r}. "
                "`sb3_fa.load_agent` opens a saved model."
            ) from error
        n_actions, counts = int(self._n_actions), layout.counts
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

    def probabilities(self, rows: np.ndarray, action_masks: Masks = None, ages: Ages = None) -> np.ndarray:
        table, low, strides = self._odds
        return restricted(table[((rows - low) @ strides).astype(np.int64)], action_masks)

    def portable(self) -> object:
        return self._given.tolist()

    def compiled_odds(self) -> TableOdds:
        return self._odds


class _Function(FixedPolicy):
    def __init__(self, name: str, layout: Layout, choices: Actions, function: Callable[..., ArrayLike]) -> None:
        super().__init__(name, layout, choices)
        self._function = function

    def probabilities(self, rows: np.ndarray, action_masks: Masks = None, ages: Ages = None) -> np.ndarray:
        return restricted(self._one_hot(self._choices(rows)), action_masks)

    def _other_actions(self, rows: np.ndarray, rng: np.random.Generator, ages: Ages) -> np.ndarray:
        return self._choices(rows).astype(self.action_space.dtype)

    def _choices(self, rows: np.ndarray) -> np.ndarray:
        # The function may overwrite one array with each choice.
        actions = [copy.copy(self._function(self.layout.unflatten(row))) for row in rows]
        shape = self.action_space.shape or ()
        for action in actions:
            # An action beside None is what `predict` returns.
            if (isinstance(action, tuple) and any(part is None for part in action)) or np.size(action) != math.prod(
                shape
            ):
                raise ValueError(f"`{self.name}` must return one action of {self.action_space}, not {action!r}.")
        return np.array([np.reshape(action, shape) for action in actions])

    def portable(self) -> object:
        return self._function

    def fingerprint(self) -> str:
        # What a function captures may change harmlessly, as a generator does, so only its own text counts.
        code = getattr(self._function, "__code__", None)
        text = code and (code.co_code, code.co_names, [part for part in code.co_consts if not inspect.iscode(part)])
        return repr([getattr(self._function, "__name__", type(self._function).__name__), text])


class _Agent(FixedPolicy):
    def __init__(
        self, name: str, layout: Layout, choices: Actions, source: Trained, deterministic: bool, shown_by: object
    ) -> None:
        policy: Any = source if isinstance(source, BasePolicy) else source.policy
        action_space = choices.space
        # One of ours brings its list of actions, and so needs no Python to choose among them.
        is_ours = isinstance(policy, ValuePolicy) and policy.action_space == action_space
        super().__init__(name, layout, policy.actions if is_ours and not choices.is_listed else choices)
        self._shares_choices = is_ours and policy.actions.is_like(self.choices)
        self._source, self._deterministic = source, deterministic
        if solve := getattr(source, "_solve_if_needed", None):  # its weights may wait for one that Ctrl-C cut short
            solve()
        self._policy = policy
        self._normalizer = observation_normalizer(source)
        has_env = getattr(source, "env", None) is not None
        self._sees_raw = self._normalizer is None and (has_env or getattr(source, "sees_raw", False))
        if not (self._normalizer or self._sees_raw or shown_by) and self._seems_normalized():
            raise ValueError(
                f"`{name}` learnt through `VecNormalize`, and was loaded without its statistics. "
                "Open it with `sb3_fa.load_agent`, which finds them or takes `vec_normalize`."
            )
        knows_its_view = self._normalizer is not None or self._sees_raw
        self._shown_by = shown_by if knows_its_view and isinstance(shown_by, VecNormalize | None) else self._normalizer
        self.reads_ages = self._shown_by is not self._normalizer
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
        self._reads_our_rows = list(theirs.shapes) == list(layout.shapes) and self._shown_by is self._normalizer

    def _seems_normalized(self) -> bool:
        optimizer = getattr(getattr(self._policy, "actor", self._policy), "optimizer", None)
        return seems_normalized(getattr(self._source, "__dict__", {}), lambda: optimizer and optimizer.state_dict())

    @property
    def _exploration_rate(self) -> float:
        return float(getattr(self._source, "exploration_rate", 0.0))

    def _observations(self, rows: np.ndarray, ages: Ages) -> VecEnvObs:
        return converted(self.layout.unflatten(rows), self._shown_by, self._normalizer, ages)

    def probabilities(self, rows: np.ndarray, action_masks: Masks = None, ages: Ages = None) -> np.ndarray:
        if action_masks is None and ages is None and len(rows) > ROWS_PER_PASS:
            batches = np.split(rows, range(ROWS_PER_PASS, len(rows), ROWS_PER_PASS))
            return np.concatenate([self.probabilities(batch) for batch in batches])
        policy, observations = self._policy, self._observations(rows, ages)
        if self._shares_choices:
            own_rows, _ = policy.layout.flatten(observations)
            return policy.action_probabilities(own_rows, self._deterministic, action_masks)
        is_drawn = not self._deterministic and hasattr(policy, "get_distribution")
        if isinstance(self.action_space, spaces.Box) and not self._deterministic:
            raise ValueError(f"`{self.name}` draws actions that are not those of {self.choices.describe()}.")
        if is_drawn and (scores := self._scores(observations)) is not None:
            return by_scores(scores, action_masks, is_greedy=False)
        greedy = self._one_hot(policy.predict(observations, deterministic=True)[0])
        uniform = np.array(1 / self._n_actions)
        if action_masks is not None:
            uniform = restricted(np.zeros_like(greedy), action_masks)
            if (is_barred := ~(greedy * uniform).any(axis=1)).any():
                scores = self._scores(observations)
                greedy[is_barred] = (uniform if scores is None else by_scores(scores, action_masks, True))[is_barred]
        epsilon = 0.0 if self._deterministic else self._exploration_rate
        return (1 - epsilon) * greedy + epsilon * uniform

    def _scores(self, observations: VecEnvObs) -> Scores:
        """Of each listed action."""
        if isinstance(self.action_space, spaces.Box) or (scores := action_scores(self._policy, observations)) is None:
            return None
        if isinstance(self.action_space, spaces.MultiBinary):  # the logits of the ones
            scores = np.stack([np.zeros_like(scores), scores], axis=2).reshape(len(scores), -1)
        return scores[:, self.choices.mask_entries(scores.shape[1])].sum(axis=2)

    def _preferences(self, rows: np.ndarray, ages: Ages) -> tuple[Scores, bool]:
        return action_scores(self._policy, self._observations(rows, ages)), self._deterministic

    def _other_actions(self, rows: np.ndarray, rng: np.random.Generator, ages: Ages) -> np.ndarray:
        observations = self._observations(rows, ages)
        if self._deterministic:
            return self._policy.predict(observations, deterministic=True)[0]
        # SB3's policies draw from torch's global generator, which must neither change nor matter.
        device, seed = self._policy.device, int(rng.integers(2**63))
        with th.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            generator = th.cuda.default_generators[device.index] if device.type == "cuda" else th.default_generator
            generator.manual_seed(seed)
            return self._policy.predict(observations, deterministic=False)[0]

    def portable(self) -> object:
        # A recipe outlasts SB3's releases and the policy's device, as the pickled object may not.
        return {
            **(recipe_of(self._policy) or {"policy": self._policy}),
            "exploration_rate": self._exploration_rate,
            "normalizer": picklable(self._normalizer),
            "shares_env": self._normalizer is not None and self._normalizer is self._shown_by,
            "sees_raw": self._sees_raw,
        }

    def fingerprint(self) -> str:
        weights = hashlib.sha256(b"".join(array.tobytes() for array in pack_policy(self._policy)[1].values()))
        return repr([weights.hexdigest(), "greedy" if self._deterministic else self._exploration_rate])

    def compiled_odds(self) -> LinearOdds | None:
        policy = self._policy
        if not (isinstance(policy, FeaturePolicy) and policy.make_inputs is None and self._reads_our_rows):
            return None
        if not self._shares_choices:
            return None
        return LinearOdds(policy.new_values(), policy.code.copy(), self._deterministic, self._exploration_rate)
