"""One run of a study: building its model, learning, and noting each episode."""

import collections
import contextlib
import copy
import io
import math
import pickle
import random
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np
import threadpoolctl
import torch as th
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecMonitor, is_vecenv_wrapped

from sb3_fa.algorithms.games import game_settings, make_game
from sb3_fa.algorithms.online import OnlineAlgorithm
from sb3_fa.algorithms.pacing import EPISODES_UNTIL_DUE, NEVER, STEPS_UNTIL_DUE
from sb3_fa.analysis import ReferenceValues, value_error
from sb3_fa.envs.atari_ids import is_atari
from sb3_fa.envs.vec_env import EPISODES_PER_CALL, compiled_if_possible
from sb3_fa.errors import DivergenceError

#: The columns of a run's table.
COLUMNS = ("timestep", "reward", "length", "value_error", "diverged")
_global_state = threading.Lock()


class Setup(NamedTuple):
    """All that a run depends on, but for its seed."""

    algo: Any
    policy: Any
    env: Any
    env_kwargs: dict[str, Any]
    kwargs: dict[str, Any]
    total_timesteps: int | None
    n_episodes: int | None
    eval_every: int
    reference: ReferenceValues | None = None
    #: Whether the learning is all compiled, so that it neither holds Python's lock nor touches a global generator.
    suits_threads: bool = False

    def new_env(self) -> Any:
        if isinstance(self.env, EnvSpec) and is_atari(self.env.id):
            settings = game_settings(self.policy, self.kwargs.get("policy_kwargs"))
            return make_game(self.env.id, **{**settings, **self.env_kwargs})
        if isinstance(self.env, EnvSpec):
            env = gym.make(self.env, **{"disable_env_checker": True, **self.env_kwargs})
            return compiled_if_possible(env)
        return self._given_env()

    def _given_env(self) -> Any:
        env: Any = self.env(**self.env_kwargs) if callable(self.env) else copy.deepcopy(self.env)
        return _monitored(env) if isinstance(env, VecEnv) else env

    def new_model(self, seed: int) -> Any:
        # SB3's own algorithms change their dicts, and seed NumPy's global generator, which takes 32 bits.
        kwargs = {name: copy.copy(value) if isinstance(value, dict) else value for name, value in self.kwargs.items()}
        for number, name in enumerate(("target_policy", "behavior_policy")):
            if callable(kwargs.get(name)) and not isinstance(kwargs[name], th.nn.Module):
                kwargs[name] = _reseeded(kwargs[name], np.random.SeedSequence([seed, number + 1]))
        seed = seed if issubclass(self.algo, OnlineAlgorithm) else seed % 2**32
        model = self.algo(self.policy, self.new_env(), seed=seed, **kwargs)
        if not (model.verbose or model.tensorboard_log):
            model.set_logger(Logger(None, []))  # SB3's default one makes a folder
        return model


def _monitored(env: VecEnv) -> VecEnv:
    """With episode statistics from beneath any wrapper that rescales rewards."""
    if is_vecenv_wrapped(env, VecMonitor) or env.env_is_wrapped(Monitor)[0]:
        return env
    if isinstance(env, VecEnvWrapper):
        env.venv = _monitored(env.venv)
        return env
    return VecMonitor(env)


def _reseeded(function: Any, seeds: np.random.SeedSequence) -> Any:
    """A copy of a user's function, in which each NumPy generator that it carries along has a new stream."""

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, np.random.Generator):
                return np.random.default_rng, (seeds.spawn(1)[0],)
            return super().reducer_override(value)

    Pickler(file := io.BytesIO()).dump(function)
    return pickle.loads(file.getvalue())


def run(setup: Setup, seed: int) -> np.ndarray:
    """A row of `COLUMNS` per episode, and one with no reward if the run diverged or finished no episode."""
    with contextlib.nullcontext() if setup.suits_threads else _alone(seed):
        model = setup.new_model(seed)
        is_chunked = isinstance(model, OnlineAlgorithm) and model.n_envs == 1
        recorder = (_ChunkRecorder if is_chunked else _Recorder)(setup)
        if setup.n_episodes is not None:
            recorder.drive_schedules(model)
        has_diverged = False
        try:
            model.learn(setup.total_timesteps or NEVER, recorder)
        except ValueError as error:
            # The second is how torch reports a stock policy's NaN.
            has_diverged = isinstance(error, DivergenceError) or "to satisfy the constraint" in str(error)
            if not has_diverged:
                raise
        finally:
            model.env.close()
        if not isinstance(model, OnlineAlgorithm):
            has_diverged |= not all(parameter.isfinite().all() for parameter in model.policy.parameters())
        table = recorder.table(has_diverged)
        vars(model).clear()  # it is in a cycle, so its weights would stay until a full collection
        return table


@contextlib.contextmanager
def _alone(seed: int) -> Iterator[None]:
    """One run at a time in this process, with the global generators to itself.

    It gets one core, since sums round differently with more threads.
    """
    with _global_state, threadpoolctl.threadpool_limits(1):
        n_threads, python_state, numpy_state = th.get_num_threads(), random.getstate(), np.random.get_state()
        th.set_num_threads(1)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            th.set_num_threads(n_threads)
            random.setstate(python_state)
            np.random.set_state(numpy_state)


class _Recorder(BaseCallback):
    """Watches every step of any SB3 algorithm."""

    model: Any

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self._setup, self._limit = setup, setup.n_episodes or NEVER
        self._episodes: Any = []
        self._errors: dict[int, float] = {}

    def drive_schedules(self, model: Any) -> None:
        """Make the model's progress a matter of episodes."""
        if isinstance(model, OnlineAlgorithm):
            model._planned_episodes = self._limit
        model._update_current_progress_remaining = lambda *_: setattr(
            model, "_current_progress_remaining", 1 - len(self._episodes) / self._limit
        )

    def _on_step(self) -> bool:
        for info in self.locals["infos"]:
            if "episode" in info and len(self._episodes) < self._limit:
                self._episodes.append({**info["episode"], "timestep": self.num_timesteps})
                self._measure()
        return len(self._episodes) < self._limit

    def _measure(self) -> None:
        n, reference = len(self._episodes), self._setup.reference
        if reference is not None and n and n % self._setup.eval_every == 0 and n not in self._errors:
            self._errors[n] = value_error(self.model, reference)

    def _timesteps(self, lengths: np.ndarray) -> Any:
        return [episode["timestep"] for episode in self._episodes]

    def table(self, has_diverged: bool) -> np.ndarray:
        n = len(self._episodes)
        table = np.full((n + (has_diverged or n == 0), len(COLUMNS)), np.nan)
        table[:n, 1], table[:n, 2] = ([episode[key] for episode in self._episodes] for key in "rl")
        table[:n, 0], table[n:, 0], table[:, 4] = self._timesteps(table[:n, 2]), self.model.num_timesteps, has_diverged
        for number, error in self._errors.items():
            table[number - 1, 3] = error
        if len(table) > n and self._setup.reference is not None:
            table[n, 3] = math.inf if has_diverged else value_error(self.model, self._setup.reference)
        return table


class _ChunkRecorder(_Recorder):
    """Lets an on-line algorithm run on between measurements, and reads its own list of episodes."""

    def _on_training_start(self) -> None:
        self._episodes = self.model.ep_info_buffer = collections.deque()
        self.model._stats_window_size = EPISODES_PER_CALL

    def episodes_until_due(self) -> int:
        n, every = len(self._episodes), self._setup.eval_every
        return min(self._limit - n, NEVER if self._setup.reference is None else every - n % every)

    def _on_step(self) -> bool:
        self._measure()
        return len(self._episodes) < self._limit

    def _timesteps(self, lengths: np.ndarray) -> Any:
        return lengths.cumsum()


STEPS_UNTIL_DUE[_ChunkRecorder] = lambda _: NEVER
EPISODES_UNTIL_DUE[_ChunkRecorder] = _ChunkRecorder.episodes_until_due
