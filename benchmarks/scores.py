"""Train each shipped config through the Zoo on five seeds, and score it on Gymnasium's own env.

python -m benchmarks.scores [WORD ...] runs only the rows whose name has one of the words.
"""

import contextlib
import functools
import io
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import yaml
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_fa import Sarsa, load_agent
from sb3_fa.configs import CONFIG_FOLDER
from sb3_fa.zoo.cli import main
from sb3_fa.zoo.registry import ALGORITHMS

WORDS = sys.argv[1:]  # the Zoo's scripts replace `sys.argv`
# The configs were tuned on seeds from 100 up.
SEEDS = range(5)
# A game of chance needs more than 100 episodes to show a difference.
N_EPISODES = {"Blackjack-v1": 20_000, "FrozenLake-v1": 1000, "Taxi-v4": 1000}


def from_zoo(algorithm: str, env_id: str, seed: int, n_steps: int = -1) -> Any:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        flags = f"--algo {algorithm} --env {env_id} --seed {seed} -n {n_steps} --eval-freq -1"
        main(["train", "-f", folder, *flags.split()])
        path = next(Path(folder).rglob("*.zip"))
        return ALGORITHMS[algorithm].load(path), load_agent(path).normalizer


def untuned(env_id: str, seed: int, n_steps: int = 500_000, **kwargs: Any) -> Any:
    return Sarsa("TilePolicy", env_id, seed=seed, **kwargs).learn(n_steps), None


def report(name: str, env_id: str, train: Callable[..., Any], env_kwargs: dict[str, Any]) -> None:
    if WORDS and not any(word in f"{name} {env_id}" for word in WORDS):
        return
    train(0, n_steps=10)  # compiles
    scores, seconds = [], []
    for seed in SEEDS:
        start = time.perf_counter()
        model, normalizer = train(seed)
        seconds.append(time.perf_counter() - start)
        env = make_vec_env(functools.partial(gym.make, env_id, **env_kwargs), seed=1000 + seed)
        if normalizer is not None:
            normalizer.set_venv(env)
            env, normalizer.training = normalizer, False
        scores.append(evaluate_policy(model, env, N_EPISODES.get(env_id, 100))[0])
    digits = 1 if abs(np.mean(scores)) > 10 else 3
    each = ", ".join(f"{score:.{digits}f}" for score in scores)
    print(f"| {name} | {env_id} | {np.mean(scores):.{digits}f} | {each} | {max(seconds):.1f} |", flush=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="gymnasium")
    print("| Config | Env | Mean | Seeds 0 to 4 | Longest run, s |\n|---|---|--:|---|--:|")
    for env_id in ("MountainCar-v0", "CartPole-v1"):
        report("untuned `Sarsa`", env_id, functools.partial(untuned, env_id), {})
    landing = functools.partial(untuned, "LunarLander-v3", n_steps=1_000_000, trace_decay=0.9)
    report("untuned `Sarsa`(0.9)", "LunarLander-v3", landing, {})
    for algorithm in ("sarsa", "q_learning", "mc_control", "lspi"):
        for env_id, config in yaml.safe_load((CONFIG_FOLDER / f"{algorithm}.yml").read_text()).items():
            if env_id in gym.registry:
                train = functools.partial(from_zoo, algorithm, env_id)
                report(f"`{algorithm}`", env_id, train, config.get("env_kwargs", {}))
