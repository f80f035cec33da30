"""A compiled env beside SB3's `make_vec_env`."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_fa import make_compiled_vec_env
from sb3_fa.features.layout import Layout


def random_actions(env, rng):
    if env.has_attr("action_masks") and isinstance(env.action_space, spaces.Discrete):
        return np.array([rng.choice(np.flatnonzero(mask)) for mask in env.env_method("action_masks")])
    env.action_space.seed(int(rng.integers(2**31)))
    return np.array([env.action_space.sample() for _ in range(env.num_envs)])


def greatest_difference(ours, theirs, n_steps):
    """Of observations and rewards, as a share of their sizes or of 1. Episodes and masks must be the same."""
    layout, rng, greatest = Layout(theirs.observation_space), np.random.default_rng(1), 0.0
    for _ in range(n_steps):
        if theirs.has_attr("action_masks"):
            np.testing.assert_array_equal(*(env.env_method("action_masks") for env in (ours, theirs)))
        actions = random_actions(theirs, rng)
        steps = [env.step(actions.copy()) for env in (ours, theirs)]
        numbers, endings = [], []
        for observations, rewards, dones, infos in steps:
            finals = [layout.flatten(infos[i]["terminal_observation"])[0] for i in np.flatnonzero(dones)]
            numbers.append(np.concatenate([layout.rows_of(observations), rewards, *finals], axis=None))
            endings.append([(done, info["TimeLimit.truncated"]) for done, info in zip(dones, infos, strict=True)])
        assert endings[0] == endings[1]
        greatest = np.max(np.abs(numbers[0] - numbers[1]) / np.maximum(np.abs(numbers[1]), 1), initial=greatest)
    return greatest


def both(source, n_envs=1):
    """With another seed than the compiler's own trial has."""
    envs = make_compiled_vec_env(source, n_envs, seed=5), make_vec_env(source, n_envs, seed=5)
    for env in envs:
        env.reset()
    return envs
