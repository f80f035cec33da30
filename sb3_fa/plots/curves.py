"""Pictures of the frame that `run_many` returns. The bands are bootstrap intervals of the mean over runs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from sb3_fa.errors import check_count, check_names, check_number
from sb3_fa.plots.style import Axes, axes, line_style

if TYPE_CHECKING:
    import pandas as pd

type Frame = pd.DataFrame

_LABELS = {"reward": "Reward per episode", "length": "Steps per episode", "value_error": "RMS value error"}
_RESAMPLES, _MOST_POINTS = 1000, 2000


def learning_curves(
    frame: Frame, y: str = "reward", x: str = "episode", *, smooth: int = 1, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """A curve for each point of the grid. It ends where its first run does, so that it never shows survivors alone.

    :param x: "episode" or "timestep".
    :param smooth: average each run over this many of its latest episodes.
    """
    check_names("`x`", [x], ("episode", "timestep"))
    ax, smooth = axes(ax), check_count("smooth", smooth)
    for label, runs in _groups(frame, _parameters(frame, y)):
        curves = [run.dropna(subset=y).query("reward.notna() or not diverged") for _, run in runs.groupby("seed")]
        places, rows = np.zeros(0), np.zeros((1, 0))
        if all(len(curve) for curve in curves):
            places = np.unique(np.concatenate([curve[x] for curve in curves]))
            first, last = max(curve[x].iloc[0] for curve in curves), min(curve[x].iloc[-1] for curve in curves)
            places = places[(first <= places) & (places <= last)]
            places = places[:: max(len(places) // _MOST_POINTS, 1)]
            rows = np.array([np.interp(places, c[x], c[y].rolling(smooth, min_periods=1).mean()) for c in curves])
        n_diverged = runs.loc[runs["diverged"], "seed"].nunique()
        _draw(ax, places, _mean_with_interval(rows, level), label + _note(n_diverged, len(curves)))
    ax.set(xlabel=x.capitalize(), ylabel=_LABELS.get(y, y))
    ax.legend(fontsize="small")
    return ax


def parameter_study(frame: Frame, x: str, y: str = "reward", *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """The mean of `y` over all episodes against the parameter `x`, with a curve for each setting of the others.

    A point at which a run diverged is left out, and counted in the legend.
    """
    parameters = _parameters(frame, y)
    check_names("parameter", [x], parameters)
    ax = axes(ax)
    if frame[x].dtype.kind not in "iuf" or frame[x].isna().any():
        frame = frame.assign(**{x: [_literal(str(value)) if value == value else "None" for value in frame[x]]})
    for label, curve in _groups(frame, [name for name in parameters if name != x]):
        runs = curve.groupby([x, "seed"], dropna=False).agg(mean=(y, "mean"), diverged=("diverged", "any"))
        points = dict(list(runs["mean"].mask(runs["diverged"]).groupby(level=0, dropna=False)))
        bands = np.hstack([_mean_with_interval(means.to_numpy()[:, None], level) for means in points.values()])
        _draw(ax, list(points), bands, label + _note(runs["diverged"].sum(), len(runs)))
    ax.set(xlabel=x, ylabel=f"{_LABELS.get(y, y)}, mean of a run")
    ax.legend(fontsize="small")
    return ax


def _parameters(frame: Frame, y: str) -> list[str]:
    check_names("column", ["seed", "episode", "diverged", y], list(frame.columns))
    return list(frame.columns[: frame.columns.get_loc("seed")])


def _groups(frame: Frame, names: list[str]) -> Iterator[tuple[str, Frame]]:
    if not names:
        yield f"mean of {frame['seed'].nunique()} seeds", frame
    for values, group in frame.groupby(names, sort=False, dropna=False) if names else ():
        pairs = ((name.rpartition(".")[2], value) for name, value in zip(names, values, strict=True) if value == value)
        label = ", ".join(
            f"{name} = {value:g}" if isinstance(value, float) else f"{name} = {value}" for name, value in pairs
        )
        yield _literal(label) or "default", group


def _literal(text: str) -> str:
    """Matplotlib reads what is between two dollar signs as a formula."""
    return text.replace("$", r"\$")


def _note(n_diverged: int, n_runs: int) -> str:
    return f" ({n_diverged} of {n_runs} runs diverged)" if n_diverged else ""


def _mean_with_interval(rows: np.ndarray, level: float) -> np.ndarray:
    """The mean of the rows, and the two ends of its percentile interval."""
    n, tail = len(rows), (1 - check_number("level", level, 0, 1)) / 2
    means = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), _RESAMPLES) @ rows / n
    return np.vstack([rows.mean(axis=0), *np.quantile(means, [tail, 1 - tail], axis=0)])


def _draw(ax: Axes, places: np.ndarray | list[float | str], band: np.ndarray, label: str) -> None:
    style = line_style(len(ax.lines), len(places))
    ax.plot(places, band[0], label=label, **style)
    ax.fill_between(places, band[1], band[2], color=style["color"], alpha=0.2, linewidth=0)
