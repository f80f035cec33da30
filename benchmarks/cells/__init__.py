"""Every algorithm, policy family and interface against a floor or a peer, on inputs that nothing was tuned to."""

from benchmarks.cells import commands, fitting, learning, scaling, using
from benchmarks.timing import duration, median_rates

GROUPS = {
    "`learn` on compiled envs, per step": learning.COMPILED,
    "`learn` on Python envs, per step": learning.PYTHON,
    "`fit`, per transition and pass": fitting.CELLS,
    "Queries, per observation": using.QUERIES,
    "Files, per call": using.FILES,
    "Commands, per call": commands.CELLS,
}


def cells(words: str = "") -> None:
    """Only the cells whose name or group holds `words`."""
    print("\n### Every corner\n\n| Cell | Time | Floor or peer | Its time | Ratio |\n|---|--:|---|--:|--:|")
    for group, members in GROUPS.items():
        chosen = [cell for cell in members if words in cell[0] or words in group]
        if chosen:
            print(f"| **{group}** | | | | |")
        for name, floor_name, make_jobs in chosen:
            job, floor = make_jobs()
            floor()
            ours, theirs = median_rates(job, floor)
            times = f"{duration(1 / ours)} | {floor_name} | {duration(1 / theirs)}"
            print(f"| {name} | {times} | {theirs / ours:.{1 if theirs > ours else 2}f} |", flush=True)


SECTIONS = [cells, scaling.ten_times]
