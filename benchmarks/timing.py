"""Timing two jobs side by side, and printing their ratio."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.env_util import make_vec_env

#: Does some work, and returns how many units of it.
Job = Callable[[], float]
#: Ours, and what it is measured against.
Jobs = tuple[Job, Job]


def rate(job: Job) -> float:
    start = time.perf_counter()
    units = job()
    return units / (time.perf_counter() - start)


def median_rates(job: Job, reference: Job) -> tuple[float, float]:
    """Of three alternating runs, after one run of `job` that compiles it."""
    job()
    ours, theirs = map(statistics.median, zip(*[(rate(job), rate(reference)) for _ in range(3)], strict=True))
    return ours, theirs


def duration(seconds: float) -> str:
    size, unit = next(pair for pair in [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")] if seconds >= pair[0])
    return f"{seconds / size:.{int(seconds < 100 * size)}f} {unit}"


def compare(name: str, job: Job, reference: Job, reference_name: str, target: float | None = None) -> None:
    """Print one row of rates."""
    ours, theirs = median_rates(job, reference)
    verdict = "" if target is None else f"≥ {target:g}: {'met' if ours / theirs >= target else 'MISSED'}"
    ratio = f"{ours / theirs:,.{0 if ours / theirs >= 20 else 2}f}"
    print(f"| {name} | {ours:,.0f} | {reference_name} | {theirs:,.0f} | {ratio} | {verdict} |", flush=True)


def heading(title: str) -> None:
    print(f"\n### {title}\n\n| Job | Per second | Against | Per second | Ratio | Target |\n|---|--:|---|--:|--:|---|")


def stepping(env_id: Any, n_envs: int = 1, n_steps: int = 30_000) -> Job:
    """The baseline: `make_vec_env(env_id)` stepped with random actions and no learner."""
    env = make_vec_env(env_id, n_envs, seed=0)
    env.reset()
    env.action_space.seed(0)
    actions = [np.array([env.action_space.sample() for _ in range(n_envs)]) for _ in range(n_steps // n_envs)]

    def job() -> float:
        for action in actions:
            env.step(action)
        return len(actions) * n_envs

    return job


def repeating(call: Callable[[], Any], times: int, units_each: int = 1) -> Job:
    def job() -> float:
        for _ in range(times):
            call()
        return times * units_each

    return job


def figures(code: str, **variables: str) -> list[float]:
    """The numbers that some code prints in a process of its own, with these environment variables."""
    return [*map(float, subprocess.check_output([sys.executable, "-c", code], env=os.environ | variables).split())]


def megabytes(field: str = "VmHWM") -> float:
    """This process's peak resident memory on Linux, or with "VmRSS" its current one."""
    with open("/proc/self/status") as status:
        return int(status.read().split(f"{field}:")[1].split()[0]) * 1024 / 1e6
