"""Stock DQN is the reference for the update, the schedule, the logs and the checkpoints."""

import copy
import inspect

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_fa import DQN, Cnn2013, DeepSarsa, FrameReplayBuffer, Sarsa
from sb3_fa.backends import convolutions
from sb3_fa.rng import rng_state
from tests.helpers import Noise, Sprites

PAIR = spaces.Dict({"a": spaces.Box(0, 1, (2,)), "b": spaces.Discrete(3)})
SMALL_CNN = {"features_extractor_kwargs": {"features_dim": 16}}


class OwnExtractor(FlattenExtractor):
    def forward(self, observations):
        return super().forward(observations).sin()


SETUPS = {
    "compiled": ("MlpPolicy", Noise, {}, "Mlp"),
    "compiled, clipped": ("MlpPolicy", Noise, {"max_grad_norm": 0.05}, "Mlp"),
    "compiled, n-step": ("MlpPolicy", Noise, {"n_steps": 3, "policy_kwargs": {"net_arch": [9, 8, 7]}}, "Mlp"),
    "compiled, one-hot": ("MlpPolicy", lambda: Noise(spaces.Discrete(5)), {}, "Mlp"),
    "tanh": (
        "MlpPolicy",
        Noise,
        {"policy_kwargs": {"activation_fn": th.nn.Tanh}, "max_grad_norm": 0.05},
        "TorchValues",
    ),
    "decay": ("MlpPolicy", Noise, {"policy_kwargs": {"optimizer_kwargs": {"weight_decay": 0.1}}}, "TorchValues"),
    "rmsprop": ("MlpPolicy", Noise, {"policy_kwargs": {"optimizer_class": th.optim.RMSprop}}, "TorchValues"),
    "extractor": ("MlpPolicy", Noise, {"policy_kwargs": {"features_extractor_class": OwnExtractor}}, "TorchValues"),
    "dict": ("MultiInputPolicy", lambda: Noise(PAIR), {}, "Mlp"),
    "sprites": ("CnnPolicy", Sprites, {"policy_kwargs": SMALL_CNN}, "TorchValues"),
    "noise": (
        "CnnPolicy",
        lambda: Noise(spaces.Box(0, 255, (38, 42, 3), np.uint8)),
        {"policy_kwargs": SMALL_CNN},
        "TorchValues",
    ),
    "2013": ("CnnPolicy", Sprites, {"policy_kwargs": {"features_extractor_class": Cnn2013}}, "TorchValues"),
}


def draw_as_we_do(buffer, seed):
    rng = np.random.default_rng(seed)
    buffer.sample = lambda n, env: buffer._get_samples((rng.random(n) * buffer.size()).astype(int), env)


@pytest.mark.parametrize("setup", SETUPS)
def test_100_updates_match_stock_dqn(setup, tmp_path):
    policy, make_env, options, backend = SETUPS[setup]
    stock = sb3.DQN(policy, make_env(), buffer_size=150, learning_starts=999, seed=0, **copy.deepcopy(options)).learn(
        200
    )
    stock.train(3, 16)
    stock.save(tmp_path / "stock")
    stock.save_replay_buffer(tmp_path / "buffer")
    ours = DQN.load(tmp_path / "stock", make_env())
    ours.load_replay_buffer(tmp_path / "buffer")
    ours.set_logger(Logger(None, []))
    ours._rng[:], first = rng_state(1), stock.q_net.parameters_to_vector()
    draw_as_we_do(stock.replay_buffer, 1)
    for model in (stock, ours):
        model.train(100, 16)
    assert (type(ours._pair.values).__name__, type(ours.replay_buffer).__module__) == (backend, "sb3_fa.replay.buffer")
    # Adam moves a weight by the sign of a tiny gradient, so the distance is judged over all weights.
    theirs = stock.q_net.parameters_to_vector()
    assert np.linalg.norm(ours.q_net.parameters_to_vector() - theirs) < 2e-3 * np.linalg.norm(theirs - first)
    assert ours.logger.name_to_value["train/loss"] == pytest.approx(stock.logger.name_to_value["train/loss"], rel=1e-4)


@pytest.mark.parametrize("shape", [(4, 84, 84), (3, 39, 46), (1, 36, 36)])
def test_distinct_patches_give_the_values_and_gradients_of_plain_convolutions(shape):
    network = DQN("CnnPolicy", Sprites(shape), dueling=True, seed=0).q_net
    env = Sprites(shape)
    images = np.array([env.reset(seed=seed)[0] for seed in range(12)])
    fast = convolutions.ImageNetwork(network)
    assert fast._by_distinct_patches(images) is not None
    outputs = fast(images), network(th.as_tensor(images))
    th.testing.assert_close(*outputs)
    th.testing.assert_close(*(th.autograd.grad(q.square().sum(), list(network.parameters())) for q in outputs))


def test_with_sb3s_buffer_a_whole_run_is_sb3s():
    settings = {"replay_buffer_class": sb3.common.buffers.ReplayBuffer, "target_update_interval": 50, "seed": 0}
    stock, ours = (cls("MlpPolicy", "CartPole-v1", **settings).learn(500) for cls in (sb3.DQN, DQN))
    assert np.array_equal(ours.replay_buffer.actions, stock.replay_buffer.actions)
    np.testing.assert_allclose(ours.q_net.parameters_to_vector(), stock.q_net.parameters_to_vector(), atol=1e-5)


def test_the_arguments_and_defaults_are_sb3s():
    theirs, ours = (list(inspect.signature(cls).parameters.values()) for cls in (sb3.DQN, DQN))
    assert [(p.name, p.default) for p in ours[: len(theirs)]] == [(p.name, p.default) for p in theirs]
    assert issubclass(DQN, sb3.DQN)


class Dumps(KVWriter):
    def __init__(self):
        self.rows = []

    def write(self, key_values, key_excluded, step=0):
        self.rows.append({key: value if key.split("/")[1] in EXACT else None for key, value in key_values.items()})


EXACT = ("episodes", "total_timesteps", "n_updates", "exploration_rate", "learning_rate", "ep_len_mean")


@pytest.mark.parametrize(
    ("n_envs", "options"),
    [(1, {}), (3, {"train_freq": 2, "gradient_steps": -1}), (1, {"train_freq": (1, "episode"), "gradient_steps": 2})],
)
def test_the_schedule_and_the_logs_are_sb3s(n_envs, options):
    logs = []
    for cls in (sb3.DQN, DQN):
        env = sb3.common.env_util.make_vec_env(Noise, n_envs)
        model = cls("MlpPolicy", env, lambda left: 1e-3 * max(left, 0), exploration_fraction=0.9, seed=0, **options)
        model.set_logger(Logger(None, [dumps := Dumps()]))
        logs.append((dumps.rows, model.learn(400).num_timesteps, model._n_updates))
    assert logs[0] == logs[1]
    assert len(logs[0][0]) > 5


@pytest.mark.parametrize(("policy", "make_env"), [("MlpPolicy", Noise), ("CnnPolicy", Sprites)])
def test_stock_dqn_loads_a_plain_checkpoint_and_learns_on(policy, make_env, tmp_path):
    ours = DQN(policy, make_env(), buffer_size=200, double=True, seed=0).learn(140)
    ours.save(tmp_path / "ours")
    stock = sb3.DQN.load(tmp_path / "ours", make_env())
    observations = ours.replay_buffer.observations[:20][:, 0]
    np.testing.assert_allclose(stock.q_net(th.as_tensor(observations)).detach(), ours.q_values(observations), atol=1e-6)
    assert float(next(iter(stock.learn(120).policy.optimizer.state.values()))["step"]) == 10 + 5


def test_another_algorithms_checkpoint_is_refused(tmp_path):
    from sb3_contrib import QRDQN

    for saver, loader in [
        (sb3.PPO, DQN),
        (QRDQN, DQN),
        (Sarsa, DQN),
        (DeepSarsa, DQN),
        (DQN, DeepSarsa),
        (sb3.DQN, DeepSarsa),
    ]:
        saver("MlpPolicy", "CartPole-v1").save(tmp_path / "model")
        with pytest.raises(ValueError, match="was saved by"):
            loader.load(tmp_path / "model")


def test_hindsight_replay_learns_to_flip_bits():
    settings = {"learning_rate": 2e-3, "target_update_interval": 100, "train_freq": 2, "gamma": 0.9, "seed": 0}
    env = BitFlippingEnv(4, max_steps=4)
    model = DQN(
        "MultiInputPolicy", env, buffer_size=5000, replay_buffer_class=sb3.HerReplayBuffer, double=True, **settings
    )
    assert np.mean(model.learn(2500).ep_success_buffer) > 0.8


def test_the_fast_path_follows_changes_to_the_network():
    model, state = DQN("MlpPolicy", Noise(), seed=0).learn(200), np.ones(2, "f")
    model.q_net.load_from_vector(0 * model.q_net.parameters_to_vector())
    assert not model.q_values(state).any()
    model.q_net.register_forward_hook(lambda _, __, q: q + 5)
    assert (model.q_values(state) == 5).all()


def test_a_subclasss_own_predict_chooses_the_actions():
    class Stubborn(DQN):
        def predict(self, observation, *args, **kwargs):
            return np.full(len(observation), 2), None

    assert (Stubborn("MlpPolicy", Noise(), learning_starts=0).learn(20).replay_buffer.actions[:20] == 2).all()


def test_a_replaced_policy_or_a_cleared_optimiser_counts_at_once():
    model, other = (DQN("MlpPolicy", Noise(), seed=seed).learn(120) for seed in range(2))
    model.policy.optimizer.state.clear()
    model.train(1)
    assert [float(state["step"]) for state in model.policy.optimizer.state.values()] == [1] * 6
    model.policy.load_state_dict(other.policy.state_dict(), assign=True)
    assert model.q_values([0, 1]) == pytest.approx(other.q_values([0, 1]))
    model.policy = (third := DQN("MlpPolicy", Noise())).policy
    assert np.array_equal(model.q_values([0, 1]), third.q_values([0, 1]))


def test_users_own_sampling_and_learning_rates_are_used():
    class Rewarding(FrameReplayBuffer):
        def _get_samples(self, *args, **kwargs):
            return super()._get_samples(*args, **kwargs)._replace(rewards=th.full((32, 1), 1000.0))

    class Frozen(DQN):
        def _update_learning_rate(self, optimizer):
            optimizer.param_groups[0]["lr"] = 0.0

    model = Frozen("MlpPolicy", Noise(), replay_buffer_class=Rewarding)
    before = model.q_net.parameters_to_vector()
    assert np.array_equal(model.learn(120).q_net.parameters_to_vector(), before)
    assert model.logger.name_to_value["train/loss"] > 900
    with pytest.raises(ValueError, match="default replay buffer"):
        DeepSarsa("MlpPolicy", Noise(), replay_buffer_class=Rewarding).learn(10)


def test_a_stock_checkpoints_n_steps_can_be_changed(tmp_path):
    sb3.DQN("MlpPolicy", Noise(), n_steps=3).save(tmp_path / "stock")
    for changes in ({}, {"n_steps": 1}):
        model = DQN.load(tmp_path / "stock", Noise(), **changes).learn(60)
        assert np.min(model._draw(50, 0)[0].discounts) == pytest.approx(0.99 ** changes.get("n_steps", 3))


def test_a_stock_buffer_that_saves_memory_is_taken_over(tmp_path):
    saving = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    stock = sb3.DQN("CnnPolicy", Sprites(), buffer_size=30, **saving).learn(44)
    stock.save_replay_buffer(tmp_path / "buffer")
    model = DQN("CnnPolicy", Sprites(), buffer_size=30)
    model.load_replay_buffer(tmp_path / "buffer")
    images = np.roll(stock.replay_buffer.observations, -15, axis=0)
    assert np.array_equal(model.replay_buffer.observations[:29, 0, 1], images[:29, 0, 1])
    assert np.array_equal(model.replay_buffer.next_observations[:29], images[1:])
