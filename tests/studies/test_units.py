"""Returns are reported as they are, however small."""

import functools

import gymnasium as gym
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_fa import Sarsa, run_many
from sb3_fa.envs import CompiledVecEnv
from tests.helpers import Script


def chain(pay=1e-8, length=5):
    return Script(spaces.Discrete(2), 0, [(1, pay, step == length - 1, False) for step in range(length)])


@pytest.mark.parametrize(
    ("algo", "policy", "env"),
    [
        ("sarsa", "LinearPolicy", chain),
        ("a2c", "MlpPolicy", chain),
        ("sarsa", "LinearPolicy", lambda: Monitor(chain())),
        ("sarsa", "LinearPolicy", lambda: make_vec_env(chain, 2)),
        (
            "sarsa",
            "LinearPolicy",
            lambda: make_vec_env(chain, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_study_reports_tiny_returns(algo, policy, env):
    assert run_many(algo, policy, env, 20, seeds=1, n_jobs=1).reward.tolist() == pytest.approx([5e-8] * 4, abs=1e-20)


def test_a_long_episode_of_a_vec_env_adds_up():
    env = functools.partial(DummyVecEnv, [functools.partial(chain, 0.1, 20_000)])
    assert run_many("sarsa", "LinearPolicy", env, n_episodes=1, seeds=1, n_jobs=1).reward[0] == pytest.approx(2000)


def test_a_models_own_log_has_tiny_returns():
    assert Sarsa("LinearPolicy", chain()).learn(5).ep_info_buffer[0]["r"] == pytest.approx(5e-8, abs=1e-20)


def test_a_compiled_env_reports_tiny_returns():
    env = CompiledVecEnv(gym.make("MountainCar-v0"))
    env.simulator.finished[0], env.simulator.n_finished[0] = (5e-8, 5), 1
    assert env.collect_episodes(1)[0]["r"] == 5e-8
