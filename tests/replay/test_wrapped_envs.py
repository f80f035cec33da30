"""Replay gives what the model saw, whatever wrappers lie around `VecNormalize`."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from sb3_fa import DQN
from tests.helpers import Noise, Recorder

IMAGE, N = spaces.Box(0, 255, (8, 9, 3), np.uint8), 40


def filled(space, wrap, policy="MlpPolicy", **options):
    """A model that has stored its steps, and the env's own record of them."""
    env = Recorder(Noise(space, p_terminate=0.1, p_truncate=0.1))
    model = DQN(policy, wrap(DummyVecEnv([lambda: env])), buffer_size=N, learning_starts=N, seed=0, **options)
    model.learn(N // 2).learn(N // 2, reset_num_timesteps=False)
    return model, env.log


def channels_first(images):
    return np.moveaxis(list(images), -1, 1)


@pytest.mark.parametrize("buffer_class", [None, ReplayBuffer])
def test_channel_last_images_under_vec_normalize_are_replayed_whole(buffer_class):
    model, log = filled(IMAGE, lambda env: VecNormalize(env, norm_obs=False), replay_buffer_class=buffer_class)
    buffer = model.replay_buffer
    assert np.array_equal(buffer.observations[:, 0], channels_first(step.observation for step in log))
    assert np.array_equal(buffer.next_observations[:, 0], channels_first(step.next_observation for step in log))
    assert buffer.rewards[:, 0].tolist() == [step.reward for step in log]


def test_an_image_beside_a_normalised_vector_is_replayed_whole():
    space = spaces.Dict(image=spaces.Box(0, 255, (36, 40, 3), np.uint8), speed=spaces.Box(5, 9, (2,)))
    model, log = filled(space, lambda env: VecNormalize(env, norm_obs_keys=["speed"]), "MultiInputPolicy")
    for stored, name in [(model.replay_buffer.observations, 0), (model.replay_buffer.next_observations, 3)]:
        assert np.array_equal(stored["image"][:, 0], channels_first(step[name]["image"] for step in log))
        np.testing.assert_allclose(stored["speed"][:, 0], [step[name]["speed"] for step in log], rtol=1e-6)


@pytest.mark.parametrize("space", [IMAGE, spaces.Box(0, 1000, (3,), np.int64)])
def test_the_last_observation_of_an_episode_survives_in_whole_numbers(space):
    model, log = filled(space, lambda env: VecNormalize(env, clip_obs=1e6))
    assert np.array_equal(model.replay_buffer.next_observations[:, 0], [step.next_observation for step in log])


def test_frames_may_be_stacked_around_a_normaliser_of_rewards():
    model, log = filled(IMAGE, lambda env: VecFrameStack(VecNormalize(env, norm_obs=False), 2))
    newest = model.replay_buffer.next_observations[:, 0, 3:]
    assert np.array_equal(newest, channels_first(step.next_observation for step in log))


def test_normalised_frames_that_are_stacked_afterwards_are_refused():
    with pytest.raises(ValueError, match="Put `VecNormalize` outside"):
        filled(None, lambda env: VecFrameStack(VecNormalize(env), 2))


class Mirror(VecEnvWrapper):
    def reset(self):
        return -self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        for info in (info for info in infos if "terminal_observation" in info):
            info["terminal_observation"] = -info["terminal_observation"]
        return -observations, -rewards, dones, infos


def test_a_wrapper_around_the_normaliser_counts_in_replay():
    model, log = filled(None, lambda env: Mirror(VecNormalize(env, training=False)))
    batch = model.replay_buffer.batch(np.arange(N), 1, 1.0, model.get_vec_normalize_env())
    np.testing.assert_allclose(batch.observations, [-step.observation for step in log], atol=1e-6)
    np.testing.assert_allclose(batch.next_observations, [-step.next_observation for step in log], atol=1e-6)
    np.testing.assert_allclose(batch.rewards, [-step.reward for step in log], atol=1e-6)


def test_an_image_that_is_added_by_hand_may_have_its_channels_last():
    buffer, image = DQN("MlpPolicy", Noise(IMAGE), buffer_size=2).replay_buffer, IMAGE.sample()
    buffer.add(image, image[None], 0, 0, False, [{}])
    assert np.array_equal(buffer.observations[0], channels_first([image]))
    assert np.array_equal(buffer.next_observations[0], channels_first([image]))
    with pytest.raises(ValueError, match=r"shape \(3, 8, 9\), not \(9, 8, 3\)"):
        buffer.add(image.swapaxes(0, 1), image, 0, 0, False, [{}])
