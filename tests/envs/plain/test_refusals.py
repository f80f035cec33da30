"""What cannot be compiled is refused with its line, and what fails in Python fails compiled."""

import runpy

import gymnasium as gym
import numpy as np
import pytest

from sb3_fa import Sarsa, make_compiled_vec_env

SOURCE = """import math, random
import gymnasium as gym, numpy as np, pandas as pd
class Task(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1e9, 1e9, (1,)), gym.spaces.Discrete(2)
    def __init__(self):
        self.frame, self.series, self.n_steps, self.big = pd.DataFrame({{"p": [1.0, 2.0]}}), np.ones(3000), 0, 1
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, "f"), {{}}
    def step(self, action):
        x = 0.0
        {}
        self.n_steps += 1
        return np.array([x], np.float32), 1.0, False, self.n_steps % 50 == 0, {{}}
"""


@pytest.fixture
def task_with(tmp_path):
    def write(line):
        (path := tmp_path / "task.py").write_text(SOURCE.format(line))
        return runpy.run_path(str(path))["Task"]

    return write


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x = self.frame.p.iloc[action]", "_iLocIndexer"),
        ("print(action)", "`print`"),
        ("x = len(open(__file__).name)", "open"),
        ("x = np.random.rand()", "self.np_random"),
        ("x = random.random()", "self.np_random"),
        ("x = self.action_space.sample()", "self.np_random"),
        ("try: x = self.series[self.n_steps]\n        except IndexError: pass", "with `if`"),
        ("Task.count = action", "attribute of `self`"),
        ("x = np.einsum('i->', self.series)", "Numba finds"),
    ],
)
def test_a_refusal_names_the_file_the_line_and_a_remedy(task_with, line, cause):
    with pytest.raises(ValueError, match=rf"task\.py, line 12: .*{cause}.*make_vec_env"):
        make_compiled_vec_env(task_with(line))


def test_a_difference_is_refused(task_with):
    with pytest.raises(ValueError, match="differs from Python"):
        make_compiled_vec_env(task_with("x = list({action + 7, 1})[0]"))


@pytest.mark.parametrize(
    ("change", "line", "cause"),
    [
        (lambda env: vars(env).update(count=lambda: env.n_steps), "x = self.count()", "a method"),
        (
            lambda env: vars(env).update(grid=(grid := [[0], [0]]), row=grid[0]),
            "if self.n_steps > 2000: self.row[0] += self.grid[0][0]",
            "share a list",
        ),
        (lambda env: None, "if self.n_steps > 2000: self.won_at = 1", "`self.won_at` is not there"),
        (
            lambda env: vars(env).update(held=None),
            "x = isinstance(self.held, tuple); self.held = (1, 2) if self.n_steps > 2000 else None",
            "is None",
        ),
    ],
)
def test_what_a_trial_would_miss_is_refused(task_with, change, line, cause):
    def new():
        change(env := task_with(line)())
        return env

    with pytest.raises(ValueError, match=cause):
        make_compiled_vec_env(new)


def test_an_unknown_wrapper_is_refused():
    with pytest.raises(ValueError, match="wrapper ClipReward"):
        make_compiled_vec_env(lambda: gym.wrappers.ClipReward(gym.make("FrozenLake-v1"), 0, 0.5))


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("x = self.series[self.n_steps]", IndexError),
        ("x = math.sqrt(2999 - self.n_steps) + 1 / (3001 - self.n_steps)", ValueError),
        ("x = 1 / (3000 - self.n_steps)", ZeroDivisionError),
        ("assert self.n_steps < 3000", AssertionError),
        ("self.big *= 2**40 if self.n_steps >= 2999 else 1", OverflowError),
    ],
)
def test_a_fault_at_step_3000_is_an_error(task_with, line, error):
    model = Sarsa("TilePolicy", make_compiled_vec_env(task_with(line))).learn(3000)
    with pytest.raises(error):
        model.learn(10)
    assert np.isfinite(model.policy.weights).all()
