"""A kept run is served only while it is what its settings would give."""

import functools
import os
import shutil
import sqlite3
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from sb3_fa import Sarsa, TDPrediction, run_many
from sb3_fa.analysis import ReferenceValues
from sb3_fa.studies import kept, study
from sb3_fa.studies.identity import digest

FORMAT_1 = Path(__file__).parent.parent / "saved" / "runs1"
#: As a server's answer is, what is set here is out of sight for any hash: it hangs on a library's class.
OUTSIDE = gym.error.Error


class Chain(gym.Env):
    """Five steps. Each pays 1 until the run's `since`th, and then what `pay` says."""

    observation_space, action_space = spaces.Discrete(6), spaces.Discrete(2)

    def __init__(self, pay, since=0, only_seed=None):
        self.pay, self.since, self.only_seed, self.age = pay, since, only_seed, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return 0, {}

    def step(self, action):
        self.position, self.age = self.position + 1, self.age + 1
        asks = self.age > self.since and self.only_seed in (None, self.np_random_seed)
        return self.position, self.pay(action) if asks else 1, self.position == 5, False, {}


def from_file(_=None):
    return float(Path("pay.txt").read_text())


def from_computed_path(_=None):
    return float(np.loadtxt(Path.cwd() / ("pay" + ".txt"[:4])))


def from_descriptor(_=None):
    with open(os.open(os.getcwd() + "/pay.txt", os.O_RDONLY)) as file:
        return float(file.read())


def from_database(_=None):
    connection = sqlite3.connect(Path.cwd() / "pay.db")
    [(pay,)] = connection.execute("pragma user_version")
    connection.close()
    return pay


def from_variable(_=None):
    return float(os.environ["CHAIN_PAY"])


def from_outside(_=None):
    return OUTSIDE.pay


@pytest.fixture(autouse=True)
def set_pay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def set_pay(pay):
        Path("pay.txt").write_text(str(pay))
        connection = sqlite3.connect("pay.db")
        connection.execute(f"pragma user_version = {pay}")
        connection.close()
        monkeypatch.setenv("CHAIN_PAY", str(pay))
        monkeypatch.setattr(OUTSIDE, "pay", pay, raising=False)

    set_pay(1)
    return set_pay


@pytest.fixture
def work(monkeypatch):
    """The timesteps of each run that was made, and of each replay."""
    steps = {study: [], kept: []}
    for module, notes in steps.items():

        def counted(*job, run=module.run, notes=notes):
            outcome = run(*job)
            notes.append(outcome.timestep)
            return outcome

        monkeypatch.setattr(module, "run", counted)
    return steps


def chains(pay, env=Chain, algo=Sarsa, env_kwargs=None, **kwargs):
    settings = {"total_timesteps": 200, "seeds": 3, "out": "runs", "n_jobs": 1, "progress_bar": False, **kwargs}
    return run_many(algo, "LinearPolicy", env, env_kwargs={"pay": pay, **(env_kwargs or {})}, **settings)


def last_returns(frame):
    return frame.query("episode == episode.max()").reward.tolist()


@pytest.mark.parametrize("pay", [from_file, from_outside])
def test_a_changed_pay_gives_new_runs(pay, set_pay, work):
    assert set(chains(pay).reward) == set(chains(pay).reward) == {5}
    assert len(work[study]) == 3
    set_pay(2)
    assert set(chains(pay).reward) == {10}


@pytest.mark.parametrize("pay", [from_file, from_computed_path, from_descriptor, from_database, from_variable])
def test_a_change_that_shows_late_and_in_one_seed_gives_new_runs(pay, set_pay, work):
    late = functools.partial(chains, pay, env_kwargs={"since": 195, "only_seed": 2})
    assert last_returns(late()) == last_returns(late()) == [5, 5, 5]
    assert len(work[study]) == 3
    set_pay(2)
    assert last_returns(late()) == [5, 5, 10]


def test_a_change_that_only_a_replay_sees_is_found_in_any_seed_and_late_in_many(set_pay):
    cases = [{"env_kwargs": {"only_seed": 2}}, {"env_kwargs": {"since": 45}, "seeds": 20, "total_timesteps": 50}]
    for case in cases:
        chains(from_outside, **case)
    set_pay(2)
    assert [last_returns(chains(from_outside, **case)) for case in cases] == [[5, 5, 10], [10] * 20]


def test_a_change_is_found_before_the_first_episode_ends(set_pay):
    class Long(Chain):
        def step(self, action):
            self.age += 1
            return 0, self.pay() if self.age == 3 else 0, self.age % 200 == 0, False, {}

    chains(from_outside, Long)
    set_pay(2)
    assert chains(from_outside, Long).reward.tolist() == [2, 2, 2]


def test_data_that_an_env_has_from_before_the_study_count(set_pay):
    class Stocked(Chain):
        def __init__(self, pay):
            self.prices = pd.DataFrame({"price": [1] * 195 + [pay()] * 5})
            super().__init__(lambda _: self.prices.price[self.age - 1])

    chains(from_outside, Stocked)
    set_pay(2)
    assert last_returns(chains(from_outside, Stocked)) == [10] * 3


def test_a_file_that_is_read_once_counts_for_every_point(set_pay):
    def late(**kwargs):
        return chains(functools.cache(lambda _: from_computed_path()), env_kwargs={"since": 195}, seeds=1, **kwargs)

    late(grid={"gamma": [0.5, 0.9]})
    set_pay(2)
    assert last_returns(late(grid={"gamma": [0.9]})) == [10]


def test_one_points_file_leaves_the_other_points_alone(work):
    def reading(pay):
        return Chain(lambda _: float(Path(pay).read_text()), since=195)

    for pay in (1, 2):
        Path("other.txt").write_text(str(pay))
        frame = chains(None, reading, seeds=1, grid={"env_kwargs.pay": ["pay.txt", "other.txt"]})
    assert (last_returns(frame), len(work[study])) == ([5, 10], 3)


@pytest.mark.parametrize("source", [from_computed_path, from_outside])
def test_a_target_policy_that_changes_gives_new_runs(source, set_pay):
    evaluate = functools.partial(chains, float, algo=TDPrediction, target_policy=lambda _: int(source()) % 2)
    assert set(evaluate().reward) == {5}
    set_pay(2)
    assert set(evaluate().reward) == {0}


def test_a_reference_from_a_file_that_changes_gives_new_errors(set_pay):
    def errors():
        reference = ReferenceValues(np.array([0]), np.array([from_file()]))
        return set(chains(float, algo=TDPrediction, learning_rate=0, reference=reference).value_error)

    assert errors() == {1}
    set_pay(2)
    assert errors() == {2}


def test_an_env_that_never_repeats_resumes_until_it_changes(set_pay, work):
    class Restless(Chain):
        def step(self, action):
            return np.random.default_rng().integers(6), *super().step(action)[1:]

    first = chains(from_outside, Restless)
    with pytest.warns(UserWarning, match="3 kept run.* do not repeat"):
        pd.testing.assert_frame_equal(chains(from_outside, Restless), first)
    assert len(work[study]) == 3
    set_pay(2)
    assert set(chains(from_outside, Restless).reward) == {10}


def test_a_log_that_an_env_writes_is_no_input(work):
    def logged(_):
        with open("env.log", "a") as log:
            return log.write("\n")

    chains(logged), chains(logged)
    assert len(work[study]) == 3


def test_a_damaged_run_is_made_again():
    first = chains(from_file)
    for size, path in zip((0, 200, -9), Path("runs").iterdir(), strict=True):
        path.write_bytes(path.read_bytes()[:size])
    pd.testing.assert_frame_equal(chains(from_file), first)


def test_resuming_replays_a_small_share(work):
    for _ in range(2):
        chains(float, total_timesteps=50_000, seeds=2)
        run_many(Sarsa, "TilePolicy", "MountainCar-v0", 50_000, seeds=20, out="runs", n_jobs=1)
    assert (len(work[study]), work[kept]) == (22, [5000, 2000, 2000])


def lakes(**kwargs):
    settings = {"seeds": 3, "grid": {"learning_rate": [0.1, 0.5]}, "n_jobs": 1}
    return run_many("sarsa", "LinearPolicy", "FrozenLake-v1", 400, **settings, **kwargs)


def test_runs_in_format_1_are_served_and_left_unchanged(work):
    shutil.copytree(FORMAT_1, "runs")
    for _ in range(2):
        pd.testing.assert_frame_equal(lakes(out="runs"), pd.read_csv(FORMAT_1 / "frame.csv"))
    assert work[study] == [] and work[kept].count(400) == 2
    assert all(path.read_bytes() == Path("runs", path.name).read_bytes() for path in FORMAT_1.iterdir())
    assert sorted(len(np.load(path)) for path in Path("runs").glob("v2-*")) == sorted(
        len(np.load(path)) for path in FORMAT_1.glob("*.npy")
    )


@pytest.fixture
def keep_in_format_1(monkeypatch):
    """Names hold bytecode, so a user's env cannot be in a saved folder."""

    def keep(old_study):
        setups, run = [], study.run
        with monkeypatch.context() as patch:
            patch.setattr(study, "run", lambda *job: setups.append(job[0]) or run(*job))
            old_study()
        for path in list(Path("runs").iterdir()):
            np.save(f"runs/v1-{digest(['0.1.0', setups[0]])[:32]}-{path.stem.split('-')[-1]}", np.load(path).round(6))
            path.unlink()

    return keep


@pytest.mark.parametrize(("pay", "only_seed"), [(from_outside, None), (from_computed_path, 2)])
def test_stale_runs_in_format_1_are_not_served(pay, only_seed, keep_in_format_1, set_pay):
    late = functools.partial(chains, pay, env_kwargs={"since": 195, "only_seed": only_seed})
    keep_in_format_1(late)
    set_pay(2)
    assert last_returns(late())[-1] == 10


@pytest.mark.parametrize(("pay", "n_made_again"), [(1 / 3, 0), (1e-8, 3)])
def test_format_1s_rounded_returns_are_served_only_where_they_are_large(pay, n_made_again, keep_in_format_1, work):
    keep_in_format_1(lambda: chains(lambda _: pay))
    for _ in range(2):
        assert chains(lambda _: pay).reward.tolist() == pytest.approx([5 * pay] * 120, rel=1e-6, abs=0)
    assert len(work[study]) == 3 + n_made_again
