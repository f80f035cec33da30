"""Ranges that no `low` and `high` fix follow the observations."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_fa import DQN, LSPI, LSTD, LSTDQ, MonteCarloPrediction, Sarsa, TDPrediction, Transitions, make_compiled_vec_env
from sb3_fa.features.ranges import Ranges
from tests.every_algorithm.models import each, new
from tests.helpers import EveryStep, weights_of

LINE = spaces.Box(-np.inf, np.inf, (1,))


class Chain(gym.Env):
    """Counts up from 0, and pays 100 in all."""

    def __init__(self, length, space=LINE):
        self.length, self.observation_space, self.action_space = length, space, spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        self.t += 1
        return np.float32([self.t]), 100 / self.length, self.t == self.length, False, {}


def fifths(length):
    return length * np.array([[0.1], [0.3], [0.5], [0.7], [0.9]])


def one_step_data(observations, rewards, space=LINE):
    n, rows = len(rewards), np.float32(observations).reshape(len(rewards), -1)
    columns = rows, np.zeros(n, int), rewards, rows, np.ones(n, bool), np.zeros(n, bool)
    return Transitions(*columns, observation_space=space, action_space=spaces.Discrete(1))


def loose_car(n_envs=1):
    env = make_compiled_vec_env("MountainCar-v0", n_envs)
    env.observation_space = spaces.Box(-1000, 1000, (2,))
    return env


@pytest.mark.parametrize(("policy", "tolerance"), [("TilePolicy", 2), ("PolynomialPolicy", 1e-3)])
def test_least_squares_cover_a_chain_of_which_the_warm_up_sees_a_fifth(policy, tolerance):
    model = LSTD(policy, Chain(5000), gamma=1.0).learn(10_000)
    assert model.value(fifths(5000)) == pytest.approx([90, 70, 50, 30, 10], abs=tolerance)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (LSTDQ, {}),
        (LSPI, {}),
        (MonteCarloPrediction, {}),
        (TDPrediction, {"trace_decay": 0.9}),
        (Sarsa, {"n_steps": 16}),
        (DQN, {"n_steps": 16, "batch_size": 8}),
    ],
)
@pytest.mark.parametrize("space", [LINE, spaces.Box(0, 1e6, (1,)), spaces.Box(0, 10, (1,))], ids=str)
def test_every_kind_of_learner_follows_missing_loose_and_false_bounds(algorithm, options, space):
    model = new(algorithm, "TilePolicy", Chain(60, space), gamma=1.0, policy_kwargs={"warmup_steps": 12}, **options)
    assert model.learn(3000).value(fifths(60)) == pytest.approx([90, 70, 50, 30, 10], abs=4)


def test_mountain_car_is_learnt_within_loose_bounds_as_within_tight_ones():
    def score(make_env):
        models = [Sarsa("TilePolicy", make_env(), trace_decay=0.9, seed=seed).learn(500_000) for seed in range(5)]
        return np.mean([episode["r"] for model in models for episode in model.ep_info_buffer])

    assert score(loose_car) > max(score(lambda: "MountainCar-v0") - 10, -150)


@pytest.mark.parametrize(("env_id", "n_envs"), [("MountainCar-v0", 1), ("Acrobot-v1", 64)])
def test_bounds_that_suit_the_task_are_the_ones_in_use_in_the_end(env_id, n_envs):
    model = Sarsa("TilePolicy", make_compiled_vec_env(env_id, n_envs), trace_decay=0.9, seed=0).learn(200_000)
    assert np.array_equal(model.policy.ranges.known, [model.observation_space.low, model.observation_space.high])


def test_a_given_bound_stays_while_the_other_follows():
    model = LSTD("TilePolicy", Chain(300), gamma=1.0, policy_kwargs={"low": -7, "warmup_steps": 20}).learn(600)
    (low,), (high,) = model.policy.ranges.known
    assert low == -7
    assert 290 < high < 400


@pytest.mark.parametrize("policy", ["TilePolicy", "FourierPolicy", "PolynomialPolicy", "RbfPolicy"])
def test_what_was_learnt_survives_a_widening(policy):
    rng = np.random.default_rng(0)
    points, plane = rng.random((3000, 2)), spaces.Box(-np.inf, np.inf, (2,))
    model = TDPrediction(policy, gamma=0).fit(one_step_data(points, 10 * points[:, 0] - 5 * points[:, 1], plane))
    before = model.value(points)
    model.learning_rate = 0.0
    model.fit(one_step_data(1.5 * points[:300], np.zeros(300), plane), n_epochs=1)
    assert (model.policy.ranges.known[1] > 1.4).all()
    assert np.std(model.value(points) - before) < 0.1 * np.std(before)


@pytest.mark.parametrize("n", [500, 200_000])
def test_least_squares_keep_their_first_data_when_later_ones_lie_elsewhere(n, tmp_path):
    x = np.random.default_rng(0).random(n)
    LSTD("PolynomialPolicy").fit(one_step_data(x, x**2)).save(tmp_path / "first")
    model = LSTD.load(tmp_path / "first").fit(one_step_data(1 + x, np.ones(n)))
    both, probes = np.append(x, 1 + x), np.array([0.1, 0.5, 1.0, 1.9])
    expected = np.polyval(np.polyfit(both, np.append(x**2, np.ones(n)), 3), probes)
    assert model.value(probes[:, None]) == pytest.approx(expected, abs=0.01)
    assert model.equations().n_steps == 2 * n


def test_a_reset_fit_takes_the_ranges_of_its_own_data():
    x = np.linspace(0, 1, 2000)
    model = LSTD("TilePolicy").fit(one_step_data(1000 * x, x)).fit(one_step_data(x, x), reset=True)
    assert model.value([[0.2], [0.8]]) == pytest.approx([0.2, 0.8], abs=0.02)


@pytest.mark.parametrize("n", [5, 2000])
def test_a_log_within_loose_bounds_is_told_apart(n):
    x = np.arange(n) % 5
    model = LSTD("TilePolicy").fit(one_step_data(x, 5.0 - x, spaces.Box(-1000, 1000, (1,))))
    assert model.value(np.arange(5.0)[:, None]) == pytest.approx([5, 4, 3, 2, 1])


def test_one_outlier_does_not_squeeze_the_rest_into_a_tile():
    x = np.append(np.linspace(0, 1, 1999), 1e6)
    model = LSTD("TilePolicy").fit(one_step_data(x, x.clip(0, 1)))
    assert model.value([[0.2], [0.8]]) == pytest.approx([0.2, 0.8], abs=0.02)


@each([Sarsa, MonteCarloPrediction, LSTD])
def test_neither_a_checkpoint_nor_a_callback_changes_a_run_whose_ranges_move(algorithm, tmp_path):
    options = {"trace_decay": 0.9, "exploration_steps": 2000} if algorithm is Sarsa else {}

    def build():
        return algorithm("TilePolicy", loose_car(2), seed=0, policy_kwargs={"warmup_steps": 100}, **options)

    whole, parts = build().learn(8000), build()
    ranges_on_the_way = set()
    for n in (100, 38, 862, 3000, 4000):
        parts.learn(n, EveryStep() if n == 862 else None, reset_num_timesteps=False).save(tmp_path / "model")
        parts = algorithm.load(tmp_path / "model", parts.env, force_reset=False)
        ranges_on_the_way.add(parts.policy.ranges.known.tobytes())
    assert len(ranges_on_the_way) > 2
    assert np.array_equal(weights_of(parts), weights_of(whole))


def test_the_sample_is_even_over_time_and_over_envs_that_take_turns():
    ranges, times = Ranges(np.zeros(2), np.ones(2), is_free=True), np.arange(1_000_000)
    ranges.see(np.column_stack([times / len(times), times % 8]).astype(float))
    assert np.quantile(ranges.sample[:, 0], [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.03)
    assert np.bincount(ranges.sample[:, 1].astype(int)) / len(ranges.sample) == pytest.approx([1 / 8] * 8, abs=0.03)


@pytest.mark.parametrize("size", [8, 20])
def test_many_dimensions_generalise_to_states_never_seen(size):
    train, test = np.random.default_rng(0).normal(size=(2, 5000, size)) * np.logspace(-2, 3, size)

    def reward(x):
        return x[:, 0] / 0.01 + np.abs(x[:, -1]) / 1000

    data = one_step_data(train, reward(train), spaces.Box(-np.inf, np.inf, (size,)))
    model = TDPrediction("TilePolicy", gamma=0, seed=0).fit(data, batch_size=1, n_epochs=10)
    assert np.std(model.value(test) - reward(test)) < 0.3 * np.std(reward(test))


def test_a_few_flags_are_still_tiled_together():
    bits = (np.arange(128)[:, None] >> np.arange(7)) & 1
    data = one_step_data(bits, bits.sum(axis=1) % 2.0, spaces.MultiBinary(7))
    assert LSTD("TilePolicy").fit(data).value(bits) == pytest.approx(bits.sum(axis=1) % 2, abs=1e-6)


@pytest.mark.parametrize("space", [LINE, spaces.Box(0, 100, (1,))], ids=str)
def test_a_rare_far_state_keeps_its_own_value(space):
    x = np.append(np.linspace(0, 10, 9990), np.repeat([50.0, 100.0], 5))
    model = LSTD("TilePolicy").fit(one_step_data(x, np.where(x > 10, x, 0.0), space))
    assert model.value([[5.0], [50.0], [100.0]]) == pytest.approx([0, 50, 100], abs=0.01)


def test_a_rare_flag_keeps_its_value_when_another_dimension_widens():
    space = spaces.Dict(flag=spaces.Discrete(2), x=LINE)

    def data(x, flag):
        seen, n = {"flag": flag, "x": np.float32(x)[:, None]}, len(x)
        columns = seen, np.zeros(n, int), 100.0 * flag, seen, np.ones(n, bool), np.zeros(n, bool)
        return Transitions(*columns, observation_space=space, action_space=spaces.Discrete(1))

    flag, rare = np.zeros(200_000, int), {"flag": 1, "x": np.float32([0.5])}
    flag[100_000:100_010] = 1
    model = TDPrediction("TilePolicy", gamma=0, learning_rate=0.5, seed=0)
    model.fit(data(np.where(flag, 0.5, np.linspace(0, 1, len(flag))), flag), batch_size=1, n_epochs=2)
    model.learning_rate = 0.0
    model.fit(data(np.linspace(0, 2, 100), flag[:100]), n_epochs=1)
    assert model.policy.ranges.known[1, 1] > 2
    assert model.value(rare) == pytest.approx(100, abs=5)


@pytest.mark.parametrize("options", [{}, {"trace_decay": 0.8}, {"n_steps": 5}, {"objective": "mc"}], ids=str)
def test_equations_summed_again_are_those_of_the_final_ranges_with_the_warm_up_in_them(options):
    def learnt(**ranges):
        return LSTD("TilePolicy", Chain(3000), gamma=1.0, policy_kwargs=ranges, **options).learn(3000)

    following = learnt()
    low, high = following.policy.ranges.known
    (a, b, n_steps), fixed = following.equations(), learnt(low=low, high=high).equations()
    assert n_steps == fixed.n_steps == 3000
    assert a.toarray() == pytest.approx(fixed.a.toarray())
    assert b == pytest.approx(fixed.b)


def test_data_beyond_ranges_that_can_no_longer_move_are_refused_and_change_nothing(monkeypatch):
    monkeypatch.setattr("sb3_fa.solvers.sums.MOST_KEPT_BYTES", 10_000)
    x = np.linspace(0, 1, 2000)
    model = LSTD("TilePolicy").fit(one_step_data(x, x)).fit(one_step_data(x, x))
    with pytest.raises(ValueError, match="Dimension 0 now goes from 1 to 2"):
        model.fit(one_step_data(1 + x, x))
    assert model.equations().n_steps == 4000
    assert model.value([[0.2], [0.8]]) == pytest.approx([0.2, 0.8], abs=0.02)


def test_ranges_keep_up_with_one_long_episode_that_never_stops_drifting():
    model = LSTD("TilePolicy", Chain(100_000), gamma=1.0).learn(100_000)
    assert model.value(fifths(100_000)) == pytest.approx([90, 70, 50, 30, 10], abs=2)
