import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_fa import MonteCarloControl, QLearning, Sarsa
from tests.helpers import Noise, Recorder, weights_of

SPACES = {
    "matrix": spaces.Box(-1, 1, (2, 2)),
    "scalar": spaces.Box(-1, 1, ()),
    "integers": spaces.Box(0, 3, (2,), np.int32),
    "unbounded": spaces.Box(-np.inf, np.inf, (2,), np.float64),
    "discrete": spaces.Discrete(3, start=-1),
    "multi-discrete": spaces.MultiDiscrete([2, 3], start=[5, -1]),
    "multi-binary": spaces.MultiBinary(3),
    "tuple": spaces.Tuple([spaces.Discrete(32), spaces.Discrete(11), spaces.Discrete(2)]),
    "dict": spaces.Dict(position=spaces.Box(0, 1, (2,)), mode=spaces.Discrete(3, start=1)),
}
POLICIES = ["LinearPolicy", "TilePolicy", "FourierPolicy", "PolynomialPolicy", "RbfPolicy", "MlpPolicy"]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("space", SPACES)
def test_every_policy_trains_on_every_space(space, policy, tmp_path):
    policy = "MultiInputPolicy" if (space, policy) == ("dict", "MlpPolicy") else policy
    env = Recorder(Noise(SPACES[space], spaces.Discrete(3, start=-1)))
    policy_kwargs = {} if policy.startswith("M") else {"warmup_steps": 20}
    model = Sarsa(policy, env, seed=0, policy_kwargs=policy_kwargs)
    first_weights = weights_of(model)
    model.learn(150)
    assert not np.array_equal(weights_of(model), first_weights)
    assert {int(step.action) for step in env.log} == {-1, 0, 1}

    batch = make_vec_env(lambda: Noise(SPACES[space]), 4, seed=0).reset()
    one = Noise(SPACES[space]).reset(seed=0)[0]
    q = model.q_values(batch)
    assert (q.shape, model.value(batch).shape, model.predict(batch)[0].shape) == ((4, 3), (4,), (4,))
    np.testing.assert_allclose(model.q_values(one), q[0], atol=1e-6)
    assert isinstance(model.value(one), float)
    assert model.value(one) == pytest.approx(q[0].max(), abs=1e-6)
    action = model.predict(one, deterministic=True)[0]
    assert (action.shape, action) == ((), q[0].argmax() - 1)

    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    assert np.array_equal(Sarsa.load(tmp_path / "model").q_values(batch), q)
    assert np.array_equal(type(model.policy).load(tmp_path / "policy").q_values(batch), q)


@pytest.mark.parametrize("algorithm", [Sarsa, MonteCarloControl, QLearning])
def test_blackjack_is_learnt(algorithm):
    model = algorithm("LinearPolicy", "Blackjack-v1", 0.05, gamma=1, seed=0).learn(15_000)
    assert model.predict((20, 10, 0), deterministic=True)[0] == 0
    # Random play gives −0.39.
    assert evaluate_policy(model, make_vec_env("Blackjack-v1", seed=1), 1500)[0] > -0.2


@pytest.mark.parametrize(("algorithm", "options"), [(Sarsa, {"trace_decay": 0.5}), (MonteCarloControl, {})])
def test_the_nature_cnn_trains_on_images_with_channels_last(algorithm, options):
    env = Noise(spaces.Box(0, 255, (36, 40, 3), np.uint8), p_terminate=0.2)
    model = algorithm("CnnPolicy", env, seed=0, **options)
    first_weights = weights_of(model)
    model.learn(30)
    assert not np.array_equal(weights_of(model), first_weights)
    image = env.reset()[0]
    channels_first = th.as_tensor(image.transpose(2, 0, 1)[None].copy())
    np.testing.assert_allclose(model.q_values(image), model.policy.q_net(channels_first)[0].detach(), atol=1e-6)


def test_box_actions_are_refused_by_name():
    with pytest.raises(AssertionError, match=r"Box\(-2"):
        Sarsa("TilePolicy", "Pendulum-v1")


@pytest.mark.parametrize("policy", ["TilePolicy", "MlpPolicy"])
@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        ("unbounded", [0, np.nan], "dimension 1 is nan"),
        ("unbounded", [[0, 0], [np.inf, 0]], "Observation 1 .* dimension 0 is inf"),
        ("unbounded", [0, 0, 0], r"shape \(3,\)"),
        ("unbounded", (np.zeros(2), {}), "Gymnasium's `reset`"),
        ("discrete", 2, "from -1 to 1"),
        ("discrete", 0.5, "whole number"),
        ("tuple", (1, 1), "entries"),
        ("tuple", ([1, 2], [1], [1]), "batch size"),
    ],
)
def test_bad_observations_are_refused(policy, space, observation, message):
    model = Sarsa(policy, Noise(SPACES[space]))
    for method in (model.predict, model.q_values, model.value):
        with pytest.raises(ValueError, match=message):
            method(observation)


def test_weights_stay_live_through_sb3s_and_torchs_helpers():
    model = Sarsa("FourierPolicy", "MountainCar-v0", seed=0)
    vector = np.random.default_rng(0).normal(size=model.policy.weights.size)
    model.policy.float().load_from_vector(vector)
    assert np.array_equal(model.policy.parameters_to_vector(), vector)
    model.learn(100)
    assert np.array_equal(model.get_parameters()["policy"]["weight"], model.policy.weights)
    assert model.policy(th.zeros(1, 2)).item() == model.q_values([0, 0]).argmax()
