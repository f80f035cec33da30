import csv
import os

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common import callbacks as stock
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecFrameStack
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_fa import Sarsa, make_compiled_vec_env
from tests.helpers import EveryStep, Noise, Recorder


def cart_poles(n_envs=3):
    return make_compiled_vec_env("CartPole-v1", n_envs, seed=9)


def logged(folder, key):
    with open(folder / "progress.csv") as file:
        return [float(row[key]) for row in csv.DictReader(file) if row[key]]


def run_with_stock_callbacks(env, folder, extra):
    triggers = []
    evaluation = stock.EvalCallback(
        cart_poles(1), eval_freq=701, n_eval_episodes=2, log_path=folder, deterministic=False, verbose=0
    )
    every_n = stock.EveryNTimesteps(1000, EveryStep(lambda c: triggers.append((c.num_timesteps, c.locals["new_obs"]))))
    limit, bar = stock.StopTrainingOnMaxEpisodes(90), stock.ProgressBarCallback()
    nested = stock.CallbackList([stock.CheckpointCallback(997, folder / "saves"), stock.LogEveryNTimesteps(2500)])
    callbacks = [evaluation, every_n, limit, bar, nested]
    model = Sarsa("TilePolicy", env, seed=0)
    model.set_logger(configure(str(folder), ["csv"]))
    model.learn(50_000, [*callbacks, *extra], log_interval=50)
    return {
        "timesteps": model.num_timesteps,
        "weights": model.policy.weights,
        "n_calls": [callback.n_calls for callback in (*callbacks, *nested.callbacks)],
        "evaluations": (evaluation.evaluations_timesteps, evaluation.evaluations_results),
        "triggers": triggers,
        "episodes": limit.n_episodes,
        "bar": bar.pbar.n,
        "saves": sorted(os.listdir(folder / "saves")),
        "logs": [logged(folder, key) for key in ("time/total_timesteps", "rollout/ep_rew_mean")],
    }


@pytest.mark.filterwarnings("ignore:Training and eval env")
def test_stock_callbacks_fire_as_if_called_on_every_step(tmp_path):
    each_step = run_with_stock_callbacks(make_vec_env("CartPole-v1", 3), tmp_path / "each", [EveryStep()])
    assert 270 <= each_step["episodes"] < 273
    assert each_step["bar"] == each_step["timesteps"] == 3 * each_step["n_calls"][0] < 50_000
    assert each_step["evaluations"][0][:2] == [2103, 4206]
    assert "rl_model_2991_steps.zip" in each_step["saves"]
    for name, env in (("compiled", cart_poles()), ("python", make_vec_env("CartPole-v1", 3))):
        np.testing.assert_equal(run_with_stock_callbacks(env, tmp_path / name, []), each_step)


def test_callbacks_and_evaluation_leave_the_weights_alone(tmp_path):
    watched = run_with_stock_callbacks(cart_poles(), tmp_path, [])
    stop = EveryStep(lambda callback: callback.num_timesteps < watched["timesteps"])
    assert np.array_equal(
        Sarsa("TilePolicy", cart_poles(), seed=0).learn(50_000, stop).policy.weights, watched["weights"]
    )


def test_stock_callbacks_do_not_cut_the_run_into_single_steps(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(stock.ProgressBarCallback, "_on_rollout_end", lambda self: calls.append(1))
    Sarsa("TilePolicy", "MountainCar-v0").learn(10**6, stock.CheckpointCallback(300_000, tmp_path), progress_bar=True)
    assert 0 < len(calls) < 5000


@pytest.mark.parametrize(
    "options",
    [
        {"callback_on_new_best": stock.StopTrainingOnRewardThreshold(-1)},
        {"callback_after_eval": stock.StopTrainingOnNoModelImprovement(0)},
    ],
)
def test_an_evaluation_can_stop_the_run(options):
    callback = stock.EvalCallback(cart_poles(1), eval_freq=500, verbose=0, **options)
    timesteps = Sarsa("TilePolicy", "CartPole-v1", seed=0).learn(10**6, callback).num_timesteps
    assert timesteps < 10_000
    assert timesteps % 500 == 0


@pytest.mark.parametrize("as_function", [False, True])
def test_an_unknown_callback_sees_every_step_of_the_compiled_loop(as_function):
    seen = []

    def note(locals_, _globals=None):
        assert (locals_["total_timesteps"], locals_["tb_log_name"]) == (1200, "Sarsa")
        final = locals_["infos"][0].get("terminal_observation", locals_["new_obs"][0])
        seen.append((locals_["actions"][0], locals_["rewards"][0], final.tolist(), locals_["dones"][0]))
        return True

    Sarsa("TilePolicy", "CartPole-v1", seed=0).learn(1200, note if as_function else EveryStep(lambda c: note(c.locals)))
    env = Recorder(gym.make("CartPole-v1"))
    Sarsa("TilePolicy", env, seed=0).learn(1200)
    assert seen == [(s.action, s.reward, s.next_observation.tolist(), s.terminated or s.truncated) for s in env.log]


def test_hooks_come_in_sb3s_order():
    events = []

    class Hooks(EveryStep):
        pass

    for name in ("training_start", "rollout_start", "rollout_end", "training_end"):
        setattr(Hooks, f"_on_{name}", lambda self, name=name: events.append(name))
    Sarsa("TilePolicy", "MountainCar-v0").learn(2, Hooks(lambda callback: events.append("step")))
    assert events == ["training_start", *["rollout_start", "step", "rollout_end"] * 2, "training_end"]


def test_a_subclass_of_a_stock_callback_is_called_on_every_step():
    class Counting(stock.CheckpointCallback):
        count = 0

        def _on_step(self):
            self.count += 1
            return True

    callback = Counting(1000, None)
    Sarsa("TilePolicy", "MountainCar-v0").learn(500, callback)
    assert callback.count == 500


def test_tensorboard_gets_the_usual_figures(tmp_path):
    Sarsa("TilePolicy", "MountainCar-v0", tensorboard_log=tmp_path).learn(5500)
    events = EventAccumulator(str(tmp_path / "Sarsa_1")).Reload()
    tags = {"time/fps", "rollout/ep_rew_mean", "rollout/ep_len_mean", "rollout/exploration_rate", "train/learning_rate"}
    assert set(events.Tags()["scalars"]) == tags
    assert [event.step for event in events.Scalars("time/fps")] == [1000, 2000, 3000, 4000, 5000, 5500]


@pytest.mark.parametrize(("log_interval", "timesteps"), [(4, [800, 1600]), (None, [])])
def test_log_interval_counts_episodes(log_interval, timesteps, tmp_path):
    model = Sarsa("TilePolicy", "MountainCar-v0", seed=0)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(2000, log_interval=log_interval)
    assert logged(tmp_path, "time/total_timesteps") == timesteps


@pytest.mark.parametrize("schedule", [{"exploration_fraction": 0.5}, {"exploration_steps": 5000}])
def test_schedules_follow_their_lines(schedule):
    seen = []
    options = {"exploration_initial_eps": 0.9, "exploration_final_eps": 0.1, **schedule}
    model = Sarsa("TilePolicy", "MountainCar-v0", lambda progress: 0.2 * progress, **options)
    model.learn(10_000, EveryStep(lambda _: seen.append((model.exploration_rate, model._run.step_size))))
    steps = np.arange(10_000)
    expected = np.column_stack([np.interp(steps, [0, 5000], [0.9, 0.1]), 0.2 * (1 - steps / 10_000)])
    np.testing.assert_allclose(seen, expected, atol=0.011)
    np.testing.assert_allclose(seen[:128], expected[:128])


def test_frame_stacks_and_reward_clipping():
    env = make_vec_env(Noise, 2, wrapper_class=lambda env: gym.wrappers.ClipReward(env, -0.25, 0.25))
    model = Sarsa("TilePolicy", VecFrameStack(env, 3), gamma=0, seed=0, policy_kwargs={"n_tiles": 1}).learn(3000)
    assert model.value(np.full(6, 0.5)) == pytest.approx(0.2, abs=0.06)
