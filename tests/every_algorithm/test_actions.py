"""Actions of several dimensions, against the same env with its joint actions numbered by hand."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_fa import DQN, LSPI, LSTDQ, DeepSarsa, MonteCarloControl, QLearning, Sarsa, collect, load_agent
from tests.helpers import Noise, weights_of

CASES = [
    (spaces.MultiDiscrete([2, 3], start=[5, -1]), None, [[5, 6], [-1, 0, 1]]),
    (spaces.MultiBinary(2), None, [[0, 1], [0, 1]]),
    (spaces.Box(np.float32([-250, 0]), np.float32([250, 1])), [3, 2], [[-250, 0, 250], [0, 1]]),
]
MODELS = [
    (Sarsa, {}),
    (QLearning, {}),
    (MonteCarloControl, {}),
    (LSPI, {}),
    (LSTDQ, {"target_policy": None}),
    (DQN, {"learning_starts": 50}),
    (DeepSarsa, {"learning_starts": 50}),
]


class Numbered(gym.ActionWrapper):
    def __init__(self, env, levels):
        super().__init__(env)
        self.joint = np.array(list(itertools.product(*levels)), env.action_space.dtype)
        self.action_space = spaces.Discrete(len(self.joint))

    def action(self, index):
        return self.joint[index]


@pytest.mark.parametrize(("algorithm", "options"), MODELS)
@pytest.mark.parametrize(("space", "bins", "levels"), CASES)
def test_joint_actions_count_in_c_order(algorithm, options, space, bins, levels, tmp_path):
    numbered = Numbered(Noise(action_space=space), levels)
    if algorithm is LSTDQ:
        options = {"target_policy": np.full(len(numbered.joint), 1 / len(numbered.joint))}
    options = {**options, "seed": 0, "policy_kwargs": {"n_tiles": 2, "n_tilings": 2}}
    ours = algorithm("TilePolicy", Noise(action_space=space), action_bins=bins, **options).learn(300)
    theirs = algorithm("TilePolicy", numbered, **options).learn(300)
    assert np.ptp(weights_of(ours)) > 0
    np.testing.assert_array_equal(weights_of(ours), weights_of(theirs))
    ours.save(tmp_path / "model")
    loaded, batch = algorithm.load(tmp_path / "model"), np.random.default_rng(0).random((50, 2), np.float32)
    np.testing.assert_array_equal(loaded.q_values(batch), theirs.q_values(batch))
    if algorithm is not LSTDQ:
        expected = numbered.joint[theirs.predict(batch, deterministic=True)[0]]
        np.testing.assert_array_equal(loaded.predict(batch, deterministic=True)[0], expected, strict=True)
        assert loaded.predict(batch[0])[0] in space


def test_a_network_and_its_buffer_make_data_for_an_evaluator(tmp_path):
    space, bins, _ = CASES[2]
    model = DQN("MlpPolicy", env := Noise(action_space=space), action_bins=bins, seed=0).learn(2000)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    (loaded := DQN.load(tmp_path / "model")).load_replay_buffer(tmp_path / "buffer")
    agent = load_agent(tmp_path / "model")
    for data in (loaded.replay_buffer, collect(agent, env, 2000, seed=0, deterministic=False)):
        options = {"action_bins": bins, "gamma": 0, "policy_kwargs": {"n_tiles": 1, "n_tilings": 1}}
        critic = LSTDQ("TilePolicy", env, target_policy=agent, **options).fit(data)
        # The reward is the sum of the action, and noise.
        np.testing.assert_allclose(critic.q_values([0.5, 0.5]), [-250, -249, 0, 1, 250, 251], atol=0.7)


@pytest.mark.parametrize("algorithm", [Sarsa, DQN])
@pytest.mark.parametrize(
    ("space", "bins", "remedy"),
    [
        (spaces.Box(0, 1, (2,)), None, "action_bins=5"),
        (spaces.Box(0, 1, (9,)), 5, "Lower `action_bins`"),
        (spaces.MultiBinary(40), None, "fewer choices"),
        (spaces.Box(0, np.inf, (1,)), 5, "finite"),
        (spaces.Box(0, 1, (1,)), 1, "at least 2"),
        (spaces.Discrete(3), 5, "no effect"),
    ],
)
def test_bad_actions_get_a_remedy(algorithm, space, bins, remedy):
    with pytest.raises((ValueError, AssertionError), match=remedy):
        algorithm("MlpPolicy", Noise(action_space=space), action_bins=bins)
