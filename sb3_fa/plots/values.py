"""Pictures of a model's values, policy and features.

The maps show two `dimensions` of the flat observation. The others are held `at` given values, or at their middle.
"""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_fa.analysis.errors import Model, ReferenceValues
from sb3_fa.features.layout import Layout
from sb3_fa.features.ranges import per_dimension
from sb3_fa.plots.style import HATCHES, Axes, axes, line_style
from sb3_fa.policies import TilePolicy
from sb3_fa.policies.linear import FeaturePolicy

type Pair = tuple[int, int]
_MOST_ACTIONS_SHOWN = 256


def value_estimates(model: Model, reference: ReferenceValues, *, ax: Axes | None = None) -> Axes:
    """Estimated and true values: along the state if that is one number, and else against each other."""
    ax, (observations, values, _) = axes(ax), ReferenceValues(*reference)
    rows, estimates = Layout(model.observation_space).flatten(observations)[0], model.value(observations)
    if rows.shape[1] == 1:
        order = rows[:, 0].argsort()
        for label, curve in (("True value", np.asarray(values)), ("Estimate", estimates)):
            ax.plot(rows[order, 0], curve[order], label=label, **line_style(len(ax.lines), 1, marker=None))
        ax.set(xlabel="State", ylabel="Value")
    else:
        ax.scatter(values, estimates, s=6, alpha=0.4, label="States")
        ax.axline((values[0], values[0]), slope=1, color="black", linewidth=1, label="Exact")
        ax.set(xlabel="True value", ylabel="Estimate")
    ax.legend()
    return ax


def cost_to_go(model: Model, dimensions: Pair = (0, 1), *, at: object = None, ax: Axes | None = None) -> Axes:
    """Minus the value: a surface on new or 3D axes, and a heat map on flat ones."""
    ax, (x, y, observations) = axes(ax, projection="3d"), _plane(model, dimensions, at, 60)
    costs = -model.value(observations).reshape(x.shape)
    if hasattr(ax, "plot_surface"):
        ax.plot_surface(x, y, costs, cmap="viridis")
        ax.locator_params(nbins=4)
        ax.set(zlabel="Cost to go")
    else:
        ax.figure.colorbar(ax.pcolormesh(x, y, costs, cmap="viridis"), ax=ax, label="Cost to go")
    return _labelled(ax, dimensions)


def policy_map(model: Model, dimensions: Pair = (0, 1), *, at: object = None, ax: Axes | None = None) -> Axes:
    """The action that `predict(deterministic=True)` takes."""
    ax, (x, y, observations) = axes(ax), _plane(model, dimensions, at, 150)
    from matplotlib import colormaps, patches

    actions, indices = np.unique(model.predict(observations, deterministic=True)[0], return_inverse=True, axis=0)
    if len(actions) > _MOST_ACTIONS_SHOWN:
        raise ValueError(f"A policy map tells up to {_MOST_ACTIONS_SHOWN} actions apart, not {len(actions):,}.")
    # Its brightness rises evenly, so it reads the same in grey.
    colors = colormaps["viridis"].resampled(max(len(actions), 2))
    ax.pcolormesh(x, y, indices.reshape(x.shape), cmap=colors, vmin=0, vmax=colors.N - 1)
    ax.legend(handles=[patches.Patch(color=colors(i), label=f"Action {action}") for i, action in enumerate(actions)])
    return _labelled(ax, dimensions)


def tilings(
    model: Model, dimensions: Pair = (0, 1), *, at: object = None, n_shown: int = 3, ax: Axes | None = None
) -> Axes:
    """The borders of the first tilings that divide these dimensions, with the tiles that are active `at` a point."""
    if not isinstance(model.policy, TilePolicy):
        raise ValueError(f"Only a TilePolicy has tilings, not {type(model.policy).__name__}.")
    ax, policy, point = axes(ax), model.policy, _point(model, at)
    x, y, observations = _plane(model, dimensions, at, 400)
    tiles = policy.encode(policy.layout.flatten(observations)[0]).T.reshape(-1, *x.shape)
    dividing = [number for number, plane in enumerate(tiles) if np.ptp(plane)]
    for rank, number in enumerate(dividing[:n_shown]):
        plane, style = tiles[number], line_style(rank, 1, marker=None, linewidth=0.8)
        for border in np.flatnonzero(np.diff(plane[0])):
            ax.axvline(x[0, border : border + 2].mean(), **style)
        for border in np.flatnonzero(np.diff(plane[:, 0])):
            ax.axhline(y[border : border + 2, 0].mean(), **style)
        ax.plot([], [], label=f"Tiling {number}", **style)
        is_active = plane == policy.encode(point[None])[0, number]
        ax.contourf(x, y, is_active, [0.5, 1.5], colors=[style["color"]], alpha=0.3, hatches=[HATCHES[rank % 8]])
    ax.plot(*point[list(dimensions)], "ko", label="Observation")
    ax.legend(fontsize="small")
    return _labelled(ax, dimensions)


def _bounds(model: Model) -> tuple[Layout, np.ndarray, np.ndarray]:
    """The range that the features cover, or else the space's."""
    layout = Layout(model.observation_space)
    if not isinstance(model.policy, FeaturePolicy) or type(model.policy).__name__ == "LinearPolicy":
        return layout, layout.low, layout.high
    low, high = np.where(layout.discrete, [layout.low, layout.high], model.policy.ranges.known)
    return layout, low, high


def _point(model: Model, at: Any) -> np.ndarray:
    layout, low, high = _bounds(model)
    with np.errstate(invalid="ignore"):
        middle = np.nan_to_num((low + high) / 2, posinf=0, neginf=0).clip(low, high)
    given = per_dimension("at", at, layout.size)
    return np.where(np.isnan(given), np.where(layout.discrete, np.floor(middle), middle), given)


def _plane(model: Model, dimensions: Pair, at: object, resolution: int) -> tuple[np.ndarray, np.ndarray, VecEnvObs]:
    layout, low, high = _bounds(model)
    if len(set(dimensions)) != 2 or not set(dimensions) <= set(range(layout.size)):
        raise ValueError(f"`dimensions` must be two of the observation's {layout.size}, not {dimensions}.")
    for i in (i for i in dimensions if not np.isfinite(high[i] - low[i])):
        raise ValueError(f"Dimension {i} has no bounds, and the model has learnt no range for it. Choose another.")
    sides = (
        np.arange(low[i], high[i] + 1) if layout.discrete[i] else np.linspace(low[i], high[i], resolution)
        for i in dimensions
    )
    x, y = np.meshgrid(*sides)
    rows = np.tile(_point(model, at), (x.size, 1))
    rows[:, dimensions[0]], rows[:, dimensions[1]] = x.ravel(), y.ravel()
    return x, y, layout.unflatten(rows)


def _labelled(ax: Axes, dimensions: Pair) -> Axes:
    ax.set(xlabel=f"Dimension {dimensions[0]}", ylabel=f"Dimension {dimensions[1]}")
    return ax
