"""Checkpoints of SB3 1.5, whose spaces are `gym`'s and whose schedules are Python 3.8's bytecode."""

import json
import sys

import gymnasium as gym
import numpy as np
import pytest

from sb3_fa import DQN, collect, load_agent
from tests.saved.files import FOLDER, unpacked

OLD = FOLDER.with_name("old_sb3")
EXPECTED = json.loads((OLD / "expected.json").read_text())


def observations_of(name):
    saved = EXPECTED[name]["observations"]
    return {key: np.array(part) for key, part in saved.items()} if isinstance(saved, dict) else np.array(saved)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", EXPECTED)
def test_an_agent_acts_as_it_did(name, tmp_path):
    observations = observations_of(name)
    if "normalized" in name:
        unpacked("vecnormalize.pkl", tmp_path, OLD)
    agent = load_agent(unpacked(f"{name}.zip", tmp_path, OLD))
    seen = agent.normalizer.normalize_obs(observations) if "normalized" in name else observations
    np.testing.assert_allclose(agent.policy.predict(seen, deterministic=True)[0], EXPECTED[name]["actions"], atol=1e-5)


def test_an_agent_runs_on_gymnasiums_env(tmp_path):
    agent = load_agent(unpacked("ppo.zip", tmp_path, OLD))
    data = collect(agent, gym.make("CartPole-v1"), 20, seed=0)
    assert np.array_equal(data.actions, agent.policy.predict(data.observations, deterministic=True)[0])


@pytest.mark.filterwarnings("ignore:You are probably loading a DQN")
def test_a_dqn_acts_as_it_did_and_learns_on(tmp_path):
    # Gymnasium has since changed this env's bounds.
    env = gym.make("CartPole-v1")
    model = DQN.load(
        unpacked("dqn.zip", tmp_path, OLD), env, custom_objects={"observation_space": env.observation_space}
    )
    assert model.predict(observations_of("dqn"), deterministic=True)[0].tolist() == EXPECTED["dqn"]["actions"]
    before = model._n_updates
    assert model.learn(8, reset_num_timesteps=False)._n_updates == before + 2


def test_a_library_that_is_not_installed_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sb3_contrib.qrdqn.policies", None)
    with pytest.raises(ValueError, match=r"`sb3_contrib.*must be installed"):
        load_agent(unpacked("qrdqn.zip", tmp_path, OLD))
