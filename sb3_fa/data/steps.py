"""Stretches of experience as flat, checked arrays, for the learning code."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sb3_fa.data.transitions import Field, Transitions, map_parts
from sb3_fa.features.actions import Actions
from sb3_fa.features.layout import Layout
from sb3_fa.rules.replay import Targets, extend_targets

_MOST_ROWS_PER_BLOCK, _NUMBERS_PER_BLOCK = 2**18, 2**20


class Steps(NamedTuple):
    observations: np.ndarray  # (n, n_dimensions)
    next_observations: np.ndarray
    actions: np.ndarray  # (n, n_action_dimensions); listed ones are one index
    rewards: np.ndarray
    terminated: np.ndarray
    #: Whether the next row, if any, belongs to another stretch of experience.
    ends: np.ndarray
    ratios: np.ndarray

    @property
    def size(self) -> int:
        return len(self.rewards)

    @classmethod
    def joined(cls, stretches: Iterable[Steps]) -> Steps:
        return cls(*map(np.concatenate, zip(*stretches, strict=True)))

    @classmethod
    def restored(cls, saved: dict[str, np.ndarray]) -> Steps:
        steps = cls(**saved)
        if any(len(array) != steps.size for array in steps):
            raise ValueError("The saved steps are damaged.")
        return steps

    def rows(self, first: int, stop: int | None = None) -> Steps:
        return Steps(*(array[first:stop] for array in self))

    def states(self) -> tuple[np.ndarray, np.ndarray]:
        """Each observation that has a value, once: those acted on, and those at which a stretch was cut off."""
        return self.observations, self.next_observations[self.ends & ~self.terminated]

    def targets(self, gamma: float, n_steps: int = 1, cuts: np.ndarray | None = None) -> Targets:
        """Each step's target over `n_steps` steps, or up to the next of the `cuts` or the episode's end."""
        targets = Targets(self.rewards.copy(), gamma * ~self.terminated, np.arange(self.size), self.ratios.copy())
        if n_steps > 1:
            extend_targets(*targets, self.ends if cuts is None else self.ends | cuts, n_steps)
        return targets


def rows_per_block(layout: Layout) -> int:
    return min(max(_NUMBERS_PER_BLOCK // layout.size, 1), _MOST_ROWS_PER_BLOCK)


def read_steps(data: Transitions, layout: Layout, choices: Actions, block_size: int) -> Iterator[Steps]:
    """The data in blocks, checked against the model's spaces. Every ratio is 1."""
    action_layout = Layout(choices.space)
    for first in range(0, len(data), block_size):
        rows, with_next = slice(first, first + block_size), slice(first, first + block_size + 1)
        observations = read_field("observations", data.observations, with_next, layout)
        terminated = data.terminations[rows]
        next_observations = read_field("next_observations", data.next_observations, rows, layout, unused=terminated)
        actions = read_field("actions", data.actions, rows, action_layout)
        if choices.is_listed:
            indices = choices.indices_of(actions)
            for row in np.flatnonzero(indices < 0)[:1]:
                raise ValueError(f"The action in row {first + row} is {actions[row]}, not one of {choices.describe()}.")
            actions = indices[:, None].astype(np.float64)
        is_followed = np.zeros(len(terminated), dtype=bool)
        is_followed[: len(observations) - 1] = (next_observations[: len(observations) - 1] == observations[1:]).all(1)
        ends = terminated | data.truncations[rows] | ~is_followed
        rewards = data.rewards[rows].astype(np.float64)
        yield Steps(
            observations[: len(ends)], next_observations, actions, rewards, terminated, ends, np.ones(len(ends))
        )


def read_field(name: str, field: Field, rows: slice, layout: Layout, unused: np.ndarray | None = None) -> np.ndarray:
    """Some rows of a field, flat and valid."""

    def shaped(array: np.ndarray) -> np.ndarray:
        # A column of a data frame stands for a vector of one, and the other way round.
        is_column = not layout.is_composite and array[0].size == layout.size == 1
        return array[rows].reshape(-1, *layout.parts[0].space.shape) if is_column else array[rows]

    try:
        flat, is_batch = layout.flatten(map_parts(shaped, field))
    except ValueError as error:
        raise ValueError(f"`{name}` does not fit {layout.space}, from row {rows.start} on. {error}") from error
    if not is_batch:
        raise ValueError(f"`{name}` does not fit {layout.space}: row {rows.start} is too short.")
    if unused is not None and layout.discrete.any():
        # The observation after a termination has no value, so it need not be in the space.
        flat[unused] = flat[unused].clip(*layout.limits)
    if fault := layout.fault(flat):
        raise ValueError(f"`{name}` is invalid in row {rows.start + fault[0]}: {fault[1]}.")
    return flat
