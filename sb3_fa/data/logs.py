"""From a table with a row per step, in any order, to the arguments of `Transitions`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_fa.data.cells import Table
from sb3_fa.data.endings import limit_marks
from sb3_fa.errors import check_names
from sb3_fa.features.layout import Layout

type Columns = str | Sequence[str]

_MOST_CATEGORIES, _MOST_COUNTED = 10_000, 100_000


def read_log(
    table: Table,
    columns: Mapping[str, Any],
    action_names: Sequence[object] | None,
    categories: Mapping[str, Sequence[object]],
    observation_space: spaces.Space | None,
    action_space: spaces.Space | None,
) -> dict[str, Any]:
    order, lasts, starts = _episodes(table, columns["episode"], columns["step"])
    guessed = [
        name
        for name, space in (("observation_space", observation_space), ("action_space", action_space))
        if space is None
    ]
    check_names("column in `categories`:", categories, _listed(columns["observations"]))
    given = {**categories, **({} if action_names is None else {_only(columns["actions"]): action_names})}
    found = {
        name: table.categories(name)
        for field in ("observations", "actions")
        for name in _listed(columns[field])
        if name not in given
    }
    guessed += [name for name, labels in found.items() if labels]
    labels = {name: list(names) for name, names in (found | given).items() if names is not None}
    rows, observation_space = _field(table, columns["observations"], labels, observation_space, "categories")
    actions, action_space = _field(table, columns["actions"], labels, action_space, "action_names")
    rows, ends = rows[order], np.zeros(len(order), bool)
    ends[lasts] = True

    flags = {name: np.zeros_like(ends) for name in ("terminations", "truncations")}
    for name in (name for name in flags if columns[name] is not None):
        flags[name] = table.flags(columns[name])[order]
        table.refuse(columns[name], flags[name] & ~ends, "ends an episode that has later steps", order)
    terminations = flags["terminations"]
    if columns["truncations"] is None:
        terminations = terminations & ~limit_marks(rows, terminations, ends, starts)
    probabilities = None
    if (column := columns["probabilities"]) is not None:
        probabilities = table.numbers(column)
        table.refuse(column, (probabilities <= 0) | (probabilities > 1), "is not a probability in (0, 1]")
    unflatten = Layout(observation_space).unflatten
    return {
        "observations": unflatten(rows),
        "actions": Layout(action_space).unflatten(actions[order]),
        "rewards": table.numbers(columns["rewards"])[order],
        "next_observations": unflatten(rows[np.arange(len(rows)) + ~ends]),
        "terminations": terminations,
        "truncations": ends & ~terminations,
        "episode_starts": starts,
        "has_next": terminations | ~ends,
        "probabilities": None if probabilities is None else probabilities[order],
        "observation_space": observation_space,
        "action_space": action_space,
        "action_names": labels.get(columns["actions"]) if isinstance(columns["actions"], str) else None,
        "categories": {name: names for name, names in labels.items() if name != columns["actions"]},
        "guessed": guessed,
    }


def _listed(columns: Columns) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns)


def _only(columns: Columns) -> str:
    if len(names := _listed(columns)) != 1:
        raise ValueError("`action_names` needs `actions` to be one column.")
    return names[0]


def _episodes(table: Table, episode: Columns, step: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows in time order; and in that order the places of episodes' last rows, and which rows begin one."""
    keys = []
    for codes, labels in map(table.labels, _listed(episode)):
        # By length first, so that ids which are numbers come in their order.
        keys.append(np.argsort(np.lexsort([labels.to_numpy(str), labels.str.len()]))[codes])
    steps = table.whole_numbers(step)
    order = np.lexsort([steps, *keys[::-1]])
    is_first = np.append(True, np.diff(np.array(keys)[:, order]).any(axis=0))
    jumps = np.where(is_first, 1, np.diff(steps[order], prepend=0))
    table.refuse(step, jumps == 0, "is a duplicate: its episode has that step twice", order)
    table.refuse(step, jumps > 1, "follows a gap: its episode lacks the step before", order)
    # An episode that was under way as the log began is no sample of how they start. Steps may also run on across them.
    is_earliest = steps[order] == steps.min()
    counts_afresh = is_earliest.sum() * 2 > is_first.sum()
    return order, np.flatnonzero(np.append(is_first[1:], True)), is_earliest if counts_afresh else is_first


def _field(
    table: Table, columns: Columns, labels: Mapping[str, list], space: spaces.Space | None, what: str
) -> tuple[np.ndarray, spaces.Space]:
    """Flat rows, and their space."""
    names = _listed(columns)
    for name in (name for name in names if len(labels.get(name, ())) > _MOST_CATEGORIES):
        raise ValueError(
            f"Column `{name}` has {len(labels[name]):,} different texts; the limit is {_MOST_CATEGORIES:,}."
        )
    if not names:
        raise ValueError("`observations` and `actions` each need a column.")
    rows = np.column_stack(
        [table.places(name, labels[name], what) if name in labels else table.numbers(name) for name in names]
    ).astype(float)
    if space is None:
        counts = [len(labels.get(name, ())) for name in names]
        return rows, _space_for(rows, counts, isinstance(columns, str), what == "action_names")
    if (layout := Layout(space)).size != len(names):
        raise ValueError(f"{space} has {layout.size} dimension(s), but the columns are {names}.")
    for i, name in enumerate(names):
        rows[:, i] += layout.low[i] if name in labels and layout.discrete[i] else 0
        is_outside = (rows[:, i] < layout.low[i]) | (rows[:, i] > layout.high[i]) | (rows[:, i] % 1 != 0)
        table.refuse(name, is_outside & layout.discrete[i], f"is not in {space}")
    return rows, space


def _space_for(rows: np.ndarray, counts: list[int], is_one: bool, are_actions: bool) -> spaces.Space:
    """:param counts: of each column's categories, or 0."""
    low, high = np.minimum(rows.min(axis=0), 0), np.where(counts, np.array(counts) - 1, rows.max(axis=0))
    is_whole = not (rows % 1).any() and np.prod(high - low + 1) <= _MOST_COUNTED
    if all(counts) or (is_whole and (is_one or are_actions)):
        sizes, low = (high - low + 1).astype(int), low.astype(int)
        return (
            spaces.Discrete(sizes[0], start=low[0])
            if is_one or (are_actions and len(sizes) == 1)
            else spaces.MultiDiscrete(sizes, start=low)
        )
    if are_actions:
        return spaces.Box(rows.min(axis=0), high, dtype=np.float64)
    return spaces.Box(-np.inf, np.inf, rows.shape[1:], np.float64)
