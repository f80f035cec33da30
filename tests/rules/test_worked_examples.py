import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_fa import DivergenceError, MonteCarloControl, QLearning, Sarsa
from tests.helpers import GREEDY, Noise, Recorder, Script, constant_epsilon

ONE_STEP = [(Sarsa, {}), (Sarsa, {"expected": True}), (Sarsa, {"trace_decay": 0.5}), (QLearning, {})]


@pytest.mark.parametrize(("algorithm", "options"), ONE_STEP)
@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [(False, False, 1.4), (True, False, 0.5), (False, True, 1.4), (True, True, 0.5)],
)
def test_one_update(algorithm, options, terminated, truncated, expected):
    env = Script(spaces.Discrete(2), 0, [(1, 1.0, terminated, truncated)])
    model = algorithm("LinearPolicy", env, learning_rate=0.5, gamma=0.9, **options)
    model.policy.weights[1] = 2
    assert model.learn(1).q_values(0) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("algorithm", "options"), [(Sarsa, {"n_steps": 5}), (Sarsa, {"trace_decay": 1.0}), (MonteCarloControl, {})]
)
@pytest.mark.parametrize(("terminated", "expected"), [(True, [2.75, 3.5, 3]), (False, [3.75, 5.5, 7])])
def test_returns_of_a_short_episode(algorithm, options, terminated, expected):
    steps = [(1, 1.0, False, False), (2, 2.0, False, False), (3, 3.0, terminated, not terminated)]
    model = algorithm("LinearPolicy", Script(spaces.Discrete(4), 0, steps), learning_rate=1, gamma=0.5, **options)
    model.policy.weights[3] = 8
    assert model.learn(3).value([0, 1, 2]) == pytest.approx(expected)


def test_a_gradient_step_on_raw_features():
    point = np.float32([1, 1])
    model = Sarsa("LinearPolicy", Script(spaces.Box(0, 9, (2,)), point, [(point, 1.0, True, False)]), 0.1)
    model.policy.weights[:] = 1
    assert model.learn(1).policy.weights.ravel() == pytest.approx([0.8, 0.8, 0.8])


@pytest.mark.parametrize(
    ("policy", "kwargs", "expected"),
    [
        ("TilePolicy", {}, 1),
        ("TilePolicy", {"groups": [[0], [1], [0, 1]]}, 1),
        ("TilePolicy", {"step_scale": 1}, 8),
        ("FourierPolicy", {}, 1),
        ("PolynomialPolicy", {}, 1),
    ],
)
def test_a_learning_rate_of_one_corrects_the_whole_error(policy, kwargs, expected):
    point = np.float32([1, 1])
    env = Script(spaces.Box(0, 1, (2,)), point, [(point, 1.0, True, False)])
    assert Sarsa(policy, env, 1, policy_kwargs=kwargs).learn(1).value(point) == pytest.approx(expected)


def test_q_learning_finds_the_path_along_the_cliff():
    model = QLearning("LinearPolicy", "CliffWalking-v1", 0.5, gamma=1, seed=0, **constant_epsilon(0.1)).learn(20_000)
    assert evaluate_policy(model, make_vec_env("CliffWalking-v1", env_kwargs={"max_episode_steps": 50}), 1)[0] == -13


def test_q_learning_acts_on_the_weights_after_its_update():
    env = Recorder(Script(spaces.Discrete(1), 0, [(0, -5.0, False, False)] * 2, n_actions=2))
    model = QLearning("LinearPolicy", env, 1, gamma=0, **GREEDY)
    model.policy.weights[:] = [1, 0]
    model.learn(2)
    assert [step.action for step in env.log] == [0, 1]


def test_differential_sarsa_nears_the_optimal_gain_of_access_control():
    model = Sarsa(
        "LinearPolicy", "sb3_fa/AccessControl-v0", 0.005, average_reward_rate=1e-4, seed=0, **constant_epsilon(0.05)
    )
    assert 2.6 < model.learn(3_000_000).average_reward < 2.7476 + 0.05


def test_training_breaks_ties_at_random_and_predict_does_not():
    env = Recorder(Noise())
    model = Sarsa("TilePolicy", env, 0, seed=0, **GREEDY).learn(3000)
    assert np.bincount([step.action for step in env.log]) == pytest.approx([1000] * 3, abs=100)
    assert not model.predict(np.full((50, 2), 0.5), deterministic=True)[0].any()


def test_training_and_predict_explore_at_the_rate_epsilon():
    env = Recorder(Noise())
    model = Sarsa("TilePolicy", env, 0, seed=0, **constant_epsilon(0.3))
    model.policy.weights[:] = [1, 0, 1]
    model.learn(5000)
    for actions in ([step.action for step in env.log], model.predict(np.full((5000, 2), 0.5))[0]):
        assert np.bincount(actions) / 5000 == pytest.approx([0.45, 0.1, 0.45], abs=0.025)


@pytest.mark.parametrize("options", [{"n_steps": 3}, {"trace_decay": 0.9}, {"n_steps": 100}])
def test_envs_keep_their_episodes_apart(options):
    def chain(first, length):
        steps = [(first + t + 1, float(first + t), t + 1 == length, False) for t in range(length)]
        return lambda: Script(spaces.Discrete(60), first, steps)

    chains = [chain(0, 4), chain(10, 40)]
    together = Sarsa("LinearPolicy", DummyVecEnv(chains), **options).learn(200).policy.weights
    apart = [Sarsa("LinearPolicy", make(), **options).learn(100).policy.weights for make in chains]
    assert np.array_equal(together, apart[0] + apart[1])


def test_a_sparse_trace_holds_only_recent_entries():
    env = Noise(spaces.Box(0, 1, (6,)), p_terminate=0, p_truncate=0)
    model = Sarsa("TilePolicy", env, trace_decay=0.5, seed=0).learn(3000)
    assert 8 * 30 < model._run.stepper.learner.rule.trace.sizes[0] < 8 * 70


def test_off_policy_divergence_is_an_error_that_leaves_finite_weights():
    # Tsitsiklis and Van Roy's w → 2w: the second state's value is never corrected.
    env = Script(spaces.Discrete(2), 0, [(1, 0.0, False, True)])
    model = QLearning("LinearPolicy", env, 0.5, policy_kwargs={"features": lambda s: [s + 1], "initial_value": 1})
    with pytest.raises(DivergenceError, match=r"timestep \d+.*Lower `learning_rate`"):
        model.learn(10_000)
    assert np.isfinite(model.policy.weights).all()


@pytest.mark.parametrize(
    ("policy", "options"),
    [
        ("TilePolicy", {}),
        ("FourierPolicy", {"trace_decay": 0.9}),
        ("MlpPolicy", {"policy_kwargs": {"streaming": False}}),
    ],
)
def test_too_large_a_step_is_an_error_that_leaves_finite_weights(policy, options):
    model = Sarsa(policy, "MountainCar-v0", 50, seed=0, **options)
    with pytest.raises(DivergenceError):
        model.learn(100_000)
    assert np.isfinite(model.policy.parameters_to_vector()).all()


def test_huge_rewards_are_not_mistaken_for_divergence():
    env = gym.wrappers.TransformReward(Noise(), lambda reward: reward * 1e20)
    assert abs(Sarsa("TilePolicy", env, seed=0).learn(500).value([0.5, 0.5])) > 1e18


def test_monte_carlo_refuses_to_fill_the_memory_in_an_endless_episode(monkeypatch):
    monkeypatch.setattr("sb3_fa.rules.window.LARGEST_WINDOW_BYTES", 10**5)
    with pytest.raises(ValueError, match="step limit"):
        MonteCarloControl("LinearPolicy", "sb3_fa/AccessControl-v0").learn(10**6)
