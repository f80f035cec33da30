"""A network's fit does not depend on the units of the data."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_fa import MonteCarloPrediction, TDPrediction, Transitions
from tests.helpers import Script

POINTS = np.random.default_rng(0).uniform(-1, 1, (1000, 2)).astype(np.float32)
PLANE = spaces.Box(-np.inf, np.inf, (2,))


def data_of(observations, rewards):
    n = len(rewards)
    columns = observations, np.zeros(n, int), rewards, observations, np.ones(n, bool), np.zeros(n, bool)
    return Transitions(*columns, observation_space=PLANE, action_space=spaces.Discrete(1))


@pytest.mark.parametrize("reward", [0.001, -3e7, 0.0])
def test_a_constant_reward_of_any_size_is_fitted(reward):
    model = TDPrediction("MlpPolicy", gamma=0, seed=0).fit(data_of(POINTS, np.full(1000, reward)))
    assert model.value(POINTS) == pytest.approx(reward, rel=0.02)


@pytest.mark.parametrize(("scale", "offset", "unit"), [(1e-3, 0, 1e-6), (300, 5000, 1e6)])
def test_a_shape_is_fitted_in_any_units_and_a_second_fit_goes_on_from_the_first(scale, offset, unit):
    observations, targets = POINTS * scale + offset, unit * (POINTS[:, 0] ** 2 + POINTS[:, 1])
    model = MonteCarloPrediction("MlpPolicy", seed=0).fit(data_of(observations, targets))
    for _ in range(2):
        assert np.std(model.value(observations) - targets) < 0.05 * np.std(targets)
        model.fit_values(observations[:500], targets[:500], n_epochs=1)


def test_small_rewards_are_learnt_on_line():
    env = Script(PLANE, POINTS[0], [(POINTS[0], 0.001, True, False)])
    assert TDPrediction("MlpPolicy", env, seed=0).learn(8000).value(POINTS[0]) == pytest.approx(0.001, rel=0.05)


def test_the_numbers_of_a_dict_are_fitted_in_any_units_beside_a_category():
    space = spaces.Dict(kind=spaces.Discrete(2), mass=spaces.Box(-np.inf, np.inf, (1,)))
    seen = {"kind": (POINTS[:, 1] > 0) * 1, "mass": 5000 + 300 * POINTS[:, :1]}
    targets, ends = POINTS[:, 0] + seen["kind"], np.ones(1000, bool)
    columns = seen, np.zeros(1000, int), targets, seen, ends, ~ends
    data = Transitions(*columns, observation_space=space, action_space=spaces.Discrete(1))
    model = MonteCarloPrediction("MultiInputPolicy", seed=0).fit(data)
    assert np.std(model.value(seen) - targets) < 0.05 * np.std(targets)
