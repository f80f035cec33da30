"""The `sweep` command."""

import argparse
import re
from pathlib import Path
from typing import Any

import yaml
from stable_baselines3.common.utils import LinearSchedule

from sb3_fa.configs import with_numbers
from sb3_fa.files import atomic_write
from sb3_fa.studies import run_many
from sb3_fa.zoo.config import LINEAR_RATE


def run(args: argparse.Namespace) -> None:
    study = _with_schedules(with_numbers(_read(args.file)))
    for key in {"algo", "policy", "env"} - study.keys():
        if not all(key in part for part in _as_list(study.get("grid") or {})):
            raise ValueError(f"{args.file} needs `{key}`. It has: {', '.join(map(str, study))}.")
        study[key] = None
    out = Path(args.out or study.get("out") or args.file.with_suffix(""))
    frame = run_many(**{**study, **({"n_jobs": args.n_jobs} if args.n_jobs else {}), "out": out / "runs"})
    with atomic_write(out / "episodes.csv") as file:
        frame.to_csv(file, index=False)

    parameters = list(frame.columns[: frame.columns.get_loc("seed")])
    means = [name for name in ("reward", "length", "value_error", "diverged") if name in frame]
    runs = frame.groupby([*parameters, "seed"], sort=False, dropna=False)[means].mean()
    summary = runs.groupby(parameters, sort=False, dropna=False).mean() if parameters else runs.mean()
    print(f"Means over episodes, then over seeds:\n{summary.to_string()}\nEvery episode: {out / 'episodes.csv'}")


def _read(path: Path) -> dict[str, Any]:
    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            keys = [key.value for key, _ in node.value if key.value != "<<"]
            for key in (key for key in keys if keys.count(key) > 1):
                raise ValueError(f"{path} gives `{key}` twice.")
            return super().construct_mapping(node, deep)

    try:
        study = yaml.load(path.read_bytes(), Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from error
    if not (isinstance(study, dict) and all(isinstance(key, str) for key in study)):
        raise ValueError(f"{path} must have lines such as `algo: sarsa`.")
    return study


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


class _Falling(LinearSchedule):
    def __repr__(self) -> str:
        return f"lin_{self.start}"


def _with_schedules(value: Any) -> Any:
    """`lin_0.1` falls from 0.1 to 0, as in the Zoo."""
    if isinstance(value, dict):
        return {key: _with_schedules(item) for key, item in value.items()}
    if isinstance(value, str) and re.fullmatch(LINEAR_RATE, value):
        return _Falling(float(value.removeprefix("lin_")), 0.0, 1.0)
    return [_with_schedules(item) for item in value] if isinstance(value, list) else value
