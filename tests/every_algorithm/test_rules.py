"""Results worked by hand."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from torch.optim import SGD

from sb3_fa import DQN, LSPI, LSTD, LSTDQ, DivergenceError, QLearning, Sarsa, TDPrediction
from tests.algorithms.test_masks import masked
from tests.every_algorithm.models import ALL, CONTROL, DEEP, LEAST_SQUARES, each, exact, new, set_weights
from tests.helpers import GREEDY, EveryStep, Noise, Recorder, Script, constant_epsilon, weights_of


@each(ALL)
@pytest.mark.parametrize(("ending", "target"), [("running", 2.8), ("terminated", 1), ("truncated", 2.8)])
def test_one_step_bootstraps_unless_it_terminates(algorithm, ending, target):
    env = Script(spaces.Discrete(2), 0, [(1, 1.0, ending == "terminated", ending == "truncated")])
    model = new(algorithm, "LinearPolicy", env, gamma=0.9, policy_kwargs={"initial_value": 2}, **exact(algorithm, 0.5))
    model.policy.weights[0] = 0
    is_waiting = ending == "running" and algorithm.__name__.startswith("MonteCarlo")
    share = 0 if is_waiting else 1 if algorithm in LEAST_SQUARES else 0.5
    assert model.learn(1).value(0) == pytest.approx(share * target)


@each(ALL, but=[QLearning, LSTDQ, LSPI])
def test_returns_stop_at_the_end_of_an_episode(algorithm):
    env = Script(spaces.Discrete(4), 0, [(1, 1.0, False, False), (2, 2.0, False, False), (3, 3.0, True, False)])
    options = {"n_steps": 5} if algorithm in (Sarsa, TDPrediction, LSTD, *DEEP) else {}
    if algorithm in DEEP:
        options.update(train_freq=3, gradient_steps=200, target_update_interval=10**6)
    model = new(algorithm, "LinearPolicy", env, gamma=0.5, **options, **exact(algorithm, 1)).learn(3)
    assert model.value([0, 1, 2]) == pytest.approx([2.75, 3.5, 3])


@each(ALL)
def test_duplicated_features_give_the_right_values(algorithm):
    env = Script(spaces.Discrete(3), 0, [(1, 0.0, False, False), (2, 1.0, True, False)])
    twice = {"groups": [[0], [0]], "n_tilings": 1, "n_tiles": 3}
    model = new(algorithm, "TilePolicy", env, gamma=0.9, policy_kwargs=twice, **exact(algorithm, 0.5)).learn(200)
    assert model.value([0, 1]) == pytest.approx([0.9, 1])


@each([QLearning, LSPI, DQN])
def test_off_policy_control_finds_the_path_along_the_cliff(algorithm):
    options = (
        {"train_freq": 16, "batch_size": 128, "buffer_size": 10**4, "learning_rate": 5} if algorithm is DQN else {}
    )
    options = {"learning_rate": 1} if algorithm is QLearning else options
    model = new(algorithm, "LinearPolicy", gym.make("CliffWalking-v1"), **options).learn(15_000)
    assert evaluate_policy(model, Monitor(gym.make("CliffWalking-v1", max_episode_steps=50)), 1)[0] == -13


@each([*CONTROL, *DEEP])
def test_training_breaks_ties_at_random_and_predict_does_not(algorithm):
    env = Recorder(Noise())
    model = new(algorithm, "TilePolicy", env, learning_rate=0, **GREEDY).learn(300)
    assert np.bincount([step.action for step in env.log]) == pytest.approx([100] * 3, abs=30)
    assert not model.predict(np.zeros((50, 2)), deterministic=True)[0].any()


@each(ALL, but=LEAST_SQUARES)
@pytest.mark.parametrize("policy", ["TilePolicy", "MlpPolicy"])
def test_divergence_names_the_step_and_a_remedy_and_leaves_finite_weights(algorithm, policy):
    policy_kwargs = {"optimizer_class": SGD} if policy == "MlpPolicy" else {}
    model = new(algorithm, policy, Noise(), policy_kwargs=policy_kwargs, **exact(algorithm, 30))
    with pytest.raises(DivergenceError, match=r"timestep \d+.*Lower `learning_rate`"):
        model.learn(5000)
    assert np.isfinite(weights_of(model)).all()


@each(DEEP)
def test_the_target_is_copied_by_timesteps_and_not_by_updates(algorithm):
    model, copies = new(algorithm, "TilePolicy", Noise(), train_freq=4, target_update_interval=10), set()
    model.learn(100, EveryStep(lambda _: copies.add(model.q_net_target.weights.tobytes())))
    assert len(copies | {model.q_net_target.weights.tobytes()}) == 1 + 10


@each([*CONTROL, *DEEP])
def test_a_masked_action_is_not_chosen_explored_or_bootstrapped_from(algorithm):
    env = Recorder(masked([[False, True], [False, True]], truncated=True))
    model = new(algorithm, "LinearPolicy", env, gamma=1, **exact(algorithm, 1), **constant_epsilon(0.5))
    set_weights(model, [[9, 0], [9, 1]]).learn(40)
    assert {step.action for step in env.log} == {1}
    assert model.q_values(0) == pytest.approx([9, 1])


@each(ALL, but=[*CONTROL, *DEEP])
def test_an_evaluator_keeps_to_the_masks_or_refuses_them(algorithm):
    env = Recorder(masked([[False, True], [False, True]], truncated=True))
    if algorithm in (LSTDQ, LSPI):
        with pytest.raises(ValueError, match="action masks"):
            new(algorithm, "LinearPolicy", env)
    else:
        new(algorithm, "LinearPolicy", env).learn(40)
        assert {step.action for step in env.log} == {1}
