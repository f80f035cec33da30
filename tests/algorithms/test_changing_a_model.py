"""Copying a model, and changing its env or its target while it is in use."""

import copy
import pickle

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_fa import Sarsa, make_compiled_vec_env
from tests.helpers import EveryStep, Noise, Script, weights_of

CAR = "MountainCar-v0"
PLAIN = {"optimizer_class": th.optim.SGD}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_learns_on_by_itself(duplicate):
    model = Sarsa("TilePolicy", CAR, trace_decay=0.8, exploration_steps=100, seed=0).learn(150)
    twin, before = duplicate(model), model.policy.weights.copy()
    twin.learn(150, reset_num_timesteps=False)
    assert np.array_equal(model.policy.weights, before)
    assert np.array_equal(model.learn(150, reset_num_timesteps=False).policy.weights, twin.policy.weights)


def test_a_model_saves_to_a_file_that_is_open_for_writing_only(tmp_path):
    model = Sarsa("TilePolicy", CAR, seed=0).learn(100)
    with open(tmp_path / "model.zip", "wb") as file:
        model.save(file)
    assert np.array_equal(Sarsa.load(tmp_path / "model").policy.weights, model.policy.weights)


def test_a_callback_can_set_another_env():
    short = make_compiled_vec_env(CAR, max_episode_steps=5)
    model = Sarsa("TilePolicy", CAR, seed=0)
    model.learn(60, EveryStep(lambda callback: model.set_env(short) if callback.n_calls == 10 else None))
    assert [episode["l"] for episode in model.ep_info_buffer] == [5] * 10


def test_features_scaled_to_raw_observations_refuse_normalised_ones():
    model = Sarsa("TilePolicy", CAR, seed=0).learn(100)
    model.set_env(VecNormalize(make_vec_env(CAR)))
    with pytest.raises(ValueError, match="VecNormalize"):
        model.learn(100, reset_num_timesteps=False)


def test_a_new_target_policy_counts_at_once():
    model = Sarsa("TilePolicy", CAR, target_policy=[1, 0, 0])
    model.policy.weights[:] = np.array([1, 2, 3]) / 8
    model.target_policy = [0, 1, 0]
    assert model.value([0, 0]) == 2


def test_a_discount_after_average_reward_subtracts_nothing():
    model = Sarsa("LinearPolicy", Script(spaces.Discrete(1), 0, [(0, 5.0, True, False)]), 1, average_reward_rate=0.5)
    assert model.learn(1).average_reward == 2.5
    model.average_reward_rate = None
    assert model.learn(1).value(0) == 5


def test_a_network_that_a_callback_replaces_is_the_one_that_learns():
    def learnt(replaces):
        def replace(callback):
            if replaces and callback.n_calls == 10:
                callback.model.policy.load_from_vector(weights_of(callback.model))

        return weights_of(Sarsa("MlpPolicy", Noise(), 0.01, trace_decay=0.5, seed=0).learn(30, EveryStep(replace)))

    assert np.array_equal(learnt(True), learnt(False))


@pytest.mark.parametrize(
    "change",
    [
        lambda policy: policy.optimizer.param_groups[0].update(weight_decay=0.5),
        lambda policy: policy.q_net.q_net[0].weight.register_hook(lambda gradient: 0 * gradient),
        lambda policy: policy.optimizer.register_step_pre_hook(lambda optimizer, *_: optimizer.zero_grad()),
        lambda policy: policy.q_net.q_net[0].requires_grad_(not policy.q_net.q_net[0].weight.requires_grad),
    ],
)
@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_change_to_the_network_from_a_callback_counts_as_one_between_runs(change, is_frozen):
    def start():
        model = Sarsa("MlpPolicy", Noise(), 0.01, trace_decay=0.5, exploration_steps=0, seed=0, policy_kwargs=PLAIN)
        model.policy.q_net.q_net[4].requires_grad_(not is_frozen)
        model.policy.q_net.q_net[0].bias.requires_grad_(not is_frozen)
        return model

    during = start().learn(30, EveryStep(lambda callback: callback.n_calls != 10 or change(callback.model.policy)))
    between = start().learn(10)
    change(between.policy)
    np.testing.assert_allclose(weights_of(during), weights_of(between.learn(20, reset_num_timesteps=False)), atol=1e-6)
    assert not np.allclose(weights_of(during), weights_of(start().learn(30)), atol=1e-5)


def test_a_shared_layer_and_an_optimiser_of_the_head_alone_learn():
    model = Sarsa(
        "MlpPolicy", Noise(p_terminate=0, p_truncate=0), trace_decay=0.9, policy_kwargs=PLAIN | {"net_arch": [8] * 3}
    )
    layers = model.policy.q_net.q_net
    layers[4] = layers[2]
    for parameters in (model.policy.parameters(), layers[6].parameters()):
        model.policy.optimizer, before = th.optim.SGD(parameters, lr=1), weights_of(model)
        assert not np.array_equal(weights_of(model.learn(250)), before)
        assert all(np.abs(trace).max() < 1e3 for trace in model._run.stepper.learner.rule.trace.snapshot().values())


def test_a_network_with_a_trace_may_change_its_size_between_runs():
    model = Sarsa("MlpPolicy", CAR, trace_decay=0.9, policy_kwargs=PLAIN | {"net_arch": [4]}).learn(20)
    layers = model.policy.q_net.q_net
    layers[0], layers[2] = th.nn.Linear(2, 9), th.nn.Linear(9, 3)
    model.policy.optimizer, before = th.optim.SGD(layers.parameters()), layers[2].bias.clone()
    model.learn(20)
    assert not th.equal(layers[2].bias, before)
