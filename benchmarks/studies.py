"""What a study costs beside its learning, and how it scales over two workers."""

import functools
import time
from typing import Any

from benchmarks.control import CAR
from sb3_fa import DQN, Sarsa, run_many


def seconds(*args: Any, **kwargs: Any) -> float:
    start = time.perf_counter()
    run_many(*args, progress_bar=False, **kwargs)
    return time.perf_counter() - start


def studies() -> None:
    print("\n### Studies\n")
    tiles = functools.partial(seconds, Sarsa, "TilePolicy", CAR)
    tiles(1, seeds=1)
    seconds(DQN, "MlpPolicy", CAR, 200, seeds=1)
    extra = (tiles(1, seeds=1100, n_jobs=1) - tiles(1, seeds=100, n_jobs=1)) / 1000
    print(f"- One more linear run costs {1000 * extra:.1f} ms to set up (target ≤ 5).")
    for name, study in [
        ("300 Sarsa runs of 1M steps, on threads", functools.partial(tiles, 10**6, seeds=300)),
        ("12 DQN runs of 200,000 steps, on threads", functools.partial(seconds, DQN, "MlpPolicy", CAR, 2e5, seeds=12)),
    ]:
        one, two = study(n_jobs=1), study(n_jobs=2)
        print(f"- {name}: {one:.0f} s on one worker and {two:.0f} s on two, {one / two:.2f}x (target ≥ 1.7).")


SECTIONS = [studies]
