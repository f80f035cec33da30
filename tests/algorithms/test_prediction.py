"""On-line and replayed prediction, against the textbook's numbers and naive references."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_fa import LSTD, DivergenceError, MonteCarloPrediction, QLearning, TDPrediction, Transitions, collect
from sb3_fa.analysis import true_values, value_error
from tests.helpers import EveryStep, Noise, Recorder, Script, constant_epsilon, weights_of
from tests.rules.reference import Reference, episodes_of

WALK, BOYAN, BAIRD = "sb3_fa/RandomWalk-v0", "sb3_fa/BoyanChain-v0", "sb3_fa/Baird-v0"
TEN_GROUPS = {"gamma": 1.0, "seed": 0, "policy_kwargs": {"n_tilings": 1, "n_tiles": 10}}
FEATURES = [("TilePolicy", {"n_tilings": 4, "n_tiles": 3}, 1 / 4), ("LinearPolicy", {}, 1)]
TARGET, BEHAVIOR = np.array([0.5, 0.0, 0.5]), np.array([0.3, 0.3, 0.4])


def test_the_worked_step():
    def model():
        env = Script(spaces.Box(0, 1, (2,)), np.ones(2, "f"), [(np.ones(2, "f"), 1.0, True, False)])
        built = MonteCarloPrediction("LinearPolicy", env, 0.1)
        built.policy.weights[:] = 1
        return built

    assert model().learn(1).policy.weights == pytest.approx([0.8] * 3)
    assert model().fit_values([[1, 1]], [1], n_epochs=1).policy.weights == pytest.approx([0.8] * 3)


def test_figure_9_1():
    model = MonteCarloPrediction("TilePolicy", WALK, lambda progress: 1e-4 * progress, **TEN_GROUPS).learn(2e7)
    assert model.policy.weights[[0, -1]] == pytest.approx([-0.8301, 0.8301], abs=0.015)
    assert value_error(model, true_values(WALK, gamma=1)) == pytest.approx(0.0544, abs=0.002)


@pytest.mark.parametrize("algorithm", [TDPrediction, LSTD])
def test_figure_9_2_left(algorithm):
    rate = None if algorithm is LSTD else lambda progress: 1e-3 * progress
    model = algorithm("TilePolicy", WALK, rate, **TEN_GROUPS).learn(1e7)
    assert model.policy.weights[[0, -1]] == pytest.approx([-0.6932, 0.7305], abs=0.012)
    assert value_error(model, true_values(WALK, gamma=1)) == pytest.approx(0.1167, abs=0.005)


@pytest.mark.parametrize("algorithm", [TDPrediction, MonteCarloPrediction, LSTD])
def test_the_boyan_weights(algorithm):
    features = {"features": gym.make(BOYAN).unwrapped.features}
    rate = None if algorithm is LSTD else lambda progress: 0.01 * progress
    model = algorithm("LinearPolicy", BOYAN, rate, gamma=1, seed=0, policy_kwargs=features)
    assert model.learn(5e5).policy.weights == pytest.approx([-24, -16, -8, 0], abs=0.1)


def on_baird(rate, **options):
    task = gym.make(BAIRD).unwrapped
    policies = {"target_policy": task.target_policy, "behavior_policy": task.behavior_policy}
    settings = {"seed": 0, "policy_kwargs": {"features": task.features}, **policies, **options}
    model = TDPrediction("LinearPolicy", BAIRD, rate, **settings)
    model.policy.weights[:] = task.initial_weights
    return model


def every_baird_step():
    """Each state's six dashed moves and its solid one, so a whole batch is the expected update."""
    states, next_states = np.divmod(np.arange(49), 7)
    return Transitions(states, 1 * (next_states == 6), np.zeros(49), next_states, np.zeros(49), np.ones(49))


def test_figure_11_2():
    model = on_baird(0.01).fit(every_baird_step(), batch_size=None, n_epochs=1000)
    assert model.policy.weights == pytest.approx([114.43] * 6 + [6.85, 335.00], abs=0.005)


def test_figure_11_5():
    options = {"correction": "tdc", "correction_learning_rate": 0.05}
    model = on_baird(0.005, **options).fit(every_baird_step(), batch_size=None, n_epochs=1000)
    values = model.value(np.arange(7))
    assert np.sqrt(np.mean(values**2)) == pytest.approx(1.94, abs=0.02)
    # The features span all states, so the projected Bellman error is the Bellman error. It starts at 8.2.
    assert np.sqrt(np.mean((0.99 * values[6] - values) ** 2)) < 0.05
    assert np.abs(on_baird(0.005, **options).learn(100_000).value(np.arange(7))).max() < 3


def test_off_policy_td_diverges_on_bairds_task_with_finite_weights():
    model = on_baird(0.01)
    with pytest.raises(DivergenceError, match=r"timestep \d+.*correction='tdrc'"):
        model.learn(1e6)
    assert np.isfinite(model.policy.weights).all()
    with pytest.raises(DivergenceError, match="epoch"):
        on_baird(0.5).fit(every_baird_step(), n_epochs=10_000)


def recorded(algorithm, features, env=None, **options):
    """A model that has learnt for whole episodes, its first weights, and the episodes."""
    policy, policy_kwargs, _ = features
    env = Recorder(env or Noise())
    model = algorithm(policy, env, 0.05, gamma=0.9, seed=0, policy_kwargs=policy_kwargs, **options)
    model.policy.weights[:] = np.random.default_rng(1).normal(size=model.policy.weights.shape)
    first_weights = weights_of(model)
    model.learn(300)
    while not (env.log[-1].terminated or env.log[-1].truncated):
        model.learn(1, reset_num_timesteps=False)
    assert np.abs(weights_of(model) - first_weights).max() > 0.01
    return model, first_weights, episodes_of(env.log)


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("way", [1, 4, 10**9, "dutch", "accumulating", "replacing"])
def test_on_policy_rules_match_the_reference(features, way):
    options = {"trace_decay": 0.8, "trace": way} if isinstance(way, str) else {"n_steps": way}
    algorithm, options = (MonteCarloPrediction, {}) if way == 10**9 else (TDPrediction, options)
    model, w, episodes = recorded(algorithm, features, **options)
    reference = Reference(lambda s, _: model.policy.features(s), w, 0.05 * features[2], 1, 0.9, 0, "expected")
    for episode in ([step._replace(action=0) for step in episode] for episode in episodes):
        list(reference.traces(episode, 0.8, way) if isinstance(way, str) else reference.n_step(episode, way))
    np.testing.assert_allclose(weights_of(model), reference.w, atol=1e-9)


def triples(model, episode):
    """x, x′ (0 at termination), r and ρ of each step."""
    x = model.policy.features
    ratios = TARGET / BEHAVIOR
    return [(x(s.observation), x(s.next_observation) * (not s.terminated), s.reward, ratios[s.action]) for s in episode]


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("correction", [None, "residual", "tdc", "tdrc"])
def test_off_policy_one_step_rules_match_their_equations(features, correction):
    options = {"correction_learning_rate": 0.08} if correction in ("tdc", "tdrc") else {}
    policies = {"target_policy": TARGET, "behavior_policy": BEHAVIOR}
    model, w, episodes = recorded(TDPrediction, features, correction=correction, **policies, **options)
    h, alpha, alpha_h = np.zeros_like(w), 0.05 * features[2], 0.08 * features[2]
    for x, next_x, reward, ratio in (step for episode in episodes for step in triples(model, episode)):
        error = reward + 0.9 * w @ next_x - w @ x
        along_next = {None: 0, "residual": error}.get(correction, h @ x)
        w = w + alpha * ratio * (error * x - 0.9 * along_next * next_x)
        h = h + alpha_h * ((ratio * error - h @ x) * x - (correction == "tdrc") * h)
    np.testing.assert_allclose(weights_of(model), w, atol=1e-9)


@pytest.mark.parametrize("correction", ["tdc", "tdrc"])
def test_corrected_q_learning_matches_its_equations(correction):
    model, w, episodes = recorded(QLearning, FEATURES[0], correction=correction, **constant_epsilon(0.5))
    w = w.reshape(-1, 3)
    h, alpha = np.zeros_like(w), 0.05 / 4
    for step in (step for episode in episodes for step in episode):
        x = np.outer(model.policy.features(step.observation), np.eye(3)[step.action])
        next_x = model.policy.features(step.next_observation) * (not step.terminated)
        next_x = np.outer(next_x, np.eye(3)[(next_x @ w).argmax()])
        error, expected = step.reward + (w * (0.9 * next_x - x)).sum(), (h * x).sum()
        w = w + alpha * (error * x - 0.9 * expected * next_x)
        h = h + alpha * ((error - expected) * x - (correction == "tdrc") * h)
    np.testing.assert_allclose(model.policy.weights, w, atol=1e-9)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (TDPrediction, {}),
        (TDPrediction, {"n_steps": 3}),
        (TDPrediction, {"trace_decay": 0.6}),
        (TDPrediction, {"trace_decay": 0.6, "trace": "accumulating"}),
        (TDPrediction, {"correction": "tdrc"}),
        (MonteCarloPrediction, {}),
    ],
)
@pytest.mark.parametrize("way", ["learn", "fit"])
def test_off_policy_values_approach_the_exact_ones(algorithm, options, way):
    env = gym.make("FrozenLake-v1", desc=["SFG", "FHG"])
    policies = {"target_policy": [0.1, 0.2, 0.5, 0.2], "behavior_policy": [0.2, 0.25, 0.3, 0.25]}
    exact = true_values(env, policies["target_policy"], gamma=0.7)
    assert value_error(LSTD("LinearPolicy", env, gamma=0.7, seed=0).learn(30_000), exact) > 0.025
    rate = 0.01 if way == "learn" else 0.3
    model = algorithm("LinearPolicy", env, lambda progress: rate * progress, gamma=0.7, seed=0, **policies, **options)
    model.learn(60_000) if way == "learn" else model.fit(collect(policies["behavior_policy"], env, 60_000, seed=0))
    assert value_error(model, exact) < 0.012


@pytest.mark.parametrize("options", [{}, {"n_steps": 3}, {"trace_decay": 0.7}, {"correction": "tdrc"}])
def test_the_compiled_loop_the_per_step_call_and_a_resumed_run_agree(options, tmp_path):
    def model(env):
        policies = {"target_policy": [0.3, 0.7], "behavior_policy": [0.5, 0.5]}
        return TDPrediction("TilePolicy", env, 0.05, seed=1, **policies, **options)

    whole = model("CartPole-v1").learn(3000)
    first_half = model("CartPole-v1").learn(1500, EveryStep())
    first_half.save(tmp_path / "half")
    resumed = TDPrediction.load(tmp_path / "half", first_half.get_env(), force_reset=False)
    assert type(whole._run.stepper).__name__ == "CompiledStepper"
    for other in (model(gym.make("CartPole-v1")).learn(3000), resumed.learn(1500, reset_num_timesteps=False)):
        assert np.array_equal(other.policy.weights, whole.policy.weights)


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("n_steps", [1, 3, 10**9])
def test_a_whole_batch_is_the_mean_update(features, n_steps):
    policy, policy_kwargs, scale = features
    env = Recorder(Noise())
    data = collect(None, env, 200, seed=0)
    algorithm, options = (MonteCarloPrediction, {}) if n_steps > 3 else (TDPrediction, {"n_steps": n_steps})
    model = algorithm(policy, None, 0.3, gamma=0.9, policy_kwargs=policy_kwargs, **options)
    model.fit(data, batch_size=None, n_epochs=5)
    x, w = model.policy.features, np.zeros(model.policy.n_features)
    episodes = episodes_of([*env.log[:-1], env.log[-1]._replace(truncated=True)])
    for _ in range(5):
        total = np.zeros_like(w)
        for episode in episodes:
            for t, step in enumerate(episode):
                ahead = episode[t : t + n_steps]
                target = sum(0.9**k * later.reward for k, later in enumerate(ahead))
                target += 0.9 ** len(ahead) * (not ahead[-1].terminated) * w @ x(ahead[-1].next_observation)
                total += (target - w @ x(step.observation)) * x(step.observation)
        w = w + 0.3 * scale * total / 200
    np.testing.assert_allclose(model.policy.weights, w, atol=1e-12)


@pytest.mark.parametrize("way", ["learn", "fit"])
@pytest.mark.parametrize(("algorithm", "options"), [(TDPrediction, {"n_steps": 2}), (MonteCarloPrediction, {})])
def test_a_network_with_no_hidden_layer_learns_what_linear_features_do(algorithm, options, way):
    plain = {"net_arch": [], "streaming": False}
    network = algorithm("MlpPolicy", make_vec_env(Noise, 2), 0.05, seed=3, policy_kwargs=plain, **options)
    linear = algorithm("LinearPolicy", make_vec_env(Noise, 2), 0.05, seed=3, **options)
    layer = network.policy.q_net.q_net[0]
    linear.policy.weights[:] = first = th.cat([layer.weight[0], layer.bias]).detach().numpy()
    for model in (network, linear):
        model.learn(300) if way == "learn" else model.fit(collect(None, Noise(), 300, seed=0), 16, 3)
    assert np.abs(linear.policy.weights - first).max() > 0.1
    assert network.value(np.eye(2)) == pytest.approx(linear.value(np.eye(2)), abs=1e-4)


def test_fit_values_learns_a_function_with_default_settings():
    states = np.random.default_rng(0).uniform(-3, 3, (2000, 1))
    env = Noise(spaces.Box(-np.inf, np.inf, (1,)))
    model = TDPrediction("TilePolicy", env, seed=0).fit_values(states, np.sin(states[:, 0]))
    assert model.value([[-2.0], [0.5]]) == pytest.approx(np.sin([-2.0, 0.5]), abs=0.05)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("TilePolicy", {"n_steps": 2, "trace_decay": 0.5}, "Choose one"),
        ("TilePolicy", {"correction": "tdc", "n_steps": 2}, "one-step"),
        ("TilePolicy", {"correction": "tcd"}, "Did you mean `tdc`"),
        ("TilePolicy", {"correction_learning_rate": 0.1}, "needs correction"),
        ("MlpPolicy", {"correction": "residual"}, "linear policy"),
        ("MlpPolicy", {"trace": "dutch"}, "linear policy"),
    ],
)
def test_options_that_do_not_combine_are_refused(policy, options, message):
    with pytest.raises(ValueError, match=message):
        TDPrediction(policy, "CartPole-v1", **options)


def test_a_behavior_that_misses_the_targets_actions_is_refused():
    with pytest.raises(ValueError, match="never takes an action"):
        TDPrediction("TilePolicy", "CartPole-v1", behavior_policy=[1, 0]).learn(10)
