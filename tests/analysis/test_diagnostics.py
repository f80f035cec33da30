import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_fa import LSTD, LSTDQ, TDPrediction, Transitions, collect, make_compiled_vec_env
from sb3_fa.analysis import (
    rollout_values,
    start_value_interval,
    td_stability,
    true_values,
    uncovered_share,
    value_error,
)
from sb3_fa.callbacks import ValueErrorCallback
from tests.algorithms.test_prediction import BAIRD, BOYAN, every_baird_step
from tests.helpers import Noise, lake_q_values

LAKE = {"id": "FrozenLake-v1", "desc": ["SFF", "FHF", "FFG"]}
TARGET = np.tile([0.1, 0.4, 0.4, 0.1], (9, 1))


def test_true_values_are_those_of_the_envs_table():
    env = gym.make(**LAKE)
    assert true_values(env, TARGET, gamma=0.9).values == pytest.approx(
        (TARGET * lake_q_values(env, TARGET, 0.9)).sum(1)
    )


def test_rollout_values_average_to_the_true_ones():
    states, returns, _ = rollout_values(BOYAN, gamma=1, n_steps=50_000, seed=0)
    assert [returns[states == state].mean() for state in (0, 4, 11)] == pytest.approx([-24, -16, -2], abs=0.15)


@pytest.mark.parametrize("algorithm", [LSTD, LSTDQ])
def test_the_95_percent_interval_covers_the_truth_in_90_to_99_percent_of_200_repeats(algorithm):
    env = gym.make(**LAKE)
    truth = TARGET[0] @ lake_q_values(env, TARGET, 0.95)[0]
    model = algorithm("LinearPolicy", env, gamma=0.95, target_policy=TARGET if algorithm is LSTDQ else None)
    env = make_compiled_vec_env(LAKE["id"], env_kwargs={"desc": LAKE["desc"]})
    data = [collect(None if algorithm is LSTDQ else TARGET, env, 2000, seed=seed) for seed in range(200)]
    intervals = [start_value_interval(model, steps, n_resamples=400) for steps in data]
    assert 180 <= sum(interval.low <= truth <= interval.high for interval in intervals) <= 198


def test_the_interval_matches_a_bootstrap_that_solves_each_resample():
    data = collect(None, "CartPole-v1", 3000, seed=0)
    model = LSTD("LinearPolicy", gamma=0.95)
    interval = start_value_interval(model, data)
    x, next_x = model.policy.features(data.observations), model.policy.features(data.next_observations)
    d, episode = x - 0.95 * ~data.terminations[:, None] * next_x, np.cumsum(data.episode_starts) - 1
    rng, n, estimates = np.random.default_rng(0), episode[-1] + 1, []
    for counts in rng.multinomial(n, np.full(n, 1 / n), 2000):
        z = x * counts[episode, None]
        estimates.append(counts @ x[data.episode_starts] / n @ np.linalg.solve(z.T @ d, z.T @ data.rewards))
    low, high = np.quantile(estimates, [0.025, 0.975])
    assert interval.low == pytest.approx(low, abs=0.15 * (high - low))
    # These features are biased, so the other end must reach what the episodes earned.
    assert high < np.mean(1 - 0.95 ** np.bincount(episode)[:-1]) / 0.05 < interval.high < 1.25 * high


def test_the_eigenvalues_tell_bairds_task_from_a_stable_one():
    task = gym.make(BAIRD).unwrapped
    policies = {"target_policy": task.target_policy, "behavior_policy": task.behavior_policy}
    settings = {"policy_kwargs": {"features": task.features}}
    assert not td_stability(LSTD("LinearPolicy", BAIRD, **policies, **settings).fit(every_baird_step())).is_stable
    model = LSTD("LinearPolicy", BAIRD, **settings).fit(every_baird_step())
    is_stable, limit, _ = td_stability(model)
    assert is_stable
    assert not td_stability(model, 1.02 * limit).is_stable

    def size_after(rate):
        td = TDPrediction("LinearPolicy", BAIRD, rate, **settings)
        td.policy.weights[:] = np.arange(8) / 4
        return np.abs(td.fit(every_baird_step(), None, 300).value(np.arange(7))).max()

    assert size_after(0.98 * limit) < 20 < 1000 < size_after(1.02 * limit)


def test_the_uncovered_share():
    data = Transitions([0, 0, 1, 1], [0, 1, 0, 0], [0] * 4, [0, 1, 1, 1], [0, 0, 0, 1], [0] * 4)
    model = LSTDQ("LinearPolicy", Noise(spaces.Discrete(2)), target_policy=[0.5, 0.3, 0.2])
    assert uncovered_share(model, data) == pytest.approx((0.2 + 0.5) / 2)


@pytest.mark.parametrize("algorithm", [TDPrediction, LSTD])
def test_the_callback_keeps_the_best_model(algorithm, tmp_path):
    exact = true_values(BOYAN, gamma=1)
    callback = ValueErrorCallback(exact, 500, tmp_path)
    algorithm("LinearPolicy", BOYAN, None if algorithm is LSTD else 0.5, gamma=1, seed=0).learn(10_000, callback)
    assert callback.timesteps == list(range(500, 10_001, 500))
    assert value_error(algorithm.load(tmp_path / "best_model"), exact) == min(callback.errors) < callback.errors[0]


def test_a_step_limit_does_not_bias_rollouts():
    states, returns, _ = rollout_values("Taxi", gamma=0.99, n_steps=60_000, seed=0)
    assert returns.mean() == pytest.approx(true_values("Taxi", gamma=0.99).values[states].mean(), rel=0.05)
    with pytest.raises(ValueError, match="step limit"):
        rollout_values(gym.make("Taxi"), gamma=0.99, seed=0)


def test_data_with_unmarked_ends_get_no_interval():
    data = collect(None, "MountainCar-v0", 4000, seed=0)
    unmarked = Transitions(data.observations, data.actions, data.rewards, data.next_observations, *np.zeros((2, 4000)))
    with pytest.raises(ValueError, match="first after row 199"):
        start_value_interval(LSTD("TilePolicy", "MountainCar-v0"), unmarked)
