import contextlib
import copy
import itertools
import os
import signal

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from torch.nn import functional

from sb3_fa import DQN, LSTDQ, DeepSarsa, DivergenceError, RMSprop2015, load_agent
from sb3_fa.algorithms.dqn import Double
from sb3_fa.algorithms.q_learning import Maximum
from sb3_fa.callbacks import MeanMaxQCallback
from sb3_fa.policies.deep import Dueling
from sb3_fa.rules.actors import Situation
from tests.algorithms.test_masks import masked
from tests.helpers import EveryStep, Noise, Recorder, Script, Sprites, constant_epsilon, exhaustive, weights_of

QUICK = {"learning_starts": 20, "batch_size": 8, "buffer_size": 150, "target_update_interval": 30, "seed": 0}


def test_the_worked_examples():
    online, target = np.array([1.0, 2]), np.array([5.0, 3])
    situation = Situation(0, 0, np.zeros(0), target, np.ones(2, bool), 0.0, False, online)
    assert (Double().bootstrap(situation, -1), Maximum().bootstrap(situation, -1)) == (3, 5)
    assert Dueling()(th.tensor([[1.0, 0, 2]])).tolist() == [[0, 2]]


def test_training_every_4_steps_and_copying_every_10_makes_10_copies_in_100():
    model, copies = DQN("MlpPolicy", Noise(), learning_starts=0, target_update_interval=10, seed=0), set()
    model.learn(100, EveryStep(lambda _: copies.add(model.q_net_target.parameters_to_vector().tobytes())))
    assert len(copies | {model.q_net_target.parameters_to_vector().tobytes()}) == 1 + 10


def naive_loss(model, network, log, rows, weights):
    """The loss of these recorded steps, one at a time, with the model's options."""
    losses, errors = [], []
    for row in rows:
        last = row
        while last - row + 1 < model.n_steps and last + 1 < len(log) and not any(log[last][4:]):
            last += 1
        after = th.as_tensor(log[last].next_observation)[None]
        next_q = model.q_net_target(after)[0].detach()
        bootstrap = next_q[(network(after)[0] if model.double else next_q).argmax()]
        if isinstance(model, DeepSarsa):
            is_followed = last + 1 < len(log) and not any(log[last][4:])
            bootstrap = next_q[log[last + 1].action] if is_followed else 0.7 * bootstrap + 0.3 * next_q.mean()
        target = sum(0.9**k * step.reward for k, step in enumerate(log[row : last + 1]))
        target += 0.9 ** (last - row + 1) * (not log[last].terminated) * bootstrap
        q = network(th.as_tensor(log[row].observation)[None])[0, log[row].action]
        losses.append((functional.smooth_l1_loss if model.loss == "huber" else functional.mse_loss)(q, target))
        errors.append(abs(q.item() - target.item()))
    return (th.stack(losses) * th.as_tensor(1.0 if weights is None else weights)).mean(), np.array(errors)


@pytest.mark.parametrize(
    "flags", [bits for bits in itertools.product([False, True], repeat=6) if sum(bits) % 2], ids=str
)
@pytest.mark.parametrize("activation", [th.nn.ReLU, th.nn.Tanh])
def test_the_options_combine_as_a_naive_update_does(flags, activation):
    is_sarsa, double, dueling, prioritized, looks_ahead, is_squared = flags
    options = {"double": double, "dueling": dueling, "prioritized": prioritized, "n_steps": 3 if looks_ahead else 1}
    options.update(
        loss="mse" if is_squared else "huber", policy_kwargs={"activation_fn": activation}, max_grad_norm=1e9
    )
    env = Recorder(Noise(p_truncate=0.15))
    model = (DeepSarsa if is_sarsa else DQN)(
        "MlpPolicy", env, 0.01, gamma=0.9, **QUICK, **options, **constant_epsilon(0.3)
    )
    model.learn(56)
    assert type(model._pair.values).__name__ == ("Mlp" if activation is th.nn.ReLU else "TorchValues")
    rng, network = copy.deepcopy(model._rng), copy.deepcopy(model.q_net)
    _, rows, weights = model._draw(64, 0.4)
    loss, errors = naive_loss(model, network, env.log, rows, weights)
    model._rng[:] = rng
    model.train(1, 64)
    assert model.logger.name_to_value["train/loss"] == pytest.approx(loss.item(), rel=1e-5)
    expected = th.autograd.grad(loss, list(network.parameters()))
    th.testing.assert_close(tuple(parameter.grad for parameter in model.q_net.parameters()), expected)
    if prioritized:
        assert weights.min() < 1
        np.testing.assert_allclose(model.replay_buffer.priorities.masses[rows], errors**0.6, atol=1e-3)


@pytest.mark.parametrize(("policy", "scale"), [("TilePolicy", 1 / 8), ("PolynomialPolicy", 1 / 10)])
def test_a_linear_policy_takes_the_mean_step(policy, scale):
    model = DQN(policy, Noise(), 0.3, gamma=0.9, loss="mse", max_grad_norm=1e9, **QUICK).learn(56)
    rng, weights = copy.deepcopy(model._rng), model.policy.weights.copy()
    batch = model._draw(16, 0)[0]
    bootstraps = model.q_net_target.q_values(batch.next_observations).max(axis=1)
    x, taken = model.policy.features(batch.observations), np.eye(3)[batch.actions[:, 0]]
    errors = batch.rewards + 0.9 * ~batch.terminated * bootstraps - (x @ weights * taken).sum(axis=1)
    model._rng[:] = rng
    model.train(1, 16)
    np.testing.assert_allclose(model.policy.weights, weights + 0.3 * scale * x.T @ (2 * errors[:, None] * taken) / 16)


def test_tiles_learn_an_unbounded_task_at_their_default_rate():
    model = DQN("TilePolicy", "CartPole-v1", target_update_interval=200, seed=0).learn(60_000)
    assert evaluate_policy(model, make_vec_env("CartPole-v1", seed=0), 5)[0] > 100


@pytest.mark.parametrize("policy", ["MlpPolicy", "LinearPolicy"])
@pytest.mark.parametrize("algorithm", [DQN, DeepSarsa])
def test_a_masked_action_is_not_chosen_explored_or_bootstrapped_from(algorithm, policy):
    env = Recorder(masked([[True, False], [False, True]], truncated=True))
    model = algorithm(policy, env, 0.0, gamma=1, loss="mse", **QUICK, **constant_epsilon(0.5)).learn(60)
    assert {step.action for step in env.log} == {0}
    q = model.q_values([0, 1])
    assert model.logger.name_to_value["train/loss"] == pytest.approx((q[0, 0] - q[1, 1]) ** 2, rel=1e-4)
    assert model.predict(0, action_masks=[False, True])[0] == 1


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.Tuple([spaces.Discrete(4), spaces.Discrete(2)]),
        spaces.MultiDiscrete([[2, 3], [4, 2]]),
        exhaustive(spaces.MultiBinary(3)),
        spaces.Dict({"image": spaces.Box(0, 255, (36, 36, 1), np.uint8), "n": spaces.Discrete(2)}),
    ],
    ids=str,
)
@pytest.mark.parametrize("first_action", [0, -1])
def test_any_space_trains_saves_and_predicts(space, first_action, tmp_path):
    policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
    env = Noise(space, spaces.Discrete(3, start=first_action))
    model = DQN(policy, env, dueling=True, n_steps=2, **QUICK).learn(60, MeanMaxQCallback(eval_freq=30))
    model.save(tmp_path / "model")
    loaded, observation = DQN.load(tmp_path / "model"), env.reset()[0]
    assert np.array_equal(loaded.q_values(observation), model.q_values(observation))
    assert loaded.predict(observation, deterministic=True)[0] == model.q_values(observation).argmax() + first_action
    assert load_agent(tmp_path / "model").policy.predict(observation, deterministic=True)[0] in env.action_space
    assert (model._n_updates, loaded.replay_buffer) == (10, None)


@pytest.mark.parametrize(
    ("algorithm", "policy", "make_env", "options"),
    [
        (DQN, "MlpPolicy", Noise, {}),
        (DQN, "MlpPolicy", Noise, {"prioritized": True, "n_steps": 3, "double": True, "dueling": True}),
        (DQN, "TilePolicy", Noise, {}),
        (DeepSarsa, "CnnPolicy", Sprites, {"n_steps": 2}),
    ],
)
def test_a_resumed_run_equals_a_whole_one_whatever_happens_between(algorithm, policy, make_env, options, tmp_path):
    def new():
        return algorithm(policy, make_vec_env(make_env, 2), exploration_steps=150, **QUICK, **options)

    whole, half = new().learn(208), new().learn(104)
    half.save(tmp_path / "half")
    half.save_replay_buffer(tmp_path / "half")
    resumed = algorithm.load(tmp_path / "half", copy.deepcopy(half.get_env()), force_reset=False)
    resumed.load_replay_buffer(tmp_path / "half")
    for model in (resumed, half):
        DQN("MlpPolicy", Noise(), seed=5).learn(8)
        model.predict(np.zeros(model.observation_space.shape, model.observation_space.dtype))
        assert np.array_equal(weights_of(model.learn(104, reset_num_timesteps=False)), weights_of(whole))


@pytest.mark.parametrize("stop", [lambda: False, lambda: os.kill(os.getpid(), signal.SIGINT)])
def test_a_stop_leaves_the_counters_and_the_buffer_agreeing(stop):
    model = DQN("MlpPolicy", Noise(), **QUICK)
    with contextlib.suppress(KeyboardInterrupt):
        model.learn(100, EveryStep(lambda callback: stop() if callback.n_calls == 33 else None))
    assert model.num_timesteps == model.replay_buffer.pos == model._n_calls == 33


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(("field", "ends"), [("reward", False), ("observation", False), ("observation", True)])
def test_a_bad_number_stops_the_run_before_it_is_stored(bad, field, ends):
    fine = np.zeros(1, "f")
    last = (fine, bad, False, False) if field == "reward" else (fine + bad, 0.0, False, ends)
    model = DQN("MlpPolicy", Script(spaces.Box(0, 1, (1,)), fine, [(fine, 0.0, False, False)] * 29 + [last]), **QUICK)
    with pytest.raises(ValueError, match=f"{field} at timestep 30, in env 0"):
        model.learn(100)
    assert model.replay_buffer.pos == 29
    with pytest.raises(ValueError, match="NaN"):
        model.predict(fine + bad)


def test_divergence_leaves_finite_weights():
    options = {"policy_kwargs": {"optimizer_class": th.optim.SGD}, "max_grad_norm": np.inf, "loss": "mse"}
    model = DQN("MlpPolicy", Noise(), 50.0, **QUICK, **options)
    with pytest.raises(DivergenceError):
        model.learn(1000)
    assert np.isfinite(weights_of(model)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gamma": 1.5}, "`gamma`"),
        ({"gamma": np.nan}, "`gamma`"),
        ({"exploration_final_eps": 2}, "`exploration_final_eps`"),
        ({"batch_size": 0}, "`batch_size`"),
        ({"buffer_size": 0}, "`buffer_size`"),
        ({"train_freq": 0}, "`train_freq`"),
        ({"learning_rate": lambda left: left - 0.5}, "`learning_rate`"),
        ({"loss": "hubber"}, "Did you mean `huber`"),
        ({"dueling": True, "policy_kwargs": {"dueling": True}}, "not in `policy_kwargs`"),
        ({"replay_buffer_class": "her"}, "`replay_buffer_class`"),
        ({"duelling": True}, "Did you mean `dueling`"),
        ({"prioritized": True, "replay_buffer_class": ReplayBuffer}, "default replay buffer"),
        ({"buffer_size": 1e13}, r"needs [\d,]+ bytes.*[\d,]+ bytes are available"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        DQN("MlpPolicy", Noise(), **options).learn(200)


def test_floats_count_and_a_misspelt_key_does_not_load(tmp_path):
    model = DQN("MlpPolicy", Noise(), buffer_size=1e3, train_freq=4.0, exploration_fraction=0).learn(1.2e2)
    assert (model.num_timesteps, model.exploration_rate) == (120, 0.05)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="Did you mean `gamma`"):
        DQN.load(tmp_path / "model", gama=0.5)


def test_a_failed_save_keeps_the_old_files(tmp_path):
    model = DQN("MlpPolicy", Noise(), **QUICK).learn(40)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    model.extra = model.replay_buffer.observation_space.extra = (item for item in ())
    for save, name in ((model.save, "model"), (model.save_replay_buffer, "buffer")):
        with pytest.raises(TypeError):
            save(tmp_path / name)
    loaded = DQN.load(tmp_path / "model", Noise())
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert loaded.replay_buffer.size() == 40


def test_features_are_scaled_to_what_vec_normalize_shows():
    model = DQN("TilePolicy", VecNormalize(make_vec_env("MountainCar-v0")), seed=0).learn(1200)
    assert (model.policy.ranges.known[1] > 1).all()
    assert np.array_equal(model.q_net_target.ranges.scaling, model.policy.ranges.scaling)


def test_the_mean_max_q_is_over_states_from_before_learning():
    env, callback = Recorder(Noise()), MeanMaxQCallback(eval_freq=25)
    model = DQN("MlpPolicy", env, 0.01, **QUICK).learn(100, callback)
    assert np.array_equal(callback.observations, [step.observation for step in env.log[:20]])
    assert callback.timesteps == [25, 50, 75, 100]
    assert callback.values[0] < callback.values[-1] == pytest.approx(model.value(callback.observations).mean(), rel=0.2)


def test_rmsprop_has_epsilon_inside_the_root():
    weight = th.nn.Parameter(th.zeros(1))
    optimizer, weight.grad = RMSprop2015([weight], lr=1, eps=0.01), th.tensor([2.0])
    optimizer.step()
    assert weight.item() == pytest.approx(-2 / (0.05 * 4 - 0.1**2 + 0.01) ** 0.5)


def test_lstdq_reads_the_buffer_and_follows_the_model():
    model = DQN("MlpPolicy", make_vec_env(Noise, 2), dueling=True, **QUICK).learn(200)
    assert LSTDQ("LinearPolicy", target_policy=model).fit(model.replay_buffer).equations().n_steps == 150


def test_the_same_policy_kwargs_load_on_a_tuple_space(tmp_path):
    options = {"policy_kwargs": {"net_arch": [8]}}
    DQN("MlpPolicy", Noise(spaces.Tuple([spaces.Discrete(2)] * 2)), dueling=True, **options).save(tmp_path / "model")
    assert DQN.load(tmp_path / "model", **options).q_values((0, 1)).shape == (3,)
