import ale_py
import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import VecFrameStack, VecTransposeImage

from sb3_fa import DQN, FrameReplayBuffer, Sarsa, make_atari_vec_env
from sb3_fa.envs.atari_wrappers import CroppedAtariWrapper

gym.register_envs(ale_py)


@pytest.mark.parametrize(("game", "crop"), [("Breakout", False), ("SpaceInvaders", False), ("Breakout", True)])
def test_steps_equal_those_of_sb3s_wrappers(game, crop, tmp_path):
    env_id = f"{game}NoFrameskip-v4"
    wrapper = {"wrapper_class": CroppedAtariWrapper if crop else AtariWrapper, "wrapper_kwargs": {"noop_max": 0}}
    stock = VecTransposeImage(VecFrameStack(make_vec_env(env_id, 2, seed=0, **wrapper), 4))
    ours = make_atari_vec_env(env_id, 2, seed=0, noop_max=0, crop=crop, monitor_dir=tmp_path)
    assert np.array_equal(ours.reset(), stock.reset())
    scores = []
    for actions in np.random.default_rng(0).integers(ours.action_space.n, size=(450, 2)):
        (*mine, my_infos), (*theirs, their_infos) = ours.step(actions), stock.step(actions)
        np.testing.assert_equal(mine, theirs)
        for my_info, their_info in zip(my_infos, their_infos, strict=True):
            assert ("episode" in my_info) == ("episode" in their_info)
            if "episode" in my_info:
                scores.append(their_info["episode"]["r"])
                assert my_info["episode"]["l"] == their_info["episode"]["l"]
            else:
                np.testing.assert_equal(my_info.get("terminal_observation"), their_info.get("terminal_observation"))
    assert load_results(tmp_path).r.tolist() == scores != []


def test_evaluation_gives_the_true_scores_of_whole_games():
    class Shooter:
        def predict(self, observations, *args, **kwargs):
            return np.ones(len(observations), dtype=int), None

    env_id = "SpaceInvadersNoFrameskip-v4"
    ours, stock = make_atari_vec_env(env_id, noop_max=0), make_atari_env(env_id, wrapper_kwargs={"noop_max": 0})
    assert 100 < evaluate_policy(Shooter(), ours, 1)[0] == evaluate_policy(Shooter(), stock, 1)[0]


def test_each_id_has_its_own_stickiness_and_one_frame_skip():
    def last_frames(env_id):
        env = make_atari_vec_env(env_id, 2, seed=np.uint32(4e9), noop_max=0, max_num_frames_per_episode=400)
        env.reset()
        for step in range(98):
            _, _, dones, infos = env.step(np.full(2, 2 + step // 3 % 2))
        assert dones.all()
        assert infos[0]["TimeLimit.truncated"]
        return [info["terminal_observation"] for info in infos]

    assert np.array_equal(*last_frames("PongNoFrameskip-v4"))
    assert not np.array_equal(*last_frames("ALE/Pong-v5"))


def test_actions_are_checked():
    env = make_atari_vec_env("ALE/Pong-v5", full_action_space=True)
    env.reset()
    env.step([17])
    with pytest.raises(ValueError, match=r"Discrete\(18\)"):
        env.step([18])


def test_a_model_trained_on_either_env_plays_on_the_other(tmp_path):
    native, wrapped = "PongNoFrameskip-v4", VecFrameStack(make_atari_env("PongNoFrameskip-v4"), 4)
    for first, second in [(native, wrapped), (wrapped, native)]:
        model = DQN("Cnn2013Policy", first, learning_starts=12, buffer_size=100).learn(20)
        assert type(model.replay_buffer) is FrameReplayBuffer
        model.save(tmp_path / "model")
        assert DQN.load(tmp_path / "model", second).learn(20)._n_updates == 4
    image = wrapped.reset()
    np.testing.assert_allclose(model.q_values(image), model.q_values(image.transpose(0, 3, 1, 2)), atol=1e-6)


def test_an_id_gives_any_algorithms_cnn_the_standard_frames():
    assert Sarsa("CnnPolicy", "ALE/Pong-v5").observation_space.shape == (4, 84, 84)
