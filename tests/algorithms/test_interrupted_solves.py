"""Least squares, when Ctrl-C or an error stops it half-way."""

import signal

import numpy as np
import pytest
from gymnasium import spaces

from sb3_fa import LSPI, LSTD, LSTDQ, DivergenceError, collect
from sb3_fa.training import least_squares
from tests.every_algorithm.models import LEAST_SQUARES, each
from tests.helpers import Script


def chain(length=5, ends=True):
    return Script(spaces.Discrete(6), 0, [(i, 1.0, ends and i == length, False) for i in range(1, length + 1)])


@pytest.fixture
def press_ctrl_c(monkeypatch):
    """Presses it at the start of a function's nth call."""

    def press(owner, name, nth=1):
        function, calls = getattr(owner, name), []

        def pressing(*args, **kwargs):
            calls.append(name)
            if len(calls) == nth:
                signal.raise_signal(signal.SIGINT)
            return function(*args, **kwargs)

        monkeypatch.setattr(owner, name, pressing)

    return press


@each(LEAST_SQUARES)
@pytest.mark.parametrize("way", ["learn", "fit"])
def test_the_next_query_finishes_a_solve_that_ctrl_c_stopped(algorithm, way, press_ctrl_c):
    model, data = algorithm("LinearPolicy", chain(), gamma=1, ridge=0), collect(None, chain(), 10)
    press_ctrl_c(least_squares, "solve")
    with pytest.raises(KeyboardInterrupt):
        model.learn(10) if way == "learn" else model.fit(data)
    assert model.value(np.arange(5)) == pytest.approx([5, 4, 3, 2, 1])


def test_a_query_that_is_stopped_too_leaves_the_solve_to_the_save(press_ctrl_c, tmp_path):
    model = LSTD("LinearPolicy", chain(), gamma=1)
    for stopped in (lambda: model.learn(10), lambda: model.value(0)):
        press_ctrl_c(least_squares, "solve")
        with pytest.raises(KeyboardInterrupt):
            stopped()
    model.save(tmp_path / "model")
    assert LSTD.load(tmp_path / "model").value(0) == pytest.approx(5)


class Choice(Script):
    def step(self, action):
        return 0, float(action), True, False, {}


def test_lspi_finishes_its_solve_before_it_serves_as_a_target(press_ctrl_c):
    env = Choice(spaces.Discrete(1), 0, [], n_actions=2)
    model = LSPI("LinearPolicy", env, seed=0)
    press_ctrl_c(least_squares, "solve")
    with pytest.raises(KeyboardInterrupt):
        model.learn(20)
    assert collect(model, env, 3).actions.tolist() == [1, 1, 1]


@each([LSTD, LSTDQ])
def test_ctrl_c_in_a_fit_leaves_the_old_experience_or_the_new(algorithm, press_ctrl_c):
    model, data = algorithm("LinearPolicy", chain(), gamma=1).learn(10), collect(None, chain(2), 2)
    for step, value in [("ready_stretches", 5), ("solve", 2)]:
        press_ctrl_c(least_squares, step)
        with pytest.raises(KeyboardInterrupt):
            model.fit(data, reset=True)
        assert model.value(0) == pytest.approx(value)


@each(LEAST_SQUARES)
def test_data_that_no_values_fit_fail_every_query_until_more_come(algorithm, tmp_path):
    ring = Script(spaces.Discrete(6), 0, [(0, 1.0, False, True)])
    model = algorithm("LinearPolicy", ring, gamma=1, ridge=0)
    with pytest.raises(DivergenceError):
        model.learn(4)
    model.save(tmp_path / "model")
    for same in (model, algorithm.load(tmp_path / "model")):
        with pytest.raises(DivergenceError):
            same.value(0)
        assert same.fit(collect(None, chain(1), 1)).value(0) == pytest.approx(5)


def test_steps_that_could_not_be_summed_are_saved_and_count_later(monkeypatch, tmp_path):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr("sb3_fa.data.steps._MOST_ROWS_PER_BLOCK", 5)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(LSTD, "_absorb", lambda _, streams: fail() if streams else [])
        model = LSTD("LinearPolicy", chain(), gamma=1)
        model.learn(10)
    model.save(tmp_path / "model")
    assert LSTD.load(tmp_path / "model", chain()).learn(5).equations().n_steps == 10
