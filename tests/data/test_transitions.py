import json
import warnings

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_fa import LSTD, Transitions, collect
from sb3_fa.data import as_transitions
from sb3_fa.data.transitions import FIELDS
from tests.helpers import Noise, Recorder
from tests.rules.reference import episodes_of

SPACES = [
    spaces.Box(-np.inf, np.inf, (2, 2)),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiBinary(3),
    spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,))]),
    spaces.Dict({"b": spaces.Discrete(2), "a": spaces.Box(0, 1, (2,))}),
]


def fields(**changes):
    good = [np.arange(8.0).reshape(4, 2), [0, 1, 0, 1], np.ones(4), np.arange(2, 10.0).reshape(4, 2), [0] * 4, [0] * 4]
    return {**dict(zip(FIELDS, good, strict=True)), **changes}


def assert_holds(data, log):
    """`data` are the steps in `log`, but for where the data were cut off."""
    for name, column in zip(FIELDS[:5], zip(*log, strict=True), strict=False):
        np.testing.assert_allclose(getattr(data, name), np.array(column), atol=1e-6)
    assert data.truncations[[step.truncated and not step.terminated for step in log]].all()


@pytest.mark.parametrize("action_space", [spaces.Discrete(3, start=-1), spaces.Box(-2, 5, (2,))], ids=str)
def test_collect_gives_each_envs_steps_in_turn(action_space):
    envs = [Recorder(Noise(action_space=action_space)) for _ in range(3)]
    data = collect(None, DummyVecEnv([lambda env=env: env for env in envs]), 100, seed=0)
    assert_holds(data, [*envs[0].log[:34], *envs[1].log[:33], *envs[2].log[:33]])
    assert data.episode_starts[[0, 34, 67]].all()


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_a_file_keeps_the_arrays_and_the_spaces(space, tmp_path):
    data = collect(None, Noise(space), 200, seed=0)
    data.save(tmp_path / "steps")
    loaded = Transitions.load(tmp_path / "steps")
    assert (loaded.observation_space, loaded.action_space) == (space, spaces.Discrete(3))
    for name in FIELDS:
        np.testing.assert_equal(getattr(loaded, name), getattr(data, name))
    assert np.isfinite(LSTD("LinearPolicy").fit(loaded).value(data.observations)).all()


def test_a_plain_npz_opens_and_a_bad_one_says_why(tmp_path):
    path = tmp_path / "steps.npz"
    np.savez(path, **fields())
    assert len(Transitions.load(path)) == 4
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="truncated"):
        Transitions.load(path)
    for arrays, message in [
        (fields(sb3_fa=json.dumps({"format": 3})), "newer format"),
        (fields(rewards=np.array([{}] * 4)), "plain arrays"),
        ({"obs": np.zeros(3)}, "no array `observations`"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(ValueError, match=message):
            Transitions.load(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [1, 2, 3]}, "`rewards` has 3 rows.*row 3"),
        ({"rewards": [1, 2, np.nan, 4]}, "`rewards`.*NaN.*row 2"),
        ({"rewards": [1, None, 3, 4]}, "`rewards`.*row 1"),
        ({"rewards": np.ones((4, 2))}, "`rewards`.*one number"),
        ({"observations": [[0, 1], [2], [4, 5], [6, 7]]}, "`observations`.*row 1"),
        ({"next_observations": np.zeros((4, 3))}, "`next_observations` has the shape"),
        ({"terminations": [0, 0, 0, 2]}, "`terminations`.*row 3"),
        ({"actions": [0, 1, 3, 0]}, "`actions`.*row 2"),
        ({"observations": np.zeros((4, 3)), "next_observations": np.zeros((4, 3))}, "`observations` does not fit"),
    ],
)
def test_an_error_names_the_field_and_the_row(changes, message):
    with pytest.raises(ValueError, match=message):
        LSTD("TilePolicy", Noise()).fit(Transitions(**fields(**changes)))


def test_a_data_frame_is_read_by_its_column_names():
    frame = pd.DataFrame({name: list(column) for name, column in fields().items()}, index=[7, 3, 9, 1])
    assert np.array_equal(as_transitions(frame).next_observations, fields()["next_observations"])
    frame[["x", "y"]] = fields()["observations"][:, ::-1]
    assert np.array_equal(Transitions.from_frame(frame, observations=["y", "x"]).observations, fields()["observations"])
    with pytest.raises(ValueError, match="Did you mean `rewards`"):
        Transitions.from_frame(frame, rewards="reward")


def test_returns_do_not_run_across_a_gap_in_the_data():
    data = Transitions([0, 2], [0, 0], [1.0, 10.0], [1, 2], [False, True], [False, False])
    assert LSTD("LinearPolicy", Noise(spaces.Discrete(3)), gamma=1, objective="mc").fit(data).value(0) == pytest.approx(
        1
    )


@pytest.mark.parametrize("n_steps", [30, 50, 137])
@pytest.mark.parametrize(("algorithm", "action_space"), [(DQN, spaces.Discrete(3)), (SAC, spaces.Box(-2, 5, (2,)))])
def test_a_replay_buffer_is_read_oldest_first(algorithm, action_space, n_steps):
    envs = [Recorder(Noise(action_space=action_space, p_truncate=0.2)) for _ in range(2)]
    env = DummyVecEnv([lambda env=env: env for env in envs])
    model = algorithm("MlpPolicy", env, buffer_size=100, learning_starts=1000, train_freq=1, seed=0).learn(2 * n_steps)
    data = as_transitions(model.replay_buffer)
    assert_holds(data, [step for env in envs for step in env.log[-50:]])
    assert data.truncations.sum() > 4


def test_a_minari_data_set_gives_its_episodes(tmp_path, monkeypatch):

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    recorder = Recorder(gym.make("CartPole-v1", max_episode_steps=20))
    collect(None, recorder, 200, seed=0)
    episodes, buffers = episodes_of([*recorder.log[:-1], recorder.log[-1]._replace(truncated=True)]), []
    for episode in episodes:
        observations, actions, rewards, next_observations, *flags = map(np.array, zip(*episode, strict=True))
        columns = np.vstack([observations, next_observations[-1:]]), actions, rewards, *flags
        buffers.append(minari.data_collector.EpisodeBuffer(None, None, None, *columns, infos={}))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dataset = minari.create_dataset_from_buffers("pole/random-v0", buffers, "CartPole-v1")
    assert_holds(as_transitions(dataset), [step for episode in episodes for step in episode])
    assert LSTD("LinearPolicy", gamma=0.5).fit(dataset).value(np.zeros(4)) == pytest.approx(2, abs=0.3)
