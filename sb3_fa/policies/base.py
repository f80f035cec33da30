"""What every policy shares: values for observations, acting on them, and saving."""

import pickle
import types
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.common.utils import get_device

from sb3_fa.data.transitions import Field, map_parts
from sb3_fa.features.actions import Actions
from sb3_fa.features.layout import Layout
from sb3_fa.features.ranges import Ranges
from sb3_fa.files import Destination, atomic_write, check_format
from sb3_fa.pickles import BYTECODE, Unpickler, require, with_missing
from sb3_fa.policies.devices import best_device, is_auto
from sb3_fa.policies.tensors import QNet, is_recording, recorded_values
from sb3_fa.rules.actors import act_on_rows, weigh_rows
from sb3_fa.rules.learner import Recorder
from sb3_fa.rules.traces import Trace

#: True for each action that may be chosen. None allows all.
type Masks = ArrayLike | None

POLICY_FORMAT = 2
#: How the entries of a state dict begin with which ranges follow the data. Format 1 has none.
FOLLOWING = "range_following_"
NO_RANGES = Ranges(np.zeros(1), np.ones(1))


class ValuePolicy(BasePolicy):
    """Estimates action values, and acts greedily or ε-greedily on them.

    :param state_values: have one output, the state's value, and do not act. The prediction algorithms set this.
    :param action_bins: the algorithm's.
    """

    #: Whether it lacks the constant step scales that batches, corrections and least squares need.
    is_online_only: ClassVar[bool] = False
    #: Whether its steps are bounded.
    is_streaming = False
    #: The kinds of trace that make sense for this policy. The first is its default.
    trace_kinds: ClassVar[tuple[str, ...]]
    #: The `learning_rate` used when none is given.
    default_learning_rate: float
    #: An array like the code of one observation.
    code: np.ndarray
    #: Python code that turns rows of observations into what the value function encodes, if that is something else.
    make_inputs: Callable[[np.ndarray], np.ndarray] | None = None
    #: What its features are scaled to. A network has none.
    ranges = NO_RANGES
    _arguments: dict[str, Any]

    def __new__(cls, *_args: object, **kwargs: object) -> Self:
        policy = super().__new__(cls)
        # Kept here, so that no subclass has to list its arguments again in order to be saved.
        vars(policy)["_arguments"] = {name: value for name, value in kwargs.items() if name != "lr_schedule"}
        return policy

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: Any,
        lr_schedule: Schedule | None = None,
        state_values: bool = False,
        action_bins: ArrayLike | None = None,
    ) -> None:
        super().__init__(observation_space, action_space)
        self.layout = Layout(observation_space)
        self.state_values = state_values
        self.actions = Actions(action_space, action_bins, needs_values=not state_values)
        self.n_actions = self.actions.n
        self.n_outputs = 1 if state_values else self.n_actions
        #: The ε of `predict(deterministic=False)`.
        self.exploration_rate = 0.0
        #: Used by `predict` alone, so that evaluating a model never changes how it trains.
        self.rng = np.random.default_rng()

    @abstractmethod
    def evaluate(self, rows: np.ndarray) -> np.ndarray:
        """All outputs for each flat observation. An invalid observation is a ValueError."""

    @abstractmethod
    def inputs_of(self, rows: np.ndarray) -> np.ndarray:
        """Flat observations, in the form that its `Values` take a batch in."""

    @abstractmethod
    def new_trace(self, n_envs: int) -> Trace:
        """Empty eligibility traces for its `Values`."""

    @property
    def recorder(self) -> Recorder:
        """Notes the steps that it learns from."""
        return self.ranges.recorder

    @property
    def is_sparse(self) -> bool:
        return False

    def timesteps_until_review(self, n_envs: int) -> int | None:
        """How long until `review_ranges` is due, or None if the ranges stay as they are."""
        return None

    def review_ranges(self) -> bool:
        """End the warm-up, and move the ranges that no longer suit the observations. Returns whether any changed."""
        return False

    def q_values(self, observation: Field) -> np.ndarray:
        """The action values: (n_actions,) for one observation, or (batch, n_actions)."""
        rows, is_batch = self.layout.flatten(observation)
        q = self.evaluate(rows)
        return q if is_batch else q[0]

    def action_probabilities(self, rows: np.ndarray, deterministic: bool, action_masks: Masks = None) -> np.ndarray:
        """The distribution that `predict` draws from."""
        q = self.evaluate(rows)
        weigh_rows(q, allowed_actions(q, action_masks), bool(deterministic), float(self.exploration_rate))
        return q

    def predict(
        self,
        observation: Field,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: Masks = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The first best action if `deterministic`, else an ε-greedy one with ties broken at random.

        :param action_masks: True for each action that may be chosen.
        """
        self._check_acts()
        rows, is_batch = self.layout.flatten(observation)
        q = self.evaluate(rows)
        draws = None if deterministic else self.rng.random(len(q))
        actions = self.actions.at(choose_actions(q, self.actions.masks(action_masks), self.exploration_rate, draws))
        return (actions if is_batch else actions[0]), state

    def _check_acts(self) -> None:
        if self.state_values:
            raise ValueError("State values choose no action. The model's `predict` gives its target policy's.")

    def tensor_values(self, observations: Any) -> th.Tensor:
        """`evaluate`, for a batch of observations as tensors."""
        rows = self._tensor_rows(observations, th.float64)
        return recorded_values(self, rows) if is_recording() else th.from_numpy(self.evaluate(rows.numpy(force=True)))

    def _tensor_rows(self, observations: Any, dtype: th.dtype) -> th.Tensor:
        rows = []
        for key, space, columns in self.layout.parts:
            part, size = observations[key] if self.layout.is_composite else observations, columns.stop - columns.start
            # SB3's buffers give a `Discrete` observation a column of its own.
            if part.ndim == 0 or tuple(part.shape[1:]) not in (space.shape, space.shape or (1,)):
                raise ValueError(f"Expected a batch of observations of shape {space.shape}, not {tuple(part.shape)}.")
            rows.append(part.reshape(-1, size).to(dtype))
        return th.cat(rows, dim=1)

    def as_q_net(self) -> th.nn.Module:
        """A module from a batch of observations to all their values."""
        return QNet(self)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        if not is_recording():
            arrays = map_parts(lambda tensor: tensor.numpy(force=True), observation)
            return th.as_tensor(self.predict(arrays, deterministic=deterministic)[0], device=self.device)
        self._check_acts()
        if not deterministic:
            raise ValueError("A graph cannot hold the policy's random numbers. Export it with `deterministic=True`.")
        best = self.tensor_values(observation).argmax(dim=1)
        return (
            th.as_tensor(self.actions.table).to(best.device)[best]
            if self.actions.is_joint
            else best + self.actions.first
        )

    def forward(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        return self._predict(observation, deterministic)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**self._arguments, "observation_space": self.observation_space, "action_space": self.action_space}

    @classmethod
    def migrated_arguments(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """What to add to the constructor arguments of a file in format 1, so that they build what they did."""
        return {}

    def save(self, path: Destination) -> None:
        """Save the policy alone. The old file survives a failure."""
        contents = {"state_dict": self.state_dict(), "data": self._get_constructor_parameters()}
        header = {"format": POLICY_FORMAT, "policy": type(self).__name__, "exploration_rate": self.exploration_rate}
        with atomic_write(path) as file:
            th.save({**contents, **header, "code": BYTECODE}, file)

    @classmethod
    def load(cls, path: Any, device: th.device | str = "auto", custom_objects: dict[str, Any] | None = None) -> Self:
        """Load what `save` wrote. Like any pickle, the file must come from a source that you trust.

        :param custom_objects: its entry "policy_kwargs" replaces some of the saved arguments.
        """
        reader = types.SimpleNamespace(__name__="pickle", Unpickler=Unpickler, load=pickle.load)
        try:
            saved = th.load(path, map_location="cpu", pickle_module=reader, weights_only=False)
        except FileNotFoundError, PermissionError:
            raise
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise ValueError(f"{path} is truncated, or is not a saved policy.") from error
        check_format(path, saved.get("format", 0), POLICY_FORMAT)
        if saved.get("policy") != cls.__name__:
            raise ValueError(
                f"{path} holds a {saved.get('policy', 'policy of another library')}, not a {cls.__name__}."
            )
        arguments = with_missing(saved["data"], ("policy_kwargs",)) | (custom_objects or {}).get("policy_kwargs", {})
        require(arguments)
        policy = unpack_policy(cls, arguments, saved["state_dict"])
        policy.exploration_rate = saved["exploration_rate"]
        return policy.to(best_device(policy) if is_auto(device) else get_device(device))


def choose_actions(q: np.ndarray, action_masks: Masks, epsilon: float, draws: np.ndarray | None) -> np.ndarray:
    """For each row, an ε-greedy action with ties broken at random; or, without draws, the first best one."""
    if draws is None:
        return masked(q, action_masks).argmax(1)
    actions = np.empty(len(q), dtype=np.int64)
    act_on_rows(np.ascontiguousarray(q, np.float64), allowed_actions(q, action_masks), float(epsilon), draws, actions)
    return actions


def masked(scores: np.ndarray, action_masks: Masks) -> np.ndarray:
    """With −∞ for each action that is not allowed."""
    return scores if action_masks is None else np.where(allowed_actions(scores, action_masks), scores, -np.inf)


def allowed_actions(q: np.ndarray, action_masks: Masks) -> np.ndarray:
    """The masks in the shape of `q`. None allows all."""
    allowed = np.empty(q.shape, dtype=bool)
    if action_masks is None:
        allowed.fill(True)
    else:
        write_masks(allowed, action_masks)
    return allowed


def write_masks(allowed: np.ndarray, action_masks: Masks) -> None:
    """Copy action masks, one for all rows or one each, into `allowed`."""
    masks = np.asarray(action_masks, dtype=bool)
    if masks.shape not in (allowed.shape, allowed.shape[1:]):
        raise ValueError(f"Expected action masks of shape {allowed.shape}, but got shape {masks.shape}.")
    allowed[...] = masks
    for row in np.flatnonzero(~allowed.any(axis=1))[:1]:
        raise ValueError(f"Action mask {row} allows no action.")


def count_weights(network: th.nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def pack_policy(policy: BasePolicy) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The constructor arguments and the weights of any SB3 policy, free of its device."""
    weights = {name: tensor.cpu().numpy() for name, tensor in policy.state_dict().items()}
    return policy._get_constructor_parameters(), weights


def unpack_policy[Policy: BasePolicy](cls: type[Policy], arguments: dict[str, Any], weights: dict[str, Any]) -> Policy:
    """The policy that `pack_policy` described. Saved files refer to this function by name."""
    if issubclass(cls, ValuePolicy) and not any(name.startswith(FOLLOWING) for name in weights):
        arguments = arguments | cls.migrated_arguments(arguments)
    with th.random.fork_rng(devices=[]):
        policy = cls(**arguments)
    policy.load_state_dict({name: th.as_tensor(array) for name, array in weights.items()})
    return policy
