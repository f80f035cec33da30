"""Bad input, damaged files and interruptions."""

import copy
import json
import os
import re
import signal
import threading

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_fa import LSTD, Sarsa
from tests.algorithms.test_bad_input import Poison
from tests.algorithms.test_saving import rewritten
from tests.every_algorithm.models import ALL, CONTROL, DEEP, LEAST_SQUARES, each, new
from tests.helpers import EveryStep, Noise, exhaustive, weights_of

SMALL = {"policy_kwargs": {"n_tilings": 2, "n_tiles": 2}}


def resumable(algorithm):
    options = {"exploration_steps": 150} if algorithm in (*CONTROL, *DEEP) else {}
    return new(algorithm, "TilePolicy", make_vec_env(Noise, 2), **SMALL, **options)


def reloaded(model, folder):
    model.save(folder / "model")
    loaded = type(model).load(folder / "model", copy.deepcopy(model.env), force_reset=False)
    if type(model) in DEEP:
        model.save_replay_buffer(folder / "buffer")
        loaded.load_replay_buffer(folder / "buffer")
    return loaded


@each(ALL)
@pytest.mark.parametrize(("field", "value"), [("reward", np.nan), ("reward", np.inf), ("observation", np.nan)])
def test_a_bad_number_names_its_step_and_env_and_changes_no_weight(algorithm, field, value):
    model = new(algorithm, "TilePolicy", DummyVecEnv([Noise, lambda: Poison(Noise(), field, value)]), **SMALL)
    before = weights_of(model.learn(38))
    with pytest.raises(ValueError, match=f"{field} at timestep 40, in env 1"):
        model.learn(10, reset_num_timesteps=False)
    assert np.array_equal(weights_of(model), before)
    assert np.isfinite(weights_of(model.learn(20, reset_num_timesteps=False))).all()


@each(ALL)
@pytest.mark.parametrize("policy", ["LinearPolicy", exhaustive("MlpPolicy")])
def test_an_observation_outside_a_discrete_space_names_its_step_and_is_not_kept(algorithm, policy):
    env = Noise(spaces.Discrete(4))
    model = new(algorithm, "LinearPolicy" if algorithm in LEAST_SQUARES else policy, env).learn(10)
    sample, env.observation_space.sample = env.observation_space.sample, lambda: 4
    env.p_terminate = env.p_truncate = 0
    with pytest.raises(ValueError, match=r"observation at timestep 11, in env 0.*from 0 to 3"):
        model.learn(10, reset_num_timesteps=False)
    env.observation_space.sample = sample
    assert np.isfinite(weights_of(model.learn(50, reset_num_timesteps=False))).all()


@each(ALL)
@pytest.mark.parametrize("policy", ["TilePolicy", "MlpPolicy"])
@pytest.mark.parametrize(
    "observation", [[0, np.nan], [[0, 0], [np.inf, 0]], [0, 0, 0], [[[0, 0]] * 2] * 2, "ab"], ids=str
)
def test_a_bad_observation_is_refused_by_every_query(algorithm, policy, observation):
    model = new(algorithm, "TilePolicy" if algorithm in LEAST_SQUARES else policy, Noise())
    for query in (model.predict, model.value):
        with pytest.raises(ValueError):
            query(np.array(observation))


@each(ALL)
@pytest.mark.parametrize("policy", ["TilePolicy", "MlpPolicy"])
def test_an_empty_batch_has_no_values(algorithm, policy):
    model = new(algorithm, "TilePolicy" if algorithm in LEAST_SQUARES else policy, Noise())
    assert model.value(np.zeros((0, 2))).shape == model.predict(np.zeros((0, 2)))[0].shape == (0,)


@each(ALL)
def test_a_bad_argument_is_named(algorithm):
    bad = [("gamma", 1.5), ("gamma", np.nan), ("exploration_final_eps", 2), ("exploration_rate", 2), ("seed", -1)]
    bad += [("batch_size", 0), ("buffer_size", 0), ("n_steps", 0), ("ridge", -1), ("stats_window_size", -1)]
    for name, value in (pair for pair in bad if pair[0] in algorithm.argument_names()):
        with pytest.raises(ValueError, match=f"`{name}`"):
            new(algorithm, "TilePolicy", Noise(), **{name: value})
    with pytest.raises(ValueError, match="`learning_rate`"):
        new(algorithm, "TilePolicy", Noise(), learning_rate=lambda left: left - 0.5).learn(300)


@each(ALL)
def test_counts_may_be_floats(algorithm):
    options = {"buffer_size": 1e3} if algorithm in DEEP else {}
    assert new(algorithm, "TilePolicy", Noise(), **SMALL, **options).learn(1e2).num_timesteps == 100


@each(ALL)
def test_a_checkpoint_that_cannot_be_loaded_says_why(algorithm, tmp_path):
    path, other = tmp_path / "model.zip", LSTD if algorithm is Sarsa else Sarsa
    new(other, "TilePolicy", Noise()).save(path)
    with pytest.raises(ValueError, match=f"saved by {other.__name__}"):
        algorithm.load(path)
    resumable(algorithm).learn(20).save(path)
    with pytest.raises(ValueError, match="Did you mean `gamma`"):
        algorithm.load(path, gama=0.5)
    whole = path.read_bytes()
    rewritten(path, "sb3_fa.json", lambda header: json.dumps({**json.loads(header), "format": 99}))
    with pytest.raises(ValueError, match="newer format"):
        algorithm.load(path)
    for length in np.linspace(0, len(whole) - 1, 40).astype(int):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated"):
            algorithm.load(path)


@each(ALL)
def test_a_checkpoint_with_a_flipped_bit_is_refused_or_whole(algorithm, tmp_path):
    path, model, rng = tmp_path / "model.zip", resumable(algorithm).learn(20), np.random.default_rng(0)
    model.save(path)
    whole, n_refused = path.read_bytes(), 0
    for place in [*rng.integers(len(whole), size=15), *(len(whole) - rng.integers(1, 500, size=15))]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            assert np.array_equal(weights_of(algorithm.load(path)), weights_of(model))
        except ValueError as error:
            assert re.search("damaged|another library", str(error))
            n_refused += 1
    assert n_refused > 5


@each(ALL)
def test_an_attribute_that_cannot_be_pickled_leaves_the_old_checkpoint(algorithm, tmp_path):
    model = resumable(algorithm).learn(20)
    model.save(tmp_path / "model")
    before, model.lock = weights_of(model), threading.Lock()
    with pytest.raises(TypeError):
        model.learn(60).save(tmp_path / "model")
    assert np.array_equal(weights_of(algorithm.load(tmp_path / "model")), before)
    assert len(list(tmp_path.iterdir())) == 1


@each(ALL)
def test_a_run_in_two_halves_is_the_whole_run_whatever_other_models_do(algorithm, tmp_path):
    whole, half = resumable(algorithm).learn(200), resumable(algorithm).learn(100)
    for model in (reloaded(half, tmp_path), half):
        new(algorithm, "TilePolicy", Noise(), seed=5).learn(9).save(tmp_path / "other")
        algorithm.load(tmp_path / "other").predict([0, 0])
        assert np.array_equal(weights_of(model.learn(100, reset_num_timesteps=False)), weights_of(whole))


def test_long_returns_resume_bit_for_bit(tmp_path):
    def start():
        env = make_vec_env(lambda: Noise(p_terminate=0.01, p_truncate=0), 2)
        return new(Sarsa, "TilePolicy", env, n_steps=20, exploration_steps=9)

    resumed = reloaded(start().learn(110), tmp_path).learn(290, reset_num_timesteps=False)
    assert np.array_equal(weights_of(resumed), weights_of(start().learn(400)))


@each(ALL)
def test_ctrl_c_leaves_a_run_that_can_be_saved_and_resumed(algorithm, tmp_path):
    model = resumable(algorithm)
    with pytest.raises(KeyboardInterrupt):
        model.learn(10**9, EveryStep(lambda callback: callback.n_calls != 30 or os.kill(os.getpid(), signal.SIGINT)))
    assert model.num_timesteps == 60
    resumed, uninterrupted = (each.learn(40, reset_num_timesteps=False) for each in (reloaded(model, tmp_path), model))
    assert np.array_equal(weights_of(resumed), weights_of(uninterrupted))


@each(ALL)
@pytest.mark.parametrize("other", [lambda: make_vec_env(Noise, 3), lambda: make_vec_env("CartPole-v1", 2)])
def test_an_env_that_was_put_in_place_by_hand_must_fit(algorithm, other):
    model = resumable(algorithm)
    model.env = other()
    with pytest.raises(ValueError, match="The model is for 2 env"):
        model.learn(10)


@each(DEEP)
def test_replay_takes_memory_only_for_learning_and_only_if_it_fits(algorithm, tmp_path):
    with pytest.raises(ValueError, match=r"needs [\d,]+ bytes.*[\d,]+ bytes are available"):
        new(algorithm, "MlpPolicy", Noise(), buffer_size=1e13)
    resumable(algorithm).save(tmp_path / "model")
    assert algorithm.load(tmp_path / "model", buffer_size=1e13).replay_buffer is None
