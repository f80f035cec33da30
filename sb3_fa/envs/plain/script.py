"""The actions with which an env is tried out."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_fa.features.layout import Layout

#: The steps after which the first episodes are cut off. The last one gets all that are left.
_EPISODE_LENGTHS, _N_STEPS = (5, 30, 100), 1000


def script_for(env: gym.Env, step_limit: int) -> list[Any]:
    """Actions that take the env, which has just been reset, through several episodes. None stands for a reset."""
    layout, rng, script = Layout(env.action_space), np.random.default_rng(0), list[Any]()
    limits, age, row = iter(_EPISODE_LENGTHS), 0, layout.low
    limit = next(limits)
    for _ in range(_N_STEPS):
        # Runs of one action reach further than single ones.
        if rng.random() < (1.0 if len(script) % 200 < 100 else 0.15):
            row = _drawn(layout, rng)
        if hasattr(env, "action_masks"):
            row = _allowed(row, layout, np.ravel(env.action_masks()).astype(bool), rng)
        script.append(action := layout.unflatten(row))
        age += 1
        if any(env.step(copy.copy(action))[2:4]) or age >= min(limit, step_limit):
            script.append(None)
            env.reset()
            age, limit = 0, next(limits, _N_STEPS)
    return script


def _drawn(layout: Layout, rng: np.random.Generator) -> np.ndarray:
    shares = rng.random(layout.size)
    # A grid of actions has the ends and round shares.
    shares = np.where(layout.discrete | (rng.random() < 0.5), shares, (10 * shares).round() / 10)
    row = layout.low + shares * (layout.high - layout.low + layout.discrete)
    return np.where(layout.discrete, np.floor(row), row)


def _allowed(row: np.ndarray, layout: Layout, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if not layout.discrete.all() or not mask.any():
        return row
    if len(mask) != sum(layout.counts):
        return layout.low + np.unravel_index(rng.choice(np.flatnonzero(mask)), layout.counts)
    parts = zip((row - layout.low).astype(int), np.split(mask, np.cumsum(layout.counts)[:-1]), strict=True)
    return layout.low + [i if part[i] or not part.any() else rng.choice(np.flatnonzero(part)) for i, part in parts]
