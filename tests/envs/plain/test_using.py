"""Compiled plain envs with models, studies and the Zoo."""

import collections
import copy
import linecache
import subprocess
import sys
import types
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results

from benchmarks.matching import both, greatest_difference
from sb3_fa import DQN, Sarsa, make_compiled_vec_env, run_many
from sb3_fa.envs.plain.vec_env import PlainVecEnv
from tests.helpers import weights_of

LEAK = 0.5


class Tank(gym.Env):
    observation_space, action_space = spaces.Box(0, 100, (1,)), spaces.MultiDiscrete([3, 2])

    def __init__(self, inflow=4.0):
        self.inflow = inflow

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.hour = (options or {}).get("level", 50.0), 0
        return np.float32([self.level]), {}

    def action_masks(self):
        return [True, self.level > 20, self.level > 40, True, self.hour % 2 == 0]

    def step(self, action):
        assert self.action_masks()[action[0]] and self.action_masks()[3 + action[1]]
        self.level += self.inflow * self.np_random.random() * (1 + action[1]) - 6 * action[0] - LEAK
        self.hour += 1
        return np.float32([self.level]), -abs(self.level - 30), self.level > 80, self.hour == 24, {}


class Open(Tank):
    def action_masks(self):
        return [True] * 5


@pytest.mark.parametrize(
    "new_model",
    [
        lambda env: Sarsa("TilePolicy", env, n_steps=3, seed=0),
        lambda env: DQN("MlpPolicy", env, learning_starts=1400, seed=0),
    ],
)
def test_a_model_learns_what_it_does_in_python_and_keeps_to_the_masks(new_model):
    ours, theirs = (new_model(make(Tank, 2)).learn(1500) for make in (make_compiled_vec_env, make_vec_env))
    assert np.ptp(weights_of(ours)) > 0
    np.testing.assert_array_equal(weights_of(ours), weights_of(theirs))
    assert [info["l"] for info in ours.ep_info_buffer] == [info["l"] for info in theirs.ep_info_buffer]


def test_a_saved_model_and_a_pickled_env_go_on_exactly(tmp_path):
    model = Sarsa("TilePolicy", make_compiled_vec_env(Tank), seed=0).learn(1010)
    model.save(tmp_path / "model")
    twin = Sarsa.load(tmp_path / "model", cloudpickle.loads(cloudpickle.dumps(model.env)), force_reset=False)
    for each in (model, twin):
        each.learn(500, reset_num_timesteps=False)
    np.testing.assert_array_equal(weights_of(model), weights_of(twin))


def test_attributes_options_and_globals_take_effect(monkeypatch):
    envs = ours, theirs = both(Open, n_envs=2)
    ours.set_attr("inflow", 9.0, indices=1)
    theirs.envs[1].unwrapped.inflow = 9.0
    assert greatest_difference(ours, theirs, 30) == 0
    assert ours.get_attr("level") == theirs.get_attr("level")
    monkeypatch.setitem(globals(), "LEAK", 2.0)
    for env in envs:
        env.set_options({"level": 10.0})
        assert env.reset().tolist() == [[10], [10]]
    assert greatest_difference(copy.deepcopy(ours), theirs, 30) == 0


def times(factor):
    return lambda x: factor * x


class Lessons(gym.Env):
    observation_space, action_space = spaces.Box(0, np.inf, (5,)), spaces.Discrete(1)

    def __init__(self):
        self.shaping, self.walls = times(1.0), [1]
        self.base = self.settings = types.SimpleNamespace(size=1.0)

    def reset(self, *, seed=None, options=None):
        self.recent = collections.deque([1, 1], maxlen=2)
        return np.zeros(5, "f"), {}

    def step(self, action):
        self.recent.append(1)
        seen = self.shaping(1.0), getattr(self, "level", 1), self.base.size + self.settings.size, len(self.walls)
        return np.array([*seen, len(self.recent)], "f"), 0.0, False, False, {}

    def harden(self):
        self.shaping, self.level, self.settings = times(2.0), 3, types.SimpleNamespace(size=10.0)


def test_a_curriculums_changes_take_effect():
    env = make_compiled_vec_env(Lessons)
    env.reset()
    assert env.step(np.zeros(1))[0].tolist() == [[1, 1, 2, 1, 2]]
    env.get_attr("walls")[0].append(7)
    assert env.step(np.zeros(1))[0].tolist() == [[1, 1, 2, 2, 2]]
    env.env_method("harden")
    assert env.step(np.zeros(1))[0].tolist() == [[2, 3, 11, 2, 2]]
    env.set_attr("recent", collections.deque([1, 1], maxlen=5))
    with pytest.raises(ValueError, match=r"self\.recent"):
        env.step(np.zeros(1))


def test_arguments_a_step_limit_and_a_monitor_file(tmp_path):
    env = make_compiled_vec_env(Tank, max_episode_steps=5, monitor_dir=tmp_path, env_kwargs={"inflow": 0.0})
    Sarsa("TilePolicy", env, seed=0).learn(50)
    assert load_results(tmp_path)["l"].tolist() == [5] * 10
    assert env.get_attr("inflow") == [0.0]


def test_an_id_is_compiled_and_an_object_is_not():
    assert type(Sarsa("LinearPolicy", "FrozenLake-v1").env) is PlainVecEnv
    env = Tank()
    Sarsa("TilePolicy", env).learn(7)
    assert env.hour == 7


def test_a_notebooks_class_reaches_the_workers():
    text, name = Path(__file__).read_text(), "<cell 3>"
    imports = "import gymnasium as gym, numpy as np\nfrom gymnasium import spaces\n"
    text = imports + text[text.index("LEAK =") : text.index("class Open")]
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), scope := {"__name__": "__main__"})
    ours, theirs = (
        run_many(Sarsa, "TilePolicy", env, n_episodes=60, seeds=2, n_jobs=n_jobs, **options)
        for env, n_jobs, options in ((scope["Tank"], 2, {"compile_env": True}), (Tank, 1, {}))
    )
    pd.testing.assert_frame_equal(ours, theirs)


def test_another_process_compiles_nothing():
    Sarsa("TilePolicy", make_compiled_vec_env(Tank)).learn(10)
    code = """
from numba.core import event
from sb3_fa import make_compiled_vec_env
from tests.envs.plain.test_using import Tank
with event.install_recorder("numba:compile") as compiled:
    make_compiled_vec_env(Tank)
assert not compiled.buffer, compiled.buffer
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[3])
