"""Networks with no tuning, in several units: the greedy mean of the final model over 100 episodes, for each seed.

python -m benchmarks.untuned [WORD ...] runs only the rows whose name has one of the words.
"""

import functools
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_fa import DQN, DeepSarsa, QLearning, Sarsa, TDPrediction, make_compiled_vec_env
from sb3_fa.analysis import true_values, value_error
from sb3_fa.envs import CompiledEnv
from sb3_fa.jit import jit_methods

WALK, LANDER = "sb3_fa/RandomWalk-v0", "LunarLander-v3"
UNITS = (1.0, 1000.0, 0.001)


@jit_methods
class Multiplied(NamedTuple):
    dynamics: Any
    factor: float

    def reset(self, state: np.ndarray, rng: np.ndarray) -> None:
        self.dynamics.reset(state, rng)

    def step(self, state: np.ndarray, action: int, rng: np.ndarray) -> tuple[float, bool]:
        reward, terminated = self.dynamics.step(state, action, rng)
        return reward * self.factor, terminated

    def observe(self, state: np.ndarray, observation: np.ndarray) -> None:
        self.dynamics.observe(state, observation)
        for i in range(len(observation)):
            observation[i] *= self.factor


def in_units(env_id: str, factor: float, n_envs: int = 1) -> Any:
    """The task, with its observations and rewards multiplied."""
    plain = make_compiled_vec_env(env_id, n_envs)
    if factor == 1:
        return plain
    space, simulator = gym.spaces.Box(-np.inf, np.inf, plain.observation_space.shape), plain.simulator
    env = CompiledEnv(Multiplied(simulator.dynamics, factor), simulator.states.shape[1], space, plain.action_space)
    return type(plain)(gym.wrappers.TimeLimit(env, simulator.step_limit), n_envs)


def auto(algorithm: Any, env: Any, seed: int) -> Any:
    return algorithm.from_preset("auto", env, seed=seed)


def streaming(algorithm: Any, env: Any, seed: int, **kwargs: Any) -> Any:
    return algorithm("MlpPolicy", env, trace_decay=0.8, seed=seed, **kwargs)


def greedy_mean(env: Any, factor: float, model: Any) -> float:
    env.seed(10**6)
    return evaluate_policy(model, env, 100)[0] / factor


def report(name: str, new: Callable[[int], Any], n_steps: int, n_seeds: int, score: Callable, goal: float) -> None:
    """The settings were tuned on seeds from 100 up. A goal below 1 in size is for an error."""
    if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
        return
    new(0).learn(10)  # compiles
    scores, seconds = [], []
    for seed in range(n_seeds):
        start = time.perf_counter()
        model = new(seed).learn(n_steps)
        seconds.append(time.perf_counter() - start)
        scores.append(score(model))
    is_error = abs(goal) < 1
    n_met, each = sum(s <= goal if is_error else s >= goal for s in scores), (f"{s:.{3 * is_error}f}" for s in scores)
    print(f"| {name} | {goal:g} | {n_met} of {n_seeds} | {max(seconds):.1f} | {', '.join(each)} |", flush=True)


def main() -> None:
    print("| Model, task, units | Goal | Seeds that meet it | Longest run, s | Seeds from 0 |\n|---|--:|--:|--:|---|")
    for kind, algorithms, n_seeds, acrobot in (
        (auto, (DQN, DeepSarsa), 20, -100),
        (streaming, (Sarsa, QLearning), 10, -110),
    ):
        for algorithm in algorithms:
            for env_id, goal in (("CartPole-v1", 475), ("Acrobot-v1", acrobot), ("MountainCar-v0", -115)):
                for factor in UNITS:
                    new = functools.partial(kind, algorithm, in_units(env_id, factor))
                    score = functools.partial(greedy_mean, in_units(env_id, factor, 100), factor)
                    report(
                        f"{kind.__name__} `{algorithm.__name__}`, {env_id}, ×{factor:g}",
                        new,
                        200_000,
                        n_seeds,
                        score,
                        goal,
                    )
    landing = functools.partial(greedy_mean, make_vec_env(functools.partial(gym.make, LANDER), 20), 1)
    report(f"Landing `DQN`, {LANDER}", functools.partial(auto, DQN, LANDER), 500_000, 5, landing, 200)
    error = functools.partial(value_error, reference=true_values(gym.make(WALK), gamma=1.0))
    report(
        "`TDPrediction`, random walk", functools.partial(streaming, TDPrediction, WALK, gamma=1), 10**6, 5, error, 0.05
    )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="gymnasium")
    main()
