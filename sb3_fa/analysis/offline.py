"""Comparing policies on a log."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from tqdm.auto import tqdm

from sb3_fa.data import Transitions, as_transitions
from sb3_fa.data.transitions import flat
from sb3_fa.errors import check_count, check_flag, check_number
from sb3_fa.features.actions import Actions
from sb3_fa.features.layout import Layout
from sb3_fa.offline.judging import ESTIMATORS, N_NETWORKS, Judge
from sb3_fa.offline.log import Log
from sb3_fa.offline.sampling import Estimate
from sb3_fa.policies.target import Agent, fixed_policy
from sb3_fa.training.offline import DataAlgorithm

if TYPE_CHECKING:
    import pandas as pd

#: An alias is evaluated only on demand, and pandas is slow to import.
type Frame = pd.DataFrame

LOGGED = "logged"
_MOST_DIMENSIONS, _MOST_BINS = 512, 101
_COLUMNS = "estimate", "low", "high", "supported", "horizon", "gain", "gain_low", "gain_high", *ESTIMATORS, "shortfall"


def evaluate_offline(
    policies: Mapping[str, object] | object,
    data: object,
    gamma: float = 0.99,
    horizon: float | None = None,
    level: float = 0.95,
    seed: int | None = None,
    *,
    deterministic: bool = True,
    progress_bar: bool = False,
) -> Frame:
    """What each policy would earn in an episode from the log's start states, or that the log cannot tell.

    Returns a row per policy, and a row "logged". Where `supported` is false, `estimate` is NaN, `low` and `high` are
    what the logged rewards allow, and `shortfall` says why. The gains are over "logged", on the same episodes.

    :param policies: by their names, in any form that `target_policy` takes; or one, which is named "policy".
    :param data: anything that `fit` takes.
    :param horizon: the steps of an episode. By default, the limit that the log shows, if any. `math.inf` is endless.
    :param level: of the intervals, which allow for the models' bias too.
    :param deterministic: whether models act greedily.
    """
    import pandas as pd

    gamma, level = check_number("gamma", gamma, 0, 1), check_number("level", level, 0.5, 0.9999)
    seed = None if seed is None else check_count("seed", seed, low=0)
    policies = dict(policies) if isinstance(policies, Mapping) else {"policy": policies}
    if LOGGED in policies:
        raise ValueError(f"The name {LOGGED!r} is the log's own policy's. Choose another.")
    data = as_transitions(data)
    layout, actions = _spaces(data, policies)
    targets = {
        name: fixed_policy(
            str(name), _by_index(policy, data), check_flag("deterministic", deterministic), layout, actions
        )
        for name, policy in policies.items()
    }
    (log := Log(data, layout, actions)).check_episodes()
    judge = Judge(log, gamma, log.horizon(horizon, gamma), level)
    all_choices = {name: log.choices(target.probabilities) for name, target in targets.items()}
    rows = {}
    with tqdm(total=N_NETWORKS * len(policies), disable=not progress_bar, leave=False, unit="fit") as bar:
        for number, (name, choices) in enumerate(all_choices.items(), 1):
            bar.set_description(str(name))
            estimate, by_estimator, shortfall, *_ = judge.verdict(choices, np.random.default_rng(seed), tick=bar.update)
            rows[name] = _row(judge, estimate) | by_estimator | {"shortfall": shortfall}
            bar.update(number * N_NETWORKS - bar.n)
    no_gain = dict.fromkeys(("gain", "gain_low", "gain_high"), 0.0)
    rows[LOGGED] = _row(judge, None if judge.shortfall else judge.logged) | no_gain | {"shortfall": judge.shortfall}
    report = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=_COLUMNS)
    report.attrs.update(gamma=gamma, level=level, n_steps=len(log), n_episodes=int(log.is_episode.sum()))
    return report


def _row(judge: Judge, estimate: Estimate | None) -> dict[str, object]:
    logged, bounds, margin = judge.logged, (judge.low, judge.high), judge.logged.margin(judge.level)
    gain_bounds = judge.low - logged.value - margin, judge.high - logged.value + margin
    gain_bounds = (judge.low - judge.high, judge.high - judge.low) if judge.shortfall else gain_bounds
    values, gains = (math.nan, *bounds), (math.nan, *gain_bounds)
    if estimate is not None:
        values, gains = (
            tuple(np.clip(each.value + each.margin(judge.level) * np.array([0, -1, 1]), *ends).tolist())
            for each, ends in ((estimate, bounds), (estimate.less(logged), gain_bounds))
        )
        gains = values[0] - float(np.clip(logged.value, *bounds)), *gains[1:]
    return dict(zip(_COLUMNS, (*values, estimate is not None, judge.horizon, *gains), strict=False))


def _spaces(data: Transitions, policies: Mapping[str, object]) -> tuple[Layout, Actions]:
    """The data's own; or else the first model's; or else those that the numbers suggest."""
    models: dict[str, Any] = {
        name: getattr(policy, "policy", policy)
        for name, policy in policies.items()
        if isinstance(policy, BaseAlgorithm | BasePolicy | Agent)
    }
    for name in models:
        if isinstance(model := policies[name], DataAlgorithm) and model._names:
            model.check_names(data)
            continue
        for column in (column for column in data.guessed if not column.endswith("_space")):
            raise ValueError(
                f"Column `{column}` holds text, and nothing says which number `{name}` knows each by. "
                "Give `from_log` its `action_names` or `categories`."
            )
    found = []
    for kind, field in (("observation_space", data.observations), ("action_space", data.actions)):
        own, theirs = getattr(data, kind), [getattr(each, kind) for each in models.values()]
        found.append(
            theirs[0] if theirs and (own is None or kind in data.guessed) else _suggested(field) if own is None else own
        )
    layout, action_space = Layout(found[0]), found[1]
    if not policies:
        return layout, Actions(action_space, needs_values=False)
    if layout.size > _MOST_DIMENSIONS:
        raise ValueError(f"Observations have {layout.size:,} dimensions; the limit is {_MOST_DIMENSIONS}. Use `FQE`.")
    if not isinstance(action_space, spaces.Box):
        return layout, Actions(action_space)
    # The coarsest even grid that holds the logged actions, and those of our models.
    tables = [model.actions.table for model in models.values() if hasattr(model, "actions") and model.actions.is_joint]
    values = np.concatenate([flat(each) for each in (data.actions, *tables)])
    shares = (values - action_space.low.ravel()) / np.maximum((action_space.high - action_space.low).ravel(), 1e-300)
    bins: list[Any] = [
        next(
            (n for n in range(2, _MOST_BINS + 1) if np.abs(levels - np.rint(levels * (n - 1)) / (n - 1)).max() <= 1e-4),
            None,
        )
        for levels in map(np.unique, shares.T)
    ]
    if None in bins:
        raise ValueError("The logged actions lie on no even grid. Only the logged policy can be evaluated on those.")
    return layout, Actions(action_space, bins)


def _suggested(field: Any) -> spaces.Space:
    if not isinstance(field, np.ndarray):
        raise ValueError("The data carry no spaces. Give `Transitions` both.")
    if field.dtype.kind == "f":
        return spaces.Box(field.min(axis=0), field.max(axis=0), field.shape[1:], field.dtype.type)
    low = np.minimum(field.min(axis=0), 0)
    sizes = field.max(axis=0).astype(np.int64) - low + 1
    return spaces.Discrete(sizes, start=low) if field.ndim == 1 else spaces.MultiDiscrete(sizes, start=low)


def _by_index(policy: Any, data: Transitions) -> object:
    """A function may give an action's name."""
    if not callable(policy) or isinstance(policy, BasePolicy) or not data.action_names:
        return policy
    places, function = {name: place for place, name in enumerate(data.action_names)}, policy

    def by_index(observation: object) -> object:
        action = function(observation)
        if isinstance(action, str) and action not in places:
            raise ValueError(f"A policy chose {action!r}, which is not one of {data.action_names}.")
        return places[action] if isinstance(action, str) else action

    return by_index
