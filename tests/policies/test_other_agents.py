"""Other libraries' agents as target policies, in memory and from their files."""

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import ARS, QRDQN, TRPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_fa import LSTD, LSTDQ, Sarsa, TDPrediction, collect, load_agent
from tests.helpers import Recorder

POLE, PENDULUM = "CartPole-v1", "Pendulum-v1"
AGENTS = [
    *((algorithm, POLE, {}) for algorithm in (PPO, DQN, QRDQN, TRPO, ARS, Sarsa)),
    (SAC, PENDULUM, {"buffer_size": 10}),
    (TD3, PENDULUM, {"buffer_size": 10}),
    (PPO, PENDULUM, {"use_sde": True}),
]


def assert_followed(agent, log, seen=lambda observations: observations):
    observations, actions = np.array([step.observation for step in log]), [step.action for step in log]
    np.testing.assert_allclose(actions, agent.predict(seen(observations), deterministic=True)[0], atol=1e-5)


@pytest.mark.parametrize(("algorithm", "env_id", "options"), AGENTS)
def test_an_agent_is_followed_saved_and_opened_from_its_file(algorithm, env_id, options, tmp_path):
    agent = algorithm("MlpPolicy", env_id, seed=0, **options)
    agent.save(tmp_path / "agent")
    for source in (agent, agent.policy, load_agent(tmp_path / "agent")):
        env = Recorder(gym.make(env_id))
        TDPrediction("LinearPolicy", env, target_policy=source, seed=0).learn(30).save(tmp_path / "critic")
        TDPrediction.load(tmp_path / "critic", env).learn(30)
        assert_followed(agent, env.log)


def test_a_random_agent_with_box_actions_is_seeded_and_not_taken_for_the_datas_maker():
    agent = SAC("MlpPolicy", PENDULUM, buffer_size=10, seed=0)
    first, second = (collect(agent, PENDULUM, 50, seed=1, deterministic=False) for _ in range(2))
    assert np.array_equal(first.actions, second.actions)
    with pytest.raises(ValueError, match="would not surely"):
        LSTD("LinearPolicy", target_policy=agent).fit(first)
    assert LSTD("LinearPolicy", target_policy=agent).fit(collect(agent, PENDULUM, 50)).equations().n_steps == 50


def test_a_recurrent_agent_is_refused(tmp_path):
    agent = RecurrentPPO("MlpLstmPolicy", POLE)
    agent.save(tmp_path / "agent")
    for source in (agent, load_agent(tmp_path / "agent")):
        with pytest.raises(ValueError, match="recurrent"):
            LSTD("TilePolicy", POLE, target_policy=source)


def test_an_agent_trained_through_vec_normalize_sees_a_raw_env_through_it(tmp_path):
    normalizer = VecNormalize(make_vec_env(POLE))
    normalizer.obs_rms.mean[:], normalizer.obs_rms.var[:] = [0.01, -0.2, 0.03, 0.1], [1e-4, 1e-2, 1e-4, 4]
    agent = PPO("MlpPolicy", normalizer, seed=0)
    folder = tmp_path / f"{POLE}_1"
    agent.save(folder / "best_model")
    (folder / POLE).mkdir()
    normalizer.save(folder / POLE / "vecnormalize.pkl")
    for source in (agent, load_agent(folder / "best_model")):
        env = Recorder(gym.make(POLE))
        LSTD("LinearPolicy", env, target_policy=source, seed=0).learn(100).save(tmp_path / "critic")
        LSTD.load(tmp_path / "critic", env).learn(100)
        assert_followed(agent, env.log, normalizer.normalize_obs)
        with pytest.raises(AssertionError):
            assert_followed(agent, env.log)
    with pytest.raises(ValueError, match="raw or normalised"):
        LSTDQ("TilePolicy", target_policy=agent).fit(collect(None, POLE, 10))


def test_a_linear_agent_runs_inside_the_compiled_loop():
    agent = Sarsa("TilePolicy", POLE, seed=0).learn(5000)
    fast, slow = (
        TDPrediction("TilePolicy", POLE, target_policy=target, seed=0).learn(2000)
        for target in (agent, lambda observation: agent.predict(observation, deterministic=True)[0])
    )
    assert [type(model._run.stepper).__name__ for model in (fast, slow)] == ["CompiledStepper", "VecEnvStepper"]
    assert np.array_equal(fast.policy.weights, slow.policy.weights)
