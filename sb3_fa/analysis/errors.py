"""Value error, against exact values or the returns of rollouts."""

import math
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import Env
from numpy.typing import ArrayLike
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_fa.algorithms import DQN
from sb3_fa.data.steps import Steps, read_steps
from sb3_fa.envs.exact import NoTableError, read_table
from sb3_fa.errors import check_number
from sb3_fa.features.actions import Actions
from sb3_fa.features.layout import Layout
from sb3_fa.policies.target import fixed_policy
from sb3_fa.rules.updates import WHOLE_EPISODE
from sb3_fa.training.base import ValueAlgorithm
from sb3_fa.training.masks import masks_by_state
from sb3_fa.training.rollout import collect

# A return counts only if the part that truncation cut off has less than this weight.
_MOST_CUT_OFF = 0.01
type Model = ValueAlgorithm | DQN


class ReferenceValues(NamedTuple):
    """A batch of observations with their values. Without `weights`, they all count alike."""

    observations: VecEnvObs | ArrayLike
    values: np.ndarray
    weights: np.ndarray | None = None


def value_error(model: Model, reference: ReferenceValues) -> float:
    """√VE: the root of the weighted mean of (v − v̂)²."""
    observations, values, weights = ReferenceValues(*reference)
    estimates = model.value(observations)
    if np.shape(values) != np.shape(estimates):
        raise ValueError(f"The reference has {np.shape(values)} values for {np.shape(estimates)} observations.")
    return float(np.sqrt(np.average((estimates - values) ** 2, weights=weights)))


def true_values(
    env: Env | str, policy: object = None, *, gamma: float, behavior_policy: object = None, deterministic: bool = True
) -> ReferenceValues:
    """A policy's exact values on a textbook or toy-text env, weighted by the time spent in each state.

    An env that does not follow its table, for a wrapper or a subclass, is a ValueError.

    :param policy: any form that `target_policy` takes.
    :param behavior_policy: whose time in each state counts, if not the policy's own.
    :param deterministic: whether a model given as `policy` acts greedily.
    """
    env = gym.make(env) if isinstance(env, str) else env
    task = env.unwrapped
    table = read_table(env)
    states, layout = np.arange(table.n_observations), Layout(task.observation_space)
    masks = masks_by_state(env, len(states))

    def probabilities(name: str, source: object, is_greedy: bool) -> np.ndarray:
        followed = fixed_policy(name, source, is_greedy, layout, Actions(task.action_space, needs_values=False))
        return followed.probabilities(states[:, None] * 1.0, masks)

    target = probabilities("policy", policy, deterministic)
    behavior = target if behavior_policy is None else probabilities("behavior_policy", behavior_policy, False)
    return ReferenceValues(states, *table.as_observed(target, behavior, check_number("gamma", gamma, 0, 1)))


def exact_values(model: ValueAlgorithm, task: Env) -> ReferenceValues | None:
    """The `true_values` that a model with a target policy estimates. None if the task has no table."""
    behavior, greedy = getattr(model, "behavior_policy", None), model.target_deterministic
    try:
        return true_values(task, model.target_policy, gamma=model.gamma, behavior_policy=behavior, deterministic=greedy)
    except NoTableError:
        return None


def rollout_values(
    env: GymEnv | str,
    policy: object = None,
    *,
    gamma: float,
    n_steps: int = 20_000,
    seed: int | None = None,
    deterministic: bool = True,
) -> ReferenceValues:
    """The states that a policy visits, each with the return that followed. The arguments are those of `collect`.

    A return is a noisy value, so an error against these includes the returns' own spread, which no model removes.
    Values know no step limit, so an env given by id is run on beyond its own.
    """
    gamma, limit = check_number("gamma", gamma, 0, 1), None
    if isinstance(env, str):
        with gym.make(env) as made:
            limit = getattr(made.spec, "max_episode_steps", None)
        env = env if limit is None else gym.make(env, max_episode_steps=extended_limit(limit, gamma))
    data = collect(policy, env, n_steps, seed, deterministic=deterministic)
    assert data.observation_space is not None and data.action_space is not None
    layout = Layout(data.observation_space)
    steps = Steps.joined(read_steps(data, layout, Actions(data.action_space, needs_values=False), len(data)))
    targets = steps.targets(gamma, WHOLE_EPISODE)
    lengths = np.diff(np.flatnonzero(steps.ends), prepend=-1)
    ages = np.arange(steps.size) - np.repeat(lengths.cumsum() - lengths, lengths)
    is_whole = targets.discounts <= _MOST_CUT_OFF
    # Keeping just the whole returns would favour the episodes that end early. So a step of the episode counts only if
    # hardly any return from there ran into the step limit, which the longest episodes show.
    is_lost = ~is_whole & np.repeat(lengths == lengths.max(), lengths)
    is_fair = np.bincount(ages, is_lost) <= np.maximum(_MOST_CUT_OFF * np.bincount(ages), 1)
    is_kept = is_whole & is_fair[ages] & (ages < (limit or steps.size))
    if not is_kept.any():
        raise ValueError(
            f"Too few episodes terminated, or ran long enough for gamma={gamma}, in {n_steps} steps. "
            "Raise `n_steps` or the env's step limit."
        )
    return ReferenceValues(layout.unflatten(steps.observations[is_kept]), targets.returns[is_kept])


def extended_limit(step_limit: int, gamma: float) -> int:
    """A step limit that leaves the returns from within the given one nearly whole."""
    return step_limit + math.ceil(math.log(_MOST_CUT_OFF, min(max(gamma, 0.01), 0.9995)))
