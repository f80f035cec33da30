"""Digests are the same in each process, and differ where the settings do."""

import collections
import dataclasses
import importlib
import random
import subprocess
import sys
import types

import numpy as np
import pandas as pd
import pytest

from sb3_fa import TDPrediction, run_many
from sb3_fa.studies.identity import digest
from tests.helpers import Noise

SCRIPT = """
import dataclasses, enum, functools, logging, sys, threading
from typing import NamedTuple
import gymnasium as gym, numba, numpy as np
import sb3_fa
from sb3_fa.envs import CompiledEnv, jit_helper, jit_methods, uniform
from sb3_fa.studies import study

class Pay(NamedTuple):
    step: float = 1.0

@dataclasses.dataclass
class Shape:
    length: int = 5
    notes: list = dataclasses.field(default_factory=list)

@dataclasses.dataclass(frozen=True, slots=True)
class Slim:
    width: int = 1

class Way(enum.Enum):
    ON = 1

LOG, LOCK, MARK, UNSEEDED = logging.getLogger("chain"), threading.Lock(), object(), np.random.default_rng()
double = numba.njit(lambda x: 2 * x)

class Chain(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(6), gym.spaces.Discrete(2)
    position: int

    def __init__(self, pay):
        self.pay, self.shape = pay, Shape()

    @functools.cached_property
    def rest(self):
        return Slim(), Way.ON, LOG, LOCK, MARK, UNSEEDED, double

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return 0, {}

    def step(self, action):
        self.position += 1
        return self.position, self.pay.step * self.np_random.random(), self.position == self.shape.length, False, {}

@jit_helper
def twice(x):
    return 2 * x

@jit_methods
class Steps(NamedTuple):
    length: int

    def reset(self, state, rng):
        state[0] = 0

    def step(self, state, action, rng):
        state[0] += 1
        return twice(1.0), state[0] == self.length

    def observe(self, state, observation):
        observation[0] = state[0]

def compiled():
    return CompiledEnv(Steps(5), 1, gym.spaces.Discrete(6), gym.spaces.Discrete(2))

def chains(out):
    grid = {"env_kwargs.pay": [Pay(1), Pay(2)]}
    return sb3_fa.run_many("sarsa", "LinearPolicy", Chain, 50, seeds=2, grid=grid, n_jobs=1, out=out)
"""
IN_WORKERS = """
chains(sys.argv[1]).to_csv(sys.argv[1] + "/frame.csv", index=False)
gym.register("Steps-v0", compiled)
print(*sb3_fa.run_many("dqn", "MlpPolicy", "Steps-v0", 10, seeds=1, n_jobs=2, buffer_size=10).reward[:2])
"""


def test_a_scripts_classes_resume_in_a_second_process_and_compile_in_a_worker(tmp_path, monkeypatch):
    """One test for both, since each process takes seconds."""
    first = subprocess.run([sys.executable, "-c", SCRIPT + IN_WORKERS, tmp_path], capture_output=True, text=True)
    assert first.stdout.split() == ["10.0", "10.0"], first.stderr
    monkeypatch.setitem(sys.modules, "__main__", types.ModuleType("__main__"))
    exec(SCRIPT, second := vars(sys.modules["__main__"]))
    monkeypatch.setattr(second["study"], "run", None)
    pd.testing.assert_frame_equal(second["chains"](tmp_path), pd.read_csv(tmp_path / "frame.csv"))


def test_grid_seeds_are_those_of_the_first_release():
    points = [{"learning_rate": 0.1}, {"policy_kwargs.n_tiles": [4, 8], "env": "CartPole-v1"}, {"algo": TDPrediction}]
    assert [digest(point)[:12] for point in points] == ["e046ac8b9928", "7392a8032ca8", "94459b510f10"]


@dataclasses.dataclass(slots=True)
class Table:
    rows: np.ndarray


@pytest.mark.parametrize(
    "make",
    [
        lambda x: {"t_start": x},
        lambda x: type("Job", (), {"t_start": x}),
        lambda x: Table(np.r_[np.zeros(2000), x, np.zeros(2000)]),
        lambda x: pd.DataFrame({"price": np.r_[np.zeros(2000), x, np.zeros(2000)], "name": "a"}),
        lambda x: collections.deque([np.r_[np.zeros(2000), x, np.zeros(2000)]]),
    ],
)
def test_a_digest_sees_every_value(make):
    assert digest(make(1)) == digest(make(1)) != digest(make(2))


def test_a_digest_ends_on_objects_with_countless_paths_between_them():
    def roads(last):
        nodes = [Table(last)]
        for _ in range(40):
            nodes.append(Table([nodes[-1], nodes[-1]]))
        return nodes[-1]

    assert digest(roads(1)) == digest(roads(1)) != digest(roads(2))


@pytest.fixture
def module_of(tmp_path, monkeypatch):
    def module_of(name, text):
        (tmp_path / f"{name}.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, name, raising=False)
        return importlib.import_module(name)

    return module_of


def test_a_digest_follows_a_setting_in_another_module(module_of):
    settings = module_of("my_settings", "PAY = 1")
    pay = module_of("my_task", "import my_settings\ndef pay():\n    return my_settings.PAY").pay
    before, settings.PAY = digest(pay), 2
    assert digest(pay) != before


@pytest.mark.parametrize("generator", ["np.random.default_rng(0)", "np.random.RandomState(0)", "random.Random(0)"])
@pytest.mark.parametrize("is_imported", [True, False])
def test_each_run_has_its_own_stream_from_any_generator_of_a_policy(generator, is_imported, module_of):
    class Echo(Noise):
        def step(self, action):
            return self.observation_space.sample(), float(action), True, False, {}

    text = f"import random, numpy as np\nrng = {generator}\ndef policy(_):\n    return int(rng.random() < 0.5)"
    module, state = module_of("my_policy", text), random.getstate()
    policy = module.policy if is_imported else lambda _, rng=module.rng: int(rng.random() < 0.5)

    def actions(seeds):
        frame = run_many(TDPrediction, "LinearPolicy", Echo, 30, seeds=seeds, n_jobs=1, target_policy=policy)
        return [run.reward.tolist() for _, run in frame.groupby("seed")]

    first, second = actions([0, 1])
    assert first != second == actions([1])[0]
    assert module.rng.random() == eval(generator).random() and random.getstate() == state
