"""What DQN and Deep Sarsa share: their arguments, their training, and their checkpoints."""

import json
import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import torch as th
from numpy.typing import ArrayLike
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.dqn.dqn import DQN as StockDQN
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_fa.configs import AUTO
from sb3_fa.data.transitions import parts_of, space_parts
from sb3_fa.errors import (
    argument_names,
    check_count,
    check_flag,
    check_memory,
    check_names,
    check_number,
)
from sb3_fa.export import Exports
from sb3_fa.features.actions import ANY_ACTIONS, Actions
from sb3_fa.features.layout import Layout
from sb3_fa.files import Destination, atomic_write
from sb3_fa.pickles import Missing, require
from sb3_fa.policies import ValuePolicy
from sb3_fa.policies.devices import is_auto
from sb3_fa.policies.network import has_images
from sb3_fa.policies.normalizing import observation_normalizer
from sb3_fa.rng import rng_state, state_of
from sb3_fa.rules.batch import LOSSES
from sb3_fa.training.checkpoint import append_state, open_checkpoint
from sb3_fa.training.deep.chunks import Chunks
from sb3_fa.training.deep.memory import STOCK_BUFFERS
from sb3_fa.training.deep.networks import OUR_OPTIONS, as_completed
from sb3_fa.training.deep.presets import preset_arguments
from sb3_fa.training.games import built_if_atari, game_as_saved
from sb3_fa.training.interrupts import Interrupts
from sb3_fa.training.options import check_keywords
from sb3_fa.training.placement import Placement
from sb3_fa.training.schedules import constant_of
from sb3_fa.training.setup import Store
from sb3_fa.training.wrapping import check_env_fits, made_if_named

_SB3_RATE = 1e-4
# A batch's mean update bears a far greater step than a single sample's.
_LINEAR_RATE_FACTOR = 10


class _AnyActions(OffPolicyAlgorithm):
    """Lies below SB3's DQN among the bases, which asks for `Discrete` actions."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "supported_action_spaces": ANY_ACTIONS})


class ReplayAlgorithm(Chunks, Placement, _AnyActions, Exports):
    """SB3's DQN, with its arguments, defaults, schedule and logs, and these besides.

    :param action_bins: for a `Box`: how many evenly spaced values each dimension takes, ends included. One number,
        or one per dimension.
    :param double: the online network chooses the next action, and the target network values it.
    :param dueling: the last layer gives a state value and advantages.
    :param prioritized: draw transitions by the size of their last error.
    :param loss: "huber" or "mse".
    :param exploration_steps: the timesteps over which ε falls, in place of `exploration_fraction`.
    :param priority_exponent: α of prioritized replay.
    :param importance_exponent: its β: a number, or a function of the progress remaining (1 to 0).
    """

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = _SB3_RATE,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 32,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int = 1,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        target_update_interval: int = 10000,
        exploration_fraction: float = 0.1,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.05,
        max_grad_norm: float = 10,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        action_bins: ArrayLike | None = None,
        double: bool = False,
        dueling: bool = False,
        prioritized: bool = False,
        loss: str = "huber",
        exploration_steps: int | None = None,
        priority_exponent: float = 0.6,
        importance_exponent: float | Schedule = 0.4,
        **unknown: object,
    ) -> None:
        given = locals()
        check_keywords(type(self), policy, unknown)
        self.double, self.dueling, self.prioritized, self.loss = double, dueling, prioritized, loss
        self.action_bins, self.exploration_steps = np.array(action_bins).tolist(), exploration_steps
        self.priority_exponent, self.importance_exponent = priority_exponent, importance_exponent
        self._rng, self._predicting_rng = rng_state(None), np.random.default_rng()
        self._interrupts, self._store = Interrupts(), Store()
        self._chooses_device = is_auto(device)
        stock = {name: given[name] for name in argument_names(StockDQN)}
        if policy == "MlpPolicy" and not OUR_OPTIONS.isdisjoint(policy_kwargs or ()):
            stock["policy"] = DQNPolicy  # SB3 refuses the name for a Dict, which ours takes
        super().__init__(**{**stock, "env": made_if_named(built_if_atari(env), verbose), "_init_setup_model": False})
        if _init_setup_model:
            self._setup_model()
            if learning_rate is _SB3_RATE and self._features is not None:
                self.learning_rate = _LINEAR_RATE_FACTOR * self.policy.default_learning_rate
                self._setup_lr_schedule()
            self._refuse_unused_by_parts()
        self._refuse_unused()

    @classmethod
    def from_preset(cls, name: str, env: GymEnv | str, n_envs: int | None = None, **kwargs: Any) -> Self:
        """A model with a named config, as `sb3-fa train --preset` builds it.

        :param name: "auto", for vector observations in any units; or for Atari, "laptop", "dqn2013" or "dqn2015".
        :param env: an id or an env. For Atari, one that shows stacked 84×84 frames.
        :param n_envs: how many envs to build from the id. By default, the preset's.
        :param kwargs: replace the preset's arguments. `policy_kwargs` are added to its own.
        """
        model = cls(**preset_arguments("deep_sarsa" if cls.needs_next_actions else "fa_dqn", name, env, n_envs, kwargs))
        if name == AUTO and has_images(model.observation_space):
            raise ValueError("The preset 'auto' is for vector observations. For images, use 'laptop' or a `CnnPolicy`.")
        return model

    @classmethod
    def argument_names(cls) -> set[str]:
        """The keywords of the constructor."""
        return (argument_names(cls) | argument_names(ReplayAlgorithm)) - {"_init_setup_model"}

    def _check_arguments(self) -> None:
        if hasattr(self, "new_optimizer"):
            raise ValueError("`new_optimizer` does not combine with replay. Give `optimizer_class` in `policy_kwargs`.")
        least = {"buffer_size": 1, "batch_size": 1, "n_steps": 1, "gradient_steps": -1}
        least.update({} if self.exploration_steps is None else {"exploration_steps": 0})
        for name, low in least.items():
            setattr(self, name, check_count(name, getattr(self, name), low))
        check_count("stats_window_size", self._stats_window_size, low=0)
        self.seed = None if self.seed is None else check_count("seed", self.seed, 0, 2**32 - 1)
        n_numbers = sum(math.prod(part.shape) for part in parts_of(space_parts(self.observation_space)).values())
        check_memory(f"A batch of {self.batch_size:,}", 8 * self.batch_size * n_numbers, "Lower `batch_size`.")
        check_number("target_update_interval", self.target_update_interval, 1)
        check_number("learning_starts", self.learning_starts, 0)
        for name in ("gamma", "tau", "exploration_initial_eps", "exploration_final_eps"):
            setattr(self, name, check_number(name, getattr(self, name), 0, 1))
        for name in ("exploration_fraction", "priority_exponent"):
            setattr(self, name, check_number(name, getattr(self, name), 0))
        for name in ("double", "dueling", "prioritized"):
            setattr(self, name, check_flag(name, getattr(self, name)))
        for name in ("learning_rate", "importance_exponent"):
            if (constant := constant_of(getattr(self, name))) is not None:
                check_number(name, constant, 0)
        if self.max_grad_norm != math.inf:
            check_number("max_grad_norm", self.max_grad_norm, 0)
        if not isinstance(self.replay_buffer_class, type | None):
            raise ValueError(f"`replay_buffer_class` must be a class, not {self.replay_buffer_class!r}.")
        check_names("`loss`", [self.loss], LOSSES)
        frequency: Any = self.train_freq
        if isinstance(frequency, int | float):
            self.train_freq = check_count("train_freq", frequency)
        elif type(frequency) in (tuple, list):
            self.train_freq = check_count("train_freq", frequency[0]), frequency[-1]

    def _setup_model(self) -> None:
        self._check_arguments()
        if self.action_bins is not None:
            self.policy_kwargs = self.policy_kwargs | {"action_bins": self.action_bins}
        self._layout = Layout(self.observation_space)
        self._actions = Actions(self.action_space, self.policy_kwargs.get("action_bins"))
        self._choose_policy_class()
        self._allowed = np.ones((2, self.n_envs, self._actions.n), dtype=bool)
        super()._setup_model()
        # SB3 would divide by a fraction of 0.
        self.exploration_schedule.end_fraction = self.exploration_fraction or 1.0  # type: ignore[attr-defined]

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed what SB3 does, and the model's own generators for exploring, for replay and for `predict`."""
        super().set_random_seed(seed)
        if seed is not None:
            learning, predicting = np.random.SeedSequence(seed).spawn(2)
            self._rng[:], self._predicting_rng = rng_state(learning), np.random.default_rng(predicting)

    def _setup_learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if self.env is None:
            raise AssertionError("The model has no env to learn on. Pass `env` to `load`, or call `set_env`.")
        self._check_arguments()
        require(self.learning_rate, self.prioritized and self.importance_exponent)
        self._saved_normalizer = None
        check_env_fits(self)
        self._convert_train_freq()
        self._allocate_buffer()
        self._check_buffer()
        if total_timesteps != math.inf:
            total_timesteps = math.ceil(check_number("total_timesteps", total_timesteps, 0))
        started = super()._setup_learn(total_timesteps, *args, **kwargs)
        self._start_acting(self.env)
        self._start_chunks(started[1])
        self._prepared_pair(self.batch_size)
        self._is_ready_to_update = False
        return started

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """As in SB3. Ctrl-C stops it between two steps or updates, in a state that can be saved and resumed."""
        name = tb_log_name or self._algorithm_name()
        self._interrupts = Interrupts()
        self._steps_since_training *= not reset_num_timesteps
        try:
            with self._interrupts:
                super().learn(total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar)
        finally:
            self._interrupts, self._pacer = Interrupts(), None
            if isinstance(self.policy, ValuePolicy):
                self.policy.exploration_rate = self.exploration_rate
        if self._features is not None and self.num_timesteps:
            self.policy.warn_if_warming_up(self.n_envs)
        return self

    @classmethod
    def _algorithm_name(cls) -> str:
        return "DeepSarsa" if cls.needs_next_actions else "DQN"

    def _excluded_save_params(self) -> list[str]:
        ours = ["_rng", "_predicting_rng", "_interrupts", "_masks", "_cached_pair", "_is_ready_to_update"]
        ours += ["_has_own_predict", "_features", "_allowed", "_discrete_parts", "_starts_at_random"]
        ours += ["_saved_normalizer", "_store", "_layout", "_actions", "_reader"]
        return [*super()._excluded_save_params(), *ours]

    def save(
        self, path: Destination, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """Save the model as SB3 does, with a format version. The old file survives a failure."""
        state = {"rng": self._rng, "exploration_rate": self.exploration_rate}
        with atomic_write(path, default_suffix=".zip") as file:
            super().save(file, exclude, include)
            arrays = {name: np.array(value) for name, value in state.items()} | self._store.snapshot()
            append_state(file, [self._algorithm_name()], arrays, observation_normalizer(self))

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
        """Load one of ours, or one of stock DQN. Like any pickle, the file must come from a source that you trust."""
        with open_checkpoint(path, cls._algorithm_name(), takes_stock=not cls.needs_next_actions) as checkpoint:
            state, saved = checkpoint.state, checkpoint.attributes
            check_names("argument", kwargs, cls.argument_names() | saved.keys())
            if kwargs.get("dueling", False) and not saved.get("dueling", False):
                raise ValueError(f"{path} has no dueling head, so it cannot be loaded with `dueling=True`.")
            if not (state or _is_stock_dqn(saved)):
                raise ValueError(f"{path} was saved by another algorithm, and not by DQN.")
            objects = checkpoint.objects_for_load(custom_objects, kwargs)
            kwargs = kwargs if state else {**_for_stock_checkpoint(objects), **kwargs}
            if kwargs.get("policy_kwargs") is not None:
                kwargs["policy_kwargs"] = as_completed(kwargs["policy_kwargs"], objects["policy_kwargs"])
            settings = objects | kwargs
            require(settings.get("replay_buffer_class"), settings.get("replay_buffer_kwargs"))
            # SB3 reads the schedule to build the optimiser, whose saved state then replaces that rate.
            if lacks_rate := isinstance(settings["learning_rate"], Missing):
                kwargs["learning_rate"] = 0.0
            env = game_as_saved(env, checkpoint)
            model = super().load(checkpoint.file, env, device, objects, print_system_info, force_reset, **kwargs)
            model._saved_normalizer = checkpoint.normalizer()
        if lacks_rate:
            model.learning_rate = settings["learning_rate"]
            model._setup_lr_schedule()
        model._refuse_unused_on_load(kwargs)
        model._store.restore(state)
        if state and "seed" not in kwargs:
            is_text = checkpoint.header["format"] == 1
            model._rng[:] = state_of(json.loads(state["rng"].item())) if is_text else state["rng"]
        if isinstance(model.policy, ValuePolicy):
            model.policy.exploration_rate = model.exploration_rate
        return model


def _is_stock_dqn(saved: dict[str, Any]) -> bool:
    return "exploration_final_eps" in saved and "qrdqn" not in saved["policy_class"].get("__module__", "")


def _for_stock_checkpoint(saved: dict[str, Any]) -> dict[str, Any]:
    """It names the buffer that SB3 chose, in whose place we choose our own."""
    buffer_class, buffer_kwargs = saved.get("replay_buffer_class"), saved.get("replay_buffer_kwargs")
    if buffer_class not in STOCK_BUFFERS:
        return {}
    kwargs = dict(buffer_kwargs or {})
    kwargs.pop("gamma", None)
    n_steps = kwargs.pop("n_steps", 1)
    return {"replay_buffer_class": None, "replay_buffer_kwargs": kwargs, "n_steps": n_steps}
