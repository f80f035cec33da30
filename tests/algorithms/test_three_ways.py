"""The compiled loop, the per-step call and the interpreter run the same rules."""

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecCheckNan

from sb3_fa import MonteCarloControl, QLearning, Sarsa, make_compiled_vec_env
from tests.helpers import EveryStep, Noise, exhaustive

METHODS = [
    (Sarsa, {}),
    (Sarsa, {"n_steps": 4, "expected": True}),
    (Sarsa, {"average_reward_rate": 0.01}),
    (Sarsa, {"trace_decay": 0.8, "trace": "accumulating"}),
    (MonteCarloControl, {}),
    (QLearning, {}),
    (QLearning, {"trace_decay": 0.8, "trace": "accumulating"}),
]


def falling(progress):
    return 0.05 * progress


@pytest.mark.parametrize(("algorithm", "options"), [*METHODS, (Sarsa, {"trace_decay": 0.9})])
@pytest.mark.parametrize(("policy", "n_envs"), [("TilePolicy", 1), ("TilePolicy", 3), exhaustive("FourierPolicy", 2)])
def test_the_compiled_loop_and_the_per_step_call_agree_bit_for_bit(algorithm, options, policy, n_envs):
    def train(env, callback=None):
        return algorithm(policy, env, falling, seed=3, **options).learn(4000, callback)

    def compiled():
        return make_compiled_vec_env("CartPole-v1", n_envs, max_episode_steps=30)

    fast = train(compiled())
    stock = make_vec_env("CartPole-v1", n_envs, env_kwargs={"max_episode_steps": 30})
    others = [train(compiled(), EveryStep()), train(VecCheckNan(compiled())), train(stock)]
    ways = [type(model._run.stepper).__name__ for model in (fast, *others)]
    assert ways == ["CompiledStepper", "CompiledStepper", "VecEnvStepper", "VecEnvStepper"]
    assert fast.policy.weights.any()
    for model in others:
        assert np.array_equal(model.policy.weights, fast.policy.weights)
        assert (model.num_timesteps, model._episode_num) == (fast.num_timesteps, fast._episode_num)


@pytest.mark.parametrize(("algorithm", "options"), METHODS)
def test_a_network_with_no_hidden_layer_learns_what_linear_features_do(algorithm, options):
    plain = {"net_arch": [], "optimizer_class": th.optim.SGD}
    network = algorithm("MlpPolicy", make_vec_env(Noise, 2), falling, seed=3, policy_kwargs=plain, **options)
    linear = algorithm("LinearPolicy", make_vec_env(Noise, 2), falling, seed=3, **options)
    layer = network.policy.q_net.q_net[0]

    def network_weights():
        return th.vstack([layer.weight.T, layer.bias]).detach().numpy()

    linear.policy.weights[:] = first_weights = network_weights()
    network.learn(400)
    assert np.abs(network_weights() - first_weights).max() > 0.1
    np.testing.assert_allclose(linear.learn(400).policy.weights, network_weights(), atol=2e-5)


def test_worker_processes_change_nothing():
    env = make_vec_env("MountainCar-v0", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    parallel = Sarsa("TilePolicy", env, seed=0).learn(1000)
    env.close()
    compiled = Sarsa("TilePolicy", make_compiled_vec_env("MountainCar-v0", 2), seed=0).learn(1000)
    assert np.array_equal(parallel.policy.weights, compiled.policy.weights)
