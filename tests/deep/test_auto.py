"""The `auto` preset, and the streaming networks, need no tuning in any units."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_fa import DQN, DeepSarsa, QLearning, Sarsa, run_many
from tests.helpers import Sprites


class Tank(gym.Env):
    """Fill it over five hours, and sell it all at the end. A litre costs $1 and sells for $3, but half is the most."""

    def __init__(self, litre=1000.0, dollar=1000.0, idle_steps=0):
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,))
        self.action_space = spaces.Discrete(2)
        self.litre, self.dollar, self.idle_steps = litre, dollar, idle_steps

    def seen(self):
        return np.array([self.level, 100 + self.hour, 7], np.float32) * np.float32(self.litre)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.hour = 0
        return self.seen(), {}

    def step(self, action):
        self.level, self.hour, self.idle_steps = self.level + action, self.hour + 1, self.idle_steps - 1
        reward = 3 * min(self.level, 2) * (self.hour == 5) - action
        return self.seen(), float(reward * self.dollar * (self.idle_steps < 0)), self.hour == 5, False, {}


def auto(algorithm):
    return lambda env, **kwargs: algorithm.from_preset("auto", env, seed=0, **kwargs)


def streaming(algorithm):
    return lambda env, **kwargs: algorithm("MlpPolicy", env, trace_decay=0.8, seed=0, **kwargs)


@pytest.mark.parametrize("new", [auto(DQN), auto(DeepSarsa), streaming(Sarsa), streaming(QLearning)])
def test_other_units_give_the_same_run_and_values_in_those_units(new):
    plain, other = (new(Tank(*units)).learn(2400) for units in ((1, 1), (2.0**-20, 2.0**20)))
    assert np.array_equal(plain.policy.parameters_to_vector(), other.policy.parameters_to_vector())
    seen = np.array([1, 102, 7], np.float32)
    assert plain.q_values(seen).all() and np.array_equal(other.q_values(seen / 2**20), plain.q_values(seen) * 2**20)


@pytest.mark.parametrize(("dollar", "idle_steps"), [(1000.0, 0), (1e-5, 3000)])
def test_the_best_policy_and_its_values_are_found_and_saved_even_if_rewards_begin_late(dollar, idle_steps, tmp_path):
    env = Tank(dollar=dollar, idle_steps=idle_steps)
    auto(DQN)(env, gamma=1.0, buffer_size=10_000).learn(30_000).save(tmp_path / "model")
    model, start = DQN.load(tmp_path / "model"), env.reset()[0]
    assert evaluate_policy(model, make_vec_env(Tank), 1)[0] == 4000
    assert model.value(start) == pytest.approx(4 * dollar, rel=0.1)
    np.testing.assert_allclose(model.q_net(th.as_tensor(start[None])).detach()[0], model.q_values(start), rtol=1e-4)


def test_a_buffer_that_is_loaded_gives_the_units(tmp_path):
    auto(DQN)(Tank()).learn(1000).save_replay_buffer(tmp_path / "buffer")
    model = auto(DQN)(Tank(), gamma=0.0)
    model.load_replay_buffer(tmp_path / "buffer")
    model.train(2000, 32)
    np.testing.assert_allclose(model.q_values(np.array([1000, 104_000, 7000], np.float32)), [3000, 5000], rtol=0.1)


def test_cartpole_is_solved():
    model = auto(DQN)("CartPole-v1").learn(200_000)
    assert evaluate_policy(model, make_vec_env("CartPole-v1", seed=0), 3)[0] >= 475


def test_an_id_may_have_copies_and_images_are_refused():
    model = auto(DQN)("CartPole-v1", n_envs=8)
    assert (type(model.env).__name__, model.train_freq.frequency, model.gradient_steps) == ("CompiledVecEnv", 1, 2)
    with pytest.raises(ValueError, match="is for vector observations"):
        auto(DQN)(Sprites())


@pytest.mark.parametrize("length", [{"total_timesteps": 600}, {"n_episodes": 25}])
@pytest.mark.parametrize(("algorithm", "options"), [(DQN, {"learning_rate": 0.003}), (Sarsa, {"trace_decay": 0.8})])
def test_a_study_runs_on_threads_and_gives_what_one_job_does(algorithm, options, length, monkeypatch):
    def study(n_jobs):
        return run_many(algorithm, "MlpPolicy", "CartPole-v1", seeds=4, n_jobs=n_jobs, **length, **options)

    alone, models, learn = study(1), [], algorithm.learn
    monkeypatch.setattr(algorithm, "learn", lambda model, *args: models.append(args) or learn(model, *args))
    assert study(2).equals(alone)
    assert len(models) > 4  # the patch does not reach another process
