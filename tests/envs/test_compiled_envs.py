from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO
from stable_baselines3.common import env_checker
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results

from sb3_fa import Sarsa, make_compiled_vec_env
from sb3_fa.envs import CompiledEnv, CompiledVecEnv, jit_methods

pytestmark = pytest.mark.filterwarnings("ignore:.*render_mode")


def pumping(env_id, observations, rng):
    """Actions that swing the system far enough to reach its walls, limits and goal."""
    if env_id == "MountainCar-v0":
        actions = 2 * (observations[:, 1] > 0)
    elif env_id == "Acrobot-v1":
        actions = 2 * (observations[:, 5] > 0)
    else:
        actions = rng.integers(2, size=len(observations))
    return np.where(rng.random(len(actions)) < 0.1, 1, actions)


@pytest.mark.parametrize(
    ("env_id", "env_kwargs", "attributes"),
    [
        ("MountainCar-v0", {}, {}),
        ("MountainCar-v0", {"goal_velocity": 0.03}, {"force": 0.0012}),
        ("CartPole-v1", {}, {}),
        ("CartPole-v1", {"max_episode_steps": 15, "sutton_barto_reward": True}, {"kinematics_integrator": "other"}),
        ("Acrobot-v1", {}, {}),
        ("Acrobot-v1", {"max_episode_steps": 70}, {"book_or_nips": "nips", "torque_noise_max": 0.3, "MAX_VEL_2": 5}),
        ("sb3_fa/AccessControl-v0", {"max_episode_steps": 50}, {}),
    ],
)
def test_every_step_matches_gymnasium(env_id, env_kwargs, attributes):
    ours = make_compiled_vec_env(env_id, 3, seed=7, env_kwargs=env_kwargs)
    theirs = make_vec_env(env_id, 3, seed=7, env_kwargs=env_kwargs)
    for name, value in attributes.items():
        ours.set_attr(name, value)
        theirs.env_method("set_wrapper_attr", name, value)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    observations, rng, n_episodes = theirs.reset(), np.random.default_rng(0), 0
    np.testing.assert_allclose(ours.reset(), observations, atol=1e-7)
    for _ in range(1000):
        if env_id == "Acrobot-v1":
            # It is chaotic, so differences in rounding would grow from step to step.
            ours.set_attr("state", theirs.get_attr("state"))
        actions = pumping(env_id, observations, rng)
        actual, (observations, rewards, dones, infos) = ours.step(actions), theirs.step(actions)
        np.testing.assert_allclose(actual[0], observations, atol=2e-6)
        assert [array.dtype for array in actual[:3]] == [observations.dtype, rewards.dtype, dones.dtype]
        assert (actual[1].tolist(), actual[2].tolist()) == (rewards.tolist(), dones.tolist())
        for our_info, info in zip(actual[3], infos, strict=True):
            assert our_info.keys() == info.keys()
            assert our_info["TimeLimit.truncated"] == info["TimeLimit.truncated"]
            if "episode" in info:
                n_episodes += 1
                np.testing.assert_allclose(our_info["terminal_observation"], info["terminal_observation"], atol=2e-6)
                assert [our_info["episode"][key] for key in "rl"] == [info["episode"][key] for key in "rl"]
    assert n_episodes > 10


def test_access_control_passes_both_checkers():
    check_env(gym.make("sb3_fa/AccessControl-v0").unwrapped)
    env_checker.check_env(gym.make("sb3_fa/AccessControl-v0"))


def test_access_control_frees_busy_servers_and_pays_by_priority():
    env = make_compiled_vec_env("sb3_fa/AccessControl-v0", 20_000, seed=0)
    env.reset()
    env.set_attr("state", [4, 2])
    observations, rewards, _, _ = env.step(np.ones(20_000, dtype=int))
    assert (rewards == 4).all()
    assert observations[:, 0].mean() == pytest.approx(3 + 7 * 0.06, abs=0.02)
    assert np.bincount(observations[:, 1]) / 20_000 == pytest.approx([0.25] * 4, abs=0.015)
    env.set_attr("state", [0, 3])
    assert not env.step(np.ones(20_000, dtype=int))[1].any()


@pytest.mark.parametrize(("limit", "n_episodes"), [(None, 5), (40, 25), (-1, 0)])
def test_the_step_limit_is_adjustable(limit, n_episodes):
    env = make_compiled_vec_env("MountainCar-v0", max_episode_steps=limit)
    env.reset()
    assert sum(env.step(np.array([1]))[2][0] for _ in range(1000)) == n_episodes


def test_the_monitor_file_of_a_compiled_run_has_every_episode_in_order(tmp_path):
    frames = []
    for name, make in (("compiled", make_compiled_vec_env), ("stock", make_vec_env)):
        env = make("CartPole-v1", monitor_dir=str(tmp_path / name))
        model = Sarsa("TilePolicy", env, seed=0).learn(20_000)
        frames.append(load_results(tmp_path / name))
        assert [episode["l"] for episode in model.ep_info_buffer] == frames[-1].l.tolist()[-100:]
    assert frames[0][["r", "l"]].equals(frames[1][["r", "l"]])


def test_more_episodes_than_one_call_can_hold(tmp_path):
    env = make_compiled_vec_env("MountainCar-v0", 3, max_episode_steps=1, monitor_dir=tmp_path)
    assert Sarsa("TilePolicy", env, exploration_fraction=0).learn(60_000)._episode_num == 60_000
    assert len(load_results(tmp_path)) == 60_000


def test_pictures_match_gymnasium():
    envs = [make("MountainCar-v0", 2, seed=0) for make in (make_compiled_vec_env, make_vec_env)]
    for env in envs:
        env.reset()
    assert np.array_equal(envs[0].render(), envs[1].render())


def test_stock_algorithms_run_on_it():
    model = PPO("MlpPolicy", make_compiled_vec_env("CartPole-v1", 2), n_steps=64, n_epochs=1).learn(128)
    assert len(model.ep_info_buffer) > 0


@pytest.mark.parametrize("actions", [[3], [-1], [0.5], [0, 0], [np.nan]])
def test_bad_actions_never_reach_compiled_code(actions):
    env = make_compiled_vec_env("Acrobot-v1")
    env.reset()
    with pytest.raises(ValueError, match="Discrete"):
        env.step(np.array(actions))


def test_what_cannot_be_compiled_is_refused():
    with pytest.raises(ValueError, match="make_vec_env"):
        make_compiled_vec_env("LunarLander-v3")
    with pytest.raises(ValueError, match="no compiled dynamics"):
        CompiledVecEnv(gym.wrappers.ClipReward(gym.make("CartPole-v1"), 0, 0.5))
    with pytest.raises(gym.error.ResetNeeded):
        make_compiled_vec_env("CartPole-v1").step(np.array([0]))


def test_an_env_object_is_stepped_as_it_is():
    env = gym.make("MountainCar-v0")
    Sarsa("TilePolicy", env).learn(7)
    assert env._elapsed_steps == 7


def test_a_users_env_runs_compiled_and_an_edit_to_it_takes_effect():
    def make(pay):
        @jit_methods
        class Bandit(NamedTuple):
            size: float

            def reset(self, state, rng):
                state[0] = 0

            def step(self, state, action, rng):
                return pay * action * self.size, True

            def observe(self, state, observation):
                observation[0] = state[0]

        return CompiledVecEnv(CompiledEnv(Bandit(2.0), 1, spaces.Discrete(1), spaces.Discrete(3, start=-1)))

    for pay in (1, 5):
        model = Sarsa("LinearPolicy", make(pay), 1, seed=0).learn(2000)
        assert model.q_values(0).tolist() == [-2 * pay, 0, 2 * pay]
