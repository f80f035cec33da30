"""No form of target policy takes a masked action."""

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, MaskablePPO
from sb3_contrib.common.wrappers import ActionMasker

from sb3_fa import DQN, LSTD, QLearning, Sarsa, TDPrediction, collect
from sb3_fa.analysis import rollout_values, true_values

STATES = np.arange(3)


class Doors(gym.Env):
    """One step. In state s, action s is masked, and action a pays a."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(3))
        return self.state, {}

    def action_masks(self):
        return self.state != STATES

    def step(self, action):
        assert action != self.state
        return self.state, float(action), True, False, {}


def shares(data):
    counts = np.zeros((3, 3))
    np.add.at(counts, (data.observations, data.actions), 1)
    return counts / counts.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ([0.2, 0.2, 0.6], [[0, 0.25, 0.75], [0.25, 0, 0.75], [0.5, 0.5, 0]]),
        (np.eye(3)[[0, 0, 1]], [[0, 0.5, 0.5], [1, 0, 0], [0, 1, 0]]),
        (lambda state: 2, [[0, 0, 1], [0, 0, 1], [0.5, 0.5, 0]]),
    ],
)
def test_a_table_or_a_function_keeps_its_odds_among_the_allowed_actions(target, expected):
    np.testing.assert_allclose(shares(collect(target, Doors(), 1500, seed=0)), expected, atol=0.07)
    values, masks = np.array(expected) @ STATES, ~np.eye(3, dtype=bool)
    for algorithm, options in [(LSTD, {}), (LSTD, {"behavior_policy": [1 / 3] * 3}), (Sarsa, {"learning_rate": 1})]:
        model = algorithm("LinearPolicy", Doors(), target_policy=target, seed=0, **options).learn(1500)
        np.testing.assert_allclose(model.value(STATES, action_masks=masks), values, atol=0.15)
        assert (model.predict(STATES, action_masks=masks)[0] != STATES).all()
    reference = rollout_values(Doors(), target, gamma=1, n_steps=50, seed=0)
    assert (reference.values != reference.observations).all()


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("algorithm", [MaskablePPO, sb3.PPO, sb3.DQN, DQN, QRDQN, ARS])
def test_a_model_takes_its_best_allowed_action(algorithm, deterministic):
    model = algorithm("MlpPolicy", Doors(), policy_kwargs={"net_arch": []}, seed=0)
    odds = np.array([0.1, 0.3, 0.6])
    for layer in model.policy.modules():
        if isinstance(layer, th.nn.Linear) and layer.out_features % 3 == 0:
            layer.weight.data[:], layer.bias.data[:] = 0, th.tensor(np.resize(np.log(odds), layer.out_features))
    model.exploration_rate = epsilon = 0.0 if algorithm is ARS else 0.4
    allowed, expected = 1 - np.eye(3), np.eye(3)[[2, 2, 1]]
    if not deterministic and algorithm in (MaskablePPO, sb3.PPO):
        expected = allowed * odds / (allowed @ odds)[:, None]
    elif not deterministic:
        expected = (1 - epsilon) * expected + epsilon * allowed / 2
    critic = TDPrediction("LinearPolicy", Doors(), target_policy=model, target_deterministic=deterministic, seed=0)
    states = np.repeat(STATES, 2000)
    actions = critic.predict(states, action_masks=allowed[states])[0]
    np.testing.assert_allclose(np.eye(3)[actions].reshape(3, -1, 3).mean(axis=1), expected, atol=0.04)
    assert np.all(expected[shares(collect(model, Doors(), 60, 0, deterministic=deterministic)) > 0] > 0)


@pytest.mark.parametrize("actions", [spaces.MultiDiscrete([3, 2]), spaces.MultiBinary(2)])
def test_each_dimension_of_an_action_keeps_to_its_mask(actions):
    class Dials(Doors):
        action_space = actions

        def action_masks(self):
            first = self.state != STATES if isinstance(actions, spaces.MultiDiscrete) else [True, True]
            return [*first, self.state == 0, self.state != 0]

        def step(self, action):
            return self.state, 0.0, True, False, {}

    model = MaskablePPO("MlpPolicy", Dials(), seed=0)
    for target in (None, lambda state: np.array([0, 0]), sb3.PPO("MlpPolicy", Dials(), seed=0), model):
        data = collect(target, Dials(), 30, seed=0)
        assert np.array_equal(data.actions[:, 1], data.observations != 0)
        assert isinstance(actions, spaces.MultiBinary) or (data.actions[:, 0] != data.observations).all()
    env = Dials()
    for env.state, action in zip(data.observations, data.actions, strict=True):
        assert np.array_equal(action, model.predict(env.state, deterministic=True, action_masks=env.action_masks())[0])


def test_exact_values_are_those_of_the_allowed_actions():
    # On a frozen row of S F G, only a step to the right is allowed in F.
    lake = gym.make("FrozenLake-v1", desc=["SFG"], is_slippery=False)
    env = ActionMasker(lake, lambda env: [env.unwrapped.s != 1, False, True, False])
    # v(S) = 0.5 (0.5 v(S) + 0.5 × 1)
    assert true_values(env, [0.25] * 4, gamma=0.5).values[:2] == pytest.approx([1 / 3, 1])


@pytest.mark.parametrize(("algorithm", "options"), [(QLearning, {}), (DQN, {"buffer_size": 9})])
def test_the_value_of_control_is_that_of_the_best_allowed_action(algorithm, options):
    model = algorithm("LinearPolicy", Doors(), **options)
    model.policy.weights[:] = [0, -1, -2]
    assert model.value(STATES, action_masks=1 - np.eye(3)).tolist() == [-1, 0, 0]
    assert model.value(0, action_masks=[False, False, True]) == -2


def test_ratios_are_not_taken_from_data_that_lack_the_masks():
    model = LSTD("LinearPolicy", Doors(), target_policy=[0.2, 0.2, 0.6], behavior_policy=[1 / 3] * 3)
    with pytest.raises(ValueError, match="action masks"):
        model.fit(collect(None, Doors(), 20))
