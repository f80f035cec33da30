"""DQN gives the same run in one compiled loop, with one call a step, and in SB3's Python loop."""

import copy
import signal

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import CheckpointCallback, EveryNTimesteps, StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.vec_env import VecCheckNan

from sb3_fa import DQN, DeepSarsa, make_compiled_vec_env
from sb3_fa.replay import ArrayReplayBuffer
from tests.helpers import EveryStep, Noise

SMALL = {"buffer_size": 300, "learning_starts": 50, "target_update_interval": 70}
ALL_FOUR = {"double": True, "dueling": True, "prioritized": True, "n_steps": 3}
SCALED = {"policy_kwargs": {"layer_norm": True, "scaled": True}}


def poles(n_envs=1):
    return make_compiled_vec_env("CartPole-v1", n_envs, max_episode_steps=20)


class Dumps(KVWriter):
    def __init__(self):
        self.rows = []

    def write(self, key_values, key_excluded, step=0):
        self.rows.append(
            {key: value for key, value in key_values.items() if key not in ("time/fps", "time/time_elapsed")}
        )


class Masked(Noise):
    def action_masks(self):
        return np.roll([True, True, False], self.np_random.bit_generator.state["state"]["state"] % 3)


def state_of(model):
    buffer = model.replay_buffer.__getstate__()
    return {
        "parameters": {name: saved.get("state", saved) for name, saved in model.get_parameters().items()},
        "buffer": [buffer[name] for name in ("place", "columns", "next_masks", "priorities")],
        "counts": [model.num_timesteps, model._n_calls, model._n_updates, model._episode_num, model.exploration_rate],
        "episodes": [(episode["r"], episode["l"]) for episode in model.ep_info_buffer],
        "rng": model._rng,
    }


def assert_same(first, second):
    th.testing.assert_close(first, second, rtol=0, atol=0)


def falling(left):
    return 0.003 * left


@pytest.mark.parametrize(
    ("algorithm", "policy", "n_envs", "options"),
    [
        (DQN, "MlpPolicy", 1, {"exploration_fraction": 0.5}),
        (DQN, "MlpPolicy", 3, {"train_freq": 2, "gradient_steps": -1, "tau": 0.3, "exploration_steps": 200}),
        (DQN, "MlpPolicy", 2, {**ALL_FOUR, **SCALED, "importance_exponent": lambda left: 1 - left / 2}),
        (DeepSarsa, "MlpPolicy", 2, {**ALL_FOUR, **SCALED}),
        (DQN, "TilePolicy", 2, {"n_steps": 2, "policy_kwargs": {"warmup_steps": 120}}),
    ],
)
def test_the_three_ways_agree_bit_for_bit_with_the_same_logs(algorithm, policy, n_envs, options):
    def run(env, callback=None, has_logs=False):
        model, dumps = algorithm(policy, env, falling, seed=0, **SMALL, **copy.deepcopy(options)), Dumps()
        model.set_logger(Logger(None, [dumps] * has_logs))
        return model.learn(900, callback, log_interval=7), dumps.rows

    slow, logs = run(poles(n_envs), EveryStep(), has_logs=True)
    fast, logged, wrapped = run(poles(n_envs)), run(poles(n_envs), has_logs=True), run(VecCheckNan(poles(n_envs)))
    ways = [type(model._stepper).__name__ for model in (slow, fast[0], logged[0], wrapped[0])]
    assert ways == ["NoneType", "CompiledStepper", "CompiledStepper", "VecEnvStepper"]
    assert slow._n_updates > 50 and len(logs) > 4 and logged[1] == logs
    for model, _ in (fast, logged, wrapped):
        assert_same(state_of(model), state_of(slow))


def test_masks_and_the_parts_of_an_observation_are_stored_alike():
    space = spaces.Dict(kind=spaces.Discrete(3, start=1), mass=spaces.Box(0, 900, (2,), np.float64))

    def run(callback=None):
        env = make_vec_env(lambda: Masked(space, spaces.Discrete(3, start=-1), p_truncate=0.2), 2)
        return DQN("MlpPolicy", env, seed=0, **SMALL, **SCALED).learn(150, callback).learn(250, callback)

    fast, slow = run(), run(EveryStep())
    assert fast._stepper is not None and not fast.replay_buffer.next_masks.all()
    assert_same(state_of(fast), state_of(slow))


def test_stock_callbacks_see_what_they_do_in_the_python_loop(tmp_path):
    def run(name, *others):
        seen = []

        def note(callback):
            model = callback.model
            seen.append([model.num_timesteps, model._n_updates, model.replay_buffer.pos, callback.locals["new_obs"]])

        saving, limit = CheckpointCallback(61, tmp_path / name), StopTrainingOnMaxEpisodes(15)
        callbacks = [EveryNTimesteps(45, EveryStep(note)), saving, limit, *others]
        model = DQN("MlpPolicy", poles(2), seed=0, **SMALL).learn(10_000, callbacks)
        saved = {path.name: DQN.load(path).policy.state_dict() for path in (tmp_path / name).iterdir()}
        assert (model._stepper is None) == bool(others) and len(saved) > 2 and model.num_timesteps < 700
        return [seen, saved, state_of(model)]

    assert_same(run("fast"), run("slow", EveryStep()))


@pytest.mark.parametrize("stop", [101, 102, 104])
def test_a_run_that_stops_anywhere_resumes_exactly(stop, tmp_path):
    def start():
        return DQN("MlpPolicy", poles(), falling, seed=0, **SMALL, **ALL_FOUR, **SCALED)

    model = start().learn(400, EveryNTimesteps(stop, EveryStep(lambda _: False)))
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    resumed = DQN.load(tmp_path / "model", model.env, force_reset=False)
    resumed.load_replay_buffer(tmp_path / "buffer")
    assert_same(state_of(resumed.learn(400 - stop, reset_num_timesteps=False)), state_of(start().learn(400)))


def test_ctrl_c_within_a_chunk_leaves_a_run_that_resumes_exactly():
    class Pressed(gym.Wrapper):
        n_steps = 0

        def step(self, action):
            self.n_steps += 1
            if self.n_steps == 130:
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    model = DQN("MlpPolicy", Pressed(Noise()), seed=0, **SMALL)
    with pytest.raises(KeyboardInterrupt):
        model.learn(6000)
    assert 130 <= model.num_timesteps < 6000
    model.learn(6000 - model.num_timesteps, reset_num_timesteps=False)
    assert_same(state_of(model), state_of(DQN("MlpPolicy", Noise(), seed=0, **SMALL).learn(6000)))


@pytest.mark.parametrize("hook", ["train", "_on_step", "_store_transition", "_sample_action", "add"])
def test_a_hook_is_called_on_every_step_that_it_is_in_sb3(hook):
    calls, base = [], ArrayReplayBuffer if hook == "add" else DQN
    own = type("Own", (base,), {hook: lambda *args, **kwargs: calls.append(1) or getattr(base, hook)(*args, **kwargs)})
    algorithm, options = (DQN, {"replay_buffer_class": own}) if hook == "add" else (own, {})
    model = algorithm("MlpPolicy", poles(), seed=0, **SMALL, **options).learn(200)
    assert len(calls) == (38 if hook == "train" else 200)
    assert_same(state_of(model), state_of(DQN("MlpPolicy", poles(), seed=0, **SMALL).learn(200)))


@pytest.mark.parametrize(("column", "value"), [("actions", 2), ("observations", np.nan), ("next_observations", np.inf)])
def test_what_a_user_wrote_into_the_buffer_is_checked(column, value):
    model = DQN("MlpPolicy", poles(), seed=0, **SMALL).learn(100)
    getattr(model.replay_buffer, column)[:100], before = value, model.q_net.parameters_to_vector()
    with pytest.raises(ValueError, match="The replay buffer holds"):
        model.learn(100, reset_num_timesteps=False)
    assert np.array_equal(model.q_net.parameters_to_vector(), before)
    assert model.num_timesteps == model.replay_buffer.pos == 104


def test_a_schedule_and_an_env_that_read_the_model_see_each_timestep():
    def run(callback=None):
        seen, env = [], gym.wrappers.TransformReward(Noise(), lambda reward: seen.append(model.num_timesteps) or reward)
        model = DQN("MlpPolicy", env, seed=0, **SMALL)
        model.lr_schedule = lambda _: 0.01 * 0.99**model.num_timesteps
        return state_of(model.learn(400, callback)), seen

    assert_same(run(), (run(EveryStep())[0], list(range(400))))


def test_the_first_updates_do_not_come_in_one_long_chunk(monkeypatch):
    model, n_updates = DQN("MlpPolicy", poles(), learning_starts=30_000, train_freq=1), [0]
    catch_up = DQN._catch_up
    monkeypatch.setattr(DQN, "_catch_up", lambda *args: catch_up(*args) or n_updates.append(model._n_updates))
    model.learn(31_000)
    assert max(n for n in n_updates if n < 1000) > 0 and min(filter(None, n_updates)) <= 2


def test_weights_that_a_callback_loads_are_acted_on_at_once():
    def load(callback):
        weights = np.zeros_like(model.q_net.parameters_to_vector())
        weights[-1 - callback.n_calls % 3] = 1
        model.q_net.load_from_vector(weights)

    model = DQN("MlpPolicy", Noise(), learning_starts=0, train_freq=50, exploration_steps=0, exploration_final_eps=0)
    assert model.learn(6, EveryStep(load)).replay_buffer.actions[1:7].ravel().tolist() == [1, 0, 2] * 2
