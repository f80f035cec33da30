"""What release 0.1.0 saved under Python 3.11 opens whole, and goes on learning."""

import json
import pickle
import shutil

import numpy as np
import pytest

import sb3_fa
from sb3_fa.data.transitions import parts_of
from tests.helpers import Noise
from tests.saved.files import EXPECTED, FOLDER, unpacked
from tests.saved.tasks import make_task, probes

CLOSE = {"rel": 1e-4, "abs": 1e-5}
MODELS = EXPECTED["models"]


def loaded(name, folder):
    saved = MODELS[name]
    env = make_task(saved["task"], saved["n_envs"])
    return getattr(sb3_fa, saved["algorithm"]).load(unpacked(f"{name}.zip", folder), env)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_its_values_within_and_beyond_its_ranges_and_learns_on(name, tmp_path):
    model, saved = loaded(name, tmp_path), MODELS[name]
    observations = probes(saved["task"])
    assert model.value(observations) == pytest.approx(saved["values"], **CLOSE)
    assert model.predict(observations, deterministic=True)[0] == pytest.approx(np.array(saved["actions"]), **CLOSE)
    if "q" in saved:
        assert model.q_values(observations) == pytest.approx(np.array(saved["q"]), **CLOSE)

    model.save(tmp_path / "again")
    model = type(model).load(tmp_path / "again", model.get_env())
    assert model.value(observations) == pytest.approx(saved["values"], **CLOSE)
    later = model.learn(60, reset_num_timesteps=False).value(observations)
    assert np.isfinite(later).all() and (later != saved["values"]).any()


@pytest.mark.parametrize("name", ["tiles_given", "tiles_grouped", "table", "function_schedule", "of_table"])
def test_learning_leads_where_it_did(name, tmp_path):
    model, saved = loaded(name, tmp_path).learn(60, reset_num_timesteps=False), MODELS[name]
    assert model.value(probes(saved["task"])) == pytest.approx(saved["values_after_60_more_steps"], **CLOSE)


@pytest.mark.parametrize("name", [name for name in EXPECTED["policies"] if name in MODELS])
def test_a_policy_gives_its_values(name, tmp_path):
    saved = EXPECTED["policies"][name]
    policy = getattr(sb3_fa.policies, saved["class"]).load(unpacked(f"{name}.pt", tmp_path))
    assert policy.q_values(probes(saved["task"])) == pytest.approx(np.array(saved["q"]), **CLOSE)


def test_a_pickled_policy_gives_its_values(tmp_path):
    policy = pickle.loads(unpacked("tiles_warmed_up.pkl", tmp_path).read_bytes())
    assert policy.q_values(probes("unbounded")) == pytest.approx(np.array(MODELS["tiles_warmed_up"]["q"]))


@pytest.mark.parametrize("name", EXPECTED["buffers"])
def test_a_replay_buffer_gives_its_steps_and_is_learnt_from(name, tmp_path):
    model = loaded(name, tmp_path)
    model.load_replay_buffer(unpacked(f"{name}_buffer.pkl", tmp_path))
    batch = model.replay_buffer.batch(np.arange(24), 2, 0.9)
    for field, sums in EXPECTED["buffers"][name].items():
        parts = parts_of(getattr(batch, field)).values()
        assert np.allclose([np.reshape(part, (24, -1)).sum(axis=1) for part in parts], sums)
    before = model._n_updates
    assert model.learn(8, reset_num_timesteps=False)._n_updates == before + 2


@pytest.mark.parametrize("task", EXPECTED["data"])
def test_a_data_set_gives_its_steps_and_spaces(task):
    data, env = sb3_fa.Transitions.load(FOLDER / f"data_{task}"), make_task(task)
    for field, parts in EXPECTED["data"][task].items():
        assert [part.tolist() for part in parts_of(getattr(data, field)).values()] == parts
    assert (data.observation_space, data.action_space) == (env.observation_space, env.action_space)


def test_a_study_goes_on_in_a_folder_of_kept_runs(tmp_path):
    out = shutil.copytree(FOLDER / "runs", tmp_path / "runs")
    study = sb3_fa.run_many(sb3_fa.Sarsa, "LinearPolicy", "FrozenLake-v1", n_episodes=5, seeds=2, n_jobs=1, out=out)
    assert study.to_dict("list") == EXPECTED["runs"]
    assert all((out / run.name).read_bytes() == run.read_bytes() for run in (FOLDER / "runs").iterdir())


def test_hashed_tiles_give_their_values_where_they_learnt(tmp_path):
    saved = json.loads((FOLDER / "tiles_eight.json").read_text())
    assert loaded("tiles_eight", tmp_path).q_values(saved["observations"]) == pytest.approx(np.array(saved["q"]))


def test_the_weights_of_a_joint_tiling_are_not_read_as_pairs(tmp_path):
    old = loaded("tiles_eight", tmp_path)
    model = type(old)("TilePolicy", Noise(old.observation_space, old.action_space))
    with pytest.raises(ValueError, match="one joint tiling"):
        model.set_parameters(unpacked("tiles_eight.zip", tmp_path))


@pytest.mark.parametrize("name", ["function", "ars"])
def test_least_squares_add_to_their_sums_unless_the_settings_change(name, tmp_path):
    path = unpacked(f"sums_of_{name}.zip", tmp_path)
    assert sb3_fa.LSTD.load(path, make_task("unit")).learn(20).equations().n_steps == 50
    for change in ({"gamma": 0.5}, {"target_policy": [0.5, 0.5]}):
        with pytest.raises(ValueError, match="summed with another"):
            sb3_fa.LSTD.load(path, make_task("unit"), **change).learn(20)


def test_a_target_with_an_extractor_for_each_head_gets_both_back(tmp_path):
    model = loaded("of_separate_ppo", tmp_path)
    for name, tensor in model._target._policy.state_dict().items():
        assert np.array_equal(tensor, model.target_policy["weights"][name])
