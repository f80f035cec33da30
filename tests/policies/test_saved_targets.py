"""An evaluator's target is the same policy after saving and loading."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_fa import LSTD, load_agent
from tests.helpers import Noise

POINTS = np.random.default_rng(0).normal(0, 3, (200, 2)).astype(np.float32)
DISCRETE, BOX = spaces.Discrete(3), spaces.Box(-2, 2, (2,))


class Learnt(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 4)
        self.linear = th.nn.Linear(2, 4)

    def forward(self, observations):
        return self.linear(observations)


class Projection(Learnt):
    """Its matrix is in no `state_dict`."""

    def __init__(self, observation_space):
        super().__init__(observation_space)
        self.matrix = th.randn(2, 4)

    def forward(self, observations):
        return observations @ self.matrix


class Shifted(ActorCriticPolicy):
    """SB3 does not list its own argument."""

    def __init__(self, *args, shift=0.0, **kwargs):
        super().__init__(*args, **kwargs)
        self._offset = shift

    def get_distribution(self, obs):
        return super().get_distribution(obs + self._offset)


APART = {"features_extractor_class": Learnt, "share_features_extractor": False}
TOGETHER = {**APART, "share_features_extractor": True}
STOCK = [
    *((algorithm, "MlpPolicy", DISCRETE, APART) for algorithm in (PPO, A2C, TRPO, MaskablePPO)),
    *((algorithm, "MlpPolicy", BOX, kwargs) for algorithm in (SAC, TD3, TQC) for kwargs in (APART, TOGETHER)),
    *((algorithm, "MlpPolicy", DISCRETE, {"features_extractor_class": Learnt}) for algorithm in (DQN, QRDQN, PPO)),
    (DDPG, "MlpPolicy", BOX, {}),
    (CrossQ, "MlpPolicy", BOX, {"batch_norm_eps": 0.5}),
    (CrossQ, "MlpPolicy", BOX, {"batch_norm": False}),
    (ARS, "MlpPolicy", BOX, {"squash_output": False, "with_bias": False}),
    (ARS, "LinearPolicy", BOX, {"squash_output": True, "with_bias": True}),
    (ARS, "LinearPolicy", DISCRETE, {}),
]
OWN = [(PPO, "MlpPolicy", DISCRETE, {"features_extractor_class": Projection}), (PPO, Shifted, DISCRETE, {"shift": 2})]


@pytest.mark.parametrize(("algorithm", "policy", "actions", "policy_kwargs"), STOCK + OWN)
def test_no_action_of_a_target_changes(algorithm, policy, actions, policy_kwargs, tmp_path):
    env = Noise(action_space=actions)
    options = {"zero_policy": False} if algorithm is ARS else {}
    policy_kwargs = {**policy_kwargs, **({} if policy == "LinearPolicy" else {"net_arch": [8]})}
    agent = algorithm(policy, env, policy_kwargs=policy_kwargs, seed=0, **options)
    expected, sources = agent.predict(POINTS, deterministic=True)[0], [agent, agent.policy]
    assert len(np.unique(expected)) > 1
    if Projection not in policy_kwargs.values():  # which SB3's own file lacks
        agent.save(tmp_path / "agent")
        sources.append(load_agent(tmp_path / "agent"))
    for source in sources:
        model = LSTD("LinearPolicy", env, target_policy=source)
        for _ in range(2):
            model.save(tmp_path / "critic")
            model = LSTD.load(tmp_path / "critic")
            assert np.array_equal(model.predict(POINTS)[0], expected)
    # Plain weights need no device, and outlast SB3's releases.
    assert ("weights" in model.target_policy) == (policy is not Shifted and len(sources) == 3)


def test_functions_that_differ_only_in_a_small_number_are_told_apart():
    model = LSTD("LinearPolicy", Noise(), target_policy=lambda point: 1 if point[0] > 0.5 else 0).learn(9).learn(9)
    model.target_policy = lambda point: 2 if point[0] > 0.5 else 0
    with pytest.raises(ValueError, match="has changed"):
        model.learn(9)
