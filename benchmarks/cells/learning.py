"""The cells of `learn`. Each run builds its model, except for DQN, which is timed past its warm-up."""

import contextlib
import io
import tempfile
from typing import Any

import numpy as np
import stable_baselines3 as sb3
from stable_baselines3.common.callbacks import CheckpointCallback, ConvertCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.atari import speed
from benchmarks.cells.floors import dense_loop, tile_loop
from benchmarks.cells.tasks import PythonDrift, drift, pairs
from benchmarks.control import learning
from benchmarks.dqn import continuing, on_atari
from benchmarks.timing import Jobs, repeating, stepping
from sb3_fa import (
    DQN,
    LSTD,
    DeepSarsa,
    MonteCarloControl,
    MonteCarloPrediction,
    QLearning,
    Sarsa,
    TDPrediction,
    make_compiled_vec_env,
)

BARE, ALONE = "bare loop", "env alone"
MILLION_WEIGHTS = {"hash_size": 250_000}


def against_loop(algorithm: Any, policy: str, env: Any, length: int, **kwargs: Any) -> Jobs:
    model = algorithm(policy, env, seed=0, **kwargs).learn(2000)
    loop = tile_loop if model.policy.is_sparse else dense_loop
    return learning(length, env, policy, algorithm, **kwargs), loop(model, length)


def against_env(algorithm: Any, policy: str, env: Any, length: int, n_envs: int = 1, **kwargs: Any) -> Jobs:
    return learning(length, make_vec_env(env, n_envs), policy, algorithm, **kwargs), stepping(env, n_envs, 10_000)


def against_sb3(algorithm: Any, policy: str, n_envs: int, length: int, **kwargs: Any) -> Jobs:
    ours = continuing(algorithm, policy, make_vec_env(PythonDrift, n_envs), length, buffer_size=10**5, **kwargs)
    return ours, continuing(sb3.DQN, "MlpPolicy", make_vec_env(PythonDrift, n_envs), length // 3, buffer_size=10**5)


class _Idle:
    def predict(self, observations: np.ndarray, **_: Any) -> Any:
        return np.zeros(len(observations), dtype=np.int64), None


def with_stock_callbacks(length: int = 1_000_000, period: int = 100_000) -> Jobs:
    env, judge = drift(4), drift(4)
    loop = tile_loop(Sarsa("TilePolicy", env), length)

    def job() -> float:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            callbacks = [EvalCallback(judge, eval_freq=period, log_path=folder), CheckpointCallback(period, folder)]
            model = Sarsa("TilePolicy", env, seed=0, verbose=1, tensorboard_log=folder)
            return model.learn(length, callbacks, progress_bar=True).num_timesteps

    def floor() -> float:
        for _ in range(length // period):
            evaluate_policy(_Idle(), judge, 5)
        return loop()

    return job, floor


def with_own_callback(length: int = 50_000) -> Jobs:
    env, callback = drift(4), ConvertCallback(lambda *_: True)
    callback.init_callback(Sarsa("TilePolicy", env))
    env.reset()
    actions = np.zeros(1, dtype=np.int64)

    def step() -> None:
        new_obs, rewards, dones, infos = env.step(actions)
        callback.update_locals(locals())
        callback.on_step()

    return learning(length, drift(4), callbacks=lambda: ConvertCallback(lambda *_: True)), repeating(step, length)


def in_short_calls(length: int = 1000, n_calls: int = 200) -> Jobs:
    settings = {"trace_decay": 0.9, "exploration_steps": 0, "policy_kwargs": MILLION_WEIGHTS}
    model = Sarsa("TilePolicy", drift(6), seed=0, **settings)
    short = repeating(lambda: model.learn(length, reset_num_timesteps=False), n_calls, length)
    return short, repeating(lambda: model.learn(length * n_calls, reset_num_timesteps=False), 1, length * n_calls)


def with_own_features(length: int = 10_000) -> Jobs:
    def features(observation: np.ndarray) -> np.ndarray:
        return np.concatenate([observation, observation**2, [1.0]])

    return against_env(Sarsa, "LinearPolicy", PythonDrift, length, policy_kwargs={"features": features})


COMPILED = [
    (
        "`Sarsa`, 20 dimensions in 80 tilings",
        BARE,
        lambda: against_loop(Sarsa, "TilePolicy", drift(20), 400_000, policy_kwargs=pairs(20)),
    ),
    (
        "`Sarsa`(0.9), 1M weights",
        BARE,
        lambda: against_loop(Sarsa, "TilePolicy", drift(6), 200_000, trace_decay=0.9, policy_kwargs=MILLION_WEIGHTS),
    ),
    (
        "The same, 16 envs",
        BARE,
        lambda: against_loop(
            Sarsa, "TilePolicy", drift(6, 4, 16), 200_000, trace_decay=0.9, policy_kwargs=MILLION_WEIGHTS
        ),
    ),
    ("The same, 1 env, in calls of 1,000 steps", "one long call", in_short_calls),
    (
        "`Sarsa`, `n_steps=1000`",
        BARE,
        lambda: against_loop(Sarsa, "TilePolicy", drift(2, length=10**5), 10**6, n_steps=1000),
    ),
    ("`QLearning`, 100 actions", BARE, lambda: against_loop(QLearning, "TilePolicy", drift(2, 100), 10**6)),
    (
        "`MonteCarloControl`, episodes of 100,000 steps",
        BARE,
        lambda: against_loop(MonteCarloControl, "TilePolicy", drift(2, length=10**5), 3 * 10**6),
    ),
    (
        "`TDPrediction`, Acrobot, 16 envs",
        BARE,
        lambda: against_loop(TDPrediction, "TilePolicy", make_compiled_vec_env("Acrobot-v1", 16), 10**6),
    ),
    (
        "`Sarsa`, 1,296 Fourier features",
        BARE,
        lambda: against_loop(Sarsa, "FourierPolicy", drift(4), 200_000, policy_kwargs={"order": 5}),
    ),
    (
        "`QLearning`, 1,771 monomials of 20 dimensions",
        BARE,
        lambda: against_loop(QLearning, "PolynomialPolicy", drift(20), 100_000),
    ),
    ("`Sarsa`, 626 RBFs, 100 actions", BARE, lambda: against_loop(Sarsa, "RbfPolicy", drift(4, 100), 30_000)),
    (
        "`Sarsa`, with logs, a progress bar, evaluations and checkpoints",
        "bare loop and evaluations",
        with_stock_callbacks,
    ),
    ("`Sarsa`, with a callback on every step", "env and callback alone", with_own_callback),
]

PYTHON = [
    (
        "`Sarsa`(0.9), tiles, 20 dimensions, 100 actions",
        ALONE,
        lambda: against_env(Sarsa, "TilePolicy", PythonDrift, 10_000, trace_decay=0.9, policy_kwargs=pairs(20)),
    ),
    (
        "`QLearning`, raw features, the same, 16 envs",
        ALONE,
        lambda: against_env(QLearning, "LinearPolicy", PythonDrift, 20_000, 16),
    ),
    ("`Sarsa`, a function as features", ALONE, with_own_features),
    (
        "`MonteCarloPrediction`, a function as target, Taxi",
        ALONE,
        lambda: against_env(MonteCarloPrediction, "LinearPolicy", "Taxi", 10_000, target_policy=lambda s: s % 6),
    ),
    (
        "`LSTD` of stock PPO, Pendulum, 16 envs",
        ALONE,
        lambda: against_env(
            LSTD, "FourierPolicy", "Pendulum-v1", 20_000, 16, target_policy=sb3.PPO("MlpPolicy", "Pendulum-v1")
        ),
    ),
    ("`Sarsa`, `MlpPolicy`, Acrobot", ALONE, lambda: against_env(Sarsa, "MlpPolicy", "Acrobot-v1", 2000)),
    (
        "`TDPrediction`(0.9), `MlpPolicy`, LunarLander, 16 envs",
        ALONE,
        lambda: against_env(TDPrediction, "MlpPolicy", "LunarLander-v3", 2000, 16, trace_decay=0.9),
    ),
    ("`Sarsa`(0.9), Basic features, Freeway", "emulator alone", lambda: speed.agent_and_emulator("Freeway", "basic")),
    ("`DQN`, 20 dimensions, 100 actions", "SB3", lambda: against_sb3(DQN, "MlpPolicy", 1, 3000)),
    ("`DeepSarsa`, the same, 16 envs", "SB3's DQN", lambda: against_sb3(DeepSarsa, "MlpPolicy", 16, 19_200)),
    (
        "`DQN`, the same on tiles, 1 env",
        "SB3's MLP",
        lambda: against_sb3(DQN, "TilePolicy", 1, 3000, policy_kwargs=pairs(20)),
    ),
    (
        "`DQN`, `CnnPolicy`, Freeway",
        "SB3",
        lambda: (on_atari(DQN, "Freeway", True, 200), on_atari(sb3.DQN, "Freeway", False, 200)),
    ),
]
