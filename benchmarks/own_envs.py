"""Users' own envs: how compiled ones match Python, how fast they run, and what is learnt on them with no tuning."""

import functools
import multiprocessing
import statistics
import tempfile
import time
from typing import Any

import gymnasium as gym
import numba
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.matching import both, greatest_difference
from benchmarks.tasks import TASKS
from benchmarks.timing import compare, heading, median_rates, stepping
from examples import battery, inventory
from sb3_fa import DQN, Sarsa, make_compiled_vec_env
from sb3_fa.configs import CONFIG_FOLDER, read_yaml
from sb3_fa.envs.plain.vec_env import PlainVecEnv

IDS = ["Acrobot-v1", "CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]
IDS += ["Blackjack-v1", "CliffWalking-v1", "FrozenLake-v1", "Taxi-v4"]
SOURCES = {name: name for name in IDS} | TASKS


def _seconds_to_build(name: str, cache: str) -> float:
    numba.config.CACHE_DIR = cache
    numba.njit(lambda: 0)()  # starts Numba
    start = time.perf_counter()
    make_compiled_vec_env(SOURCES[name]).reset()
    return time.perf_counter() - start


def bins_for(env: Any) -> int | None:
    return 5 if isinstance(env.action_space, gym.spaces.Box) else None


def plain_matches() -> None:
    print("\n| Env | Greatest difference in 100,000 steps |\n|---|--:|")
    for name, source in SOURCES.items():
        print(f"| {name} | {greatest_difference(*both(source, 10), 10_000):.1g} |", flush=True)
    # Its twin rounds differently, which the pendulum amplifies within an episode.
    envs = PlainVecEnv([gym.make("Acrobot-v1") for _ in range(10)]), make_vec_env("Acrobot-v1", 10)
    for env in envs:
        env.seed(5)
        env.reset()
    print(f"| Acrobot-v1, from its source | {greatest_difference(*envs, 10_000):.1g} |")


def plain_envs() -> None:
    print(
        "\n| Env | Sarsa, steps/s | Times `make_vec_env` | First build, s | From the cache, s |\n|---|--:|--:|--:|--:|"
    )
    ratios, fresh = [], multiprocessing.get_context("forkserver")
    fresh.set_forkserver_preload([__name__])
    for name, source in SOURCES.items():
        with tempfile.TemporaryDirectory() as cache, fresh.Pool(1, maxtasksperchild=1) as pool:
            first, later = (pool.apply(_seconds_to_build, (name, cache)) for _ in range(2))
        env = make_compiled_vec_env(source)
        model = Sarsa("TilePolicy", env, action_bins=bins_for(env), seed=0)
        ours, theirs = median_rates(lambda model=model: model.learn(300_000).num_timesteps, stepping(source, 1, 5000))
        ratios.append(ours / theirs)
        print(f"| {name} | {ours:,.0f} | {ratios[-1]:.0f} | {first:.1f} | {later:.2f} |", flush=True)
    print(f"\nMedian of the ten: {statistics.median(ratios[len(IDS) :]):.0f}. Of all: {statistics.median(ratios):.0f}.")


def lone_env() -> None:
    heading("Sarsa on one Python env, in steps")
    env, model = gym.make("MountainCar-v0"), Sarsa("TilePolicy", gym.make("MountainCar-v0"), seed=0)
    actions = np.random.default_rng(0).integers(3, size=100_000)

    def bare(actions: list) -> int:
        env.reset(seed=0)
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        return len(actions)

    for name, given in (("NumPy's integers, as its space draws", list(actions)), ("Python's", actions.tolist())):
        job = functools.partial(bare, given)
        compare("MountainCar-v0", lambda: model.learn(100_000).num_timesteps, job, f"the bare env, given {name}", 0.7)


class _TenSeconds(BaseCallback):
    def _on_training_start(self) -> None:
        self._end = time.perf_counter() + 10

    def _on_step(self) -> bool:
        return time.perf_counter() < self._end


def _auto(task: Any, seed: int) -> Any:
    env = make_compiled_vec_env(task)
    return DQN.from_preset("auto", env, action_bins=bins_for(env), seed=seed).learn(500_000)


def default_tiles(task: Any, seed: int) -> Any:
    env, config = make_compiled_vec_env(task), read_yaml(CONFIG_FOLDER / "sarsa.yml")["default"]
    config["learning_rate"] = LinearSchedule(float(config["learning_rate"].removeprefix("lin_")), 0, 1)
    n_steps = config.pop("n_timesteps")
    return Sarsa(env=env, action_bins=bins_for(env), seed=seed, **config).learn(n_steps)


def _ppo(task: Any, seed: int) -> Any:
    is_box = bins_for(task()) is not None
    scaled = functools.partial(gym.wrappers.RescaleAction, min_action=np.float32(-1), max_action=np.float32(1))
    env = VecNormalize(make_vec_env(task, 8, wrapper_class=scaled if is_box else None))
    model = PPO("MlpPolicy", env, n_steps=256, seed=seed, device="cpu").learn(10**9, _TenSeconds())
    predict, unit = model.predict, task().action_space.high if is_box else 1
    model.predict = lambda batch, **options: (unit * predict(env.normalize_obs(batch), **options)[0], None)
    return model


def own_tasks() -> None:
    """The settings were chosen on seeds from 100 up."""
    print("\n| Task | Model | Share of the tuned rule, seeds 0 to 4 | Longest run, s |\n|---|---|---|--:|")
    for example, task in ((inventory, inventory.Inventory), (battery, battery.Battery)):
        rule = example.mean_profit(example.tuned_rule(), seed=2 * 10**6)
        for name, train in (("`auto`", _auto), ("Default tiles", default_tiles), ("PPO with `VecNormalize`", _ppo)):
            shares, seconds = [], []
            for seed in (*[0] * (train is not _ppo), *range(5)):  # the first run compiles
                start, model = time.perf_counter(), train(task, seed)
                seconds.append(time.perf_counter() - start)
                profit = example.mean_profit(lambda batch, m=model: m.predict(batch, deterministic=True)[0], 2 * 10**6)
                shares.append(f"{profit / rule:.1%}")
            print(
                f"| {task.__name__}, ${rule:,.0f} | {name} | {', '.join(shares[-5:])} | {max(seconds[-5:]):.1f} |",
                flush=True,
            )


SECTIONS = plain_matches, plain_envs, lone_env, own_tasks
