"""Files in each released format must keep opening. Never regenerate them: add a folder for a new format."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import sb3_fa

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
