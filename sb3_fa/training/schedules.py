"""Schedules, and the timesteps at which they are read. Those depend on nothing else, so neither do the weights."""

import math

from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule

# 64 points each time the timestep doubles: every step up to 128, then never more than 1.6% apart.
_GRID_BITS = 7


def grid_cell(timestep: int) -> tuple[int, int]:
    """The last grid point up to `timestep`, and the next one."""
    spacing = 1 << max(timestep.bit_length() - _GRID_BITS, 0)
    start = timestep - timestep % spacing
    return start, start + spacing


def falling(first: float, last: float, done: float, length: float) -> float:
    """On the line from `first` to `last` over `length`, and `last` from there on."""
    return last if done >= length else first + (last - first) * done / length


def constant_of(schedule: object) -> object:
    """The value of a number or of one of SB3's constant schedules; None for any other schedule."""
    if isinstance(schedule, FloatSchedule):
        schedule = schedule.value_schedule
    if type(schedule) is ConstantSchedule:
        return schedule.val
    return None if callable(schedule) else schedule


def checked_step_size(schedule: Schedule, progress_remaining: float) -> float:
    """The learning rate now. The last steps of a run can overshoot its end, where a schedule is not defined."""
    step_size = schedule(max(progress_remaining, 0.0))
    if not 0 <= step_size < math.inf:
        raise ValueError(
            f"The `learning_rate` schedule gave {step_size} with {progress_remaining:.3g} of the run remaining; "
            "it must be finite and not negative."
        )
    return step_size
