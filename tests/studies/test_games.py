"""A study builds the env of an Atari id as a model does."""

import pytest

from sb3_fa import Sarsa
from sb3_fa.envs.atari_ids import game_spec
from sb3_fa.studies.runs import Setup


@pytest.mark.parametrize(
    ("policy", "policy_kwargs", "shape"),
    [("CnnPolicy", None, (4, 84, 84)), ("AtariLinearPolicy", {"features": "ram"}, (128,))],
)
def test_a_game_suits_the_policy_and_takes_the_env_kwargs(policy, policy_kwargs, shape):
    setup = Setup(Sarsa, policy, game_spec("ALE/Pong-v5"), {"frame_skip": 3}, {"policy_kwargs": policy_kwargs}, 9, 1, 1)
    space = setup.new_env().observation_space
    assert (space.shape, space.atari_preprocessing["frame_skip"]) == (shape, 3)
