"""The report of `evaluate_offline`."""

import numpy as np

from sb3_fa.analysis.offline import Frame
from sb3_fa.plots.style import Axes, axes


def offline_report(report: Frame, gains: bool = False, ax: Axes | None = None) -> Axes:
    """Each policy's estimate and interval, beside a line for the logged one.

    :param gains: show the gains over the logged policy, whose intervals are paired.
    """
    ax, places, is_known = axes(ax), np.arange(len(report)), report["supported"].to_numpy(bool)
    value, low, high = (
        report[["gain", "gain_low", "gain_high"] if gains else ["estimate", "low", "high"]].to_numpy(float).T
    )
    ax.plot(value, places, "o", color="C0")
    ax.hlines(places[is_known], low[is_known], high[is_known], "C0")
    for place in places[~is_known]:
        ax.text(0.5, place, "the log cannot tell", transform=ax.get_yaxis_transform(), ha="center", va="center")
    for logged in value[(report.index == "logged") & is_known]:
        ax.axvline(logged, color="grey", linestyle="--", linewidth=1)
    ax.set_yticks(places, list(map(str, report.index)), parse_math=False)
    ax.set(ylim=(len(report) - 0.5, -0.5), xlabel="Gain over the logged policy" if gains else "Return")
    return ax
