import itertools

import numpy as np
import pytest

from sb3_fa import MonteCarloControl, QLearning, Sarsa
from tests.helpers import Noise, Recorder, constant_epsilon, exhaustive, weights_of
from tests.rules.reference import Reference, episodes_of

FOURIER_SCALES = 1 / np.maximum(np.linalg.norm(list(itertools.product(range(3), repeat=2)), axis=1), 1)
FEATURES = {
    "tiles": ("TilePolicy", {"n_tilings": 4, "n_tiles": 3}, 1 / 4),
    "collisions": ("TilePolicy", {"n_tilings": 4, "hash_size": 11}, 1 / 4),
    "fourier": ("FourierPolicy", {"order": 2}, np.repeat(FOURIER_SCALES / FOURIER_SCALES.sum(), 3)),
    "joint": ("PolynomialPolicy", {"degree": 2, "joint_action": True, "step_scale": 0.2}, 0.2),
    "function": ("LinearPolicy", {"features": lambda o: [o[0] > 0.5, o[1] > 0.3, o[0] < o[1]]}, 1),
}
METHODS = {
    "one-step": (Sarsa, {}),
    "n-step": (Sarsa, {"n_steps": 5}),
    "long n-step": (Sarsa, {"n_steps": 20}),
    "expected": (Sarsa, {"expected": True}),
    "expected n-step": (Sarsa, {"expected": True, "n_steps": 3}),
    "dutch": (Sarsa, {"trace_decay": 0.8}),
    "expected dutch": (Sarsa, {"trace_decay": 0.8, "expected": True}),
    "accumulating": (Sarsa, {"trace_decay": 0.8, "trace": "accumulating"}),
    "replacing": (Sarsa, {"trace_decay": 0.8, "trace": "replacing"}),
    "differential": (Sarsa, {"average_reward_rate": 0.05, "gamma": 1}),
    "differential n-step": (Sarsa, {"average_reward_rate": 0.02, "n_steps": 3, "gamma": 1}),
    "monte carlo": (MonteCarloControl, {}),
    "q-learning": (QLearning, {}),
    "watkins dutch": (QLearning, {"trace_decay": 0.8}),
    "watkins accumulating": (QLearning, {"trace_decay": 0.8, "trace": "accumulating"}),
}
PAIRS = [
    (m, f) if f in ("tiles", "collisions", "function") or (i + (f == "joint")) % 3 == 0 else exhaustive(m, f)
    for i, m in enumerate(METHODS)
    for f in FEATURES
    if m != "replacing" or f not in ("fourier", "joint")
]


def compare(method, features, epsilon, env, n_steps=300, tolerance=1e-9):
    (algorithm, options), (policy, policy_kwargs, scale) = METHODS[method], FEATURES[features]
    env = Recorder(env)
    settings = {"gamma": 0.9, "seed": 0, "policy_kwargs": policy_kwargs, **constant_epsilon(epsilon), **options}
    model = algorithm(policy, env, learning_rate=0.05, **settings)
    model.policy.weights[:] = np.random.default_rng(1).normal(size=model.policy.weights.shape)
    first_weights = weights_of(model)
    model.learn(n_steps)
    while not (env.log[-1].terminated or env.log[-1].truncated):
        model.learn(1, reset_num_timesteps=False)

    def gradient(observation, action):
        x = model.policy.features(observation)
        return x[action] if features == "joint" else np.outer(x, np.eye(3)[action]).ravel()

    beta = options.get("average_reward_rate", 0.0)
    bootstrap = "max" if algorithm is QLearning else "expected" if options.get("expected") else "sampled"
    reference = Reference(gradient, first_weights, 0.05 * scale, 3, 1.0 if beta else 0.9, epsilon, bootstrap)
    for episode in episodes_of(env.log):
        if "trace_decay" in options:
            list(reference.traces(episode, 0.8, options.get("trace", "dutch")))
        else:
            n_steps = 10**9 if algorithm is MonteCarloControl else options.get("n_steps", 1)
            list(reference.n_step(episode, n_steps, beta))
    assert np.abs(reference.w - first_weights).max() > 0.01
    np.testing.assert_allclose(weights_of(model), reference.w, rtol=0, atol=tolerance)
    if beta:
        assert model.average_reward == pytest.approx(reference.average_reward)


@pytest.mark.parametrize(("method", "features"), PAIRS)
def test_while_exploring(method, features):
    compare(method, features, 0.4, Noise(p_truncate=0))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("features", ["tiles", "function"])
def test_with_truncations(method, features):
    compare(method, features, 0.0, Noise(p_terminate=0.03, p_truncate=0.1))


@pytest.mark.parametrize("method", ["dutch", "accumulating", "replacing", "monte carlo"])
def test_episodes_long_enough_to_prune_traces_and_grow_windows(method):
    compare(method, "tiles", 0.4, Noise(p_terminate=0.003, p_truncate=0), n_steps=600, tolerance=1e-8)
