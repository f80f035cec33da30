"""Compiled code checks no bounds, so each of these must stop in Python."""

import io

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_fa import DQN, LSPI, LSTD, Sarsa, make_compiled_vec_env
from sb3_fa.envs import CompiledEnv, CompiledVecEnv
from tests.algorithms.test_saving import rewritten
from tests.helpers import Noise

CAR = "MountainCar-v0"


@pytest.mark.parametrize(
    ("algorithm", "options", "name", "change"),
    [
        (Sarsa, {}, "episodes/window/codes", lambda codes: codes + 10**9),
        (Sarsa, {}, "episodes/window/codes", lambda codes: codes[..., :3]),
        (Sarsa, {}, "episodes/window/outputs", lambda outputs: outputs - 9),
        (Sarsa, {}, "episodes/window/lengths", lambda lengths: lengths + 99),
        (Sarsa, {}, "episodes/actions", lambda actions: actions + 3),
        (Sarsa, {"trace_decay": 0.9}, "episodes/rule/sizes", lambda sizes: -(10**9) * sizes),
        (Sarsa, {"trace_decay": 0.9}, "episodes/rule/sizes", lambda sizes: sizes + 10**6),
        (Sarsa, {"trace_decay": 0.9}, "episodes/rule/addresses", lambda addresses: addresses + 10**9),
        (Sarsa, {"trace_decay": 0.9}, "episodes/rule/addresses", lambda addresses: addresses * 0),
        (LSTD, {}, "tapes/lengths", lambda lengths: lengths + 10**9),
        (LSTD, {}, "tapes/observations", lambda rows: rows * np.nan),
        (LSTD, {"n_steps": 5}, "waiting/0/rewards", lambda rewards: rewards[:1]),
        (LSPI, {}, "experience/0/observations", lambda rows: rows[:, :1]),
    ],
)
def test_a_checkpoints_state(algorithm, options, name, change, tmp_path, monkeypatch):
    def damage(contents):
        state, file = dict(np.load(io.BytesIO(contents))), io.BytesIO()
        np.savez(file, **{**state, name: change(state[name])})
        return file.getvalue()

    monkeypatch.setattr("sb3_fa.data.steps._MOST_ROWS_PER_BLOCK", 40)
    model = algorithm("TilePolicy", CAR, seed=0, **options).learn(90)
    model.save(tmp_path / "model.zip")
    rewritten(tmp_path / "model.zip", "sb3_fa_state.npz", damage)
    with pytest.raises(ValueError):
        algorithm.load(tmp_path / "model", model.env, force_reset=False).learn(1, reset_num_timesteps=False)


@pytest.mark.parametrize("method", ["evaluate", "encode", "gradients"])
@pytest.mark.parametrize("rows", [np.zeros((4, 1)), np.zeros((4, 900)), np.zeros(2), np.zeros((4, 2), np.float32)])
def test_rows_of_another_shape_or_type(method, rows):
    with pytest.raises(ValueError, match="float64 rows of 2"):
        getattr(Sarsa("TilePolicy", CAR).policy, method)(rows)


def test_rows_in_another_order_give_the_same_values():
    policy, rows = Sarsa("TilePolicy", Noise(), seed=0).learn(99).policy, np.random.default_rng(0).random((2, 9)).T
    assert np.array_equal(policy.evaluate(rows), policy.q_values(rows))


def test_more_envs_than_the_model_has_room_for():
    model = Sarsa("TilePolicy", CAR)
    model.env = make_compiled_vec_env(CAR, 1000)
    with pytest.raises(ValueError, match="The model is for 1 env"):
        model.learn(10)


def test_a_policy_for_other_actions():
    model = Sarsa("TilePolicy", make_vec_env(CAR))
    model.policy = Sarsa("TilePolicy", "CartPole-v1").policy
    with pytest.raises(ValueError, match="The model is for 1 env"):
        model.learn(10)


@pytest.mark.parametrize("state", [[0, 99], [0, np.nan], [-5, 0]])
def test_a_state_outside_a_compiled_env(state):
    env = make_compiled_vec_env("sb3_fa/AccessControl-v0")
    with pytest.raises(ValueError, match="`state`"):
        env.set_attr("state", state)


@pytest.mark.parametrize("algorithm", [DQN, Sarsa])
@pytest.mark.parametrize("shape", [(999, 64), (64, 999)])
def test_layers_that_do_not_fit_each_other(algorithm, shape):
    model = algorithm("MlpPolicy", CAR, device="cpu")
    model.q_values([0, 0])
    [layer for layer in model.policy.q_net.q_net if isinstance(layer, th.nn.Linear)][1].weight.data = th.zeros(shape)
    with pytest.raises(RuntimeError, match=r"shapes|size"):
        model.q_values([0, 0])


def test_dynamics_or_spaces_that_do_not_fit_a_compiled_env():
    env = make_compiled_vec_env("sb3_fa/AccessControl-v0")
    env.reset()
    env.set_attr("state", [5, 3])
    [dynamics] = env.get_attr("dynamics")
    with pytest.raises(ValueError, match="do not fit"):
        env.set_attr("dynamics", dynamics._replace(rewards=np.ones(1)))
    with pytest.raises(ValueError, match="cannot change"):
        env.set_attr("action_space", spaces.Discrete(9))
    with pytest.raises(ValueError, match="do not fit"):
        CompiledVecEnv(CompiledEnv(dynamics, 1, env.observation_space, env.action_space))


def test_a_changed_env_is_tried_out_though_its_like_has_passed():
    [task] = make_compiled_vec_env("sb3_fa/AccessControl-v0").get_attr("unwrapped")
    task.dynamics = task.dynamics._replace(rewards=np.ones(0))
    for _ in range(2):
        with pytest.raises(ValueError, match="do not fit"):
            CompiledVecEnv(task)
