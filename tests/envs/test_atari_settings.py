"""An id's settings, and those given with it, hold wherever an env is built again."""

import ale_py
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack, VecTransposeImage

from sb3_fa import DQN, Sarsa, evaluate_atari, make_atari_linear_env, make_atari_vec_env, run_many
from sb3_fa.studies.planning import setup_at

gym.register_envs(ale_py)
PONG = "PongNoFrameskip-v4"


@pytest.fixture
def register(monkeypatch):
    def register(max_episode_steps=None, **kwargs):
        kwargs = {"game": "pong", "frameskip": 1, "repeat_action_probability": 0.0, **kwargs}
        spec = EnvSpec("Mine-v0", "ale_py.env:AtariEnv", max_episode_steps=max_episode_steps, kwargs=kwargs)
        monkeypatch.setitem(gym.registry, spec.id, spec)
        return spec.id

    return register


def play(env, n_steps=40):
    env.seed(0)
    env.reset()
    return np.array([env.step([2 + step // 5 % 2])[0] for step in range(n_steps)])


@pytest.mark.parametrize("settings", [{"difficulty": 1}, {"game": "space_invaders", "mode": 1}])
def test_an_ids_game_is_the_one_that_sb3s_wrappers_show(settings, register):
    env_id = register(**settings)
    stock = VecTransposeImage(VecFrameStack(make_atari_env(env_id, wrapper_kwargs={"noop_max": 0}), 4))
    ours = play(make_atari_vec_env(env_id, noop_max=0), 80)
    plain = play(make_atari_vec_env(env_id, noop_max=0, difficulty=0, mode=0), 80)
    # SB3 pools two frames in colour and ALE in grey, which differs a little at the edges of Pong's paddles.
    assert np.abs(ours.astype(int) - play(stock, 80)).max() <= 16 < np.abs(ours.astype(int) - plain).max()


def test_a_difficulty_holds_in_a_model_a_loaded_one_and_a_worker(register, tmp_path):
    env_id = register(difficulty=1)
    hard = play(make_atari_vec_env(PONG, difficulty=1), 9)
    model = DQN("Cnn2013Policy", env_id, buffer_size=10)
    model.save(tmp_path / "model")
    envs = [model.env, DQN.load(tmp_path / "model", env_id).env]
    lengths = {"total_timesteps": 1, "n_episodes": None, "eval_every": 1, "env_kwargs": None, "reference": None}
    setup = setup_at({}, {"algo": DQN, "policy": "Cnn2013Policy", "env": env_id, "buffer_size": 10, **lengths}, {})
    del gym.registry[env_id]
    assert [np.array_equal(play(env, 9), hard) for env in [*envs, setup.new_env()]] == [True] * 3


def test_settings_given_with_an_id_hold_for_that_id(register):
    env = make_atari_vec_env("ALE/Pong-v5", noop_max=0, difficulty=1, repeat_action_probability=0)
    model = DQN("Cnn2013Policy", env, buffer_size=10)
    model.set_env("ALE/Pong-v5")
    assert np.array_equal(play(model.env), play(env))
    model.set_env(PONG)
    assert np.array_equal(play(model.env), play(make_atari_vec_env(PONG, noop_max=0)))

    linear = Sarsa("AtariLinearPolicy", make_atari_linear_env(PONG, "ram", mode=1), policy_kwargs={"features": "ram"})
    linear.set_env(PONG)
    assert linear.env.get_attr("unwrapped")[0]._game_mode == 1


def test_a_score_is_of_the_ids_game(register, monkeypatch):
    levels, load = [], ale_py.AtariEnv.load_game
    monkeypatch.setattr(ale_py.AtariEnv, "load_game", lambda env: levels.append(env._game_difficulty) or load(env))
    evaluate_atari(None, register(difficulty=1), 1, max_frames=100)
    assert set(levels) == {1}


def test_an_ids_step_limit_and_ram_are_kept(register):
    env = make_atari_vec_env(register(max_episode_steps=10, frameskip=4), noop_max=0)
    env.reset()
    assert [info["episode"]["l"] for _ in range(8) if "episode" in (info := env.step([0])[3][0])] == [40]
    env_id = register(max_episode_steps=3, obs_type="ram")
    assert DQN("MlpPolicy", env_id, buffer_size=10).observation_space.shape == (128,)
    assert run_many("dqn", "MlpPolicy", env_id, 4, seeds=1, n_jobs=1, buffer_size=10).length.tolist() == [3]


def test_three_grey_frames_are_not_taken_for_a_colour_screen():
    env = gym.wrappers.FrameStackObservation(gym.make(PONG, obs_type="grayscale"), 3)
    with pytest.raises(ValueError, match="in grey"):
        Sarsa("AtariLinearPolicy", env, policy_kwargs={"features": "basic"})
