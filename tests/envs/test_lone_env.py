"""One Python env, stepped past its wrappers, against the same env stepped through them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_fa import MonteCarloControl, Sarsa
from tests.helpers import EveryStep, Noise, weights_of


class Rough(gym.Wrapper):
    """Gives more bits than its spaces have, and an info."""

    def step(self, action):
        observation, reward, *rest, _ = self.env.step(action)
        return (
            observation if isinstance(observation, dict) else observation + np.float64(1e-9),
            reward / 3,
            *rest,
            {"a": 1},
        )


@pytest.mark.parametrize("algorithm", [Sarsa, MonteCarloControl])
@pytest.mark.parametrize(
    "space", [spaces.Box(0, 1, (2,)), spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 1, (1, 2)))]
)
def test_all_that_can_be_seen_is_the_same(algorithm, space, tmp_path):
    results = []
    for name, callback in (("past", None), ("through", EveryStep())):
        monitor = Monitor(Rough(Noise(space, None, 0.02, 0.02)), str(tmp_path / name / "0"), info_keywords=("a",))
        model = algorithm("TilePolicy", DummyVecEnv([lambda env=monitor: env]), seed=0).learn(1500, callback)
        episodes = load_results(tmp_path / name)[["r", "l", "a"]].to_numpy()
        counts = monitor.total_steps, model.num_timesteps, len(model.ep_info_buffer)
        results.append([weights_of(model), episodes, monitor.rewards, counts, model._last_obs, model.env.actions])
    np.testing.assert_equal(*results)
    assert len(results[0][1]) > 20


def test_a_users_own_vec_env_step_sees_every_step():
    env, calls = DummyVecEnv([lambda: Monitor(Noise())]), []
    env.step = lambda actions: calls.append(actions) or DummyVecEnv.step(env, actions)
    Sarsa("TilePolicy", env).learn(500)
    assert len(calls) == 500
