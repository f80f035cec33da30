"""The cells that start a process."""

import subprocess
import sys

from benchmarks.cells.using import FOLDER
from benchmarks.timing import Jobs, repeating
from sb3_fa import Sarsa

IMPORT_SB3 = ["-c", "import stable_baselines3"]


def running(ours: list[str], floor: list[str]) -> Jobs:
    def job(arguments: list[str]) -> object:
        return subprocess.run([sys.executable, *arguments], cwd=FOLDER, check=True, capture_output=True)

    return repeating(lambda: job(ours), 1), repeating(lambda: job(floor), 1)


def command(line: str, module: str = "sb3_fa") -> list[str]:
    return ["-m", module, *line.split()]


def evaluating() -> Jobs:
    Sarsa("TilePolicy", "Acrobot-v1", seed=0).learn(300_000).save(FOLDER / "acrobot")
    return running(command("evaluate --model acrobot.zip --env Acrobot-v1 -n 20000"), IMPORT_SB3)


CELLS = [
    (
        "`from sb3_fa import Sarsa`",
        "importing SB3",
        lambda: running(["-c", "from sb3_fa import Sarsa"], IMPORT_SB3),
    ),
    (
        "`sb3-fa evaluate --help`",
        "importing Gymnasium",
        lambda: running(command("evaluate --help"), ["-c", "import gymnasium"]),
    ),
    (
        "`sb3-fa train`, 100,000 steps of `q_learning` on Acrobot",
        "the Zoo, one step of DQN",
        lambda: running(
            command("train --algo q_learning --env Acrobot-v1 -n 100000"),
            command("--algo dqn --env Acrobot-v1 -n 1", "rl_zoo3.train"),
        ),
    ),
    ("`sb3-fa evaluate`, 20,000 steps of Acrobot", "importing SB3", evaluating),
]
