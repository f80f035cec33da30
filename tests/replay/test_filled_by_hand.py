"""`train` on a buffer that `learn` did not fill."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_fa import DQN, DeepSarsa
from tests.helpers import Noise

POLE = "CartPole-v1"
ROWS = np.random.default_rng(0).uniform(-0.05, 0.05, (200, 4)).astype(np.float32)


def filled(model, rows=ROWS, rewards=1.0):
    for row, reward in zip(rows, np.broadcast_to(rewards, len(rows)), strict=True):
        model.replay_buffer.add(row[None], row[None], np.array([0]), np.array([reward]), np.array([True]), [{}])
    return model


@pytest.mark.parametrize("policy_kwargs", [{}, {"low": -1, "high": 1}])
@pytest.mark.parametrize("buffer_class", [None, ReplayBuffer])
def test_terminal_rows_that_pay_1_are_worth_1(policy_kwargs, buffer_class):
    options = {"replay_buffer_class": buffer_class, "policy_kwargs": policy_kwargs}
    model = DQN("TilePolicy", POLE, buffer_size=200, seed=0, **options)
    filled(model).train(1500, 64)
    assert np.abs(model.q_values(ROWS)[:, 0] - 1).mean() < 0.02


def test_the_features_and_the_targets_cover_the_rows():
    model = DeepSarsa("TilePolicy", POLE, buffer_size=200, seed=0)
    rows = ROWS * np.float32([0, 1000, 0, 0]) + np.float32([0, 500, 0, 0])
    filled(model, rows, rewards=rows[:, 1] > 500).train(300, 64)
    assert model.q_values([[0, 470, 0, 0], [0, 530, 0, 0]])[:, 0] == pytest.approx([0, 1], abs=0.05)
    assert np.array_equal(model.q_net_target.features(rows), model.policy.features(rows))


def test_what_was_trained_through_vec_normalize_outlasts_the_start_of_learn():
    env = VecNormalize(make_vec_env(POLE), training=False, norm_reward=False)
    env.obs_rms.mean[:], env.obs_rms.var[:] = -0.4, 0.01
    model = DQN("TilePolicy", env, buffer_size=300, seed=0)
    rows = ROWS * np.float32([1, 0, 0, 0])
    filled(model, rows, rewards=rows[:, 0] > 0).train(300, 64)
    ends = env.normalize_obs(np.float32([[-0.03, 0, 0, 0], [0.03, 0, 0, 0]]))
    assert model.learn(1).q_values(ends)[:, 0] == pytest.approx([0, 1], abs=0.05)


def test_a_loaded_buffer_serves_train_and_spares_learn_its_warm_up(tmp_path):
    def start():
        return DQN("TilePolicy", POLE, buffer_size=300, learning_starts=0, policy_kwargs={"warmup_steps": 200}, seed=0)

    filled(start()).save_replay_buffer(tmp_path / "buffer")
    start().save(tmp_path / "model")
    trained, learning = DQN.load(tmp_path / "model"), start()
    with pytest.raises(ValueError, match="no replay buffer"):
        trained.train(1)
    for model in (trained, learning):
        model.load_replay_buffer(tmp_path / "buffer")
    trained.train(1500, 64)
    assert np.abs(trained.q_values(ROWS)[:, 0] - 1).mean() < 0.02
    assert learning.learn(40)._n_updates == 10


def test_an_empty_buffer_or_a_bad_row_is_an_error():
    model = DQN("TilePolicy", gym.make(POLE), buffer_size=10)
    with pytest.raises(ValueError, match="empty"):
        model.train(1)
    with pytest.raises(ValueError, match="NaN"):
        filled(model, ROWS[:2] * np.nan).train(1)


def test_returns_stop_at_the_dones_of_arrays_that_were_written_directly():
    model = DeepSarsa("MlpPolicy", Noise(), buffer_size=10, n_steps=3)
    buffer = model.replay_buffer
    buffer.rewards[:4], buffer.dones[:4, 0], buffer.pos = 1, [0, 1, 0, 1], 4
    batch = buffer.batch(np.arange(4), 3, 1.0, next_actions=True)
    assert batch.rewards.tolist() == [2, 1, 2, 1] and batch.terminated.all()
    assert batch.next_actions.tolist() == [-1] * 4


def test_the_ranges_follow_rows_that_are_added_later():
    model, rows = DQN("TilePolicy", POLE, buffer_size=400, seed=0), ROWS * np.float32([0, 1, 0, 0])
    filled(model, rows, rewards=0.0).train(10, 64)
    filled(model, rows + np.float32([0, 1, 0, 0])).train(500, 64)
    assert model.q_values([[0, 0.045, 0, 0], [0, 1, 0, 0]])[:, 0] == pytest.approx([0, 1], abs=0.05)
