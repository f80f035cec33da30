"""The speed of off-line evaluation. The rows for d3rlpy appear if that is installed."""

import importlib.util
import tempfile
import time
import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch as th

from benchmarks.offline import logged, mean_return, policies
from sb3_fa import FQE, Transitions, collect, evaluate_offline

N_UPDATES = 40_000


def _measured(job: Any) -> tuple[float, float]:
    """Seconds, and in another run the most megabytes that it allocates."""
    start = time.perf_counter()
    job()
    seconds = time.perf_counter() - start
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


def offline_sizes() -> None:
    print("\n| Job | 50,000 rows, s | 500,000 | MB | At 500,000 |\n|---|--:|--:|--:|--:|")
    for task in ("Taxi", "Acrobot", "Inventory"):
        env, models = policies(task, 0)
        small, *logs = (logged(models["strong"], env, n, 0.3, 0) for n in (3000, 50_000, 500_000))
        evaluate_offline(models["strong"], small)
        figures = [_measured(lambda d=data, m=models["strong"]: evaluate_offline(m, d, seed=0)) for data in logs]
        print(f"| `evaluate_offline`, {task} | {' | '.join(f'{x:.1f}' for x in np.ravel(figures, 'F'))} |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        figures, path, names = [], Path(folder, "log.csv"), list("abcdef")
        for data in logs:
            frame, rows = pd.DataFrame(data.observations, columns=names), np.arange(len(data))
            frame.assign(episode=rows // 100, step=rows % 100, action=data.actions[:, 0], reward=data.rewards).to_csv(
                path
            )
            figures.append(_measured(lambda: Transitions.from_log(path, observations=names)))
    print(f"| `from_log`, a CSV file of it | {' | '.join(f'{x:.1f}' for x in np.ravel(figures, 'F'))} |")


def _d3rlpy_fqe(model: Any, data: Transitions, seconds: float) -> tuple[float, float]:
    """Its updates a second, and its start value after that long."""
    import d3rlpy

    ends = data.terminations * 1.0, data.truncations * 1.0
    dataset = d3rlpy.dataset.MDPDataset(data.observations, data.actions, data.rewards, *ends)
    (target := d3rlpy.algos.DQNConfig().create()).build_with_dataset(dataset)
    network, scaler = d3rlpy.models.VectorEncoderFactory([64, 64]), d3rlpy.preprocessing.StandardObservationScaler()
    settings = {"batch_size": 64, "learning_rate": 2e-3, "target_update_interval": 10, "observation_scaler": scaler}
    fqe = d3rlpy.ope.DiscreteFQE(target, d3rlpy.ope.FQEConfig(encoder_factory=network, **settings))
    scaler.fit_with_transition_picker(dataset.episodes, dataset.transition_picker)
    fqe.build_with_dataset(dataset)
    target.impl.predict_best_action = lambda x: th.as_tensor(
        model.predict(scaler.reverse_transform(x).numpy(), deterministic=True)[0]
    )
    start, n_updates = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        fqe.update(dataset.sample_transition_batch(64))
        n_updates += 1
    starts = data.observations[data.episode_starts]
    return n_updates / seconds, fqe.predict_value(starts, model.predict(starts, deterministic=True)[0]).mean()


def fqe() -> None:
    print("\n| Task | Updates/s | d3rlpy's | Ratio | Error | d3rlpy's at equal time |\n|---|--:|--:|--:|--:|--:|")
    for task, name in (("CartPole", "weak"), ("MountainCar", "strong"), ("Acrobot", "strong")):
        env, models = policies(task, 0)
        model, data = models[name], logged(models[name], env, 50_000, 0.3, 0)
        critic = FQE("MlpPolicy", target_policy=model, horizon=np.inf, seed=0).fit(data, 100)
        start = time.perf_counter()
        critic.fit(data, N_UPDATES)
        seconds, truth = time.perf_counter() - start, mean_return(collect(model, env, 10**6, 1), 0.99)
        error = abs(critic.value(data.observations[data.episode_starts]).mean() / truth - 1)
        rate, value = _d3rlpy_fqe(model, data, seconds) if importlib.util.find_spec("d3rlpy") else (np.nan, np.nan)
        rates = f"{N_UPDATES / seconds:,.0f} | {rate:,.0f} | {N_UPDATES / seconds / rate:.0f}"
        print(f"| {task} | {rates} | {error:.1%} | {abs(value / truth - 1):.1%} |", flush=True)


SECTIONS = offline_sizes, fqe
