"""The descriptions and flags of our own commands. They import nothing heavy, so that `--help` is quick."""

import argparse
from pathlib import Path

#: The arguments of `Transitions.from_log`.
LOG_FLAGS = {
    "episode": "(default: episode)",
    "step": "(default: step)",
    "observations": "in the models' order (default: observation)",
    "actions": "(default: action)",
    "rewards": "(default: reward)",
    "terminations": "true at an episode's last step",
    "truncations": "true at the step limit",
    "probabilities": "the chance that the logged action had",
    "action_names": "the values of the actions' column, in the models' order",
}


def without_repeats[Value](pairs: list[tuple[str, Value]]) -> dict[str, Value]:
    keys = [key for key, _ in pairs]
    for key in (key for key in keys if keys.count(key) > 1):
        raise ValueError(f"`{key}` is given twice.")
    return dict(pairs)


def _add_vec_normalize(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vec-normalize",
        type=lambda text: text != "none" and Path(text),
        help="the model's saved VecNormalize, or none (default: the one in or beside the model)",
    )


def export(parser: argparse.ArgumentParser) -> None:
    """Write a model as one ONNX file, from raw observations to the env's own actions."""
    add = parser.add_argument
    add("--model", type=Path, required=True, help="a checkpoint of sb3_fa or of SB3's DQN, from a source you trust")
    add("--out", type=Path, help="the file to write (default: the model's, ending in .onnx)")
    add("--action-masks", action="store_true", help="add an input that says which actions are allowed")
    _add_vec_normalize(parser)


def evaluate(parser: argparse.ArgumentParser) -> None:
    """Estimate what policies earn in an episode, with intervals, or say that the data cannot tell.

    With --data, each --model is compared with the policy that made the data. With --env and no data, each is run.
    """
    add = parser.add_argument
    add(
        "--model",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        help="checkpoints of SB3, sb3-contrib or sb3_fa, from a source that you trust",
    )
    add("--env", help="a Gymnasium id: the env to run, or the spaces of the data")
    add(
        "--data", type=Path, help="a log (.csv, .parquet), Transitions (.npz), or a replay buffer (.pkl) that you trust"
    )
    add("--horizon", type=float, help="an episode's steps, or inf (default: the limit that the data show)")
    add("--gamma", type=float, help="the discount (default: the model's, or 0.99)")
    add("-n", "--n-steps", type=float, default=100_000, help="steps to run the model for (default: %(default)s)")
    add("--stochastic", action="store_true", help="the model draws its actions, in place of acting greedily")
    _add_vec_normalize(parser)
    add("--level", type=float, default=0.95, help="the interval's coverage (default: %(default)s)")
    add("--seed", type=int, default=0, help="(default: %(default)s)")
    add = parser.add_argument_group("the columns of a log").add_argument
    for flag, text in LOG_FLAGS.items():
        is_list = flag in ("episode", "observations", "actions", "action_names")
        add(f"--{flag.replace('_', '-')}", nargs="+" if is_list else None, metavar="NAME", help=text)
    add = parser.add_argument_group("with any of these, LSTD or LSTDQ alone estimates the endless return").add_argument
    add("--policy", help="the features (default: a table for discrete observations, or else tiles)")
    add("--policy-kwargs", help='their settings as JSON, such as {"n_tilings": 16}')
    add("--trace-decay", type=float, help="λ of LSTD (default: 0.9)")
    add("--ridge", type=float, help="added to the diagonal of A (default: 0)")


def score(parser: argparse.ArgumentParser) -> None:
    """Score an Atari agent as the DQN papers do: whole games, true scores, no-op starts and a frame cap."""
    add = parser.add_argument
    add("--env", required=True, help="the game's id, such as PongNoFrameskip-v4")
    add("--model", type=Path, help="a checkpoint from a source that you trust (default: act at random)")
    add("-n", "--n-episodes", type=int, default=30, help="whole games (default: %(default)s)")
    add("--epsilon", type=float, default=0.05, help="the share of random actions (default: %(default)s)")
    add("--noop-max", type=int, default=30, help="the most idle frames at the start (default: %(default)s)")
    add("--max-frames", type=int, default=18_000, help="the frames after which a game ends (default: %(default)s)")
    add("--frame-skip", type=int, help="(default: as in training, where that was on one of our envs, or else 4)")
    add("--crop", action="store_const", const=True, help="the 2013 crop, for a model that does not know of it")
    add("--seed", type=int, default=0, help="(default: %(default)s)")


def sweep(parser: argparse.ArgumentParser) -> None:
    """Run a study from a YAML file, whose keys are the arguments of `run_many`, and write its episodes as CSV.

    Finished runs are kept in the output folder, so the same command goes on where a killed one stopped.
    """
    parser.add_argument("file", type=Path, help="the study")
    parser.add_argument("--out", type=Path, help="the output folder (default: the file's `out`, or its own name)")
    parser.add_argument("--n-jobs", type=int, help="runs at a time (default: the file's `n_jobs`, or one per core)")


def figure(parser: argparse.ArgumentParser) -> None:
    """Draw figures of Sutton & Barto, 2nd ed., and print what each one measured."""
    parser.add_argument("names", nargs="+", metavar="NAME", help="all, or some such as 10.2")
    parser.add_argument("--out", type=Path, default=Path("figures"), help="the folder (default: %(default)s)")
    parser.add_argument("--code", action="store_true", help="print a script that draws it, to read and change")
