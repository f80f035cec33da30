"""No run outlives its study."""

import signal
import threading

import joblib
import pytest

from sb3_fa import Sarsa, run_many
from sb3_fa.studies import study
from tests.helpers import Noise


@pytest.mark.parametrize("env", ["MountainCar-v0", Noise])
@pytest.mark.parametrize("ending", [KeyboardInterrupt, ZeroDivisionError])
def test_the_threads_stop_with_the_study(env, ending, monkeypatch):
    """The runs are endless, so each thread can end only by being told to."""
    threads, has_started, run = [], threading.Event(), study.run

    def watched(setup, seed, *rest):
        threads.append(threading.current_thread())
        if seed != 1:
            return run(setup, seed, *rest)
        has_started.wait()
        if ending is KeyboardInterrupt:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return run(setup, seed, *rest)
        raise ending

    def schedule(left):
        if threading.current_thread() in threads:
            has_started.set()
        return 0.1

    monkeypatch.setattr(study, "run", watched)
    with joblib.parallel_config(backend="threading"), pytest.raises(ending):
        run_many(Sarsa, "TilePolicy", env, 2**50, seeds=2, n_jobs=2, learning_rate=schedule)
    for thread in threads:
        thread.join(30)
    assert [thread.is_alive() for thread in threads] == [False, False]


def test_a_failure_to_keep_a_run_stops_the_rest(tmp_path, monkeypatch):
    threads, run = [], study.run

    def short_then_endless(setup, seed, *rest):
        threads.append(threading.current_thread())
        return run(setup._replace(total_timesteps=2**50) if seed else setup, seed, *rest)

    monkeypatch.setattr(study, "run", short_then_endless)
    monkeypatch.setattr(study.Folder, "keep", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_many(Sarsa, "TilePolicy", "MountainCar-v0", 10, seeds=50, n_jobs=2, out=tmp_path)
    for thread in threads:
        thread.join(30)
    assert len(threads) < 10 and not any(thread.is_alive() for thread in threads)
