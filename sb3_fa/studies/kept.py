"""The folder of finished runs, and the checks that a kept run is still what its settings would give."""

import collections
import itertools
import json
import os
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sb3_fa.files import atomic_write
from sb3_fa.studies import inputs
from sb3_fa.studies.identity import Survey, digest
from sb3_fa.studies.inputs import Files
from sb3_fa.studies.runs import COLUMNS, Outcome, Setup, run
from sb3_fa.studies.workers import Stop, Workers
from sb3_fa.training.pacing import NEVER

RUN_FORMAT = 2
# The release that wrote format 1, which is part of those files' names.
_FORMAT_1_RELEASE = "0.1.0"
# One run of each point is replayed beyond its start, for this share of the point's kept steps.
_DEEP_SHARE, _MOST_DEEP_STEPS = 0.05, 100_000
# Further replays tell an env that has changed from one that never repeats.
_MOST_REPEATS = 2
# Runs from format 1 have returns to six decimals, which is good enough where they are large.
_FORMAT_1_ROUNDING, _NEGLIGIBLE = 5.1e-7, 1e-5


class Kept(NamedTuple):
    """A run's file: its table as `np.save` writes it, and from format 2 on, a line of JSON with the rest."""

    table: np.ndarray
    start: list[str] | None = None
    files: Files | None = None


class _Point(NamedTuple):
    #: How the names of its files begin, in this format and in the first.
    prefixes: tuple[str, ...]
    named: set[str]
    is_closed: bool


class Folder:
    """Keeps the runs of these jobs, each a setup and a seed. `files` are those that were read in planning them."""

    def __init__(self, path: str | os.PathLike, jobs: list[tuple[Setup, int]], files: Files) -> None:
        self._path, self._jobs = Path(path), jobs
        self._path.mkdir(parents=True, exist_ok=True)
        setups = {id(setup): setup for setup, _ in jobs}
        # Each is surveyed before any more of the user's code runs, which may change its globals.
        surveys = {key: Survey([_FORMAT_1_RELEASE, setup]) for key, setup in setups.items()}
        # Format 1 ran fewer kinds of run on threads, which is part of a name.
        others = {key: digest([_FORMAT_1_RELEASE, each._replace(suits_threads=False)]) for key, each in setups.items()}
        self._points = {key: _point(setups[key], survey, others[key]) for key, survey in surveys.items()}
        self._named = {path for point in self._points.values() for path in point.named}
        self._shared: Files = {}
        self._share(files)

    def _share(self, files: Files) -> None:
        """An env may read a file once for all runs, so that counts for each, unless other points' settings name it."""
        self._shared |= {path: content for path, content in files.items() if path not in self._named}

    def _point(self, number: int) -> _Point:
        return self._points[id(self._jobs[number][0])]

    def _file(self, number: int, prefix: str) -> Path:
        return self._path / f"{prefix}-{self._jobs[number][1]}.npy"

    def named(self, number: int) -> set[str]:
        return self._point(number).named

    def keep(self, number: int, table: np.ndarray, start: list[str], files: Files) -> None:
        self._share(files)
        with atomic_write(self._file(number, self._point(number).prefixes[0])) as file:
            np.save(file, table)
            file.write(json.dumps({"start": start, "files": self._shared | files}).encode())

    def fresh_tables(self, workers: Workers) -> dict[int, np.ndarray]:
        """The kept runs that pass their checks. One that fails takes the others of its point with it."""
        groups: dict[str, dict[int, Kept]] = collections.defaultdict(dict)
        for number in range(len(self._jobs)):
            for prefix in self._point(number).prefixes:
                if (kept := _read(self._file(number, prefix))) is not None:
                    groups[prefix][number] = kept
                    break
        checks = {number: check for group in groups.values() for number, check in self._checks(group).items()}
        verdicts: dict[int, _Verdict] = {}
        workers.map(_check, checks, verdicts.__setitem__)

        tables, n_unsure = dict[int, np.ndarray](), 0
        for prefix, group in groups.items():
            found = {number: verdicts[number] for number in group if number in verdicts}
            is_format_1 = next(iter(group.values())).start is None
            # Those files do not say what they were made from.
            reads_files = is_format_1 and any(any((self._shared | each.files).values()) for each in found.values())
            reads_files = reads_files and not self._point(next(iter(group))).is_closed
            noise = {part for verdict in found.values() for part in verdict.noise}
            if all(verdict.differences <= noise for verdict in found.values()) and not reads_files:
                n_unsure += len(group) if noise else 0
                tables |= {number: kept.table for number, kept in group.items()}
                for number, verdict in found.items() if is_format_1 else ():
                    self.keep(number, tables[number], verdict.start, verdict.files)
            elif not is_format_1:
                # At once, since a kill must not leave behind those whose own checks were too short to fail.
                for path in self._path.glob(f"{prefix}-*.npy"):
                    path.replace(path.with_suffix(".stale"))
        if n_unsure:
            warnings.warn(
                f"{n_unsure} kept run(s) do not repeat from their seeds, so they were checked by their settings, code "
                "and files, and by what does repeat. Draw from the env's `np_random` to have them checked in full.",
                stacklevel=3,
            )
        return tables

    def _checks(self, group: dict[int, Kept]) -> dict[int, tuple[Setup, int, Kept, set[str], int]]:
        """The arguments of `_check` for one point's runs of one format."""
        first, kept = next(iter(group.items()))
        if kept.start is None:
            until = {number: int(each.table[0, 0]) for number, each in group.items()} | {first: NEVER}
        elif self._point(first).is_closed:
            until = {first: 0}
        else:
            n_steps = sum(each.table[-1, 0] for each in group.values())
            until = dict.fromkeys(group, 0) | {first: min(int(_DEEP_SHARE * n_steps), _MOST_DEEP_STEPS)}
        return {number: (*self._jobs[number], group[number], self.named(number), until[number]) for number in until}


def _point(setup: Setup, survey: Survey, unthreaded: str) -> _Point:
    is_closed = inputs.is_closed(survey)
    surroundings = inputs.software(survey), inputs.variables(survey), is_closed or inputs.env_data(setup.new_env)
    prefixes = (
        f"v{RUN_FORMAT}-{digest([survey.digest, surroundings])[:32]}",
        *(f"v1-{n[:32]}" for n in (survey.digest, unthreaded)),
    )
    return _Point(prefixes, inputs.named_files(survey), is_closed)


def _read(path: Path) -> Kept | None:
    """None if it is missing or damaged."""
    try:
        with path.open("rb") as file:
            return Kept(np.load(file), **({} if path.name.startswith("v1-") else json.load(file)))
    except FileNotFoundError, EOFError, ValueError:
        return None


class _Verdict(NamedTuple):
    #: In what a replay differs from the kept run, and in what replays differ from each other.
    differences: set[str]
    noise: set[str]
    start: list[str]
    files: Files


def _check(setup: Setup, seed: int, kept: Kept, named: set[str], until: int, stop: Stop) -> _Verdict:
    """Compare a kept run's files, and replay its start, and its episodes up to the timestep `until`."""
    if kept.files is not None and (inputs.changed(kept.files) or named - kept.files.keys()):
        return _Verdict({"files"}, set(), [], {})
    with inputs.watching(named) as files:
        replay = run(setup, seed, stop, until)
    differences, noise = _differences(kept, replay, until), set[str]()
    for _ in range(_MOST_REPEATS):
        if kept.start is not None and differences - noise:
            noise |= _differences(Kept(replay.table, replay.start), run(setup, seed, stop, until), until)
    return _Verdict(differences, noise, replay.start, files)


def _differences(kept: Kept, replay: Outcome, until: int) -> set[str]:
    """The parts of the start, and the columns of the table, in which they differ."""
    parts = enumerate(itertools.zip_longest(replay.start if kept.start is None else kept.start, replay.start))
    found = {f"start {number}" for number, (old, new) in parts if old != new}
    old, new = kept.table, replay.table
    if until < NEVER:
        last = max(until, replay.timestep)
        old, new = (table[(table[:, 0] <= last) & ~np.isnan(table[:, 1]), :-1] for table in (old, new))
    if len(old) != len(new):
        found.add("timestep")
    for name, before, now in zip(COLUMNS, old[: len(new)].T, new[: len(old)].T, strict=False):
        tolerance = min(_FORMAT_1_ROUNDING, _NEGLIGIBLE * np.nanmax(np.abs(now), initial=0)) if name == "reward" else 0
        if not np.allclose(before, now, 0, tolerance, equal_nan=True):
            found.add(name)
    return found
