"""Running a study through joblib, keeping its finished runs, and gathering them in a frame."""

import contextlib
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_fa.analysis import ReferenceValues
from sb3_fa.studies.identity import digest
from sb3_fa.studies.inputs import Files, watching
from sb3_fa.studies.kept import Folder
from sb3_fa.studies.planning import grid_points, seed_list, setup_at
from sb3_fa.studies.runs import COLUMNS, Outcome, Setup, run
from sb3_fa.studies.workers import Stop, Workers
from sb3_fa.training.pacing import NEVER

if TYPE_CHECKING:
    import pandas as pd


def run_many(
    algo: str | type[BaseAlgorithm] | None,
    policy: str | type[BasePolicy] | None,
    env: str | GymEnv | Callable[..., GymEnv] | None,
    total_timesteps: int | None = None,
    *,
    n_episodes: int | None = None,
    seeds: int | Iterable[int] = 10,
    grid: Mapping[str, object] | Sequence[Mapping[str, object]] | None = None,
    n_jobs: int = -1,
    out: str | os.PathLike | None = None,
    env_kwargs: Mapping[str, object] | None = None,
    reference: ReferenceValues | None = None,
    eval_every: int = 1,
    progress_bar: bool = True,
    **kwargs: object,
) -> "pd.DataFrame":  # noqa: UP037 - `inspect.signature` would evaluate it, and pandas is imported late
    """Run an independent learner for each seed at each point of a grid, and return a row per episode.

    The columns are the grid's parameters, `seed`, `episode` (from 1), `timestep`, `reward`, `length`, `value_error`
    where true values are known, and `diverged`. A run that diverged, or finished no episode, ends with a row that has
    no reward.

    :param algo: an SB3 algorithm's class, or the Zoo's name for one of SB3's or ours. It gets `kwargs`.
    :param env: an id, a function that makes an env, or an env to copy.
        With `compile_env=True` among the `kwargs`, it is compiled as by `make_compiled_vec_env`.
    :param n_episodes: the length of a run, by which schedules then advance. With both, the first limit ends it.
    :param seeds: a count, or a list.
    :param grid: a list of values for each parameter, or a list of such grids. A name such as `policy_kwargs.order`
        reaches into a dict. `algo`, `policy` and `env` may vary too.
    :param n_jobs: as in joblib, whose `parallel_config` chooses another back end.
    :param out: a folder that keeps finished runs. A run is taken from it if its settings, code and input files are
        the same, and a replay of its start agrees.
    :param env_kwargs: for `gym.make`, such as `{"max_episode_steps": -1}`, or for the function.
    :param reference: what `value_error` is measured against, if not the task's exact values.
    :param eval_every: episodes between measurements of it.
    """
    from tqdm.auto import tqdm

    shared = {"algo": algo, "policy": policy, "env": env, "env_kwargs": env_kwargs, "reference": reference, **kwargs}
    shared.update(total_timesteps=total_timesteps, n_episodes=n_episodes, eval_every=eval_every)
    points, seeds, references = grid_points(grid), seed_list(seeds), dict[str, ReferenceValues | None]()
    with contextlib.ExitStack() as stack:
        files = {} if out is None else stack.enter_context(watching())
        setups = [setup_at(point, shared, references) for point in points]
    # A point's seeds depend on its own values alone, so that widening a grid leaves the old runs as they were.
    jobs = [
        (setup, int(digest([name, seed])[:15], 16) if point else seed)
        for setup, point, name in zip(setups, points, map(digest, points), strict=True)
        for seed in seeds
    ]
    workers = Workers(n_jobs, all(setup.suits_threads for setup in setups))
    folder = None if out is None else Folder(out, jobs, files)
    tables = folder.fresh_tables(workers) if folder else {}

    def take(number: int, result: tuple[Outcome, Files]) -> None:
        outcome, files = result
        if folder:
            folder.keep(number, outcome.table, outcome.start, files)
        tables[number] = outcome.table
        bar.update()

    waiting = {n: (*job, folder and folder.named(n)) for n, job in enumerate(jobs) if n not in tables}
    with tqdm(total=len(jobs), initial=len(tables), unit="run", disable=not progress_bar) as bar:
        workers.map(_work, waiting, take)
    has_errors = any(setup.reference is not None for setup in setups)
    return _frame(points, seeds, [tables[number] for number in range(len(jobs))], has_errors)


def _work(setup: Setup, seed: int, named: set[str] | None, stop: Stop) -> tuple[Outcome, Files]:
    """One run. If it is to be kept, it comes with the files that it names, and notes what a check of it needs."""
    if named is None:
        return run(setup, seed, stop), {}
    with watching(named) as files:
        return run(setup, seed, stop, NEVER), files


def _frame(
    points: list[dict[str, object]], seeds: list[int], tables: list[np.ndarray], has_errors: bool
) -> pd.DataFrame:
    import pandas as pd

    names = dict.fromkeys(name for point in points for name in point)
    labels = {name: _labels([point.get(name) for point in points]) for name in names}
    runs = pd.DataFrame(labels, index=range(len(points))).merge(pd.DataFrame({"seed": seeds}), how="cross")
    frame = runs.loc[runs.index.repeat([len(table) for table in tables])].reset_index(drop=True)
    frame["episode"] = np.concatenate([np.arange(1, len(table) + 1) for table in tables])
    frame[list(COLUMNS)] = np.concatenate(tables)
    types = {"timestep": np.int64, "diverged": bool, **({} if frame["length"].isna().any() else {"length": np.int64})}
    return frame.astype(types).drop(columns=[] if has_errors else "value_error")


def _labels(values: list[object]) -> list[object]:
    """Values that a frame can group by. Different ones that would read the same, as lambdas do, are numbered."""

    def label(value: object) -> object:
        if value is None or isinstance(value, str | numbers.Real | np.bool_):
            return value
        is_data = isinstance(value, dict | list | tuple | np.ndarray) or type(value).__repr__ is not object.__repr__
        return getattr(value, "__name__", None) or (str(value) if is_data else type(value).__name__)

    labels, digests = [label(value) for value in values], [digest(value) for value in values]
    distinct = list(dict.fromkeys(digests))
    if len(set(labels)) == len(distinct):
        return labels
    return [f"{text} #{distinct.index(name) + 1}" for text, name in zip(labels, digests, strict=True)]
