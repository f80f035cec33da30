"""Compiled code does what Python would, after a change to anything that it reads."""

import subprocess
import sys
import types
from typing import NamedTuple

import gymnasium as gym
import numba
import numpy as np
import pytest
from gymnasium import spaces

from sb3_fa import Sarsa, make_compiled_vec_env
from sb3_fa.envs import CompiledEnv, CompiledVecEnv, jit_helper, jit_methods
from sb3_fa.jit import _dispatchers
from sb3_fa.policies.bases import BasisPolicy
from tests.helpers import Noise

PAY = HELPERS_PAY = JITTED_PAY = 1.0
SMALL, LARGE = np.ones(3), np.ones(200_000)
settings = types.ModuleType("settings")
settings.pay = 1.0
THIS = sys.modules[__name__]


def paying(pay):
    """An env of one step, which pays what that function returns."""

    @jit_methods
    class Bandit(NamedTuple):
        index: int

        def reset(self, state, rng):
            state[0] = 0

        def step(self, state, action, rng):
            return pay(self), True

        def observe(self, state, observation):
            observation[0] = state[0]

    return CompiledVecEnv(CompiledEnv(Bandit(0), 1, spaces.Discrete(1), spaces.Discrete(1)))


def reward_of(env):
    env.reset()
    return env.step([0])[1][0]


@jit_methods
class PaysGlobal(NamedTuple):
    size: int

    def reset(self, state, rng):
        state[0] = 0

    def step(self, state, action, rng):
        return PAY, True

    def observe(self, state, observation):
        observation[0] = state[0]


def test_a_global_that_changes_between_two_models_counts(monkeypatch):
    def learnt():
        env = CompiledVecEnv(CompiledEnv(PaysGlobal(1), 1, spaces.Discrete(1), spaces.Discrete(1)))
        return Sarsa("LinearPolicy", env, 1).learn(3)

    first = learnt()
    monkeypatch.setattr(THIS, "PAY", 5.0)
    assert [first.value(0), learnt().value(0)] == [1, 5]
    assert first.learn(3, reset_num_timesteps=False).value(0) == 5
    monkeypatch.undo()
    n_compiled = len(_dispatchers)
    assert learnt().value(0) == 1 and len(_dispatchers) == n_compiled


@jit_helper
def helpers_pay():
    return HELPERS_PAY


@numba.njit
def jitted_pay():
    return JITTED_PAY


def test_each_kind_of_constant_counts_from_the_next_step(monkeypatch):
    captured = 1.0

    @jit_helper
    def pay(_):
        return helpers_pay() + jitted_pay() + captured + settings.pay + SMALL[2] + LARGE[2]

    def capture():
        nonlocal captured
        captured = 2.0

    env = paying(pay)
    assert reward_of(env) == 6
    changes = [
        lambda: monkeypatch.setattr(THIS, "HELPERS_PAY", 2.0),
        lambda: monkeypatch.setattr(THIS, "JITTED_PAY", 2.0),
        capture,
        lambda: monkeypatch.setattr(settings, "pay", 2.0),
        lambda: SMALL.fill(2),
        lambda: LARGE.fill(2),
        lambda: monkeypatch.setattr(THIS, "LARGE", LARGE + 1),
        lambda: monkeypatch.setattr(THIS, "helpers_pay", jit_helper(lambda: 3.0)),
    ]
    for expected, change in enumerate(changes, 7):
        change()
        assert env.step([0])[1][0] == expected


def test_a_helper_that_two_envs_share_changes_in_both():
    amounts = np.ones(1)
    inner = jit_helper(lambda: amounts[0])
    envs = [paying(jit_helper(lambda _: inner())) for _ in range(2)]
    assert [reward_of(env) for env in envs] == [1, 1]
    amounts[0] = 5
    assert [reward_of(env) for env in envs] == [5, 5]


CACHED = """
import sys, numba
from typing import NamedTuple
from sb3_fa.jit import jit_methods, specialise
PAY = float(sys.argv[1])

@numba.njit(cache=True)
def cached_pay():
    return PAY

@jit_methods
class Part(NamedTuple):
    size: int

    def pay(self):
        return PAY + cached_pay()

def total(parts):
    return parts[0].pay()

print(specialise(total, (Part(1),))((Part(1),)))
"""


def test_no_constant_comes_back_from_the_disk_cache(tmp_path):
    (script := tmp_path / "script.py").write_text(CACHED)
    assert [float(subprocess.check_output([sys.executable, script, pay])) for pay in "15"] == [2, 10]


def test_a_users_features_follow_their_constants():
    height = 1.0

    @jit_methods
    class Level(NamedTuple):
        size: int

        def encode(self, observation, x):
            x[0] = height

    class LevelPolicy(BasisPolicy):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs, initial_value=1)
            self._build_dense(lambda: Level(1), np.ones(1), constant=0)

    model = Sarsa(LevelPolicy, Noise())
    assert model.value([0, 0]) == 1
    height = 5.0
    assert model.value([0, 0]) == 5


def test_a_parameter_that_is_set_on_the_env_counts():
    queue = make_compiled_vec_env("sb3_fa/AccessControl-v0")
    queue.reset()
    queue.set_attr("rewards", [5.0] * 4)
    assert queue.step([1])[1][0] == 5
    car = CompiledVecEnv(template := gym.make("MountainCar-v0"))
    template.unwrapped.force = template.unwrapped.gravity = 0
    assert np.array_equal(car.reset(), car.step([2])[0])


def test_an_index_beyond_a_users_array_is_an_error_as_in_python():
    count, amounts = np.zeros(200_000, dtype=np.int64), np.ones(3)
    env = paying(jit_helper(lambda _: amounts[count[0]]))
    assert reward_of(env) == 1
    count[0] = 3
    with pytest.raises(IndexError):
        reward_of(env)
