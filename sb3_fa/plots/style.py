"""Axes, and lines that differ by more than their colour."""

from typing import Any

from sb3_fa.errors import require_extra

_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)), (0, (1, 3)))
_MARKERS = "os^Dvx*P"
HATCHES = ("", "//", "..", "xx", "\\\\", "oo", "--", "++")


def axes(ax: Any, **kwargs: Any) -> Any:
    if ax is not None:
        return ax
    require_extra("plots", "matplotlib")
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained").add_subplot(**kwargs)


def line_style(number: int, n_points: int) -> dict[str, Any]:
    """The look of the n-th line, with about ten markers along it."""
    every = max(n_points // 10, 1)
    marks = {"marker": _MARKERS[number % len(_MARKERS)], "markevery": (number * every // 4 % every, every), "ms": 4}
    return {"color": f"C{number % 10}", "linestyle": _DASHES[number % len(_DASHES)], "linewidth": 1.3, **marks}
