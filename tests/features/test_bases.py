import itertools

import numpy as np
import pytest
from gymnasium import spaces

from sb3_fa.policies import FourierPolicy, LinearPolicy, PolynomialPolicy, RbfPolicy, TilePolicy

SPACE, ACTIONS = spaces.Box(np.float32([-1, 0, 2]), np.float32([1, 10, 4])), spaces.Discrete(3)
UNIT = np.random.default_rng(0).random((20, 3))
POINTS = SPACE.low + UNIT * (SPACE.high - SPACE.low)


def same_columns(actual, expected):
    """The same features, in any order."""
    np.testing.assert_allclose(actual[:, np.lexsort(actual)], expected[:, np.lexsort(expected)], atol=1e-12)


def monomials(points, degree):
    powers = [p for p in itertools.product(range(degree + 1), repeat=points.shape[1]) if sum(p) <= degree]
    return np.prod(points[:, None, :] ** np.array(powers), axis=2)


@pytest.mark.parametrize("order", [0, 1, 4, 20])
def test_fourier(order):
    frequencies = np.array(list(itertools.product(range(order + 1), repeat=3)))
    features = FourierPolicy(SPACE, ACTIONS, order=order).features(POINTS)
    np.testing.assert_allclose(features, np.cos(np.pi * UNIT @ frequencies.T), atol=1e-12)


def test_fourier_steps_are_divided_by_the_frequency_unless_a_scale_is_given():
    scales = FourierPolicy(spaces.Box(0, 1, (2,)), ACTIONS, order=1).new_values().step_scales
    np.testing.assert_allclose(scales / scales[0], [1, 1, 1, 2**-0.5])
    assert (FourierPolicy(SPACE, ACTIONS, step_scale=1).new_values().step_scales == 1).all()


@pytest.mark.parametrize("degree", [0, 1, 3])
def test_polynomials(degree):
    same_columns(PolynomialPolicy(SPACE, ACTIONS, degree=degree).features(POINTS), monomials(UNIT, degree))


def test_joint_polynomials_take_the_action_as_a_variable():
    policy = PolynomialPolicy(SPACE, ACTIONS, degree=2, joint_action=True)
    features = policy.features(POINTS)
    pairs = np.array([[*point, level] for point in UNIT for level in (0, 0.5, 1)])
    same_columns(features.reshape(60, 15), monomials(pairs, 2))
    policy.weights[:] = np.arange(15)
    np.testing.assert_allclose(policy.q_values(POINTS), features @ np.arange(15))


def test_gaussians():
    centers = np.array(list(itertools.product([0, 1], [0, 0.5, 1], [0.5])))
    expected = np.exp(-((UNIT[:, None] - centers) ** 2).sum(axis=2) / (2 * 0.3**2))
    features = RbfPolicy(SPACE, ACTIONS, n_centers=[2, 3, 1], width=0.3).features(POINTS)
    np.testing.assert_allclose(features, np.column_stack([expected, np.ones(20)]))


def test_dense_bases_clip_to_their_range_and_read_discrete_as_ordered():
    policy = PolynomialPolicy(spaces.Box(0, 2, (1,)), ACTIONS, degree=1)
    assert policy.features([[-5], [1], [9]])[:, 1].tolist() == [0, 0.5, 1]
    policy = PolynomialPolicy(spaces.Discrete(3, start=-1), ACTIONS, degree=1)
    assert policy.features([-1, 0, 1])[:, 1].tolist() == [0, 0.5, 1]


def test_linear_features():
    assert LinearPolicy(SPACE, ACTIONS).features([0.5, 70, 3]).tolist() == [0.5, 70, 3, 1]
    assert LinearPolicy(SPACE, ACTIONS, low=0, high=2).features([0.5, 70, 3]).tolist() == [0.25, 35, 1.5, 1]
    assert np.array_equal(LinearPolicy(spaces.Discrete(3, start=-1), ACTIONS).features([-1, 0, 1]), np.eye(3))
    pairs = list(itertools.product(range(2), range(3)))
    assert np.array_equal(LinearPolicy(spaces.MultiDiscrete([2, 3]), ACTIONS).features(pairs), np.eye(6))
    mixed = spaces.Tuple([spaces.Discrete(3, start=5), spaces.Box(-9, 9, (1,))])
    assert LinearPolicy(mixed, ACTIONS).features((6, [4])).tolist() == [0, 1, 0, 4, 1]
    assert LinearPolicy(spaces.MultiBinary(64), ACTIONS).n_features == 129


def test_a_users_features_are_used_as_they_are():
    policy = LinearPolicy(spaces.Discrete(4), ACTIONS, features=lambda state: [state, state**2])
    assert policy.features([1, 3]).tolist() == [[1, 1], [3, 9]]
    for bad in (lambda state: np.ones(state + 1), lambda state: [np.nan if state else 0]):
        with pytest.raises(ValueError, match="`features` must give 1 finite"):
            LinearPolicy(spaces.Discrete(4), ACTIONS, features=bad).q_values(2)


@pytest.mark.parametrize("policy", [FourierPolicy, LinearPolicy, PolynomialPolicy, RbfPolicy, TilePolicy])
def test_values_start_at_initial_value_and_are_linear_in_the_weights(policy):
    policy = policy(SPACE, spaces.Discrete(6), initial_value=7.0)
    np.testing.assert_allclose(policy.q_values(POINTS), 7.0)
    policy.weights[:] = np.random.default_rng(0).normal(size=(policy.n_features, 6))
    np.testing.assert_allclose(policy.q_values(POINTS), policy.features(POINTS) @ policy.weights)


@pytest.mark.parametrize(
    ("policy", "kwargs", "size"),
    [
        (FourierPolicy, {"order": 7}, f"{8**20:,}"),
        (RbfPolicy, {}, f"{5**20 + 1:,}"),
        (PolynomialPolicy, {"degree": 10}, "30,045,015"),
    ],
)
def test_a_huge_basis_is_refused_with_its_size_and_a_remedy(policy, kwargs, size):
    with pytest.raises(ValueError, match=f"{size} features.*TilePolicy"):
        policy(spaces.Box(0, 1, (20,)), ACTIONS, **kwargs)


@pytest.mark.parametrize("policy_class", [FourierPolicy, TilePolicy])
@pytest.mark.parametrize("n_actions", [1, 5, 13, 100])
def test_values_are_features_times_weights_for_any_number_of_actions_and_observations(policy_class, n_actions):
    options = {"order": 40} if policy_class is FourierPolicy else {}
    policy, rng = policy_class(spaces.Box(0, 1, (2,)), spaces.Discrete(n_actions), **options), np.random.default_rng(0)
    policy.weights = rng.normal(size=policy.weights.shape)
    for points in (rng.random((3, 2)), rng.random((400, 2))):
        np.testing.assert_allclose(policy.q_values(points), policy.features(points) @ policy.weights, atol=1e-10)
