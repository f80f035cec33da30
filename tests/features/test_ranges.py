import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_fa import Sarsa, make_compiled_vec_env
from tests.helpers import Recorder, Script


def rescaled_cart_pole(scale, bound):
    space = spaces.Box(-bound, bound, (4,), np.float32)
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda o: o * np.float32(scale), space)


def test_the_warm_up_counts_as_timesteps_learns_nothing_and_gives_the_missing_bounds():
    env = Recorder(gym.make("CartPole-v1"))
    model = Sarsa("TilePolicy", env, seed=0).learn(1000)
    assert model.num_timesteps == 1000
    assert not model.policy.weights.any()
    seen = np.array([o for step in env.log for o in (step.observation, step.next_observation)])
    known = model.policy.ranges.known.copy()
    assert np.array_equal(known[:, [1, 3]], [seen.min(axis=0)[[1, 3]], seen.max(axis=0)[[1, 3]]])
    assert known[1, 2] == env.observation_space.high[2]
    assert model.learn(2000).policy.weights.any()


def test_the_scale_of_unbounded_observations_does_not_matter():
    cases = [(1, np.inf), (2.0**-30, np.inf), (2.0**40, np.finfo(np.float32).max)]
    models = [Sarsa("TilePolicy", rescaled_cart_pole(*case), seed=0).learn(5000) for case in cases]
    assert models[0].policy.weights.any()
    for model in models[1:]:
        assert np.array_equal(model.policy.weights, models[0].policy.weights)


def test_cart_pole_is_learnt_by_default_and_its_range_is_saved(tmp_path):
    Sarsa("TilePolicy", "CartPole-v1", seed=0).learn(500_000).save(tmp_path / "model")
    env = make_compiled_vec_env("CartPole-v1", 10, seed=1)
    assert evaluate_policy(Sarsa.load(tmp_path / "model"), env)[0] > 300


def test_many_envs_warm_up_for_more_than_their_first_moments():
    model = Sarsa("TilePolicy", make_compiled_vec_env("CartPole-v1", 500), seed=0).learn(30_000)
    assert model.policy.ranges.known[1, 3] > 2


@pytest.mark.parametrize("value", [0.0, 5.0])
def test_a_dimension_that_never_varies_gets_a_width(value):
    observation = np.float32([value])
    env = Script(spaces.Box(-np.inf, np.inf, (1,)), observation, [(observation, 1.0, True, False)])
    model = Sarsa("FourierPolicy", env, policy_kwargs={"warmup_steps": 3}).learn(500)
    assert model.value(observation) == pytest.approx(1)


def test_features_are_scaled_to_what_vec_normalize_shows(tmp_path):
    env = VecNormalize(make_vec_env("MountainCar-v0"))
    model = Sarsa("TilePolicy", env, seed=0).learn(1500)
    model.save(tmp_path / "model")
    # The raw velocity bounds are ±0.07, so with those these three would all be clipped to one tile.
    normalized = np.array([[0, 0.3], [0, 0.9], [0, 1.5]])
    for policy in (model.policy, Sarsa.load(tmp_path / "model").policy):
        assert len(np.unique(policy.features(normalized), axis=0)) == 3
    unscaled = Sarsa("TilePolicy", VecNormalize(make_vec_env("MountainCar-v0"), norm_obs=False))
    assert unscaled.policy.ranges.is_warm
