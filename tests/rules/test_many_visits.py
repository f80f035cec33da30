"""Updates that come in crowds: from many envs in the same state, or from the visits of one episode."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_fa import MonteCarloControl, MonteCarloPrediction, QLearning, Sarsa, TDPrediction, make_compiled_vec_env
from tests.helpers import Script, weights_of


class Lingering(gym.Env):
    """One state that pays 1 and ends with the chance 0.01, so its value is 100. Any other action pays 50 and ends."""

    def __init__(self, space=None, n_actions=1):
        self.observation_space, self.action_space = space or spaces.Discrete(1), spaces.Discrete(n_actions)
        self.state = np.float32([0.3, 0.6]) if space else 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.state, {}

    def step(self, action):
        return self.state, 50.0 if action else 1.0, bool(action or self.np_random.random() < 0.01), False, {}


def training_score(algorithm, policy, n_envs):
    envs = [make_compiled_vec_env("MountainCar-v0", n_envs) for _ in range(3)]
    models = [algorithm(policy, env, trace_decay=0.9, seed=seed).learn(300_000) for seed, env in enumerate(envs)]
    return np.mean([episode["r"] for model in models for episode in model.ep_info_buffer])


@pytest.mark.parametrize(
    ("algorithm", "policy"), [(Sarsa, "TilePolicy"), (QLearning, "TilePolicy"), (Sarsa, "FourierPolicy")]
)
def test_traces_do_as_well_with_many_envs_as_with_one(algorithm, policy):
    alone = training_score(algorithm, policy, 1)
    assert alone > -195
    for n_envs in (2, 8, 64):
        assert training_score(algorithm, policy, n_envs) > alone - 15


def test_many_envs_in_step_predict_a_chain():
    steps = [(np.float32([t]), 1.0, t == 20, False) for t in range(1, 21)]
    env = make_vec_env(lambda: Script(spaces.Box(0, 20, (1,)), np.float32([0]), steps), 32)
    model = TDPrediction("TilePolicy", env, gamma=1.0, trace_decay=0.9).learn(30_000)
    assert model.value([[0], [10], [19]]) == pytest.approx([20, 10, 1], abs=0.5)


@pytest.mark.parametrize(
    ("algorithm", "policy", "options"),
    [
        (MonteCarloPrediction, "LinearPolicy", {}),
        (MonteCarloPrediction, "TilePolicy", {}),
        (MonteCarloPrediction, "FourierPolicy", {"policy_kwargs": {"order": 1}}),
        (MonteCarloControl, "LinearPolicy", {}),
        (TDPrediction, "LinearPolicy", {"n_steps": 200}),
    ],
)
def test_the_last_visits_of_an_episode_do_not_overwrite_the_rest(algorithm, policy, options):
    env = Lingering(None if policy == "LinearPolicy" else spaces.Box(0, 1, (2,)))
    values = [algorithm(policy, env, gamma=1.0, seed=s, **options).learn(30_000).value(env.state) for s in range(3)]
    assert np.mean(values) == pytest.approx(100, abs=25)


def test_faded_steps_are_saved_and_a_given_rate_is_constant(tmp_path):
    env = Script(spaces.Discrete(1), 0, [(0, 1.0, True, False)])
    MonteCarloPrediction("LinearPolicy", env).learn(20).save(tmp_path / "model")
    faded = MonteCarloPrediction.load(tmp_path / "model", env).learn(20)
    steps = 0.1 / (1 + 0.1 * 0.25 * np.arange(40))
    assert weights_of(faded) == pytest.approx([1 - np.prod(1 - steps)], abs=2e-3)
    assert weights_of(MonteCarloPrediction("LinearPolicy", env, 0.1).learn(40)) == pytest.approx([1 - 0.9**40])


def test_many_envs_in_step_with_whole_traces_predict_a_chain():
    steps = [(np.float32([t]), 1.0, t == 100, False) for t in range(1, 101)]
    env = make_vec_env(lambda: Script(spaces.Box(0, 100, (1,)), np.float32([0]), steps), 64)
    model = TDPrediction("TilePolicy", env, gamma=1.0, trace_decay=1.0).learn(64_000)
    assert model.value([[10], [50], [90]]) == pytest.approx([90, 50, 10], abs=2)


def test_returns_that_dense_features_can_explain_do_not_stall_their_steps():
    steps = [(np.float32([t]), 1.0, t == 100, False) for t in range(1, 101)]
    model = MonteCarloPrediction("PolynomialPolicy", Script(spaces.Box(0, 100, (1,)), np.float32([0]), steps), gamma=1)
    assert model.learn(50_000).value([[10], [50], [90]]) == pytest.approx([90, 50, 10], abs=3)
