"""One run of a study: building its model, learning, and noting each episode."""

import collections
import contextlib
import copy
import math
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import unwrap_wrapper
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecMonitor, is_vecenv_wrapped

from sb3_fa.analysis import ReferenceValues, value_error
from sb3_fa.envs.atari_ids import is_atari
from sb3_fa.envs.making import compiled_if_possible
from sb3_fa.envs.monitor import keep_returns_exact
from sb3_fa.envs.simulated import EPISODES_PER_CALL, SimulatedVecEnv
from sb3_fa.errors import DivergenceError
from sb3_fa.studies.identity import digest
from sb3_fa.studies.streams import alone, one_core, reseeded
from sb3_fa.studies.workers import Stop
from sb3_fa.training.deep.base import ReplayAlgorithm
from sb3_fa.training.games import built_if_atari
from sb3_fa.training.online import OnlineAlgorithm
from sb3_fa.training.pacing import EPISODES_UNTIL_DUE, NEVER, STEPS_UNTIL_DUE

#: The columns of a run's table.
COLUMNS = ("timestep", "reward", "length", "value_error", "diverged")
# A run's start is its first tenth, within these timesteps. The most reaches past a linear policy's warm-up.
_START_SHARE, _LEAST_START, _MOST_START = 0.1, 10, 2000


class Outcome(NamedTuple):
    #: A row of `COLUMNS` per episode, and one with no reward if the run diverged or finished no episode.
    table: np.ndarray
    #: A hash of each part of the run's state at the end of its start, if that was asked for.
    start: list[str]
    timestep: int


class Setup(NamedTuple):
    """All that a run depends on, but for its seed."""

    algo: Any
    policy: str | type[BasePolicy]
    env: EnvSpec | GymEnv | Callable[..., GymEnv]
    env_kwargs: dict[str, Any]
    kwargs: dict[str, Any]
    total_timesteps: int | None
    n_episodes: int | None
    eval_every: int
    reference: ReferenceValues | None = None
    #: Whether the learning is all compiled, so that it neither holds Python's lock nor touches a global generator.
    suits_threads: bool = False

    def new_env(self) -> GymEnv:
        env = self.env
        if not isinstance(env, EnvSpec):
            env = env(**self.env_kwargs) if callable(env) else copy.deepcopy(env)
            return _monitored(env) if isinstance(env, VecEnv) else env
        if is_atari(env):
            env = built_if_atari(env, self.policy, self.kwargs.get("policy_kwargs"), **self.env_kwargs)
        if isinstance(env, VecEnv):
            return env
        return compiled_if_possible(gym.make(env, **{"disable_env_checker": True, **self.env_kwargs}))

    def policy_functions(self) -> dict[str, object]:
        given = {name: self.kwargs.get(name) for name in ("target_policy", "behavior_policy")}
        return {name: f for name, f in given.items() if callable(f) and not isinstance(f, th.nn.Module)}

    def new_model(self, seed: int) -> Any:
        # SB3's own algorithms change their dicts, and seed NumPy's global generator, which takes 32 bits.
        kwargs = {name: copy.copy(value) if isinstance(value, dict) else value for name, value in self.kwargs.items()}
        for name, function in self.policy_functions().items():
            kwargs[name] = reseeded(function, np.random.SeedSequence([seed, 1 if name == "target_policy" else 2]))
        seed = seed if issubclass(self.algo, OnlineAlgorithm) else seed % 2**32
        model = self.algo(self.policy, self.new_env(), seed=seed, **kwargs)
        keep_returns_exact(model.env)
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


def run(setup: Setup, seed: int, stop: Stop, until: int | None = None) -> Outcome:
    """Learn. With `until`, note the run's start, and go on from there no further than that timestep."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(alone(seed, setup.policy_functions().values()))
        if not setup.suits_threads:
            stack.enter_context(one_core())
        stop.check()
        model = setup.new_model(seed)
        if setup.suits_threads:
            stack.close()  # only a network's first weights come from a global generator
        kind = _EpisodeRecorder if isinstance(model, ReplayAlgorithm) else _Recorder
        recorder = (_ChunkRecorder if isinstance(model, OnlineAlgorithm) and model.n_envs == 1 else kind)(
            setup, stop, until
        )
        if setup.n_episodes is not None:
            recorder.drive_schedules(model)
        has_diverged = False
        try:
            model.learn(setup.total_timesteps or NEVER, recorder)
        except _FarEnough:
            pass
        except ValueError as error:
            # The second is how torch reports a stock policy's NaN.
            has_diverged = isinstance(error, DivergenceError) or "to satisfy the constraint" in str(error)
            if not has_diverged:
                raise
        finally:
            model.env.close()
        if not isinstance(model, OnlineAlgorithm):
            has_diverged |= not all(parameter.isfinite().all() for parameter in model.policy.parameters())
        outcome = Outcome(recorder.table(has_diverged), recorder.start or [], model.num_timesteps)
        vars(model).clear()  # it is in a cycle, so its weights would stay until a full collection
        return outcome


class _FarEnough(Exception):
    """Ends a replay, without the last solve and the warnings with which `learn` would end."""


class _Recorder(BaseCallback):
    """Watches every step of any SB3 algorithm."""

    model: Any

    def __init__(self, setup: Setup, stop: Stop, until: int | None) -> None:
        super().__init__()
        self._setup, self._limit = setup, setup.n_episodes or NEVER
        self._episodes = collections.deque[dict[str, float]]()
        #: The timestep of each episode's end. Where it is left empty, the episodes follow each other.
        self._ends: list[int] = []
        self._errors: dict[int, float] = {}
        self._stop, self._until = stop, NEVER if until is None else until
        #: None until it is noted. A run that ends within its start has its table for a record.
        self.start: list[str] | None = [] if until is None else None
        self._start_steps = min(max(int(_START_SHARE * (setup.total_timesteps or NEVER)), _LEAST_START), _MOST_START)
        self._start_episodes = math.ceil(_START_SHARE * self._limit)

    def drive_schedules(self, model: Any) -> None:
        """Make the model's progress a matter of episodes."""
        if isinstance(model, OnlineAlgorithm | ReplayAlgorithm):
            model._planned_episodes = self._limit
        model._update_current_progress_remaining = lambda *_: setattr(
            model, "_current_progress_remaining", 1 - len(self._episodes) / self._limit
        )

    def _on_step(self) -> bool:
        for info in self.locals["infos"]:
            if "episode" in info and len(self._episodes) < self._limit:
                self._episodes.append(dict(info["episode"]))
                self._ends.append(self.num_timesteps)
                self._measure()
        return self._goes_on()

    def _goes_on(self) -> bool:
        self._stop.check()
        n, timestep = len(self._episodes), self.model.num_timesteps
        if self.start is None and (timestep >= self._start_steps or n >= self._start_episodes):
            self.start = self._state()
        if self.start is not None and timestep >= self._until:
            raise _FarEnough
        return n < self._limit

    def _state(self) -> list[str]:
        """What the table does not show: the episode under way, and what has been learnt."""
        env, weights = self.model.env, 0
        for parameter in self.model.policy.parameters():
            weights = zlib.crc32(np.ascontiguousarray(parameter.detach().cpu().numpy()).data, weights)
        so_far: object = env.simulator.running if isinstance(env, SimulatedVecEnv) else None
        if isinstance(env, DummyVecEnv) and (monitor := unwrap_wrapper(env.envs[0], Monitor)):
            so_far = sum(monitor.rewards)  # type: ignore[attr-defined]
        parts = self.model.num_timesteps, *map(self.locals.get, ("new_obs", "rewards")), so_far, weights
        return [digest(part)[:16] for part in parts]

    def _measure(self) -> None:
        n, reference = len(self._episodes), self._setup.reference
        if reference is not None and n and n % self._setup.eval_every == 0 and n not in self._errors:
            self._errors[n] = value_error(self.model, reference)

    def table(self, has_diverged: bool) -> np.ndarray:
        n = len(self._episodes)
        table = np.full((n + (has_diverged or n == 0), len(COLUMNS)), np.nan)
        table[:n, 1], table[:n, 2] = ([episode[key] for episode in self._episodes] for key in "rl")
        table[:n, 0], table[n:, 0] = self._ends or table[:n, 2].cumsum(), self.model.num_timesteps
        table[:, 4] = has_diverged
        for number, error in self._errors.items():
            table[number - 1, 3] = error
        if len(table) > n and self._setup.reference is not None:
            table[n, 3] = math.inf if has_diverged else value_error(self.model, self._setup.reference)
        return table


class _EpisodeRecorder(_Recorder):
    """Lets DQN run on to the end of each episode."""

    def steps_until_due(self) -> int:
        timesteps = (self._start_steps if self.start is None else self._until) - self.model.num_timesteps
        return -(-timesteps // self.model.n_envs)

    def episodes_until_due(self) -> int:
        return 1


class _ChunkRecorder(_EpisodeRecorder):
    """Lets an on-line algorithm run on between measurements, and reads its own list of episodes."""

    def _on_training_start(self) -> None:
        self.model.ep_info_buffer = self._episodes
        self.model._stats_window_size = EPISODES_PER_CALL

    def episodes_until_due(self) -> int:
        n, every = len(self._episodes), self._setup.eval_every
        last = self._start_episodes if self.start is None else self._limit
        return min(last - n, NEVER if self._setup.reference is None else every - n % every)

    def _on_step(self) -> bool:
        self._measure()
        return self._goes_on()


for _kind in (_EpisodeRecorder, _ChunkRecorder):
    STEPS_UNTIL_DUE[_kind], EPISODES_UNTIL_DUE[_kind] = _kind.steps_until_due, _kind.episodes_until_due
