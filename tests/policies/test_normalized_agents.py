"""An agent that learnt through `VecNormalize` sees every env as it saw its own."""

import contextlib
import copy

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_fa import DQN, LSTD, Sarsa, collect, load_agent

SMALL = {"policy_kwargs": {"net_arch": [16]}, "seed": 0}
OPTIONS = {sb3.PPO: {"n_steps": 16, "batch_size": 16, "n_epochs": 1}, Sarsa: {}}
POINTS = np.random.default_rng(0).uniform(100, 110, (50, 1)).astype(np.float32)


class Counter(gym.Env):
    """Counts from `first` in episodes of five steps, whatever the actions."""

    def __init__(self, first=100, size=1, is_dict=False, actions=None):
        self.first, self.size, self.is_dict = first, size, is_dict
        box = spaces.Box(first, first + 10, (size,))
        self.observation_space = spaces.Dict(count=box, raw=box) if is_dict else box
        self.action_space = actions or spaces.Discrete(5)

    def observe(self):
        count = np.full(self.size, self.first + self.time, np.float32)
        return {"count": count, "raw": count} if self.is_dict else count

    def reset(self, **kwargs):
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), 1.0, False, self.time == 5, {}


def trained(algorithm, env=None, callback=None):
    env = env or VecNormalize(make_vec_env(Counter))
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    options = OPTIONS.get(algorithm, {"buffer_size": 50})
    return algorithm(policy, env, **copy.deepcopy(SMALL), **options).learn(32, callback)


def assert_acts_as(source, model, normalizer):
    expected = model.predict(normalizer.normalize_obs(POINTS), deterministic=True)[0]
    assert not np.array_equal(expected, model.predict(POINTS, deterministic=True)[0])
    assert np.array_equal(LSTD("LinearPolicy", Counter(), target_policy=source).predict(POINTS)[0], expected)


@pytest.mark.parametrize("algorithm", [sb3.PPO, sb3.DQN, DQN, Sarsa])
def test_each_checkpoint_of_a_callback_gets_its_own_statistics(algorithm, tmp_path):
    trained(algorithm, callback=CheckpointCallback(16, tmp_path, "my_run", save_vecnormalize=True))
    for steps in (16, 32):
        path = tmp_path / f"my_run_{steps}_steps"
        normalizer = VecNormalize.load(tmp_path / f"my_run_vecnormalize_{steps}_steps.pkl", make_vec_env(Counter))
        assert load_agent(path).normalizer.obs_rms.count == normalizer.obs_rms.count
        assert_acts_as(load_agent(path), algorithm.load(path), normalizer)


@pytest.mark.parametrize("name", ["vec_normalize.pkl", "model/vecnormalize.pkl"])
def test_statistics_beside_a_model_are_found_and_not_taken_for_a_raw_ones(name, tmp_path):
    model = trained(sb3.PPO)
    model.save(tmp_path / "model")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    model.env.save(tmp_path / name)
    assert_acts_as(load_agent(tmp_path / "model"), model, model.env)
    for algorithm in (sb3.PPO, sb3.DQN):
        trained(algorithm, make_vec_env(Counter)).save(tmp_path / "raw")
        assert load_agent(tmp_path / "raw").normalizer is None
    assert_acts_as(load_agent(tmp_path / "model"), model, model.env)
    trained(sb3.PPO, VecNormalize(make_vec_env(Counter, env_kwargs={"first": 7}), epsilon=1)).save(tmp_path / "other")
    with pytest.raises(ValueError, match="not found"):
        load_agent(tmp_path / "other")


@pytest.mark.parametrize("algorithm", [sb3.PPO, sb3.DQN])
def test_a_stock_model_without_its_statistics_is_refused(algorithm, tmp_path):
    model = trained(algorithm)
    model.save(tmp_path / "model")
    model.env.save(tmp_path / "elsewhere.pkl")
    with pytest.raises(ValueError, match="learnt through `VecNormalize`"):
        load_agent(tmp_path / "model")
    with pytest.raises(ValueError, match="learnt through `VecNormalize`"):
        collect(algorithm.load(tmp_path / "model"), Counter(), 5)
    assert_acts_as(load_agent(tmp_path / "model", tmp_path / "elsewhere.pkl"), model, model.env)
    assert load_agent(tmp_path / "model", vec_normalize=False).normalizer is None


@pytest.mark.parametrize("is_normalized", [True, False])
def test_a_stock_dqn_whose_last_observation_fits_the_bounds_is_known_by_its_gradients(is_normalized, tmp_path):
    env = make_vec_env("MountainCar-v0", seed=0)
    model = sb3.DQN("MlpPolicy", VecNormalize(env) if is_normalized else env, buffer_size=300, **SMALL).learn(300)
    model._last_obs[:] = [-0.3, 0.01]
    model.save(tmp_path / "model")
    for follow in (load_agent, lambda path: collect(sb3.DQN.load(path), env, 1)):
        with pytest.raises(ValueError, match="learnt through") if is_normalized else contextlib.nullcontext():
            follow(tmp_path / "model")


@pytest.mark.parametrize("algorithm", [DQN, Sarsa])
def test_our_checkpoints_hold_their_statistics(algorithm, tmp_path):
    model = trained(algorithm)
    model.save(tmp_path / "first")
    algorithm.load(tmp_path / "first").save(tmp_path / "model")
    for source in (load_agent(tmp_path / "model"), copy.deepcopy(algorithm.load(tmp_path / "model"))):
        assert_acts_as(source, model, model.env)
    algorithm.load(tmp_path / "model", Counter()).learn(1).save(tmp_path / "raw")
    assert load_agent(tmp_path / "raw").normalizer is None


def own_actions(model, env, n_steps):
    observations, actions = env.reset(), []
    for _ in range(n_steps):
        actions.append(model.predict(observations, deterministic=True)[0][0])
        observations = env.step(actions[-1][None])[0]
    return np.array(actions)


@pytest.mark.parametrize(
    "task", [{}, {"size": 3}, {"first": 0}, {"first": 0, "actions": spaces.Box(-1, 1, (1,))}, {"is_dict": True}]
)
def test_an_agent_of_normalized_frames_takes_its_own_actions_on_raw_stacks(task, tmp_path):
    def raw():
        return make_vec_env(Counter, env_kwargs=task)

    normalizer = VecNormalize(raw(), norm_obs_keys=["count"] if "is_dict" in task else None)
    model = trained(sb3.PPO, VecFrameStack(normalizer, 4))
    normalizer.training = False
    model.save(tmp_path / "model")
    normalizer.save(tmp_path / "vecnormalize.pkl")
    LSTD("LinearPolicy", VecFrameStack(raw(), 4), target_policy=model).save(tmp_path / "critic")
    expected = own_actions(model, model.env, 20)
    for source in (model, load_agent(tmp_path / "model"), LSTD.load(tmp_path / "critic")):
        np.testing.assert_allclose(collect(source, VecFrameStack(raw(), 4), 20).actions, expected, atol=1e-6)


@pytest.mark.parametrize("is_normalized", [True, False])
def test_an_agent_takes_its_own_actions_under_other_statistics(is_normalized, tmp_path):
    env, other = (make_vec_env(Counter, env_kwargs={"first": -2}) for _ in range(2))
    model = trained(sb3.PPO, VecNormalize(env) if is_normalized else env)
    model.env.training = False
    other = VecNormalize(other, training=False)
    other.obs_rms.mean[:], other.obs_rms.var[:] = 3, 0.5
    LSTD("LinearPolicy", other, target_policy=model).save(tmp_path / "critic")
    expected, critic = own_actions(model, model.env, 10), LSTD.load(tmp_path / "critic")
    assert np.array_equal(collect(model, other, 10).actions, expected)
    assert np.array_equal(own_actions(critic, other, 10), expected)
    assert not np.array_equal(own_actions(model, other, 10), expected)
