import copy

import numpy as np
import pytest
import torch as th

from sb3_fa import DQN, DeepSarsa, collect, load_agent, make_atari_vec_env

PONG = "PongNoFrameskip-v4"


def short(algorithm=DQN, **kwargs):
    return algorithm.from_preset(
        "laptop", PONG, 2, learning_starts=200, buffer_size=400, seed=0, device="cpu", **kwargs
    )


@pytest.fixture(scope="module")
def trained():
    return short().learn(240)


def test_the_input_is_centred_on_the_warm_up(trained):
    frames = np.asarray(trained.replay_buffer.observations)[:102, :, -1].reshape(-1, 84, 84) / 255
    for network in (trained.q_net, trained.q_net_target):
        mean, gain = network.features_extractor.statistics.numpy()
        assert np.abs(mean - frames.mean(axis=0)).max() < 0.03
        assert np.allclose(gain[frames.std(axis=0) < 1e-9], 16) and gain.min() < 8
    extractor, stack = trained.q_net.features_extractor, th.as_tensor(trained._last_obs) / 255
    centred = extractor.centre(stack, extractor.statistics[None]).numpy()
    assert np.allclose(centred[:, 0], np.clip((stack[:, 0] - stack[:, 1]).numpy() * gain, -6, 6))
    assert np.allclose(centred[:, 3], np.clip((stack[:, 3].numpy() - mean) * gain, -6, 6))


@pytest.mark.parametrize("batch_size", [3, 32])
def test_values_and_gradients_are_plain_torchs(trained, batch_size):
    images = trained.replay_buffer.batch(np.arange(batch_size) * 7, 1, 0.0).observations
    plain, slopes = copy.deepcopy(trained.q_net), th.randn(batch_size, 6, generator=th.Generator().manual_seed(0))
    ours, theirs = trained._pair.values._call(images), plain(th.as_tensor(images))
    assert type(trained._pair.values._call).__name__ == "ImageNetwork" and th.allclose(ours, theirs, atol=1e-5)
    gradients = th.autograd.grad(ours, [*trained.q_net.parameters()], slopes)
    for got, expected in zip(gradients, th.autograd.grad(theirs, [*plain.parameters()], slopes), strict=True):
        assert th.allclose(got, expected, atol=1e-4 * float(expected.abs().max()))


def test_the_statistics_are_saved_and_not_measured_again(trained, tmp_path):
    trained.save(tmp_path / "pong")
    frames = trained._last_obs
    with th.no_grad():
        alone = load_agent(tmp_path / "pong").policy.q_net(th.as_tensor(frames)).numpy()
    assert np.allclose(alone, trained.q_values(frames), atol=1e-5)
    loaded = DQN.load(tmp_path / "pong", PONG).learn(4, reset_num_timesteps=False)
    assert loaded._n_updates > trained._n_updates
    assert th.equal(loaded.q_net.features_extractor.statistics, trained.q_net.features_extractor.statistics)


@pytest.mark.parametrize("n_envs", [None, 1, 16])
def test_any_number_of_envs_gets_an_update_every_four_timesteps(n_envs):
    env = make_atari_vec_env(PONG) if n_envs == 1 else PONG
    model = DeepSarsa.from_preset("laptop", env, None if n_envs == 1 else n_envs, learning_starts=0, buffer_size=99)
    assert (model.n_envs, model.learn(32)._n_updates) == (n_envs or 8, 8)


def test_arguments_replace_the_presets_and_faults_are_named():
    model = DQN.from_preset("dqn2013", PONG, buffer_size=10, policy_kwargs={"net_arch": [7]})
    assert (model.buffer_size, model.loss, model.q_net.q_net[0].out_features) == (10, "mse", 7)
    assert (
        type(model.policy.optimizer).__name__ == "RMSprop2015" and model.observation_space.atari_preprocessing["crop"]
    )
    with pytest.raises(ValueError, match="Choose from: auto, dqn2013, dqn2015, laptop"):
        DQN.from_preset("ram", PONG)
    with pytest.raises(ValueError, match="Did you mean `gamma`"):
        short(gama=0.5)
    with pytest.raises(ValueError, match="needs an env id"):
        DQN.from_preset("laptop", model.env, 4)


def test_an_id_gives_a_loaded_model_the_env_that_it_had(tmp_path):
    model = DQN.from_preset("dqn2013", PONG, n_envs=2, buffer_size=10, seed=0)
    model.save(tmp_path / "cropped")
    loaded, later = DQN.load(tmp_path / "cropped", PONG), DQN.load(tmp_path / "cropped")
    later.set_env(PONG)
    for other in (loaded, later, model):
        other.env.seed(0)
    assert np.array_equal(loaded.env.reset(), first := model.env.reset()) and np.array_equal(later.env.reset(), first)
    assert not loaded.env._ends_with_life
    assert np.array_equal(collect(model, PONG, 1, seed=0).observations[0], first[0])
