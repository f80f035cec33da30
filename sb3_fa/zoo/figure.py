"""The `figure` command."""

import argparse
import inspect
import time

from sb3_fa.errors import require_extra
from sb3_fa.figures import FIGURES
from sb3_fa.files import atomic_write


def run(args: argparse.Namespace) -> None:
    for name in set(args.names) - {*FIGURES, "9.2", "all"}:
        raise ValueError(f"Unknown figure `{name}`. Choose from: all, {', '.join(FIGURES)}.")
    wanted = [name for name in FIGURES if {"all", name, name.partition("-")[0]} & set(args.names)]
    if args.code:
        return print("\n".join(_script(name) for name in wanted))
    require_extra("plots", "matplotlib")
    from matplotlib.figure import Figure

    for name in wanted:
        start, figure = time.perf_counter(), Figure(figsize=(7, 4.4), layout="constrained")
        measured = FIGURES[name](figure)
        figure.suptitle(f"Figure {name.replace('-', ', ')}: {inspect.getdoc(FIGURES[name]).splitlines()[0]}", size=10)  # type: ignore[union-attr]
        with atomic_write(args.out / f"{name}.png") as file:
            figure.savefig(file, format="png", dpi=100)
        print(f"{args.out / name}.png ({time.perf_counter() - start:.1f} s)")
        print("".join(f"  {label}: {value:.4g}\n" for label, value in measured.items()), end="", flush=True)


def _script(name: str) -> str:
    """The figure's module without the other figures, and a call."""
    source = inspect.getsource(inspect.getmodule(FIGURES[name]))  # type: ignore[arg-type]
    for other in FIGURES.keys() - {name}:
        source = source.replace(f"\n\n{inspect.getsource(FIGURES[other])}", "")
    call = f"print({FIGURES[name].__name__}(pyplot.figure()))"
    return f"{source}\n\nfrom matplotlib import pyplot\n\n{call}\npyplot.show()"
