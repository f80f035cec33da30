import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_fa import MonteCarloControl, QLearning, Sarsa, collect, make_compiled_vec_env
from tests.helpers import EveryStep, Noise, Script, weights_of


class Poison(gym.Wrapper):
    """Spoils the 20th step."""

    def __init__(self, env, field, value):
        super().__init__(env)
        self.field, self.value, self.count = field, value, 0

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.count += 1
        if self.count != 20:
            return observation, reward, terminated, truncated, info
        if self.field == "reward":
            return observation, self.value, terminated, truncated, info
        return np.float32([0, self.value]), reward, self.field == "terminated", self.field == "truncated", info


@pytest.mark.parametrize(
    ("algorithm", "policy", "options"),
    [
        (Sarsa, "TilePolicy", {"trace_decay": 0.5}),
        (Sarsa, "LinearPolicy", {"policy_kwargs": {"features": lambda observation: observation}}),
        (MonteCarloControl, "TilePolicy", {}),
        (QLearning, "MlpPolicy", {}),
    ],
)
@pytest.mark.parametrize("field", ["reward", "observation", "terminated", "truncated"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_bad_number_names_its_step_and_env_and_changes_no_weight(algorithm, policy, options, field, value):
    model = algorithm(policy, DummyVecEnv([Noise, lambda: Poison(Noise(), field, value)]), seed=0, **options)
    before = weights_of(model.learn(38))
    name = "reward" if field == "reward" else "observation"
    with pytest.raises(ValueError, match=f"{name} at timestep 40, in env 1"):
        model.learn(10, reset_num_timesteps=False)
    assert np.array_equal(weights_of(model), before)
    assert np.isfinite(weights_of(model.learn(50, reset_num_timesteps=False))).all()


def test_a_compiled_env_that_goes_bad_is_caught_too():
    env = make_compiled_vec_env("CartPole-v1")
    with pytest.raises(ValueError, match="observation at timestep 6, in env 0"):
        Sarsa("TilePolicy", env).learn(10, EveryStep(lambda c: c.n_calls != 5 or env.set_attr("gravity", np.nan)))


def test_a_discrete_observation_outside_its_space_is_refused_unless_it_is_never_used():
    def env(terminated):
        return Script(spaces.Discrete(2), 0, [(2, 1.0, terminated, False)])

    assert Sarsa("LinearPolicy", env(True), 1).learn(1).value(0) == 1
    with pytest.raises(ValueError, match="from 0 to 1"):
        Sarsa("LinearPolicy", env(False)).learn(1)


@pytest.mark.parametrize("algorithm", [Sarsa, MonteCarloControl, QLearning])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("gamma", 1.5),
        ("gamma", np.nan),
        ("gamma", "0.9"),
        ("learning_rate", -0.1),
        ("learning_rate", np.inf),
        ("learning_rate", "fast"),
        ("exploration_initial_eps", 2),
        ("exploration_final_eps", -0.1),
        ("exploration_fraction", 1.1),
        ("exploration_steps", 0.5),
        ("seed", -1),
        ("stats_window_size", 0),
    ],
)
def test_a_bad_argument_is_named(algorithm, name, value):
    with pytest.raises(ValueError, match=f"`{name}`"):
        algorithm("TilePolicy", "MountainCar-v0", **{name: value})


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("TilePolicy", {"n_steps": 0}, "`n_steps`"),
        ("TilePolicy", {"trace_decay": 1.1}, "`trace_decay`"),
        ("TilePolicy", {"expected": "False"}, "`expected`"),
        ("TilePolicy", {"n_steps": 2, "trace_decay": 0.5}, "Choose one"),
        ("TilePolicy", {"average_reward_rate": 0.1, "trace_decay": 0.5}, "does not combine"),
        ("TilePolicy", {"trace": "replace"}, "Did you mean `replacing`"),
        ("TilePolicy", {"gama": 0.5}, "Did you mean `gamma`"),
        ("TilePolicy", {"policy_kwargs": {"n_tiling": 4}}, "Did you mean `n_tilings`"),
        ("TilePolicy", {"alpha": 0.5}, "Did you mean `learning_rate`"),
        ("TilePolicy", {"n_tilings": 4}, "Give it in `policy_kwargs`"),
        ("TilePolicy", {"target_policy": "car.zip"}, "load_agent"),
        ("TilesPolicy", {}, "Did you mean `TilePolicy`"),
        ("MlpPolicy", {"trace_decay": 0.5, "trace": "dutch"}, "needs a linear policy"),
        ("MlpPolicy", {"trace_decay": 0.5, "trace": "replacing"}, "needs a linear policy"),
        ("MlpPolicy", {"policy_kwargs": {"step_scale": 1}}, "`step_scale`"),
        ("FourierPolicy", {"trace_decay": 0.5, "trace": "replacing"}, "mostly 0"),
    ],
)
def test_options_that_cannot_work_are_refused_at_construction(policy, options, message):
    with pytest.raises(ValueError, match=message):
        Sarsa(policy, "MountainCar-v0", **options)


def test_a_schedule_that_turns_negative_is_named():
    with pytest.raises(ValueError, match="`learning_rate` schedule"):
        Sarsa("TilePolicy", "MountainCar-v0", lambda progress: progress - 0.5).learn(1000)


def test_whole_numbers_may_be_floats_and_numbers_may_be_numpys():
    options = {"n_steps": 2.0, "exploration_steps": 1e2, "seed": np.int64(3), "policy_kwargs": {"hash_size": 1e3}}
    model = Sarsa("TilePolicy", make_vec_env("MountainCar-v0"), np.float32(0.5), **options).learn(1e3)
    assert (model.num_timesteps, model.policy.n_features) == (1000, 1000)


@pytest.mark.parametrize("actions", [spaces.Dict(a=spaces.Discrete(2)), spaces.Box(-np.inf, np.inf, (1,))], ids=str)
def test_collect_names_actions_that_it_cannot_take(actions):
    with pytest.raises(ValueError, match=r"ctions (must be|need finite)"):
        collect(None, Noise(action_space=actions), 5)
