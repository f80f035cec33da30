import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env as check_with_gymnasium
from stable_baselines3.common.env_checker import check_env as check_with_sb3

from sb3_fa import collect

IDS = ["sb3_fa/RandomWalk-v0", "sb3_fa/BoyanChain-v0", "sb3_fa/Baird-v0"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env_id", IDS)
def test_both_checkers_pass(env_id):
    env = gym.make(env_id).unwrapped
    check_with_gymnasium(env)
    check_with_sb3(env)
    assert len(env.features) == env.observation_space.n


@pytest.mark.parametrize("env_id", IDS)
def test_the_distribution_is_that_of_the_simulation(env_id):
    env = gym.make(env_id).unwrapped
    visits = np.bincount(collect(env.behavior_policy, env_id, 10**6, seed=0).observations, minlength=env.n_states)
    assert np.abs(np.cumsum(visits / 10**6 - env.state_distribution())).max() < 0.01


def test_the_exact_values_are_the_published_ones():
    walk, boyan, baird = (gym.make(env_id).unwrapped for env_id in IDS)
    assert walk.true_values()[-1] == pytest.approx(0.92196, abs=1e-5)
    assert 10**6 / collect(None, IDS[0], 10**6, seed=0).terminations.sum() == pytest.approx(83.15, abs=2)
    assert boyan.true_values() == pytest.approx(boyan.features @ [-24, -16, -8, 0])
    assert not baird.true_values().any()


@pytest.mark.parametrize("n", [1, 5, 19])
def test_a_walk_of_single_steps_has_values_on_a_line(n):
    walk = gym.make(IDS[0], n_states=n, max_jump=1).unwrapped
    assert walk.true_values() == pytest.approx(np.linspace(-1, 1, n + 2)[1:-1], abs=1e-8)
