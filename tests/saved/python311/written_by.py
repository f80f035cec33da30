"""How these files were made: by release 0.1.0, under Python 3.11, as `python - < written_by.py`. Never run it again.

Read from the standard input, it leaves no path in the functions that are saved by value.
"""

import json
import lzma
import pickle
from pathlib import Path

import numpy as np
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import ConstantSchedule, LinearSchedule

import sb3_fa
from sb3_fa import DQN, LSPI, LSTD, LSTDQ, DeepSarsa, QLearning, Sarsa, TDPrediction
from sb3_fa.policies import TilePolicy
from sb3_fa.replay import ArrayReplayBuffer
from tests.saved.tasks import decay, lean, make_task, probes, squares

expected = {"models": {}, "by_value": {}, "policies": {}, "buffers": {}, "data": {}}
TILES = {"n_tilings": 2, "n_tiles": 3}
WARM, SMALL = {"warmup_steps": 50}, {"net_arch": [4]}
FAST = {"buffer_size": 24, "learning_starts": 8, "batch_size": 4}


def keep(name, algorithm, policy, task, policy_kwargs=None, steps=200, n_envs=1, group="models", **kwargs):
    env = make_task(task, n_envs)
    model = algorithm(policy, env, policy_kwargs=policy_kwargs, seed=0, **kwargs).learn(steps)
    model.save(name)
    entry = expected[group][name] = {"algorithm": algorithm.__name__, "task": task, "n_envs": n_envs}
    if hasattr(model, "value"):
        entry["values"] = model.value(probes(task)).tolist()
    entry["actions"] = model.predict(probes(task), deterministic=True)[0].tolist()
    if hasattr(model, "q_values"):
        entry["q"] = model.q_values(probes(task)).tolist()
    if group == "models":
        later = algorithm.load(name, make_task(task, n_envs)).learn(60, reset_num_timesteps=False)
        entry["values_after_60_more_steps"] = later.value(probes(task)).tolist()
    return model


def keep_policy(name, model, task):
    model.policy.save(f"{name}.pt")
    q = model.q_values(probes(task)).tolist()
    expected["policies"][name] = {"class": type(model.policy).__name__, "task": task, "q": q}


# Ranges, and each linear policy.
tiles = keep("tiles_warmed_up", Sarsa, "TilePolicy", "unbounded", {**TILES, **WARM})
keep_policy("tiles_warmed_up", tiles, "unbounded")
Path("tiles_warmed_up.pkl").write_bytes(pickle.dumps(tiles.policy))
keep("tiles_in_warm_up", Sarsa, "TilePolicy", "unbounded", {**TILES, **WARM}, steps=30)
keep_policy("tiles_loose", keep("tiles_loose", Sarsa, "TilePolicy", "loose"), "loose")
keep("tiles_given", Sarsa, "TilePolicy", "unbounded", {**TILES, "low": 0, "high": [1, 0.8]})
keep("tiles_half_given", Sarsa, "TilePolicy", "unbounded", {**TILES, **WARM, "low": [0, None]})
keep("tiles_grouped", Sarsa, "TilePolicy", "unit", {**TILES, "groups": [[0], [0, 1]], "wrap": [0], "hash_size": 16})
keep("tiles_eight", Sarsa, "TilePolicy", "eight", steps=60)
keep("tiles_many_envs", Sarsa, "TilePolicy", "unit", TILES, n_envs=4, trace_decay=0.9)
keep("tiles_normalized", Sarsa, "TilePolicy", "normalized", {**TILES, **WARM})
for name, policy, task, kwargs in [
    ("fourier", "FourierPolicy", "unbounded", {"order": 2, **WARM}),
    ("polynomial", "PolynomialPolicy", "unbounded", {"degree": 2, "joint_action": True, **WARM}),
    ("rbf", "RbfPolicy", "loose", {"n_centers": 3}),
    ("flat", "LinearPolicy", "unbounded", {}),
    ("flat_scaled", "LinearPolicy", "unbounded", {"low": -1, **WARM}),
    ("table", "LinearPolicy", "states", {}),
    ("matrix", "LinearPolicy", "states", {"features": np.tri(4)}),
    ("function", "LinearPolicy", "unit", {"features": squares}),
    ("ram", "AtariLinearPolicy", "ram", {"features": "ram", "warmup_steps": 4}),
    ("network", "MlpPolicy", "unit", {**SMALL, "dueling": True}),
    ("network_dict", "MultiInputPolicy", "dict", SMALL),
]:
    if name == "ram":
        keep(name, Sarsa, policy, task, kwargs, steps=5)
    else:
        keep_policy(name, keep(name, Sarsa, policy, task, kwargs), task)
keep("lstd_unbounded", LSTD, "TilePolicy", "unbounded", {**TILES, **WARM})
keep("lstd_in_warm_up", LSTD, "TilePolicy", "unbounded", {**TILES, **WARM}, steps=30)
keep("lstd_fourier", LSTD, "FourierPolicy", "unbounded", {"order": 1, **WARM})
keep("lspi_unbounded", LSPI, "TilePolicy", "unbounded", {**TILES, **WARM})
keep("dqn_tiles", DQN, "TilePolicy", "unbounded", {**TILES, **WARM}, **FAST)

# Schedules.
keep("linear_schedule", QLearning, "TilePolicy", "unit", TILES, learning_rate=LinearSchedule(0.1, 0.01, 0.5))
keep("constant_schedule", Sarsa, "TilePolicy", "unit", TILES, learning_rate=ConstantSchedule(0.1))
keep("function_schedule", Sarsa, "TilePolicy", "unit", TILES, learning_rate=decay)

# DQN's networks and buffers.
narrow = {"features_extractor_kwargs": {"features_dim": 2}}
centred = {"features_extractor_class": sb3_fa.CentredCnn, "net_arch": []}
centred["features_extractor_kwargs"] = {"features_dim": 2, "n_filters": 2}
rmsprop = {"optimizer_class": sb3_fa.RMSprop2015}
keep("dueling", DQN, "MlpPolicy", "unit", {**SMALL, **rmsprop}, dueling=True, **FAST)
keep("dueling_2013", DQN, "Cnn2013Policy", "image", narrow, steps=4, dueling=True, **FAST)
keep("cnn_2013", DQN, "Cnn2013Policy", "image", narrow, steps=4, **FAST)
keep_policy("cnn", keep("cnn", Sarsa, "CnnPolicy", "image", centred, steps=10), "image")
frames = {"replay_buffer_class": sb3_fa.FrameReplayBuffer, "dueling": True}
arrays = {"replay_buffer_class": ArrayReplayBuffer, "prioritized": True, "n_steps": 2}
for name, algorithm, policy, task, policy_kwargs, kwargs in [
    ("dueling_cnn", DQN, "CnnPolicy", "image", centred, frames),
    ("dueling_dict", DQN, "MultiInputPolicy", "dict", SMALL, {"dueling": True}),
    ("dqn_tuple", DQN, "MlpPolicy", "tuple", SMALL, {}),
    ("deep_sarsa_masked", DeepSarsa, "MlpPolicy", "masked", SMALL, arrays),
]:
    model = keep(name, algorithm, policy, task, policy_kwargs, steps=40, **FAST, **kwargs)
    model.save_replay_buffer(f"{name}_buffer")
    batch = model.replay_buffer.batch(np.arange(24), 2, 0.9)
    parts = sb3_fa.data.transitions.parts_of
    expected["buffers"][name] = {
        field: [np.reshape(part, (24, -1)).sum(axis=1).tolist() for part in parts(value).values()]
        for field, value in batch._asdict().items()
        if value is not None
    }


# Each form of a target policy.
class Doubling(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 3)
        self.linear = th.nn.Linear(2, 3)

    def forward(self, observations):
        return 2 * self.linear(observations)


def ppo(task="unit", algorithm=sb3.PPO, policy="MlpPolicy", **policy_kwargs):
    settings = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "policy_kwargs": {**SMALL, **policy_kwargs}}
    return algorithm(policy, make_task(task), seed=1, **settings).learn(16)


def evaluate(name, target, task="unit", algorithm=LSTD, **kwargs):
    policy, policy_kwargs = ("LinearPolicy", {}) if task in ("states", "image") else ("TilePolicy", TILES)
    keep(name, algorithm, policy, task, policy_kwargs, steps=60, target_policy=target, **kwargs)


evaluate("of_vector", [0, 1], algorithm=TDPrediction, behavior_policy=[0.5, 0.5])
evaluate("of_table", np.eye(2)[[0, 1, 1, 0]], "states", LSTDQ)
evaluate("of_function", lean)
evaluate("of_tiles", Sarsa("TilePolicy", make_task("unbounded"), policy_kwargs={**TILES, **WARM}, seed=1).learn(200))
evaluate("of_network", Sarsa("MlpPolicy", make_task("unit"), policy_kwargs=SMALL, seed=1))
evaluate("of_dueling", DQN("MlpPolicy", make_task("unit"), policy_kwargs=SMALL, dueling=True, seed=1, **FAST))
evaluate("of_ppo", ppo())
evaluate("of_normalized_ppo", ppo("normalized"))
evaluate("of_maskable_ppo", ppo("masked", contrib.MaskablePPO))
evaluate("of_qrdqn", contrib.QRDQN("MlpPolicy", make_task("unit"), policy_kwargs={**SMALL, "n_quantiles": 3}, seed=1))
evaluate("of_sac", sb3.SAC("MlpPolicy", make_task("continuous"), policy_kwargs={**SMALL}, seed=1), "continuous")
separate = ppo("image", policy="CnnPolicy", share_features_extractor=False, **centred)
keep("of_separate_ppo", TDPrediction, "CnnPolicy", "image", centred, steps=10, target_policy=separate)


# Functions and classes that cloudpickle saves by value.
class Leaning:
    def __call__(self, observation):
        return int(observation[0] > 0.5)


class Squash(th.nn.Module):
    def forward(self, inputs):
        return inputs.tanh()


class Coarse(TilePolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, n_tilings=2, n_tiles=3, **kwargs)


def cubes(observation):
    return np.append(np.power(observation, 3), 1.0)


own = {"group": "by_value"}
rate = {"learning_rate": lambda progress: 0.01 * progress, **own}
doubling = {**SMALL, "features_extractor_class": Doubling}
keep("own_schedule", Sarsa, "TilePolicy", "unit", TILES, **rate)
keep(
    "own_dqn_schedules", DQN, "MlpPolicy", "unit", SMALL, importance_exponent=lambda p: 1 - p, **FAST, **arrays, **rate
)
keep("own_stock_schedule", sb3.DQN, "MlpPolicy", "unit", SMALL, **FAST, **rate)
keep("own_ppo_schedules", sb3.PPO, "MlpPolicy", "unit", SMALL, 16, n_steps=16, clip_range=lambda p: 0.2 * p, **rate)
evaluate("own_target", lambda observation: int(observation[0] > 0.5), **own)
evaluate("own_target_object", Leaning(), algorithm=LSTDQ, **own)
evaluate("own_behavior", lean, algorithm=TDPrediction, behavior_policy=lambda observation: lean(observation), **own)
evaluate("own_target_extractor", ppo(features_extractor_class=Doubling), **own)
keep_policy("own_features", keep("own_features", Sarsa, "LinearPolicy", "unit", {"features": cubes}, **own), "unit")
keep("own_extractor", DQN, "MlpPolicy", "unit", doubling, **FAST, **own)
keep("own_activation", sb3.PPO, "MlpPolicy", "unit", {**SMALL, "activation_fn": Squash}, 16, n_steps=16, **own)
keep("own_policy", Sarsa, Coarse, "unit", **own)

# Data sets, and the runs that a study keeps.
for task in ("dict", "tuple", "continuous"):
    data = sb3_fa.collect(None, make_task(task), 12, seed=0)
    data.save(f"data_{task}")
    expected["data"][task] = {
        field: [part.tolist() for part in parts(getattr(data, field)).values()]
        for field in (*sb3_fa.data.transitions.FIELDS, "episode_starts")
    }
study = sb3_fa.run_many(Sarsa, "LinearPolicy", "FrozenLake-v1", n_episodes=5, seeds=2, n_jobs=1, out="runs")
expected["runs"] = study.to_dict("list")

lines = [f'"{group}": {{\n' + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items()) + "\n}"
         for group, entries in expected.items()]  # fmt: skip
Path("expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

for path in [*Path().glob("*.zip"), *Path().glob("*.pt"), *Path().glob("*.pkl")]:
    Path(f"{path}.xz").write_bytes(lzma.compress(path.read_bytes()))
    path.unlink()
