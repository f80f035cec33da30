"""Logs on which least squares must be right, or refuse."""

import types

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_fa import (
    LSPI,
    LSTD,
    LSTDQ,
    DivergenceError,
    MonteCarloPrediction,
    RefusedFit,
    TDPrediction,
    Transitions,
    collect,
)
from sb3_fa.analysis import start_value_interval, true_values
from sb3_fa.data import as_transitions


def table(rows, n_states, n_actions=1, **extras):
    """From rows of (state, action, reward, next state, terminated, truncated)."""
    kinds = {"observation_space": spaces.Discrete(n_states), "action_space": spaces.Discrete(n_actions)}
    return Transitions(*map(np.array, zip(*rows, strict=True)), **kinds | extras)


def chain(n, reward=1.0, **extras):
    return table([(s, 0, reward, min(s + 1, n - 1), s == n - 1, False) for s in range(n)], n, **extras)


def taxi_policy(epsilon):
    moves, q = gym.make("Taxi-v4").unwrapped.P, np.zeros((500, 6))
    for _ in range(40):
        v = q.max(axis=1)
        q = np.array(
            [[r + 0.99 * v[then] * (not ends) for [(_, then, r, ends)] in moves[s].values()] for s in range(500)]
        )
    return (1 - epsilon) * np.eye(6)[q.argmax(axis=1)] + epsilon / 6


def test_actions_that_were_never_logged():
    policy = taxi_policy(0.3)
    data, model = collect(policy, "Taxi-v4", 10_000, seed=0), LSTDQ("LinearPolicy", target_policy=policy)
    for query in (lambda: model.fit(data), lambda: model.value(1)):
        with pytest.raises(RefusedFit, match="never take"):
            query()
    truth = true_values("Taxi-v4", policy, gamma=0.99).values @ gym.make("Taxi-v4").unwrapped.initial_state_distrib
    _, low, high, _ = start_value_interval(model, data, level=0.99)
    assert -20 < low < truth < high
    starts = data.observations[data.episode_starts]
    assert model.fit(collect(None, "Taxi-v4", 500_000, seed=1)).value(starts).mean() == pytest.approx(truth, abs=1)


@pytest.mark.parametrize("policy", ["LinearPolicy", "TilePolicy", "FourierPolicy"])
def test_lspi_keeps_to_logged_actions(policy):
    model = LSPI(policy).fit(table([(0, 0, -2.0, 0, True, False), (0, 1, -1.0, 0, True, False)], 2, 3))
    assert model.predict(0, deterministic=True)[0] == 1


def test_lspi_is_exact_on_two_rows():
    model = LSPI("LinearPolicy").fit(table([(0, 0, 1.0, 0, False, False), (0, 1, 70.0, 0, True, False)], 1, 2))
    np.testing.assert_allclose(model.q_values(0), [100, 70], rtol=1e-3)


def test_a_policy_that_never_ends_has_no_undiscounted_value():
    data = collect(lambda o: 2 * int(o[1] > 0) if o[0] * 1e4 % 1 < 0.7 else 1, "MountainCar-v0", 20_000, seed=0)
    assert data.terminations.any()
    with pytest.raises((RefusedFit, DivergenceError)):
        LSTDQ("FourierPolicy", gamma=1, target_policy=[0, 1, 0]).fit(data)


def test_an_impossible_value_is_refused():
    # The one feature doubles, so the fixed point is 1 / (1 − 2γ).
    data = table([(0, 0, 1.0, 1, False, True)] * 6, 2)
    model = LSTDQ("LinearPolicy", gamma=0.49, policy_kwargs={"features": [[1], [2]]})
    for query in (lambda: model.fit(data), lambda: start_value_interval(model, data)):
        with pytest.raises(RefusedFit, match=r"come to 50 .*allow 0 to 1\.96"):
            query()
    assert model.fit(data, check=False).value(0) == pytest.approx(50)


def test_interleaved_episodes_are_refused():
    rows = [(0, 0, 0.0, 2, 0, 0), (1, 0, 0.0, 2, 0, 0), (2, 0, 0.0, 2, 1, 0), (2, 0, 1.0, 2, 1, 0)]
    for model in (MonteCarloPrediction("LinearPolicy"), LSTD("LinearPolicy", objective="mc")):
        with pytest.raises(ValueError, match="time order"):
            model.fit(table(rows * 5, 3))


def test_rows_join_up_across_float_types():
    seen, then = np.array([[0.1], [0.9], [0.5], [0.9]]), np.float32([[0.9], [0.9], [0.9], [0.9]])
    kinds = {"observation_space": spaces.Box(0, 1, (1,)), "action_space": spaces.Discrete(1)}
    data = Transitions(seen, [0] * 4, [0, 0, 0, 1], then, [0, 1, 0, 1], [0] * 4, **kinds)
    model = LSTD("TilePolicy", gamma=1, objective="mc").fit(data)
    np.testing.assert_allclose(model.value(np.array([[0.1], [0.5]])), [0, 1], atol=1e-6)


class Ring(gym.Env):
    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state = (self.state + 1) % 3
        return self.state, 1.0, False, False, {}


def test_a_buffer_that_kept_no_timeouts():
    buffer = ReplayBuffer(200, Ring.observation_space, Ring.action_space, handle_timeout_termination=False)
    for t in np.arange(100) % 5:
        buffer.add(np.array([t % 3]), np.array([(t + 1) % 3]), np.zeros(1), np.ones(1), np.array([t == 4]), [{}])
    assert LSTD("LinearPolicy", gamma=0.9).fit(buffer).value(0) == pytest.approx(10)


@pytest.mark.parametrize("env_id", ["ring", "FrozenLake-v1"])
def test_the_rows_of_a_vector_envs_resets_are_no_steps(env_id):
    new = (lambda: gym.wrappers.TimeLimit(Ring(), 5)) if env_id == "ring" else lambda: gym.make(env_id)
    env, rows, is_true = gym.vector.SyncVectorEnv([new]), [], [True]
    seen, _ = env.reset(seed=0)
    for t in range(300):
        action = np.array([t % env.single_action_space.n])
        then, reward, terminated, truncated, _ = env.step(action)
        rows.append([part[0] for part in (seen, action, reward, then, terminated, truncated)])
        seen, is_true = then, [*is_true, not (terminated | truncated)[0]]
    ours, right = (
        as_transitions(table(rows, 16, 4)),
        table([row for row, keep in zip(rows, is_true, strict=False) if keep], 16, 4),
    )
    np.testing.assert_equal([ours.observations, ours.episode_starts], [right.observations, right.episode_starts])
    assert len(as_transitions(right)) == len(right) < 300


def test_other_settings_do_not_get_the_old_values(tmp_path):
    LSTD("LinearPolicy", gamma=1).fit(chain(5)).save(tmp_path / "model")
    model = LSTD.load(tmp_path / "model", gamma=0.5)
    with pytest.raises(ValueError, match="reset=True"):
        model.value(0)
    assert model.fit(chain(5), reset=True).value(0) == pytest.approx(1.9375)
    model = LSTD("LinearPolicy", "FrozenLake-v1", target_policy=[1, 0, 0, 0]).learn(100)
    model.target_policy = [0, 1, 0, 0]
    with pytest.raises(ValueError, match="reset=True"):
        model.learn(100)


def test_replay_goes_on_until_the_values_settle():
    assert TDPrediction("LinearPolicy", gamma=1, seed=0).fit(chain(100)).value(0) == pytest.approx(100, rel=0.03)


def test_a_solver_that_fails_says_so(monkeypatch):
    monkeypatch.setattr("sb3_fa.solvers.solve._MOST_KRYLOV_CYCLES", 10)
    rng, n = np.random.default_rng(0), 8000
    rows = [(s, 0, -1.0, s + 1, s == n - 1, False) for s in range(n)]
    links = rng.integers(n, n + 10_000, (50_000, 2))
    rows += [(s, 0, rng.normal(), then, rng.random() < 0.1, True) for s, then in links]
    with pytest.raises(DivergenceError, match="iteration fails"):
        LSTD("LinearPolicy", gamma=1).fit(table(rows, n + 10_000))


def test_an_offset_costs_no_digits(tmp_path):
    data, space = chain(5), spaces.Box(0, np.inf, (1,), np.float64)
    seen, then = (1.7e9 + field[:, None] for field in (data.observations, data.next_observations))
    LSTD("LinearPolicy", gamma=1).fit(
        data.replaced(observations=seen, next_observations=then, observation_space=space)
    ).save(tmp_path / "model")
    np.testing.assert_allclose(LSTD.load(tmp_path / "model").value(seen), [5, 4, 3, 2, 1])


def minari_like(space, observations):
    flags = {"terminations": np.array([0, 1]), "truncations": np.zeros(2)}
    episode = types.SimpleNamespace(observations=observations, actions=np.zeros(2, int), rewards=np.ones(2), **flags)
    return types.SimpleNamespace(
        iterate_episodes=lambda: [episode], observation_space=space, action_space=spaces.Discrete(1)
    )


def test_a_dict_in_a_dict():
    space = spaces.Dict(a=spaces.Dict(b=spaces.Discrete(3)), c=spaces.Discrete(1))
    model = LSTD("LinearPolicy", gamma=1).fit(minari_like(space, {"a": {"b": np.arange(3)}, "c": np.zeros(3, int)}))
    assert model.value({"a": {"b": 0}, "c": 0}) == pytest.approx(2)


def test_rgb_images_with_no_env():
    images = np.random.default_rng(0).integers(256, size=(3, 36, 40, 3), dtype=np.uint8)
    data = minari_like(spaces.Box(0, 255, images.shape[1:], np.uint8), images)
    model = MonteCarloPrediction("CnnPolicy", gamma=1, policy_kwargs={"optimizer_class": th.optim.Adam}, seed=0).fit(
        data, n_epochs=150
    )
    np.testing.assert_allclose(model.value(images[:2]), [2, 1], atol=0.45)
