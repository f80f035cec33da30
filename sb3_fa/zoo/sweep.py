"""The `sweep` command."""

import argparse
import re
from pathlib import Path
from typing import Any

from stable_baselines3.common.utils import LinearSchedule

from sb3_fa.configs import listed, read_yaml, with_classes, with_numbers
from sb3_fa.files import atomic_write
from sb3_fa.studies import run_many
from sb3_fa.zoo.config import LINEAR_RATE

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def run(args: argparse.Namespace) -> None:
    study = _read(args.file)
    for key in ("algo", "policy", "env"):
        if key not in study and not all(key in part for part in listed(study.get("grid") or {})):
            raise ValueError(f"{args.file} needs `{key}`. It has: {', '.join(study)}.")
        study.setdefault(key, None)
    out = Path(str(args.out or study.get("out") or args.file.with_suffix("")))
    frame = run_many(**{**study, **({"n_jobs": args.n_jobs} if args.n_jobs else {}), "out": out / "runs"})
    parameters = list(frame.columns[: frame.columns.get_loc("seed")])
    with atomic_write(out / "episodes.csv") as file:
        cells = {name: frame[name].map(_as_text) for name in parameters if frame[name].dtype.kind == "O"}
        frame.assign(**cells).to_csv(file, index=False)

    means = [name for name in ("reward", "length", "value_error", "diverged") if name in frame]
    runs = frame.groupby([*parameters, "seed"], sort=False, dropna=False)[means].mean()
    summary = runs.groupby(parameters, sort=False, dropna=False).mean() if parameters else runs.mean()
    table = summary.to_string(float_format="{:.6g}".format)
    print(f"Means over episodes, then over seeds:\n{table}\nEvery episode: {out / 'episodes.csv'}")


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that begins like a formula. An apostrophe is its own mark for text."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def _read(path: Path) -> dict[str, Any]:
    study = read_yaml(path)
    if not (isinstance(study, dict) and all(isinstance(key, str) for key in study)):
        raise ValueError(f"{path} must have lines such as `algo: sarsa`.")
    study = {key: _value_of(key, value) for key, value in study.items()}
    for part in listed(study.get("grid") or {}):
        if not (isinstance(part, dict) and all(isinstance(key, str) for key in part)):
            raise ValueError(f"`grid` must have lines such as `gamma: [0.9, 0.99]`, not {part!r}.")
        for key, values in part.items():
            part[key] = [_value_of(key, value) for value in values] if isinstance(values, list) else values
    return study


def _value_of(key: str, value: Any) -> object:
    """As in the Zoo's configs: `lin_0.1` falls from 0.1 to 0, and `activation_fn` takes a dotted name."""
    outer, _, inner = key.partition(".")
    if outer == "policy_kwargs" and (inner or isinstance(value, dict)):
        given = with_classes(with_numbers({inner: value} if inner else value))
        return given[inner] if inner else given
    if inner:
        return value
    if isinstance(value, str) and re.fullmatch(LINEAR_RATE, value) and key != "out":
        return _Falling(float(value.removeprefix("lin_")), 0.0, 1.0)
    return with_numbers({key: value})[key]


class _Falling(LinearSchedule):
    def __repr__(self) -> str:
        return f"lin_{self.start}"
