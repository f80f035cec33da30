"""A size that cannot work is refused by name, before it takes any memory."""

import resource

import numpy as np
import psutil
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_fa import DQN, LSTD, LSTDQ, Sarsa, TDPrediction, collect, make_compiled_vec_env, run_many
from tests.helpers import Noise

CAR, IMAGE = "MountainCar-v0", spaces.Box(0, 255, (200, 200), np.float32)


def sarsa(policy, env=CAR, **policy_kwargs):
    return Sarsa(policy, env, policy_kwargs=policy_kwargs)


CASES = {
    "hash_size": (lambda: sarsa("TilePolicy", hash_size=1e12), "limit"),
    "n_tilings": (lambda: sarsa("TilePolicy", n_tilings=1e9), "`n_tilings`"),
    "n_tiles": (lambda: sarsa("TilePolicy", n_tiles=1e30), "`n_tiles`"),
    "tilings of an image": (lambda: sarsa("TilePolicy", Noise(IMAGE), n_tilings=60_000), "`n_tilings`"),
    "order": (lambda: sarsa("FourierPolicy", Noise(IMAGE), order=1e15), "`order`"),
    "degree": (lambda: sarsa("PolynomialPolicy", Noise(IMAGE), degree=1e9), "`degree`"),
    "n_centers": (lambda: sarsa("RbfPolicy", n_centers=1e9), "`n_centers`"),
    "states": (lambda: sarsa("LinearPolicy", Noise(spaces.Discrete(10**12))), "limit"),
    "actions": (lambda: sarsa("TilePolicy", Noise(action_space=spaces.Discrete(10**12))), "actions"),
    "actions of state values": (lambda: TDPrediction("TilePolicy", Noise(None, spaces.Discrete(10**12))), "actions"),
    "n_envs": (lambda: make_compiled_vec_env(CAR, 1e12), "`n_envs`"),
    "traces": (
        lambda: Sarsa("TilePolicy", make_vec_env(Noise, 2000), trace_decay=0.9, policy_kwargs={"hash_size": 2e7}).learn(
            1
        ),
        "traces",
    ),
    "dense least squares": (lambda: LSTD("FourierPolicy", CAR, policy_kwargs={"order": 999}), "limit"),
    "dense action values": (lambda: LSTDQ("FourierPolicy", Noise(action_space=spaces.Discrete(10**4))), "limit"),
    "collect": (lambda: collect(None, CAR, 1e13), "`n_steps`"),
    "features": (lambda: sarsa("TilePolicy", hash_size=1e7).policy.features(np.zeros((10**6, 2))), "bytes"),
    "buffer_size": (lambda: DQN("MlpPolicy", CAR, buffer_size=1e13), "`buffer_size`"),
    "batch_size": (lambda: DQN("MlpPolicy", CAR, batch_size=1e13), "`batch_size`"),
    "seeds": (lambda: run_many(Sarsa, "TilePolicy", CAR, 10, seeds=1e13), "`seeds`"),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused_under_a_memory_cap(name):
    call, message = CASES[name]
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, before[1]))
    try:
        with pytest.raises(ValueError, match=message):
            call()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
