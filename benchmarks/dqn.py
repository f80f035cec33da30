"""DQN against SB3's and SBX's, with the same hyperparameters and the same number of updates, in float32."""

import functools
import importlib.util
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from benchmarks.atari import GAMES
from benchmarks.control import CAR
from benchmarks.timing import Job, compare, figures, heading, megabytes, repeating
from sb3_fa import DQN, make_atari_vec_env

gym.register_envs(ale_py)
ZOO_CAR = {
    "learning_rate": 4e-3,
    "batch_size": 128,
    "buffer_size": 10_000,
    "learning_starts": 1000,
    "gamma": 0.98,
    "target_update_interval": 600,
    "train_freq": 16,
    "gradient_steps": 8,
    "exploration_final_eps": 0.07,
    "policy_kwargs": {"net_arch": [256, 256]},
}
ZOO_ATARI = {"buffer_size": 20_000, "target_update_interval": 1000, "exploration_final_eps": 0.01}


def continuing(algorithm: Any, policy: str, env: Any, length: int, **kwargs: Any) -> Job:
    """`learn` in its steady state: past the warm-up, and with ε at its last value."""
    settings = {"exploration_fraction": 1e-9, "seed": 0, "device": "cpu", **kwargs}
    model = algorithm(policy, env, **settings).learn(settings.get("learning_starts", 100) + 32)
    return repeating(lambda: model.learn(length, reset_num_timesteps=False), 1, length)


def dqn_mlp() -> None:
    heading("DQN on Gymnasium's MountainCar, in steps")
    for name, settings, length, (over_sb3, over_sbx) in [
        ("SB3's defaults", {"policy_kwargs": {"net_arch": [64, 64]}}, 8000, (5, 2)),
        ("The Zoo's config", ZOO_CAR, 3200, (3, 1.5)),
    ]:
        ours = continuing(DQN, "MlpPolicy", gym.make(CAR), 3 * length, **settings)
        compare(name, ours, continuing(sb3.DQN, "MlpPolicy", gym.make(CAR), length, **settings), "SB3", over_sb3)
        if importlib.util.find_spec("sbx"):
            import sbx

            theirs = continuing(sbx.DQN, "MlpPolicy", gym.make(CAR), length, **settings)
            theirs()
            compare(name, ours, theirs, "SBX", over_sbx)
    ours, stock = (algorithm("MlpPolicy", CAR, device="cpu") for algorithm in (DQN, sb3.DQN))
    calls = (functools.partial(model.predict, np.zeros(2, "f"), deterministic=True) for model in (ours, stock))
    compare("`predict`", *(repeating(call, 5000) for call in calls), "SB3")


def on_atari(algorithm: Any, game: str, is_native: bool, length: int = 800, **kwargs: Any) -> Job:
    env_id = f"{game}NoFrameskip-v4"
    env = make_atari_vec_env(env_id) if is_native else VecFrameStack(make_atari_env(env_id), 4)
    return continuing(algorithm, "CnnPolicy", env, length, learning_starts=4000, **ZOO_ATARI, **kwargs)


def dqn_atari() -> None:
    heading("DQN on Atari, with the Nature CNN and an update of 32 every 4 steps, in steps")
    ours, stock = on_atari(DQN, "Pong", True), on_atari(sb3.DQN, "Pong", False, 400)
    compare("Pong", ours, stock, "SB3", 2)
    compare("Pong, through SB3's wrappers", on_atari(DQN, "Pong", False), stock, "SB3", 2)
    compare("Pong, prioritized", on_atari(DQN, "Pong", True, prioritized=True), ours, "ours, uniform", 0.91)
    for game in ("Breakout", "Seaquest", "Enduro"):
        compare(game, on_atari(DQN, game, True), on_atari(sb3.DQN, game, False, 400), "SB3")


def fill_buffer(game: str, n_steps: int = 100_000) -> None:
    """Print the resident bytes per transition of random play, with every row in use."""
    env = make_atari_vec_env(f"{game}NoFrameskip-v4", 4)
    model = DQN("CnnPolicy", env, buffer_size=n_steps, learning_starts=10**9, seed=0, device="cpu")
    buffer, model.replay_buffer = model.replay_buffer, None
    model.learn(400).replay_buffer = buffer
    before = megabytes("VmRSS")
    model.learn(n_steps)
    references = 2 * buffer.observations.frames.nbytes  # resident before the first step
    print(((megabytes("VmRSS") - before) * 1e6 + references) / n_steps)


def replay_memory() -> None:
    print("\n### Replay memory, in GB per million transitions (target ≤ 2.2; SB3 takes 56)\n")
    sizes = [figures(f"from benchmarks.dqn import fill_buffer; fill_buffer({game!r})")[0] / 1000 for game in GAMES]
    print(f"| {' | '.join(GAMES)} |\n|{'--:|' * len(GAMES)}\n| {' | '.join(f'{size:.2f}' for size in sizes)} |")


SECTIONS = [dqn_mlp, dqn_atari, replay_memory]
