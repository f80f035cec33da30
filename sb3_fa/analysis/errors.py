"""Value error, against exact values or the returns of rollouts."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from sb3_fa.algorithms import collect
from sb3_fa.data.steps import Steps, read_steps
from sb3_fa.envs.tabular import TransitionTable
from sb3_fa.errors import check_number
from sb3_fa.features.layout import Layout
from sb3_fa.policies.target import fixed_policy
from sb3_fa.rules.updates import WHOLE_EPISODE

# A return counts only if the part that truncation cut off has less than this weight.
_MOST_CUT_OFF = 0.01


class ReferenceValues(NamedTuple):
    """A batch of observations with their values. Without `weights`, they all count alike."""

    observations: Any
    values: np.ndarray
    weights: np.ndarray | None = None


def value_error(model: Any, reference: ReferenceValues) -> float:
    """√VE: the root of the weighted mean of (v − v̂)²."""
    observations, values, weights = ReferenceValues(*reference)
    estimates = model.value(observations)
    if np.shape(values) != np.shape(estimates):
        raise ValueError(f"The reference has {np.shape(values)} values for {np.shape(estimates)} observations.")
    return float(np.sqrt(np.average((estimates - values) ** 2, weights=weights)))


def true_values(
    env: gym.Env | str, policy: Any = None, *, gamma: float, behavior_policy: Any = None, deterministic: bool = True
) -> ReferenceValues:
    """A policy's exact values on a textbook or toy-text env, weighted by the time spent in each state.

    :param policy: any form that `target_policy` takes.
    :param behavior_policy: whose time in each state counts, if not the policy's own.
    :param deterministic: whether a model given as `policy` acts greedily.
    """
    task = (gym.make(env) if isinstance(env, str) else env).unwrapped
    table = TransitionTable.of(task)
    if table is None:
        raise ValueError(f"{task} has no transition table. Use `rollout_values`.")
    states, layout = np.arange(len(table.start)), Layout(task.observation_space)

    def probabilities(name: str, source: Any, is_greedy: bool) -> np.ndarray:
        return fixed_policy(name, source, is_greedy, layout, task.action_space).probabilities(states[:, None] * 1.0)

    target = probabilities("policy", policy, deterministic)
    behavior = target if behavior_policy is None else probabilities("behavior_policy", behavior_policy, False)
    return ReferenceValues(
        states, table.values(target, check_number("gamma", gamma, 0, 1)), table.distribution(behavior)
    )


def rollout_values(
    env: Any,
    policy: Any = None,
    *,
    gamma: float,
    n_steps: int = 20_000,
    seed: int | None = None,
    deterministic: bool = True,
) -> ReferenceValues:
    """The states that a policy visits, each with the return that followed. The arguments are those of `collect`.

    A return is a noisy value, so an error against these includes the returns' own spread, which no model removes.
    """
    data = collect(policy, env, n_steps, seed, deterministic=deterministic)
    layout = Layout(data.observation_space)  # type: ignore[arg-type]
    steps = Steps.joined(read_steps(data, layout, data.action_space, len(data)))
    targets = steps.targets(check_number("gamma", gamma, 0, 1), WHOLE_EPISODE)
    is_whole = targets.discounts <= _MOST_CUT_OFF
    if not is_whole.any():
        raise ValueError(
            f"No episode terminated, or ran long enough for gamma={gamma}, in {n_steps} steps. "
            "Raise `n_steps` or the env's step limit."
        )
    return ReferenceValues(layout.unflatten(steps.observations[is_whole]), targets.returns[is_whole])
