"""Envs and functions that overwrite one array, where most would make a new one."""

import copy
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecNormalize

from sb3_fa import DQN, LSTD, collect
from sb3_fa.envs import CompiledEnv, CompiledVecEnv, jit_methods
from tests.every_algorithm.models import ALL, each, new
from tests.helpers import Noise, weights_of


class Counter(gym.Env):
    """Counts 0, 1, 2, 3 in one array, and is then truncated. Its info is one dict too."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(1)

    def __init__(self):
        self.count, self.info = np.zeros(1, np.float32), {}

    def reset(self, *, seed=None, options=None):
        self.count[0] = 0
        return self.count, self.info

    def step(self, action):
        self.count += 1
        return self.count, 1.0, False, bool(self.count[0] == 3), self.info


class OneBatch(VecEnvWrapper):
    def reset(self):
        self.batch = self.venv.reset()
        return self.batch

    def step_wait(self):
        self.batch[...], *rest = self.venv.step_wait()
        return self.batch, *rest


ENVS = {
    "single": Counter,
    "dummy": lambda: DummyVecEnv([Counter]),
    "subprocess": lambda: SubprocVecEnv([Counter], start_method="fork"),
    "normalised rewards": lambda: VecNormalize(make_vec_env(Counter), norm_obs=False),
    "one batch": lambda: OneBatch(make_vec_env(Counter)),
}


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
@pytest.mark.parametrize("kind", ENVS)
def test_an_env_that_overwrites_its_observation_gives_each_of_them(kind):
    env = ENVS[kind]()
    data, buffer = collect(None, env, 6), new(DQN, "TilePolicy", env).learn(6).replay_buffer
    env.close()
    for steps in (data, buffer):
        assert steps.next_observations[:6].ravel().tolist() == [1, 2, 3, 1, 2, 3]
        assert steps.observations[:6].ravel().tolist() == [0, 1, 2, 0, 1, 2]


@each(ALL)
def test_every_algorithm_learns_what_it_would_from_new_arrays(algorithm):
    copying = gym.wrappers.TransformObservation(Counter(), copy.copy, None)
    ours, theirs = (new(algorithm, "TilePolicy", env).learn(30) for env in (Counter(), copying))
    assert np.array_equal(weights_of(ours), weights_of(theirs))
    assert [episode["l"] for episode in ours.ep_info_buffer] == [3] * 10


def test_the_entries_of_a_dict_observation_may_be_overwritten():
    space = spaces.Dict(count=Counter.observation_space)
    env = gym.wrappers.TransformObservation(Counter(), lambda count: {"count": count}, space)
    assert collect(None, env, 3).next_observations["count"].ravel().tolist() == [1, 2, 3]


def test_the_envs_of_a_users_vec_env_stay_within_reach_and_can_be_copied():
    counter = Counter()
    env = LSTD("TilePolicy", DummyVecEnv([lambda: counter])).env
    env.set_attr("count", np.float32([1]))
    assert env.envs[0] is counter
    assert copy.deepcopy(env).step([0])[0].tolist() == [[2]] and counter.count.tolist() == [1]


def test_a_target_function_may_overwrite_its_action():
    action = np.zeros(2, np.float32)

    def echo(observation):
        action[:] = observation
        return action

    data = collect(echo, make_vec_env(lambda: Noise(action_space=spaces.Box(0, 1, (2,))), 3), 9)
    assert np.array_equal(data.actions, data.observations)


@jit_methods
class OneHot(NamedTuple):
    length: int

    def reset(self, state, rng):
        state[0] = 0

    def step(self, state, action, rng):
        state[0] += 1
        return 1.0, state[0] == self.length - 1

    def observe(self, state, observation):
        observation[int(state[0])] = 1


def test_compiled_dynamics_write_into_zeros_as_they_do_in_python():
    env = CompiledVecEnv(CompiledEnv(OneHot(4), 1, spaces.MultiBinary(4), spaces.Discrete(1)))
    shown = [env.reset()[0], *(env.step([0])[0][0] for _ in range(3))]
    assert np.array_equal(shown, np.eye(4)[[0, 1, 2, 0]])
