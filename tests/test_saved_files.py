"""Files in each released format must keep opening. Never regenerate them: add a folder for a new format."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

import sb3_fa
from tests.helpers import Script

FOLDER = Path(__file__).parent / "saved" / "format1"
VALUES = json.loads((FOLDER / "values.json").read_text())


@pytest.mark.parametrize("name", VALUES)
def test_a_model_gives_its_values_and_learns_on(name):
    model = getattr(sb3_fa, name).load(FOLDER / name, "MountainCar-v0")
    assert model.value([[-0.5, 0], [-0.7, -0.01]]) == pytest.approx(VALUES[name], rel=1e-5)
    before = model.num_timesteps
    assert model.learn(8, reset_num_timesteps=False).num_timesteps == before + 8


def test_a_replay_buffer_gives_its_steps():
    batch = pickle.loads((FOLDER / "buffer.pkl").read_bytes()).batch(np.arange(4), 2, 1.0)
    assert batch.observations[:, 0, 0, 0].tolist() == [4, 5, 2, 3]
    assert batch.next_observations[:, 1, 0, 0].tolist() == [7, 7, 5, 6]
    assert batch.rewards.tolist() == [9, 5, 5, 7]


def test_a_data_set_gives_its_steps_and_spaces():
    data = sb3_fa.Transitions.load(FOLDER / "data")
    assert data.observations.tolist() == [4, 6, 6, 6, 1, 6, 6, 0, 6, 6, 6, 6]
    assert (data.observation_space.n, data.action_space.n) == (7, 2)


MID_EPISODE = json.loads((FOLDER / "mid_episode.json").read_text())


@pytest.mark.parametrize("name", MID_EPISODE)
def test_waiting_steps_and_traces_lead_where_they_did(name):
    point = np.float32([0.5, 0.2])
    env = make_vec_env(lambda: Script(spaces.Box(0, 1, (2,)), point, [(point, 1.0, False, False)] * 99))
    env.reset()
    model = sb3_fa.Sarsa.load(FOLDER / name, env, force_reset=False).learn(30, reset_num_timesteps=False)
    assert model.value([[0.1, 0.9], point]) == pytest.approx(MID_EPISODE[name], rel=1e-4)


@pytest.mark.parametrize(("algorithm", "name"), [(sb3_fa.Sarsa, "AtariLinearPolicy"), (sb3_fa.DQN, "CentredCnn")])
def test_an_atari_model_gives_its_values(algorithm, name):
    saved = np.load(FOLDER / f"{name}.npz")
    assert algorithm.load(FOLDER / name).q_values(saved["observations"]) == pytest.approx(
        saved["q"], rel=1e-4, abs=1e-6
    )
