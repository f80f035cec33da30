"""Choosing, saving and loading DQN's replay buffer."""

import os
import pickle
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.dqn.dqn import DQN as StockDQN
from stable_baselines3.her import HerReplayBuffer

from sb3_fa.data.transitions import map_parts
from sb3_fa.features.actions import Actions
from sb3_fa.features.layout import Layout
from sb3_fa.files import Destination, atomic_write, with_default_suffix
from sb3_fa.policies import ValuePolicy
from sb3_fa.policies.network import has_images
from sb3_fa.replay import ArrayReplayBuffer, FrameReplayBuffer
from sb3_fa.replay.buffer import Samples
from sb3_fa.rng import uniforms
from sb3_fa.training.unused import RefusesUnused, Unused

STOCK_BUFFERS = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer)


class Memory(StockDQN, RefusesUnused):
    """Our own buffers serve every option. Another one gives its samples as it does in SB3."""

    #: Whether the target needs the action that followed.
    needs_next_actions: ClassVar[bool] = False
    _actions: Actions
    replay_buffer: Any
    prioritized: bool
    _rng: np.ndarray

    def _own_buffer_class(self) -> Any:
        """The class to use, or None if it is not one of ours."""
        if self.replay_buffer_class is not None:
            return self.replay_buffer_class if issubclass(self.replay_buffer_class, ArrayReplayBuffer) else None
        if has_images(self.observation_space):
            return FrameReplayBuffer
        return None if self.optimize_memory_usage else ArrayReplayBuffer

    def _setup_model(self) -> None:
        if self._own_buffer_class() is None and self.env is not None:
            super()._setup_model()
            return self._check_buffer()
        # SB3 makes no buffer if there seems to be one, and has nothing to say about a plain one-step one.
        kept = {name: getattr(self, name) for name in ("replay_buffer", "replay_buffer_class", "n_steps")}
        vars(self).update(replay_buffer=True, replay_buffer_class=ReplayBuffer, n_steps=1)
        try:
            super()._setup_model()
        finally:
            vars(self).update(kept)
        self._allocate_buffer()

    def _allocate_buffer(self) -> None:
        """A model with no env only predicts, so it gets its buffer when it gets an env."""
        if self.replay_buffer is None and self.env is not None:
            cls, kwargs = self._own_buffer_class(), self.replay_buffer_kwargs
            if cls is None:
                cls = self.replay_buffer_class or ReplayBuffer
                is_her = issubclass(cls, HerReplayBuffer)
                kwargs = {**kwargs, "optimize_memory_usage": self.optimize_memory_usage}
                kwargs.update({"env": self.env} if is_her else {})
            else:
                kwargs = {"n_steps": self.n_steps, "gamma": self.gamma, **kwargs}
            given = self.buffer_size, self.observation_space, self._actions.counted
            self.replay_buffer = cls(*given, device=self.device, n_envs=self.n_envs, **kwargs)
            if self._actions.is_joint:
                self.replay_buffer.joint_actions = self._actions

    def _unused_options(self, given: Collection[str]) -> Unused:
        yield from super()._unused_options(given)
        if not self.prioritized and "prioritized" not in given:
            yield from ((name, "without prioritized=True") for name in ("priority_exponent", "importance_exponent"))

    def _unused_by_parts(self) -> Unused:
        yield from super()._unused_by_parts()
        buffer, kwargs = self.replay_buffer, self.replay_buffer_kwargs
        if buffer is None:
            return
        n_steps, is_ours = getattr(buffer, "n_steps", 1), isinstance(buffer, ArrayReplayBuffer)
        # With another library's buffer, SB3 names this one itself, in a warning that its users rely on.
        if is_ours and self.n_steps not in (1, n_steps):
            yield "n_steps", f"beside the {n_steps} in `replay_buffer_kwargs`"
        gamma = kwargs.get("gamma", getattr(buffer, "gamma", self.gamma))
        if gamma != self.gamma and (isinstance(buffer, NStepReplayBuffer) or n_steps > 1):
            yield "gamma", f"unless the model's ({self.gamma}) and that in `replay_buffer_kwargs` ({gamma}) agree"
        if self.optimize_memory_usage and is_ours and not buffer.compresses:
            yield "optimize_memory_usage", f"on {type(buffer).__name__}. Leave out `replay_buffer_class`"

    def set_env(self, *args: Any, **kwargs: Any) -> None:
        super().set_env(*args, **kwargs)
        self._allocate_buffer()

    @property
    def _draws_itself(self) -> bool:
        """Whether the buffer is ours, with no user's way of sampling."""
        cls = type(self.replay_buffer)
        is_ours = issubclass(cls, ArrayReplayBuffer)
        return is_ours and (cls.sample, cls._get_samples) == (ReplayBuffer.sample, ArrayReplayBuffer._get_samples)

    @property
    def _n_steps_drawn(self) -> int:
        return self.replay_buffer_kwargs.get("n_steps", self.n_steps)

    def _check_buffer(self) -> None:
        if self._draws_itself:
            return
        is_masked = self.env is not None and self.env.has_attr("action_masks")
        needs = {"`prioritized`": self.prioritized, "DeepSarsa": self.needs_next_actions, "An action mask": is_masked}
        needs[f"An action of {self.action_space}"] = self._actions.is_joint
        for name in (name for name, is_needed in needs.items() if is_needed):
            raise ValueError(
                f"{name} needs the default replay buffer, not {type(self.replay_buffer).__name__}. "
                "Leave out `replay_buffer_class` and `optimize_memory_usage`."
            )

    def _draw(
        self, batch_size: int, importance_exponent: float
    ) -> tuple[Samples, np.ndarray | None, np.ndarray | None]:
        """A batch with its rows and its importance weights, where it has any."""
        buffer, normalizer = self.replay_buffer, self._vec_normalize_env
        if not self._draws_itself:
            return self._sampled_as_in_sb3(batch_size), None, None
        draws, weights = uniforms(self._rng, batch_size), None
        if self.prioritized:
            rows, weights = buffer.prioritize().draw(draws, importance_exponent)
        else:
            rows = (draws * (buffer.size() * buffer.n_envs)).astype(np.int64)
        return buffer.batch(rows, self._n_steps_drawn, self.gamma, normalizer, self.needs_next_actions), rows, weights

    def _sampled_as_in_sb3(self, batch_size: int) -> Samples:
        samples = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)
        actions, dones, rewards = (t.cpu().numpy() for t in (samples.actions, samples.dones, samples.rewards))
        discounts = self.gamma if samples.discounts is None else samples.discounts.cpu().numpy().ravel()
        actions = actions.astype(np.int64) - (
            0 if isinstance(self.replay_buffer, ArrayReplayBuffer) else self._actions.first
        )
        discounts, never = (1 - dones.ravel()) * discounts, np.zeros(len(actions), dtype=bool)
        seen = samples.observations, samples.next_observations
        # Our policies and the CPU's values read through NumPy, wherever the buffer has put its samples.
        if isinstance(self.policy, ValuePolicy) or self.device.type == "cpu":
            seen = tuple(map_parts(th.Tensor.cpu, field) for field in seen)
        return Samples(seen[0], actions, seen[1], never, rewards.ravel(), discounts)

    def save_replay_buffer(self, path: Destination) -> None:
        """Pickle the buffer as SB3 does. The old file survives a failure."""
        if self.replay_buffer is None:
            raise ValueError("The model has no replay buffer, since it has no env.")
        with atomic_write(path, default_suffix=".pkl") as file:
            pickle.dump(self.replay_buffer, file, pickle.HIGHEST_PROTOCOL)

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Load ours or SB3's. Like any pickle, the file must come from a source that you trust."""
        before = self.replay_buffer
        try:
            source = with_default_suffix(path, ".pkl") if isinstance(path, str | os.PathLike) else path
            super().load_replay_buffer(source, truncate_last_traj)
            self._adopt_buffer(path)
        except BaseException as error:
            self.replay_buffer = before
            if isinstance(error, EOFError | pickle.UnpicklingError):
                raise ValueError(f"{path} is truncated, or is not a replay buffer.") from error
            raise

    def _adopt_buffer(self, path: object) -> None:
        buffer, cls = self.replay_buffer, self._own_buffer_class()
        actions = getattr(buffer, "joint_actions", None) or Actions(buffer.action_space, needs_values=False)
        theirs, ours = ((Layout(owner.observation_space).shapes, owner.n_envs) for owner in (buffer, self))
        if theirs != ours or actions.space != self.action_space or not actions.is_like(self._actions):
            raise ValueError(
                f"{path} is for {buffer.n_envs} env(s) with {buffer.observation_space} and {actions.describe()}, "
                f"but the model has {self.n_envs} with {self.observation_space} and {self._actions.describe()}."
            )
        if cls is not None and type(buffer) in STOCK_BUFFERS:
            self.replay_buffer = buffer = cls.copied(buffer)
        if isinstance(buffer, ArrayReplayBuffer):
            buffer.n_steps, buffer.gamma = self._n_steps_drawn, self.gamma
