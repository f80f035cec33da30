"""The `sb3-fa` command: our own tools, and the installed RL Zoo's scripts with our algorithms registered."""

import argparse
import importlib
import os
import runpy
import sys
import sysconfig
import traceback
import warnings
from typing import NamedTuple

import gymnasium as gym

from sb3_fa import __version__
from sb3_fa.configs import AUTO, preset_file
from sb3_fa.errors import require_extra
from sb3_fa.zoo import flags, register


class Script(NamedTuple):
    module: str
    summary: str
    needs: tuple[str, ...] = ()


_LIBRARIES = (os.path.dirname(os.path.dirname(__file__)), sysconfig.get_path("stdlib"))
_PLOTTING = ("pandas", "seaborn", "scipy")
SCRIPTS = {
    "train": Script("rl_zoo3.train", "train an agent, or tune it with -optimize; --preset NAME picks a named config"),
    "enjoy": Script("rl_zoo3.enjoy", "watch and score a trained agent"),
    "record-video": Script("rl_zoo3.record_video", "record a trained agent", ("moviepy",)),
    "plot-train": Script("rl_zoo3.plots.plot_train", "plot the training episodes", _PLOTTING),
    "all-plots": Script("rl_zoo3.plots.all_plots", "plot and tabulate the evaluations", _PLOTTING),
}
#: Each module has `run(arguments)`, and `flags` has a function of its name.
TOOLS = {
    "evaluate": Script("sb3_fa.zoo.evaluate", "estimate policies' returns from a log, with intervals"),
    "export": Script("sb3_fa.zoo.export", "write a model as one ONNX file"),
    "score": Script("sb3_fa.zoo.score", "score an Atari agent as the DQN papers do"),
    "sweep": Script("sb3_fa.zoo.sweep", "run many seeds and settings from a YAML file"),
    "figure": Script("sb3_fa.zoo.figure", "draw a figure of Sutton & Barto"),
}


def main(argv: list[str] | None = None) -> None:
    """Run one script. All that follows its name is the script's own."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser("sb3-fa", description=__doc__, epilog="For its flags: sb3-fa COMMAND --help")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, script in (SCRIPTS | TOOLS).items():
        commands.add_parser(name, help=script.summary)
    name = parser.parse_args(argv[:1]).command
    try:
        _run_tool(name, argv[1:]) if name in TOOLS else _run_script(name, argv[1:])
    except Exception as error:
        if not _is_bad_input(error):
            raise
        parser.exit(1, f"sb3-fa {name}: {' '.join(str(error).split())}\n")


def _is_bad_input(error: Exception) -> bool:
    """Whether its message says it all. A fault in code, such as a user's env, needs its traceback."""
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, TypeError):  # as an env, a wrapper or a stock algorithm meets a misspelt key
        return "unexpected keyword argument" in str(error)
    if isinstance(error, NameError | SyntaxError):  # the Zoo evaluates the values of its flags
        return "<string>" in (files[-1], getattr(error, "filename", None))
    is_expected = isinstance(error, ModuleNotFoundError | OSError | ValueError | gym.error.Error)
    sources = [file for file in files if os.path.isfile(file)]
    return is_expected and all(file.startswith(_LIBRARIES) or "-packages" in file for file in sources)


def _run_script(name: str, words: list[str]) -> None:
    require_extra("zoo", *SCRIPTS[name].needs)
    _check_pairs(words)
    words = _with_preset(words) if name == "train" else words
    register()
    sys.argv = [f"sb3-fa {name}", *words]
    # The Zoo's plots package imports its own scripts, which is harmless.
    warnings.filterwarnings("ignore", "'rl_zoo3.* found in sys.modules", RuntimeWarning)
    runpy.run_module(SCRIPTS[name].module, run_name="__main__")


def _check_pairs(words: list[str]) -> None:
    """Of a key that is given twice, or a flag that is, the Zoo would keep the last."""
    parser = argparse.ArgumentParser("sb3-fa", add_help=False, allow_abbrev=False)
    for names in (["--hyperparams", "-params"], ["--env-kwargs"], ["--eval-env-kwargs"]):
        parser.add_argument(*names, nargs="*", action="append", default=[])
    for name, uses in vars(parser.parse_known_args(words)[0]).items():
        if len(uses) > 1:
            raise ValueError(f"--{name.replace('_', '-')} is given twice. List all its keys after one.")
        for pairs in uses:
            flags.without_repeats([pair.partition(":")[::2] for pair in pairs])


def _with_preset(words: list[str]) -> list[str]:
    """`--preset NAME` stands for a `--conf-file` that is shipped."""
    parser = argparse.ArgumentParser("sb3-fa train", add_help=False, allow_abbrev=False)
    parser.add_argument("--preset")
    known, rest = parser.parse_known_args(words)
    if known.preset is None:
        return words
    if any(flag.startswith(("--conf", "-conf")) for flag in rest):
        raise ValueError("Give either --preset or --conf-file.")
    if known.preset == AUTO:
        parser.add_argument("--algo")
        if parser.parse_known_args(rest)[0].algo not in ("fa_dqn", "deep_sarsa"):
            raise ValueError("--preset auto needs --algo fa_dqn or deep_sarsa.")
        return rest  # it is their default, but for Atari
    return [*rest, "--conf-file", str(preset_file(known.preset))]


def _run_tool(name: str, argv: list[str]) -> None:
    add_arguments = getattr(flags, name)
    parser = argparse.ArgumentParser(f"sb3-fa {name}", description=add_arguments.__doc__)
    add_arguments(parser)
    arguments = parser.parse_args(argv)
    importlib.import_module(TOOLS[name].module).run(arguments)
