"""The cells of a model that has learnt: asking it, saving it and loading it."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import stable_baselines3 as sb3
import torch as th

from benchmarks.cells.fitting import random_play
from benchmarks.cells.floors import tile_lookups
from benchmarks.cells.learning import MILLION_WEIGHTS
from benchmarks.cells.tasks import PythonDrift, drift, pairs
from benchmarks.timing import Jobs, repeating
from sb3_fa import DQN, QLearning, Sarsa, TDPrediction, Transitions

POINTS = np.random.default_rng(0).random((100_000, 20), np.float32)
_scratch = tempfile.TemporaryDirectory()
FOLDER = Path(_scratch.name)


def _tiled(algorithm: Any = QLearning, n_actions: int = 100, **kwargs: Any) -> Any:
    model = algorithm("TilePolicy", PythonDrift(20, n_actions), policy_kwargs=pairs(20), **kwargs)
    model.policy.weights = np.random.default_rng(0).normal(size=model.policy.weights.shape)
    return model


def one_lookup(method: str, model: Any) -> Jobs:
    origins, shifts = 81 * np.arange(80).reshape(10, 8), np.arange(8) * [[1], [3]] % 8

    def by_hand() -> Any:
        tiles = ((POINTS[0] * 64).astype(np.int64).reshape(10, 2, 1) + shifts) >> 3
        return model.policy.weights[(origins + 9 * tiles[:, 0] + tiles[:, 1]).ravel()].sum(axis=0)

    return repeating(lambda: getattr(model, method)(POINTS[0]), 10_000), repeating(by_hand, 10_000)


def many_lookups(method: str, model: Any) -> Jobs:
    return repeating(lambda: getattr(model, method)(POINTS), 1, len(POINTS)), tile_lookups(model.policy, POINTS)


def many_products() -> Jobs:
    model, points = Sarsa("RbfPolicy", PythonDrift(4)), POINTS[:, :4]
    rows, weights = model.policy.features(points[:1000]), model.policy.weights
    return repeating(lambda: model.q_values(points), 1, len(points)), repeating(lambda: rows @ weights, 100, len(rows))


def one_network_pass(algorithm: Any) -> Jobs:
    models = algorithm("MlpPolicy", PythonDrift(), device="cpu"), sb3.DQN("MlpPolicy", PythonDrift(), device="cpu")
    ours, theirs = (
        repeating(lambda model=model: model.predict(POINTS[0], deterministic=True), 2000) for model in models
    )
    return ours, theirs


def many_network_passes(algorithm: Any) -> Jobs:
    model = algorithm("MlpPolicy", PythonDrift(), device="cpu")
    forward = th.no_grad()(lambda: [model.policy.q_net(block) for block in th.from_numpy(POINTS).split(4096)])
    return repeating(lambda: model.q_values(POINTS), 3, len(POINTS)), repeating(forward, 3, len(POINTS))


QUERIES = [
    ("`predict`, one, 80 tilings, 100 actions", "NumPy by hand", lambda: one_lookup("predict", _tiled())),
    ("`q_values`, one, the same", "NumPy by hand", lambda: one_lookup("q_values", _tiled())),
    ("`value`, one, a state value", "NumPy by hand", lambda: one_lookup("value", _tiled(TDPrediction))),
    ("`predict`, 100,000, 80 tilings, 100 actions", "bare loop", lambda: many_lookups("predict", _tiled())),
    ("`value`, 100,000, a state value", "bare loop", lambda: many_lookups("value", _tiled(TDPrediction))),
    ("`q_values`, 100,000, 626 RBFs, 100 actions", "NumPy's product of ready rows", many_products),
    ("`predict`, one, `Sarsa`'s `MlpPolicy`", "SB3's DQN", lambda: one_network_pass(Sarsa)),
    ("`q_values`, 100,000, `DQN`'s `MlpPolicy`", "torch's forward pass", lambda: many_network_passes(DQN)),
]


def _write_arrays(path: Path, *arrays: np.ndarray) -> None:
    with open(path, "wb") as file:
        np.savez(file, *arrays)
        file.flush()
        os.fsync(file.fileno())


def large_model(loads: bool) -> Jobs:
    model = Sarsa("TilePolicy", drift(6), trace_decay=0.9, policy_kwargs=MILLION_WEIGHTS).learn(100_000)
    saves = lambda: model.save(FOLDER / "large"), lambda: _write_arrays(FOLDER / "large.npz", model.policy.weights)
    for save in saves:
        save()
    calls = (lambda: Sarsa.load(FOLDER / "large"), lambda: dict(np.load(FOLDER / "large.npz"))) if loads else saves
    return repeating(calls[0], 10), repeating(calls[1], 10)


def round_trip(algorithm: Any, policy: str, with_buffer: bool = False) -> Jobs:
    def saving_and_loading(model: Any) -> Any:
        if with_buffer:
            model.learn(50_000)
            return lambda: (model.save_replay_buffer(FOLDER / "steps"), model.load_replay_buffer(FOLDER / "steps"))
        model.learn(200)
        return lambda: (model.save(FOLDER / "small"), type(model).load(FOLDER / "small", device="cpu"))

    settings = {"buffer_size": 50_000, "learning_starts": 10**9 if with_buffer else 100}
    ours = algorithm(policy, PythonDrift(2, 4), device="cpu", **(settings if algorithm is DQN else {}))
    stock = sb3.DQN("MlpPolicy", PythonDrift(2, 4), device="cpu", **settings)
    return repeating(saving_and_loading(ours), 20), repeating(saving_and_loading(stock), 20)


def data_set() -> Jobs:
    data, path = random_play(200_000, 20), FOLDER / "data.npz"
    arrays = [field for field in vars(data).values() if isinstance(field, np.ndarray)]
    ours = repeating(lambda: (data.save(path), Transitions.load(path)), 3)
    return ours, repeating(lambda: (_write_arrays(path, *arrays), dict(np.load(path))), 3)


FILES = [
    ("`save`, 1M weights with traces", "`np.savez` and `fsync`", lambda: large_model(loads=False)),
    ("`load`, the same", "`np.load`", lambda: large_model(loads=True)),
    ("`save` and `load`, a small `Sarsa`", "SB3's DQN", lambda: round_trip(Sarsa, "TilePolicy")),
    ("The same, `DQN`", "SB3", lambda: round_trip(DQN, "MlpPolicy")),
    ("The same, its buffer of 50,000", "SB3, with no `fsync`", lambda: round_trip(DQN, "MlpPolicy", with_buffer=True)),
    ("The same, 200,000 `Transitions`", "NumPy and `fsync`", data_set),
]
