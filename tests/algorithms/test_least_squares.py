import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_fa import (
    LSPI,
    LSTD,
    LSTDQ,
    DivergenceError,
    QLearning,
    TDPrediction,
    Transitions,
    collect,
    make_compiled_vec_env,
)
from sb3_fa.solvers import equations
from tests.helpers import EveryStep, Noise, Recorder, Script, lake_q_values
from tests.rules.reference import episodes_of

FEATURES = [("TilePolicy", {"n_tilings": 4, "n_tiles": 3}), ("FourierPolicy", {"order": 2})]
VARIANTS = [
    {},
    {"n_steps": 4},
    {"trace_decay": 0.6},
    {"trace_decay": 1},
    {"objective": "mc"},
    {"objective": "residual"},
]
TARGET, BEHAVIOR = np.array([0.5, 0.1, 0.4]), np.array([0.3, 0.3, 0.4])


@pytest.fixture
def small_blocks(monkeypatch):
    """Episodes then span several blocks."""
    monkeypatch.setattr("sb3_fa.data.steps._MOST_ROWS_PER_BLOCK", 17)
    for name in ("_DENSE_NUMBERS", "_LEAST_DENSE_ROWS", "_SPARSE_ROWS_WITH_TRACES"):
        monkeypatch.setattr(equations, name, 5)


def naive_equations(x, log, ratios, n_steps=1, trace_decay=0.0, objective="td"):
    a = b = 0
    n_steps = 10**9 if objective == "mc" else n_steps
    for episode in episodes_of([*log[:-1], log[-1]._replace(truncated=True)]):
        z = 0
        for t, step in enumerate(episode):
            ahead = episode[t : t + n_steps]
            total = sum(0.9**k * later.reward for k, later in enumerate(ahead))
            d = x(step.observation) - 0.9 ** len(ahead) * (not ahead[-1].terminated) * x(ahead[-1].next_observation)
            ratio = np.prod([ratios[later.action] for later in ahead])
            z = ratio * (d if objective == "residual" else 0.9 * trace_decay * z + x(step.observation))
            a, b = a + np.outer(z, d), b + z * total
    return a, b


@pytest.mark.parametrize(("policy", "policy_kwargs"), FEATURES)
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
@pytest.mark.parametrize("is_off_policy", [False, True])
@pytest.mark.parametrize("way", ["learn", "fit"])
def test_lstd_solves_the_textbooks_equations(policy, policy_kwargs, variant, is_off_policy, way, small_blocks):
    env = Recorder(Noise())
    policies = {"target_policy": TARGET, "behavior_policy": BEHAVIOR} if is_off_policy else {}
    model = LSTD(policy, env, gamma=0.9, seed=0, policy_kwargs=policy_kwargs, **variant, **policies)
    model.learn(900) if way == "learn" else model.fit(collect(BEHAVIOR, env, 900, seed=0))
    a, b = naive_equations(model.policy.features, env.log, TARGET / BEHAVIOR if policies else np.ones(3), **variant)
    states = np.array([step.observation for step in env.log])
    expected = model.policy.features(states) @ np.linalg.lstsq(a, b, rcond=1e-11)[0]
    np.testing.assert_allclose(model.value(states), expected, atol=1e-5)


def test_duplicated_features_give_the_right_values():
    env = Script(spaces.Discrete(2), 0, [(1, 0.0, False, False), (1, 1.0, True, False)])
    model = LSTD("LinearPolicy", env, gamma=0.9, policy_kwargs={"features": lambda s: np.tile(np.eye(2)[s], 2)})
    assert model.learn(2).value([0, 1]) == pytest.approx([0.9, 1])


def test_one_hot_lstd_and_lstdq_agree_with_the_transition_table():
    env = gym.make("FrozenLake-v1", desc=["SFF", "FHF", "FFG"])
    target = np.random.default_rng(0).dirichlet(np.ones(4), 9)
    q, live = lake_q_values(env, target, 0.9), [0, 1, 2, 3, 5, 6, 7]
    v = (target * q).sum(axis=1)[live]
    on_policy = LSTD("LinearPolicy", env, gamma=0.9, target_policy=target, seed=0).learn(100_000)
    assert on_policy.value(live) == pytest.approx(v, abs=0.02)
    fitted = LSTDQ("LinearPolicy", gamma=0.9, target_policy=target).fit(collect(None, env, 100_000, seed=0))
    learnt = LSTDQ("LinearPolicy", env, gamma=0.9, target_policy=target, exploration_rate=0.8, seed=0).learn(100_000)
    for model in (fitted, learnt):
        assert model.q_values(live) == pytest.approx(q[live], abs=0.05)
        assert model.value(live) == pytest.approx(v, abs=0.025)


def test_lstdq_is_exact_on_a_deterministic_task():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    target = np.random.default_rng(0).dirichlet(np.ones(4), 16)
    model = LSTDQ("LinearPolicy", env, gamma=0.9, target_policy=target).fit(collect(None, env, 30_000, seed=0))
    np.testing.assert_allclose(model.q_values(np.arange(16)), lake_q_values(env, target, 0.9), atol=1e-9)


@pytest.mark.parametrize(("policy", "policy_kwargs"), [*FEATURES, ("PolynomialPolicy", {"joint_action": True})])
def test_lstdq_solves_the_textbooks_equations(policy, policy_kwargs, small_blocks):
    env = Recorder(Noise())
    model = LSTDQ(policy, env, gamma=0.9, target_policy=TARGET, ridge=0.1, seed=0, policy_kwargs=policy_kwargs)
    model.learn(500)

    def x(observation, shares):
        features = model.policy.features(observation)
        return shares @ features if features.ndim == 2 else np.outer(features, shares).ravel()

    a, b = 0.1 * np.eye(model.policy.weights.size), 0
    for step in env.log:
        z = x(step.observation, np.eye(3)[step.action])
        a, b = a + np.outer(z, z - 0.9 * (not step.terminated) * x(step.next_observation, TARGET)), b + z * step.reward
    np.testing.assert_allclose(model.policy.weights.ravel(), np.linalg.solve(a, b), atol=1e-7)


def test_lspi_balances_the_pole_from_random_data():
    data = collect(None, "CartPole-v1", 50_000, seed=0)
    model = LSPI("FourierPolicy", gamma=0.9, policy_kwargs={"order": 1}).fit(data)
    assert evaluate_policy(model, make_vec_env("CartPole-v1", 10, seed=0), 20)[0] >= 475


def test_lspi_finds_the_shortest_path():
    model = LSPI("LinearPolicy", gym.make("FrozenLake-v1", is_slippery=False), ridge=0, gamma=0.9, seed=0)
    assert model.learn(30_000).value(0) == pytest.approx(0.9**5)


@pytest.mark.parametrize("algorithm", [LSTD, LSTDQ, LSPI])
def test_data_can_be_added_also_after_loading(algorithm, tmp_path):
    first, second = (collect(None, Noise(), 300, seed=seed) for seed in range(2))
    first.truncations[-1] = True
    fields = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")
    both = Transitions(*(np.concatenate([getattr(first, name), getattr(second, name)]) for name in fields))

    def new():
        return algorithm("FourierPolicy", Noise(), gamma=0.9)

    new().fit(first).save(tmp_path / "model")
    model = algorithm.load(tmp_path / "model").fit(second)
    np.testing.assert_allclose(model.policy.weights, new().fit(both).policy.weights, atol=1e-8)
    np.testing.assert_allclose(model.fit(first, reset=True).policy.weights, new().fit(first).policy.weights)


@pytest.mark.parametrize(
    ("algorithm", "options"), [(LSTD, {}), (LSTD, {"trace_decay": 0.5}), (LSTD, {"objective": "mc"}), (LSTDQ, {})]
)
def test_a_resumed_run_equals_a_whole_one(algorithm, options, tmp_path, small_blocks):
    def new():
        return algorithm("TilePolicy", make_compiled_vec_env("MountainCar-v0", 2), seed=0, **options)

    half = new().learn(350, EveryStep(lambda callback: callback.n_calls % 50 or callback.model.value([0, 0]) or None))
    half.save(tmp_path / "half")
    resumed = algorithm.load(tmp_path / "half", half.get_env(), force_reset=False)
    assert np.array_equal(resumed.learn(350, reset_num_timesteps=False).policy.weights, new().learn(700).policy.weights)


@pytest.mark.parametrize("algorithm", [LSTD, TDPrediction])
def test_state_values_never_pass_for_another_policys(algorithm):
    def lean(observation):
        return int(observation[2] > 0)

    random, own = (collect(policy, "CartPole-v1", 300, seed=0) for policy in (None, lean))
    for target, data in [(lean, random), ([0.5, 0.5], random), ([0.1, 0.9], own)]:
        model = algorithm("TilePolicy", "CartPole-v1", target_policy=target)
        with pytest.raises(ValueError, match="LSTDQ"):
            model.fit(data)
        assert not model.policy.weights.any()
    assert algorithm("TilePolicy", target_policy=lean).fit(own).value(np.zeros(4)) > 5
    with pytest.raises(ValueError, match="cannot have made the data"):
        algorithm("TilePolicy", target_policy=[1, 0], behavior_policy=[1, 0]).fit(random)


def test_bad_data_leave_the_sums_as_they_were(small_blocks):
    good, bad = (collect(None, "FrozenLake-v1", 100, seed=0) for _ in range(2))
    bad.observations[90] = 16
    model = LSTD("LinearPolicy").fit(good)
    with pytest.raises(ValueError, match=r"`observations` is invalid in row 90"):
        model.fit(bad)
    assert model.equations().n_steps == 100


def test_sums_of_different_settings_are_not_mixed():
    data = collect(None, "FrozenLake-v1", 100, seed=0)
    model = LSTD("LinearPolicy").fit(data)
    model.gamma = 0.5
    with pytest.raises(ValueError, match="another `gamma`"):
        model.fit(data)


def test_values_that_cannot_be_finite_are_an_error():
    with pytest.raises(DivergenceError, match="No finite values"):
        LSTD("LinearPolicy", Script(spaces.Discrete(1), 0, [(0, 1.0, False, True)]), gamma=1).learn(10)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("MlpPolicy", {}, "linear policy"),
        ("FourierPolicy", {"policy_kwargs": {"order": 20}}, "bytes"),
        ("TilePolicy", {"objective": "mc", "n_steps": 2}, "does not combine"),
        ("TilePolicy", {"ridge": -1}, "`ridge`"),
    ],
)
def test_bad_settings_are_refused(policy, options, message):
    with pytest.raises(ValueError, match=message):
        LSTD(policy, "CartPole-v1", **options)


def test_sums_for_different_targets_are_not_mixed(tmp_path):
    data, agent = collect(None, "FrozenLake-v1", 100, seed=0), QLearning("LinearPolicy", "FrozenLake-v1", seed=0)
    model = LSTDQ("LinearPolicy", target_policy=agent).fit(data)
    model.save(tmp_path / "model")
    assert LSTDQ.load(tmp_path / "model").fit(data).equations().n_steps == 200
    agent.policy.weights[0, 1] = 1
    for changed in (model, LSTDQ.load(tmp_path / "model", target_policy=[1, 0, 0, 0])):
        with pytest.raises(ValueError, match="target policy has changed"):
            changed.fit(data)
        assert changed.fit(data, reset=True).equations().n_steps == 100
