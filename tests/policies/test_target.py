import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO

from sb3_fa import MonteCarloControl, QLearning, Sarsa
from tests.helpers import Noise, Recorder


def exact_q(env, table, gamma):
    """Solved from the env's own transition table."""
    model, (n_states, n_actions) = env.unwrapped.P, table.shape
    q = np.zeros_like(table)
    for _ in range(300):
        v = (table * q).sum(axis=1)
        for s, a in np.ndindex(n_states, n_actions):
            q[s, a] = sum(p * (r + gamma * v[after] * (not ends)) for p, after, r, ends in model[s][a])
    return q


@pytest.mark.parametrize(
    ("algorithm", "options"), [(Sarsa, {}), (Sarsa, {"expected": True, "trace_decay": 0.5}), (MonteCarloControl, {})]
)
def test_the_values_of_a_table_policy_are_found(algorithm, options):
    env = gym.make("FrozenLake-v1", desc=["SF", "HG"])
    table = np.random.default_rng(0).dirichlet([8] * 4, size=4)
    model = algorithm("LinearPolicy", env, lambda p: 0.03 * p**2, gamma=0.9, target_policy=table, seed=0, **options)
    q = exact_q(env, table, 0.9)
    np.testing.assert_allclose(model.learn(60_000).q_values([0, 1]), q[:2], atol=0.03)
    np.testing.assert_allclose(model.value([0, 1]), (table * q).sum(axis=1)[:2], atol=0.02)


def lopsided(kind):
    """An agent that prefers action 2, and its probabilities when it does not act greedily."""
    env = Noise(spaces.Discrete(2))
    if kind == "ppo":
        agent = PPO("MlpPolicy", env)
        head, probabilities = agent.policy.action_net, [0.2, 0.3, 0.5]
    else:
        agent = DQN("MlpPolicy", env, buffer_size=1) if kind == "dqn" else Sarsa(kind, env)
        agent.exploration_rate, probabilities = 0.3, [0.1, 0.1, 0.8]
        if kind == "LinearPolicy":
            agent.policy.weights[:] = probabilities
            return agent, probabilities
        head = [layer for layer in agent.policy.q_net.q_net if isinstance(layer, th.nn.Linear)][-1]
    head.weight.data[:], head.bias.data[:] = 0, th.tensor(probabilities).log()
    return agent, probabilities


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("kind", ["ppo", "dqn", "LinearPolicy", "MlpPolicy"])
def test_an_agent_is_followed_and_saved(kind, deterministic, tmp_path):
    agent, probabilities = lopsided(kind)
    probabilities = [0, 0, 1] if deterministic else probabilities
    env = Recorder(Noise(spaces.Discrete(2)))
    model = Sarsa("LinearPolicy", env, target_policy=agent, target_deterministic=deterministic, seed=0).learn(1500)
    assert np.bincount([step.action for step in env.log]) / 1500 == pytest.approx(probabilities, abs=0.04)
    model.save(tmp_path / "model")
    for evaluator in (model, Sarsa.load(tmp_path / "model")):
        assert evaluator.value(1) == pytest.approx(model.q_values(1) @ probabilities)


def test_a_function_is_followed_and_saved(tmp_path):
    env = Recorder(Noise(spaces.Discrete(3, start=-1), spaces.Discrete(3, start=-1)))
    model = Sarsa("LinearPolicy", env, target_policy=lambda state: -state, seed=0).learn(200)
    assert all(step.action == -step.observation for step in env.log)
    model.save(tmp_path / "model")
    assert Sarsa.load(tmp_path / "model").value(1) == model.q_values(1)[0]


def test_a_linear_agent_gives_the_same_run_compiled_and_as_a_function():
    agent = Sarsa("TilePolicy", "MountainCar-v0", seed=0).learn(30_000)
    targets = agent, lambda observation: agent.predict(observation, deterministic=True)[0]
    models = [Sarsa("TilePolicy", "MountainCar-v0", target_policy=target, seed=1).learn(2000) for target in targets]
    assert [type(model._run.stepper).__name__ for model in models] == ["CompiledStepper", "VecEnvStepper"]
    assert np.array_equal(models[0].policy.weights, models[1].policy.weights)


@pytest.mark.parametrize(
    ("make_target", "message"),
    [
        (lambda: [0.5, 0.5], "shape"),
        (lambda: np.full((3, 3), 1 / 3), "shape"),
        (lambda: [0.5, 0.4, 0.2], "sum to 1"),
        (lambda: [1.5, -0.5, 0], "sum to 1"),
        (lambda: [np.nan, 0.5, 0.5], "sum to 1"),
        (lambda: "greedy", "must be a model"),
        (lambda: lambda state: 3, "chose 3"),
        (lambda: lambda state: (1, None), "one action"),
        (lambda: Sarsa("TilePolicy", "MountainCar-v0"), "is for Box"),
        (lambda: RecurrentPPO("MlpLstmPolicy", Noise(spaces.Discrete(2))), "recurrent"),
    ],
)
def test_bad_targets_are_refused(make_target, message):
    with pytest.raises(ValueError, match=f"`target_policy`.*{message}"):
        Sarsa("LinearPolicy", Noise(spaces.Discrete(2)), target_policy=make_target()).learn(1)


def test_q_learning_takes_no_target():
    with pytest.raises(ValueError, match="Use Sarsa"):
        QLearning("LinearPolicy", Noise(), target_policy=[1, 0, 0])
