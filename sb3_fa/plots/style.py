"""Axes, and lines that differ by more than their colour."""

from typing import TYPE_CHECKING, Any

from sb3_fa.errors import require_extra

if TYPE_CHECKING:
    import matplotlib.axes

#: An alias is evaluated only on demand, so `inspect.signature` works on a plot before matplotlib is imported.
type Axes = matplotlib.axes.Axes

_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)), (0, (1, 3)))
_MARKERS = "os^Dvx*P"
HATCHES = ("", "//", "..", "xx", "\\\\", "oo", "--", "++")


def axes(ax: Axes | None, projection: str | None = None) -> Axes:
    if ax is not None:
        return ax
    require_extra("plots", "matplotlib")
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained").add_subplot(projection=projection)


def line_style(number: int, n_points: int, **changes: object) -> dict[str, Any]:
    """The look of the n-th line, with about ten markers along it."""
    every = max(n_points // 10, 1)
    marks = {"marker": _MARKERS[number % len(_MARKERS)], "markevery": (number * every // 4 % every, every), "ms": 4}
    line = {"color": f"C{number % 10}", "linestyle": _DASHES[number % len(_DASHES)], "linewidth": 1.3}
    return line | marks | changes
