"""Pictures for Atari agents."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sb3_fa.analysis.atari import BASELINES, Baselines, human_normalized
from sb3_fa.plots.style import HATCHES, Axes, axes, line_style


def human_normalized_scores(
    scores: Mapping[str, Mapping[str, float]], baselines: Baselines = BASELINES, ax: Axes | None = None
) -> Axes:
    """Bars for scores such as `{"DQN": {"Pong": 20}}`, by agent and game."""
    ax, games = axes(ax), list(dict.fromkeys(game for by_game in scores.values() for game in by_game))
    height = 0.8 / len(scores)
    for number, (agent, by_game) in enumerate(scores.items()):
        places = [games.index(game) - 0.4 + (number + 0.5) * height for game in by_game]
        shares = [100 * human_normalized(game, score, baselines) for game, score in by_game.items()]
        ax.barh(places, shares, height, label=agent, hatch=HATCHES[number % len(HATCHES)], edgecolor="black")
    ax.axvline(100, color="black", linestyle=":", label="Human")
    ax.set_yticks(range(len(games)), games)
    ax.set(xlabel="Score, % of the way from random to human", ylabel="Game", ylim=(len(games) - 0.5, -0.5))
    ax.legend()
    return ax


def q_along_episode(
    model: Any, observations: Any, frames: Any = None, marks: Sequence[int] | None = None, ax: Axes | None = None
) -> Axes:
    """max q̂ at each of some successive observations, under the pictures of a few marked steps.

    :param frames: a picture for each step. By default, the newest channel of each observation.
    :param marks: the steps to show. By default, four that are evenly spread.
    """
    ax, values = axes(ax), np.atleast_2d(model.q_values(observations)).max(axis=1)
    if frames is None:
        stacks = np.asarray(observations)
        if stacks.ndim != 4:
            raise ValueError("The observations are not images. Give `frames`, such as from `env.render()`.")
        frames = stacks[:, -1] if stacks.shape[1] < stacks.shape[3] else stacks[..., -1]
    steps = list(np.linspace(0, len(values) - 1, 4).astype(int) if marks is None else marks)
    ax.plot(values, label="max q̂", **line_style(0, 1, markevery=steps, ms=6))
    for number, step in enumerate(steps):
        letter = chr(ord("A") + number)
        ax.annotate(letter, (step, values[step]), xytext=(4, 6), textcoords="offset points")
        picture = ax.inset_axes((number / len(steps), 0.6, 1 / len(steps), 0.33))
        picture.imshow(frames[step], cmap="gray")
        picture.set_title(letter, size="small", pad=2)
        picture.set_axis_off()
    low, high = ax.get_ylim()
    ax.set(xlabel="Step", ylabel="Predicted value", ylim=(low, low + (high - low) / 0.55))
    ax.legend(loc="lower right")
    return ax
