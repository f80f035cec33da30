"""Every algorithm on a machine with a GPU: where it runs, and that the answers do not depend on that."""

import subprocess
import sys

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_fa import DQN, LSTD, DeepSarsa, FrameReplayBuffer, Sarsa, TDPrediction, collect, load_agent
from tests.algorithms.test_masks import masked
from tests.every_algorithm.models import ALL, DEEP, LEAST_SQUARES, PREDICTION, STATE_VALUES, each, new
from tests.helpers import Noise, Recorder, Sprites, constant_epsilon, weights_of

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")

PAIR = spaces.Tuple([spaces.Discrete(4), spaces.Box(0, 1, (2,))])
NAMED = spaces.Dict({"image": spaces.Box(0, 255, (1, 36, 36), np.uint8), "n": spaces.Discrete(2)})
#: A policy, its env, and where it runs with "cuda" and with "auto".
NETWORKS = {
    "mlp": ("MlpPolicy", Noise, {"cuda": "cuda", "auto": "cpu"}),
    "tuple": ("MlpPolicy", lambda: Noise(PAIR), {"cuda": "cuda", "auto": "cpu"}),
    "cnn": ("CnnPolicy", Sprites, {"cuda": "cuda", "auto": "cuda"}),
    "dict": ("MultiInputPolicy", lambda: Noise(NAMED), {"cuda": "cuda", "auto": "cuda"}),
}
each_device = pytest.mark.parametrize("device", ["cuda", "auto"])


def device_of(model):
    (kind,) = {model.device.type, *(parameter.device.type for parameter in model.policy.parameters())}
    return kind


def assert_same_answers(model, other, observation, atol=2e-3):
    """By default, to the 10 bits in which cuDNN multiplies."""
    assert model.value(observation) == pytest.approx(other.value(observation), abs=atol)
    assert model.action_space.contains(model.predict(observation)[0].item())
    if type(model) not in STATE_VALUES:
        np.testing.assert_allclose(model.q_values(observation), other.q_values(observation), atol=atol)


@each(ALL, but=LEAST_SQUARES)
@each_device
@pytest.mark.parametrize("network", NETWORKS)
def test_a_network_learns_on_after_each_move_between_devices(algorithm, device, network, tmp_path):
    policy, make_env, places = NETWORKS[network]
    model, observation = new(algorithm, policy, make_env(), device=device).learn(30), make_env().reset(seed=0)[0]
    assert device_of(model) == places[device]
    for other, place in (("cpu", "cpu"), (device, places[device])):
        model.save(tmp_path / "model")
        before, model = model, algorithm.load(tmp_path / "model", make_env(), device=other)
        assert device_of(model) == place
        assert_same_answers(model, before, observation)
        assert 0 < np.abs(weights_of(model.learn(30)) - weights_of(before)).max() < 1


@each(ALL)
@each_device
def test_a_linear_policy_stays_on_the_cpu(algorithm, device, tmp_path):
    model, reference = (new(algorithm, "TilePolicy", Noise(), device=each).learn(100) for each in (device, "cpu"))
    model.save(tmp_path / "model")
    for found in (model, algorithm.load(tmp_path / "model", device=device)):
        assert device_of(found) == "cpu"
        assert_same_answers(found, reference, [0.3, 0.6], atol=1e-12)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        *((algorithm, {}) for algorithm in ALL if algorithm not in LEAST_SQUARES),
        (Sarsa, {"trace_decay": 0.8}),
        (Sarsa, {"n_steps": 3, "policy_kwargs": {"optimizer_class": th.optim.Adam}}),
        *((algorithm, {"double": True, "dueling": True, "prioritized": True, "n_steps": 3}) for algorithm in DEEP),
        (DQN, {"loss": "mse", "max_grad_norm": 0.05, "tau": 0.5, "policy_kwargs": {"activation_fn": th.nn.Tanh}}),
    ],
)
def test_a_run_on_the_gpu_is_the_run_on_the_cpu(algorithm, options):
    gpu, cpu = (new(algorithm, "MlpPolicy", Noise(), device=device, **options).learn(80) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(weights_of(gpu), weights_of(cpu), atol=2e-5)


@each(PREDICTION)
@each_device
@pytest.mark.parametrize("batch_size", [16, None])
def test_fit_gives_the_cpus_values(algorithm, device, batch_size):
    data = collect(None, Noise(), 5000, seed=0)
    model, reference = (algorithm("MlpPolicy", None, 0.01, seed=0, device=each) for each in (device, "cpu"))
    for each_model in (model, reference):
        each_model.fit(data, batch_size, n_epochs=1)
    assert device_of(model) == {"cuda": "cuda", "auto": "cpu"}[device]
    np.testing.assert_allclose(model.value(data.observations), reference.value(data.observations), atol=1e-3)


def test_auto_goes_by_the_work_and_leaves_a_users_layers_where_sb3_puts_them(tmp_path):
    class Own(FlattenExtractor):
        pass

    small = DQN("MlpPolicy", Noise(), verbose=0).learn(120)
    assert (type(small._pair.values).__name__, small.replay_buffer.device.type) == ("Mlp", "cpu")
    assert device_of(DQN("MlpPolicy", Noise(), batch_size=1024, policy_kwargs={"net_arch": [512, 512]})) == "cuda"
    assert device_of(DQN("MlpPolicy", Noise(), policy_kwargs={"features_extractor_class": Own})) == "cuda"
    for policy, env, place in (("MlpPolicy", Noise(), "cpu"), ("CnnPolicy", Sprites(), "cuda")):
        saved = Sarsa(policy, env, device="cuda").policy
        saved.save(tmp_path / "policy")
        assert type(saved).load(tmp_path / "policy").device.type == place


def test_a_subclasss_own_tensors_and_buffer_follow_the_network(tmp_path):
    class Counting(DQN):
        def _setup_model(self):
            super()._setup_model()
            self.count = th.zeros(2, device=self.device)

        def _get_torch_save_params(self):
            return super()._get_torch_save_params()[0], ["count"]

    for policy, env, place in (("MlpPolicy", Noise(), "cpu"), ("CnnPolicy", Sprites(), "cuda")):
        new(Counting, policy, env, replay_buffer_class=ReplayBuffer).save(tmp_path / "model")
        model = Counting.load(tmp_path / "model", env)
        assert device_of(model) == model.count.device.type == model.replay_buffer.device.type == place


def test_a_small_model_never_starts_the_gpu(tmp_path):
    DQN("MlpPolicy", "CartPole-v1", device="cuda").learn(120).save(tmp_path / "dqn")
    code = (
        "import sys, torch, sb3_fa; sb3_fa.DQN.load(sys.argv[1], 'CartPole-v1').learn(120);"
        "sb3_fa.Sarsa('MlpPolicy', 'CartPole-v1'); sys.exit(torch.cuda.is_initialized())"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "dqn"]).returncode == 0


@pytest.mark.parametrize("activation", [th.nn.ReLU, th.nn.Tanh])
def test_a_cpu_model_takes_parameters_that_were_read_to_the_gpu(activation, tmp_path):
    source, model = (new(DQN, "MlpPolicy", Noise(), policy_kwargs={"activation_fn": activation}) for _ in range(2))
    source.learn(10).save(tmp_path / "model")
    model.set_parameters(str(tmp_path / "model"))
    assert {float(state["step"]) for state in model.learn(5).policy.optimizer.state.values()} == {15}


@each_device
@pytest.mark.parametrize(
    ("policy", "make_env"),
    [
        ("MlpPolicy", Noise),
        ("TilePolicy", Noise),
        ("CnnPolicy", Sprites),
        ("MlpPolicy", lambda: Noise(spaces.Discrete(3, start=1))),
    ],
)
def test_a_foreign_buffer_serves_whatever_device_its_samples_are_on(device, policy, make_env):
    weights = []
    for place in ("cuda", "cpu"):
        model = new(DQN, policy, make_env(), replay_buffer_class=ReplayBuffer, device=device)
        model.replay_buffer.device, first = th.device(place), weights_of(model)
        weights.append(weights_of(model.learn(40)))
    assert np.array_equal(*weights) and not np.array_equal(weights[0], first)


@each_device
def test_hindsight_replay_learns_to_flip_bits(device):
    settings = {"learning_rate": 2e-3, "target_update_interval": 100, "train_freq": 2, "gamma": 0.9, "seed": 0}
    settings.update(buffer_size=5000, replay_buffer_class=sb3.HerReplayBuffer, double=True, device=device)
    assert (
        np.mean(DQN("MultiInputPolicy", BitFlippingEnv(4, max_steps=4), **settings).learn(2500).ep_success_buffer) > 0.8
    )


def test_our_buffer_serves_stock_dqn():
    ours, stock = (
        sb3.DQN("CnnPolicy", Sprites(), buffer_size=200, replay_buffer_class=cls, device="cuda", seed=0).learn(140)
        for cls in (FrameReplayBuffer, ReplayBuffer)
    )
    np.testing.assert_allclose(weights_of(ours), weights_of(stock), atol=1e-6)


@each([*DEEP, Sarsa])
def test_a_masked_action_is_never_taken(algorithm):
    env = Recorder(masked([[True, False], [False, True]], truncated=True))
    model = new(algorithm, "MlpPolicy", env, device="cuda", **constant_epsilon(0.5)).learn(60)
    assert {step.action for step in env.log} == {0}
    assert model.predict(0, action_masks=[False, True])[0] == 1


@pytest.mark.parametrize("evaluator", [TDPrediction, LSTD])
@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize(
    ("agent_class", "env"), [(sb3.PPO, "CartPole-v1"), (sb3.DQN, "CartPole-v1"), (sb3.SAC, "Pendulum-v1")]
)
def test_a_model_on_the_gpu_is_a_target_policy(evaluator, deterministic, agent_class, env, tmp_path):
    agent = agent_class("MlpPolicy", env, device="cuda", seed=0)
    generator = th.cuda.get_rng_state()
    first, second = (
        evaluator("LinearPolicy", env, target_policy=agent, target_deterministic=deterministic, seed=0).learn(1200)
        for _ in range(2)
    )
    assert np.array_equal(weights_of(first), weights_of(second)) and weights_of(first).any()
    assert th.equal(generator, th.cuda.get_rng_state())
    first.save(tmp_path / "evaluator")
    agent.save(tmp_path / "agent")
    observation = first.observation_space.sample()
    assert evaluator.load(tmp_path / "evaluator").value(observation) == first.value(observation)
    alone = load_agent(tmp_path / "agent").policy.predict(observation, deterministic=True)[0]
    np.testing.assert_allclose(alone, agent.predict(observation, deterministic=True)[0], atol=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "preset"), [(DQN, "dqn2013"), (DQN, "dqn2015"), (DQN, "laptop"), (DeepSarsa, "laptop")]
)
def test_a_preset_takes_the_gpu(algorithm, preset, tmp_path):
    model = algorithm.from_preset(preset, "PongNoFrameskip-v4", learning_starts=100, buffer_size=400, seed=0)
    first = weights_of(model)
    model.learn(200).save(tmp_path / "model")
    assert device_of(model) == "cuda" and not np.array_equal(weights_of(model), first)
    assert_same_answers(model, algorithm.load(tmp_path / "model", device="cpu"), model._last_obs[0], atol=0.02)
