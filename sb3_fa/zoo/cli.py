"""The `sb3-fa` command: the installed RL Zoo's own scripts, with our algorithms registered."""

import argparse
import runpy
import sys
import warnings
from typing import NamedTuple

from sb3_fa.errors import require_extra
from sb3_fa.zoo import register


class Script(NamedTuple):
    module: str
    summary: str
    needs: tuple[str, ...] = ()


_PLOTTING = ("pandas", "seaborn", "scipy")
SCRIPTS = {
    "train": Script("rl_zoo3.train", "train an agent, or tune it with -optimize"),
    "enjoy": Script("rl_zoo3.enjoy", "watch and score a trained agent"),
    "record-video": Script("rl_zoo3.record_video", "record a trained agent", ("moviepy",)),
    "plot-train": Script("rl_zoo3.plots.plot_train", "plot the training episodes", _PLOTTING),
    "all-plots": Script("rl_zoo3.plots.all_plots", "plot and tabulate the evaluations", _PLOTTING),
}


def main(argv: list[str] | None = None) -> None:
    """Run one script. All that follows its name is the script's own."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser("sb3-fa", description=__doc__, epilog="For its flags: sb3-fa COMMAND --help")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, script in SCRIPTS.items():
        commands.add_parser(name, help=script.summary)
    script = SCRIPTS[parser.parse_args(argv[:1]).command]
    try:
        require_extra("zoo", *script.needs)
        register()
    except ModuleNotFoundError as error:
        parser.exit(1, f"sb3-fa: {error}\n")
    sys.argv = [f"sb3-fa {argv[0]}", *argv[1:]]
    # The Zoo's plots package imports its own scripts, which is harmless.
    warnings.filterwarnings("ignore", "'rl_zoo3.* found in sys.modules", RuntimeWarning)
    runpy.run_module(script.module, run_name="__main__")
