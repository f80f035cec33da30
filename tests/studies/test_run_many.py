import os
import signal
import subprocess
import sys
import threading
import time

import gymnasium as gym
import joblib
import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.monitor import Monitor

from sb3_fa import DQN, LSTD, Sarsa, TDPrediction, make_compiled_vec_env, run_many
from sb3_fa.analysis import true_values, value_error
from sb3_fa.studies import study
from sb3_fa.studies.identity import digest
from sb3_fa.zoo.cli import main
from tests.helpers import GREEDY, EveryStep, Noise

CAR, POLE, WALK = "MountainCar-v0", "CartPole-v1", "sb3_fa/RandomWalk-v0"
RATES = {"learning_rate": [0.1, 0.5]}


def poles(**kwargs):
    return run_many(Sarsa, "TilePolicy", POLE, **{"total_timesteps": 3000, "seeds": 3, "grid": RATES, **kwargs})


@pytest.mark.parametrize("algorithm", [Sarsa, DQN, A2C])
def test_a_run_is_what_the_model_does_by_itself(algorithm):
    policy, env = "TilePolicy" if algorithm is Sarsa else "MlpPolicy", Monitor(gym.make(POLE))
    frame = run_many(algorithm, policy, POLE, 1200, seeds=[7], n_jobs=1)
    algorithm(policy, env, seed=7).learn(1200)
    assert list(frame.columns) == ["seed", "episode", "timestep", "reward", "length", "diverged"]
    assert frame.reward.tolist() == env.get_episode_rewards()
    assert frame.timestep.tolist() == np.cumsum(env.get_episode_lengths()).tolist()
    assert frame.episode.tolist() == list(range(1, len(frame) + 1))


@pytest.mark.parametrize("env", [POLE, lambda: gym.make(POLE)])
def test_with_n_episodes_the_schedules_advance_by_episodes(env):
    asked = []

    def schedule(left):
        asked.append(left)
        return 0.1

    frame = run_many(Sarsa, "LinearPolicy", env, n_episodes=8, seeds=1, n_jobs=1, learning_rate=schedule)
    assert frame.episode.tolist() == list(range(1, 9))
    assert sorted(set(asked)) == [k / 8 for k in range(1, 9)]


def test_epsilon_and_dqns_schedules_advance_by_episodes_too():
    seen = {Sarsa: set(), DQN: set()}
    for algorithm, rates in seen.items():

        class Watched(algorithm):
            def learn(self, n, callback=None, rates=rates):
                watcher = EveryStep(lambda _: rates.add(round(self.exploration_rate, 9)))
                return super().learn(n, [callback, watcher] if callback else None)

        schedule = {"exploration_fraction": 0.5, "exploration_final_eps": 0.2}
        run_many(Watched, "LinearPolicy", Noise, n_episodes=8, seeds=1, n_jobs=1, **schedule)
    assert seen[Sarsa] == seen[DQN] - {0} | {1} == {1, 0.8, 0.6, 0.4, 0.2}


def test_the_value_error_is_measured_as_each_episode_ends():
    groups = {"gamma": 1, "policy_kwargs": {"n_tilings": 1, "n_tiles": 10}}
    for algorithm in (TDPrediction, LSTD):
        frame = run_many(algorithm, "TilePolicy", WALK, n_episodes=20, seeds=1, eval_every=5, n_jobs=1, **groups)
        assert frame.dropna().episode.tolist() == [5, 10, 15, 20]
        alone = algorithm("TilePolicy", WALK, seed=0, **groups).learn(frame.timestep[9])
        assert frame.value_error[9] == pytest.approx(value_error(alone, true_values(WALK, gamma=1)))


def test_no_two_runs_share_a_stream_and_a_wider_grid_keeps_the_old_runs():
    frame = poles(grid={"stats_window_size": [1, 2, 3]})
    assert len({tuple(run.length[:10]) for _, run in frame.groupby(["stats_window_size", "seed"])}) == 9
    kept = frame.query("stats_window_size == 2 and seed == 1").reset_index(drop=True)
    pd.testing.assert_frame_equal(poles(grid={"stats_window_size": [2]}, seeds=[1]), kept)


def test_the_result_does_not_depend_on_the_workers():
    gym.register("OnlyHere-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=15)
    mixed = {"grid": {"algo": [Sarsa, DQN], "policy": ["MlpPolicy"]}, "seeds": 2}
    for run in (poles, lambda **kwargs: run_many(None, None, "OnlyHere-v0", 200, **mixed, **kwargs)):
        pd.testing.assert_frame_equal(run(n_jobs=2), run(n_jobs=1))


def test_a_grid_reaches_into_dicts_and_labels_what_is_not_a_number():
    grid = {"env_kwargs.max_episode_steps": [5, 9], "learning_rate": [lambda left: 0.1, lambda left: 0.2]}
    frame = run_many("sarsa", "TilePolicy", CAR, n_episodes=1, seeds=1, grid=grid, policy_kwargs={"n_tiles": 2})
    assert frame.length.tolist() == frame["env_kwargs.max_episode_steps"].tolist() == [5, 5, 9, 9]
    assert frame.learning_rate.tolist() == ["<lambda> #1", "<lambda> #2"] * 2


def test_a_diverged_run_is_reported_and_the_rest_go_on():
    env = make_compiled_vec_env(CAR, max_episode_steps=20)
    frame = run_many(Sarsa, "TilePolicy", env, 2000, seeds=2, grid={"learning_rate": [5, 0.1]}, **GREEDY)
    lasts = frame.groupby(["learning_rate", "seed"], sort=False).tail(1)
    assert lasts.diverged.tolist() == lasts.reward.isna().tolist() == (lasts.timestep < 2000).tolist() == [1, 1, 0, 0]


def test_a_changed_study_takes_nothing_from_an_old_one(tmp_path, monkeypatch):
    calls, run = [], study.run
    monkeypatch.setattr(study, "run", lambda *job: calls.append(1) or run(*job))

    def n_runs(**kwargs):
        calls.clear()
        frame = poles(out=tmp_path, n_jobs=1, **kwargs)
        n = len(calls)
        pd.testing.assert_frame_equal(frame, poles(**kwargs))
        return n

    assert [n_runs(), n_runs(), n_runs(seeds=4), n_runs(gamma=0.5), n_runs(total_timesteps=2000)] == [6, 0, 2, 6, 6]


def test_a_digest_follows_code_captured_values_and_weights():
    def scaled(factor):
        return lambda left: factor * left

    agent = Sarsa("TilePolicy", CAR, seed=0)
    things = [
        scaled(1),
        scaled(2),
        lambda left: left,
        lambda left: left + 1,
        Noise,
        Noise(),
        Noise(p_truncate=0),
        agent,
    ]
    digests = [*map(digest, things), digest(agent.learn(10))]
    assert len(set(digests)) == len(digests)
    assert [digest(scaled(1)), digest(Noise())] == [digests[0], digests[5]]


KILLED = """
import sys, sb3_fa
frame = sb3_fa.run_many(
    "sarsa", "TilePolicy", "MountainCar-v0", 400_000, seeds=30, out=sys.argv[1], learning_rate=lambda left: 0.3 * left
)
"""


def test_a_killed_study_goes_on_to_the_same_frame(tmp_path, monkeypatch):
    process = subprocess.Popen([sys.executable, "-c", KILLED, tmp_path])
    while len(list(tmp_path.glob("*.npy"))) < 3 and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert 3 <= len(list(tmp_path.glob("*.npy"))) < 30
    frames = []
    for out in (tmp_path, None):
        monkeypatch.setattr(sys, "argv", ["", out])
        exec(KILLED, names := {"__name__": "__main__"})
        frames.append(names["frame"])
    assert len(list(tmp_path.glob("*.npy"))) == 30
    pd.testing.assert_frame_equal(*frames)


@pytest.mark.exhaustive
def test_a_dask_cluster_that_loses_a_worker_gives_the_same_frame(tmp_path):
    from distributed import Client, LocalCluster

    settings = {"total_timesteps": 300_000, "seeds": 20}
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path / "dask"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        workers, n_done = client.run(os.getpid), []

        def kill_half_way():
            while (n := len(list(tmp_path.glob("*.npy")))) < 20:
                time.sleep(0.005)
            os.kill(next(iter(workers.values())), signal.SIGKILL)
            n_done.append(n)

        threading.Thread(target=kill_half_way, daemon=True).start()
        with joblib.parallel_config(backend="dask"):
            frame = poles(out=tmp_path, **settings)
        assert any(client.run(lambda: "sb3_fa" in sys.modules).values())
    assert n_done[0] < 40
    pd.testing.assert_frame_equal(frame, poles(**settings))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"total_timesteps": None}, "`total_timesteps` or `n_episodes`"),
        ({"seeds": [1, 1]}, "different seeds"),
        ({"seed": 1}, "`seeds`"),
        ({"grid": {"gama": [0.5]}}, "Did you mean `gamma`"),
        ({"grid": {"gamma": [0.5, 2]}}, "`gamma`"),
        ({"grid": {"gamma": 0.5}}, "list of one or more"),
        ({"grid": {"gamma": [1, 1.0]}}, "twice"),
        ({"grid": {"env": ["sb3_fa/AccessControl-v0"]}, "total_timesteps": None, "n_episodes": 1}, "never ends"),
    ],
)
def test_a_bad_study_is_refused_before_any_run(changes, message, monkeypatch):
    monkeypatch.setattr(study, "run", None)
    with pytest.raises(ValueError, match=message):
        poles(**changes)


SWEEP = """algo: sarsa
policy: TilePolicy
env: CartPole-v1
total_timesteps: 3e3
seeds: 3
grid:
  learning_rate: [1e-1, 0.5]
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_sweep_command_gives_the_same_frame(encoding, tmp_path):
    (tmp_path / "study.yml").write_text(SWEEP, encoding)
    main(["sweep", str(tmp_path / "study.yml")])
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "study/episodes.csv"), poles())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SWEEP + "seeds: 4", "`seeds` twice"),
        ("algo: [", "not valid YAML"),
        (SWEEP[12:], "needs `algo`"),
        ("", "lines such"),
    ],
)
def test_a_bad_sweep_file_names_its_fault(text, message, tmp_path, capsys):
    (tmp_path / "study.yml").write_text(text)
    with pytest.raises(SystemExit):
        main(["sweep", str(tmp_path / "study.yml")])
    assert message in capsys.readouterr().err


def test_a_digest_follows_the_code_of_a_registered_env(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    spec, digests = gym.envs.registration.EnvSpec("Mine-v0", "my_env:Mine"), []
    for reward in (1, -50):
        (tmp_path / "my_env.py").write_text(f"class Mine:\n    def step(self):\n        return {reward}\n")
        monkeypatch.delitem(sys.modules, "my_env", raising=False)
        digests.append((digest(spec), digest(sys.modules["my_env"])))
    assert set(digests[0]).isdisjoint(digests[1])


@pytest.mark.parametrize("rng", [np.random.default_rng(0), np.random])
def test_a_users_random_policy_has_its_own_stream_in_each_run(rng):
    def lengths(seeds):
        frame = run_many(
            TDPrediction, "TilePolicy", POLE, 300, seeds=seeds, n_jobs=1, target_policy=lambda _: rng.choice(2)
        )
        return frame.query("seed == 1").length.tolist()

    assert lengths([0, 1]) == lengths([1])


def test_a_stock_algorithms_nan_counts_as_divergence():
    frame = run_many("a2c", "MlpPolicy", "Pendulum-v1", 400, seeds=1, n_jobs=1, grid={"learning_rate": [100, 1e-3]})
    assert frame.groupby("learning_rate").diverged.all().tolist() == [False, True]
