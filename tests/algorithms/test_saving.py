import io
import json
import os
import random
import signal
import subprocess
import sys
import threading
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env

from sb3_fa import MonteCarloControl, QLearning, Sarsa, make_compiled_vec_env
from sb3_fa.policies import FourierPolicy, TilePolicy
from tests.helpers import EveryStep, Noise, weights_of

WARMS_UP = {"warmup_steps": 60}
RUNS = [
    (Sarsa, "TilePolicy", {"policy_kwargs": WARMS_UP}),
    (Sarsa, "TilePolicy", {"policy_kwargs": WARMS_UP, "n_steps": 7}),
    (Sarsa, "TilePolicy", {"policy_kwargs": WARMS_UP, "trace_decay": 0.9}),
    (Sarsa, "TilePolicy", {"policy_kwargs": WARMS_UP, "average_reward_rate": 0.1, "expected": True}),
    (Sarsa, "FourierPolicy", {"policy_kwargs": WARMS_UP, "trace_decay": 0.9}),
    (Sarsa, "MlpPolicy", {"policy_kwargs": {"optimizer_class": th.optim.Adam}, "trace_decay": 0.5}),
    (QLearning, "TilePolicy", {"policy_kwargs": WARMS_UP, "trace_decay": 0.9}),
    (MonteCarloControl, "TilePolicy", {"policy_kwargs": WARMS_UP}),
]


def trained(**kwargs):
    return Sarsa("TilePolicy", "MountainCar-v0", seed=0, **kwargs).learn(500)


def rewritten(path, name, change):
    with zipfile.ZipFile(path) as archive:
        entries = {entry: archive.read(entry) for entry in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for entry, contents in entries.items():
            archive.writestr(entry, change(contents) if entry == name else contents)


@pytest.mark.parametrize(("algorithm", "policy", "options"), RUNS)
@pytest.mark.parametrize("make_env", [make_compiled_vec_env, make_vec_env])
def test_a_run_resumes_bit_for_bit(algorithm, policy, options, make_env, tmp_path):
    def new():
        return algorithm(policy, make_env("CartPole-v1", 2), exploration_steps=350, seed=1, **options)

    whole = new().learn(400)
    assert weights_of(whole).any()
    paused = new().learn(200).learn(200, reset_num_timesteps=False)
    reloaded = new().learn(50)
    for length in (150, 200):
        reloaded.save(tmp_path / "first")
        algorithm.load(tmp_path / "first").save(tmp_path / "second")
        reloaded = algorithm.load(tmp_path / "second", env=reloaded.env, force_reset=False)
        reloaded.learn(length, reset_num_timesteps=False)
    for model in (paused, reloaded):
        assert np.array_equal(weights_of(model), weights_of(whole))
        assert (model.num_timesteps, model._episode_num) == (400, whole._episode_num)


@pytest.mark.parametrize("policy", ["TilePolicy", "MlpPolicy"])
def test_models_share_no_generator_with_each_other_or_the_program(policy, tmp_path):
    def disturb(callback):
        if callback.n_calls == 50:
            Sarsa(policy, Noise(), seed=5).learn(10).save(tmp_path / "other")
            Sarsa.load(tmp_path / "other").predict([0, 0])

    def global_states():
        return random.getstate(), np.random.get_state()[1].tolist(), th.get_rng_state().tolist()

    before = global_states()
    alone = Sarsa(policy, Noise(), seed=0).learn(100)
    disturbed = Sarsa(policy, Noise(), seed=0).learn(100, EveryStep(disturb))
    assert np.array_equal(weights_of(alone), weights_of(disturbed))
    assert not np.array_equal(weights_of(alone), weights_of(Sarsa(policy, Noise(), seed=1).learn(100)))
    assert global_states() == before


def test_adjacent_seeds_share_no_env():
    starts = [Sarsa("TilePolicy", make_vec_env("CartPole-v1", 4), seed=seed).env.reset() for seed in (0, 1)]
    assert len(np.unique(np.vstack(starts), axis=0)) == 8


@pytest.mark.parametrize("make_env", [make_compiled_vec_env, make_vec_env])
def test_ctrl_c_leaves_a_run_that_resumes_exactly(make_env, tmp_path):
    def new():
        return Sarsa("TilePolicy", make_env("MountainCar-v0", 2), trace_decay=0.9, exploration_steps=900, seed=0)

    model = new().learn(10)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.learn(10**12, reset_num_timesteps=False)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    model.save(tmp_path / "model")
    model = Sarsa.load(tmp_path / "model", env=model.env, force_reset=False).learn(500, reset_num_timesteps=False)
    assert np.array_equal(weights_of(model), weights_of(new().learn(model.num_timesteps)))


@pytest.mark.parametrize("changes", [{"n_steps": 1}, {"n_steps": 1, "trace_decay": 0.5}, {}])
def test_learning_goes_on_with_other_envs_and_settings(changes, tmp_path):
    model = trained(n_steps=8)
    model.save(tmp_path / "model")
    env = make_compiled_vec_env("MountainCar-v0", 1 if changes else 4)
    loaded = Sarsa.load(tmp_path / "model", env, force_reset=False, **changes).learn(400, reset_num_timesteps=False)
    assert loaded.num_timesteps == 900
    assert loaded.policy.weights.sum() < model.policy.weights.sum()


def test_settings_survive_and_can_be_replaced():
    file, policy_kwargs = io.BytesIO(), {"n_tiles": (4, 5), "low": np.array([-1.0, -0.1])}
    trained(gamma=0.7, learning_rate=lambda progress: 0.3, policy_kwargs=policy_kwargs).save(file)
    model = Sarsa.load(file, policy_kwargs=policy_kwargs)
    assert (model.gamma, model.lr_schedule(0.5), model.policy.n_features) == (0.7, 0.3, 8 * 5 * 6)
    model = Sarsa.load(file, gamma=0.5, custom_objects={"learning_rate": 0.0, "clip_range": 1})
    assert (model.gamma, model.lr_schedule(0.5)) == (0.5, 0)
    with pytest.raises(ValueError, match="Did you mean `gamma`"):
        Sarsa.load(file, gama=0.5)
    with pytest.raises(ValueError, match="`gamma`"):
        Sarsa.load(file, gamma=1.5)
    with pytest.raises(ValueError, match="no env"):
        model.learn(1)


def test_set_parameters_takes_a_file_or_a_dict_with_the_ranges(tmp_path):
    source = Sarsa("TilePolicy", "CartPole-v1", seed=0).learn(3000)
    source.save(tmp_path / "model")
    points = np.random.default_rng(0).normal(scale=0.1, size=(50, 4))
    for parameters in (str(tmp_path / "model"), source.get_parameters()):
        model = Sarsa("TilePolicy", "CartPole-v1")
        model.set_parameters(parameters)
        assert np.array_equal(model.q_values(points), source.q_values(points))


def test_our_own_state_is_not_pickled(tmp_path):
    trained(trace_decay=0.9, target_policy=np.full(3, 1 / 3)).save(tmp_path / "model")
    data = json.loads(zipfile.ZipFile(tmp_path / "model.zip").read("data"))
    pickled = {key for key, value in data.items() if isinstance(value, dict) and ":serialized:" in value}
    sb3s = {"observation_space", "action_space", "ep_info_buffer", "ep_success_buffer"}
    assert pickled == sb3s | {"_last_obs", "_last_episode_starts"}


def test_a_failed_save_keeps_the_old_checkpoint(tmp_path, monkeypatch):
    def full_disk(*_args, **_kwargs):
        raise OSError(28, "No space left on device")

    model = trained()
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    model.learn(100).lock = threading.Lock()
    with pytest.raises(TypeError):
        model.save(tmp_path / "model")
    del model.lock
    monkeypatch.setattr(th, "save", full_disk)
    for save, name in ((model.save, "model"), (model.policy.save, "policy")):
        with pytest.raises(OSError, match="No space"):
            save(tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_kill_during_a_save_keeps_the_old_checkpoint(tmp_path):
    model = trained()
    model.save(tmp_path / "model")
    code = """
import os, signal, sys, torch, sb3_fa
torch.save = lambda *args: os.kill(os.getpid(), signal.SIGKILL)
sb3_fa.Sarsa("TilePolicy", "MountainCar-v0").save(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "model"]).returncode == -signal.SIGKILL
    assert np.array_equal(weights_of(Sarsa.load(tmp_path / "model")), weights_of(model))


def test_a_checkpoint_that_cannot_be_loaded_says_why(tmp_path):
    path = tmp_path / "model.zip"
    trained().save(path)
    with pytest.raises(ValueError, match="saved by Sarsa, not by QLearning"):
        QLearning.load(path)
    rewritten(path, "sb3_fa.json", lambda header: json.dumps({**json.loads(header), "format": 99}))
    with pytest.raises(ValueError, match="newer format"):
        Sarsa.load(path)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ValueError, match="truncated"):
        Sarsa.load(path)
    DQN("MlpPolicy", "CartPole-v1", buffer_size=1).save(path)
    with pytest.raises(ValueError, match="another library's algorithm"):
        Sarsa.load(path)


def test_a_policy_file_that_cannot_be_loaded_says_why(tmp_path):
    path = tmp_path / "policy"
    trained().policy.save(path)
    with pytest.raises(ValueError, match="holds a TilePolicy"):
        FourierPolicy.load(path)
    th.save({**th.load(path, weights_only=False), "format": 99}, path)
    with pytest.raises(ValueError, match="newer format"):
        TilePolicy.load(path)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ValueError, match="truncated"):
        TilePolicy.load(path)


def test_damaged_indices_never_reach_compiled_code(tmp_path):
    def damage(contents):
        state, file = dict(np.load(io.BytesIO(contents))), io.BytesIO()
        state["episodes/window/codes"] += 10**9
        np.savez(file, **state)
        return file.getvalue()

    model = trained()
    model.save(tmp_path / "model.zip")
    rewritten(tmp_path / "model.zip", "sb3_fa_state.npz", damage)
    with pytest.raises(ValueError, match="do not fit"):
        Sarsa.load(tmp_path / "model", model.env, force_reset=False).learn(1, reset_num_timesteps=False)


def test_a_subclass_and_a_checkpoint_from_mid_run_load(tmp_path):
    class Mine(Sarsa):
        pass

    Mine("TilePolicy", "MountainCar-v0", seed=0, exploration_steps=9).learn(900, CheckpointCallback(500, tmp_path))
    for cls in (Mine, Sarsa):
        model = cls.load(tmp_path / "rl_model_500_steps")
        assert type(model) is cls
        assert np.array_equal(weights_of(model), weights_of(trained(exploration_steps=9)))


@pytest.mark.parametrize(("algorithm", "options"), [(Sarsa, {"trace_decay": 0.9}), (MonteCarloControl, {})])
def test_memory_does_not_grow_with_the_steps(algorithm, options):
    def peak_bytes(n_steps):
        tracemalloc.start()
        algorithm("TilePolicy", "MountainCar-v0", seed=0, **options).learn(n_steps)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    _compiling, short, long = peak_bytes(1000), peak_bytes(500_000), peak_bytes(5_000_000)
    assert long < short + 100_000
