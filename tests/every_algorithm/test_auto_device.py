"""What `device="auto"` chooses where a GPU seems to be. Those in `tests/cuda` use a real one."""

import pytest
import torch as th
from stable_baselines3.common import base_class, save_util
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_fa import DQN, Sarsa
from sb3_fa.policies import devices
from tests.every_algorithm.models import ALL, LEAST_SQUARES, each, new
from tests.helpers import Noise, Sprites


@pytest.fixture(autouse=True)
def other_device(monkeypatch):
    """Tensors on "meta" have no values, so a model that was sent there cannot learn."""
    for module in (base_class, save_util, devices):
        monkeypatch.setattr(module, "get_device", lambda device: th.device("meta" if device == "auto" else device))


@each(ALL)
@pytest.mark.parametrize("policy", ["TilePolicy", "MlpPolicy"])
def test_a_small_policy_learns_and_loads_on_the_cpu(algorithm, policy, tmp_path):
    model = new(algorithm, "LinearPolicy" if algorithm in LEAST_SQUARES else policy, Noise()).learn(20)
    model.save(tmp_path / "model")
    loaded = algorithm.load(tmp_path / "model", Noise())
    assert loaded.value([0, 1]) == model.value([0, 1])
    assert model.device.type == loaded.learn(20).device.type == "cpu"


@pytest.mark.parametrize("buffer_class", [None, ReplayBuffer])
def test_a_small_dqn_is_compiled_and_says_where_it_runs(buffer_class, capsys):
    model = new(DQN, "MlpPolicy", Noise(), replay_buffer_class=buffer_class, verbose=1).learn(8)
    assert (type(model._pair.values).__name__, model.replay_buffer.device.type) == ("Mlp", "cpu")
    assert "Using cpu device" in capsys.readouterr().out


@pytest.mark.parametrize("buffer_class", [None, ReplayBuffer])
def test_the_buffer_is_made_for_the_networks_device(buffer_class):
    assert new(DQN, "CnnPolicy", Sprites(), replay_buffer_class=buffer_class).replay_buffer.device.type == "meta"


class Own(FlattenExtractor):
    pass


@each([DQN, Sarsa])
@pytest.mark.parametrize(
    ("policy", "make_env", "policy_kwargs"),
    [
        ("CnnPolicy", Sprites, {}),
        ("MlpPolicy", Noise, {"net_arch": [2048, 2048]}),
        ("MlpPolicy", Noise, {"features_extractor_class": Own}),
    ],
)
def test_any_other_network_goes_where_sb3_puts_it(algorithm, policy, make_env, policy_kwargs):
    model = new(algorithm, policy, make_env(), policy_kwargs=policy_kwargs)
    assert model.device.type == model.policy.device.type == "meta"
    assert new(algorithm, policy, make_env(), policy_kwargs=policy_kwargs, device="cpu").policy.device.type == "cpu"


def test_a_large_batch_counts_and_a_named_device_is_obeyed_on_loading(tmp_path):
    settings = {"policy_kwargs": {"net_arch": [128, 128]}, "buffer_size": 99}
    assert DQN("MlpPolicy", Noise(), batch_size=8192, **settings).device.type == "meta"
    DQN("MlpPolicy", Noise(), **settings).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="meta parameter"):
        assert DQN.load(tmp_path / "model", batch_size=8192).device.type == "meta"
    assert DQN.load(tmp_path / "model", device="cpu", batch_size=8192).policy.device.type == "cpu"
