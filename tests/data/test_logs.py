"""`Transitions.from_log`, on logs as systems export them."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_fa import LSTD, QLearning, Transitions, collect, make_compiled_vec_env
from tests.envs.plain.test_using import Tank

TEXT = """run,t,stock,weather,order,profit,done,p
007,1,12.5,rain,None,-1,false,0.5
7,0,3,sun,all,2.5,false,0.25
007,0,10,sun,some,4,false,1
007,2,9,rain,all,0.1,true,0.5
7,1,4,rain,None,7,false,0.5
"""
COLUMNS = {"episode": "run", "step": "t", "observations": ["stock", "weather"], "actions": "order", "rewards": "profit"}
COLUMNS |= {"terminations": "done", "probabilities": "p", "action_names": ["None", "some", "all"]}


@pytest.fixture
def read(tmp_path):
    def read(text=TEXT, **changes):
        (path := tmp_path / "log.csv").write_bytes(text.encode())
        return Transitions.from_log(path, **COLUMNS | changes)

    return read


def assert_is_the_log(log):
    assert log.observations.tolist() == [[3, 1], [4, 0], [10, 1], [12.5, 0], [9, 0]]
    assert log.next_observations[[0, 2, 3]].tolist() == [[4, 0], [12.5, 0], [9, 0]]
    assert (log.actions.tolist(), log.rewards.tolist()) == ([2, 0, 1, 0, 2], [2.5, 7, 4, -1, 0.1])
    flags = [log.episode_starts, log.terminations, log.truncations, ~log.has_next]
    assert [np.flatnonzero(each).tolist() for each in flags] == [[0, 2], [4], [1], [1]]
    assert log.probabilities.tolist() == [0.25, 0.5, 1, 0.5, 0.5]
    assert (log.categories, log.action_names) == ({"weather": ["rain", "sun"]}, ["None", "some", "all"])


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace(",", " , "),
        TEXT + "\n,,,,,,,\n",
        TEXT.replace("false", "NO").replace("true", "1"),
        TEXT.replace("4,rain", "4,\uff52\uff41\uff49\uff4e").replace("007,2", "007\u00a0,2"),
        TEXT.replace("007", "K\u00f6ln 2").replace("\u00f6ln 2,2", "o\u0308ln\u00a02,2"),
    ],
)
def test_a_csv_as_it_is_saved(read, text):
    assert_is_the_log(read(text))


def test_a_frame_parquet_and_the_saved_data_agree(read, tmp_path):
    read().save(tmp_path / "saved")
    frame = pd.read_csv(tmp_path / "log.csv", dtype={"run": str}, keep_default_na=False)
    frame.to_parquet(tmp_path / "log.parquet")
    for source in (frame, frame.set_index(["run", "t"]), tmp_path / "log.parquet"):
        assert_is_the_log(Transitions.from_log(source, **COLUMNS))
    assert_is_the_log(Transitions.load(tmp_path / "saved"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("007,2,", "007,3,", r"`t`, row 3 \(line 5\).*gap"),
        ("007,2,", "007,1,", r"`t`, row 3 .*duplicate"),
        ("12.5", "", r"`stock`, row 0 .*empty"),
        ("12.5", "n/a", r"`stock`, row 0 .*not a finite number"),
        ("12.5", '"1,200"', r"`stock`, row 0 .*not a finite number"),
        ("sun,all", "NaN,all", r"`weather`, row 1 .*empty"),
        ("sun,all", "Rain,all", r"`weather`, row 1 .*case"),
        ("sun,all", "rain.,all", r"`weather`, row 1 .*full stop"),
        ("some", "Some", r"`order`, row 2 .*action_names"),
        ("0.25", "0", r"`p`, row 1 .*\(0, 1\]"),
        ("0.25", "25", r"`p`, row 1 .*\(0, 1\]"),
        ("4,false", "4,true", r"`done`, row 2 .*later steps"),
        ("4,false", "4,2", r"`done`, row 2 .*neither"),
        ("profit", "profits", "profit"),
        ("done,p", "done,done", "2 columns named `done`"),
        (",", ";", "comma-separated"),
        ("run,t", "Exported today\nrun,t", "comma-separated"),
    ],
)
def test_a_fault_names_its_column_and_row(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(TEXT.replace(old, new))


def ring(n_episodes, length, state):
    rows = [(e, t, state(e, t), 0, 1.0, t == length - 1) for e in range(n_episodes) for t in range(length)]
    frame = pd.DataFrame(rows, columns=["episode", "step", "observation", "action", "reward", "done"])
    return Transitions.from_log(frame.sample(frac=1, random_state=0), terminations="done")


def test_a_done_at_the_step_limit_is_no_terminal_state():
    assert LSTD("LinearPolicy", gamma=0.9).fit(ring(20, 5, lambda e, t: (e + t) % 3)).value(0) == pytest.approx(10)


def test_a_done_that_the_state_explains_is_one():
    np.testing.assert_allclose(
        LSTD("LinearPolicy", gamma=1).fit(ring(20, 5, lambda e, t: t)).value(np.arange(5)), [5, 4, 3, 2, 1]
    )


def test_limits_and_true_ends_in_one_log():
    data = collect(None, gym.make("FrozenLake-v1", max_episode_steps=6), 5000, seed=0)
    episodes = data.episode_starts.cumsum()
    frame = pd.DataFrame(
        {"episode": episodes, "observation": data.observations, "action": data.actions, "reward": data.rewards}
    )
    frame = frame.assign(step=frame.groupby("episode").cumcount(), done=data.terminations | data.truncations)
    log = Transitions.from_log(frame[:-1], terminations="done")
    np.testing.assert_array_equal(log.terminations, (data.terminations & (frame.step < 5))[:-1])


@pytest.mark.parametrize("make", [make_compiled_vec_env, make_vec_env])
def test_collect_records_probabilities_and_masks(make):
    model = QLearning("TilePolicy", make(Tank), seed=0).learn(2000)
    model.exploration_rate = 0.3
    data = collect(model, make(Tank, 2), 999, seed=0, deterministic=False)
    low, actions = data.observations[:, 0], model.policy.actions
    hours = np.concatenate([np.arange(len(part)) for part in np.split(low, np.flatnonzero(data.episode_starts)[1:])])
    for levels, hour, masks in (
        (low, hours, data.action_masks),
        (data.next_observations[:, 0], hours + 1, data.next_action_masks),
    ):
        expected = actions.masks(np.column_stack([hour >= 0, levels > 20, levels > 40, hour >= 0, hour % 2 == 0]))
        np.testing.assert_array_equal(masks[~data.terminations], expected[~data.terminations])
    odds = model.policy.action_probabilities(data.observations.astype(float), False, data.action_masks)
    np.testing.assert_allclose(data.probabilities, odds[np.arange(999), actions.indices_of(data.actions)])
    assert collect(lambda _: 0, "FrozenLake-v1", 10).probabilities is None


def test_a_discrete_space_keeps_its_type(tmp_path):
    space = spaces.Discrete(3, dtype=np.uint8)
    Transitions([0], [0], [1], [1], [1], [0], observation_space=space).save(tmp_path / "data")
    assert Transitions.load(tmp_path / "data").observation_space.dtype == np.uint8
