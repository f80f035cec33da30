"""What the least-squares equations tell about an estimate."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from sb3_fa.algorithms import LSTDQ
from sb3_fa.data import Transitions
from sb3_fa.errors import RefusedFit, check_count, check_number
from sb3_fa.offline.judging import Judge
from sb3_fa.offline.log import Log
from sb3_fa.offline.sampling import Estimate
from sb3_fa.solvers.equations import Equations, stream_terms
from sb3_fa.solvers.probe import Probe
from sb3_fa.solvers.solve import excited, restricted, solve
from sb3_fa.training.least_squares import Evaluator

_MOST_EIGENVALUES = 4096
_LEAST_EPISODES = 5


class Interval(NamedTuple):
    """What `start_value_interval` gives."""

    estimate: float
    low: float
    high: float
    n_episodes: int


class Stability(NamedTuple):
    """What `td_stability` gives. The expected update is stable at every learning rate below `largest_rate`."""

    is_stable: bool
    #: 0 if no rate is stable.
    largest_rate: float
    #: Those of A, averaged over the steps and with `step_scale`, that the data excite.
    eigenvalues: np.ndarray


def td_stability(model: Evaluator, learning_rate: float | None = None) -> Stability:
    """Whether the expected TD update, w ← (I − αA) w + αb, is stable on the experience of an `LSTD` or `LSTDQ`.

    This bounds the expected update only. Sampled updates need a smaller rate.

    :param learning_rate: α. By default, the question is whether any small enough rate is stable.
    """
    _check_evaluator(model)
    if model._recipe().is_residual:
        raise ValueError("The equations of objective='residual' are not those of TD.")
    a, _, n_steps = model.equations()
    unknowns, policy = excited(a), model.policy
    if not 0 < len(unknowns) <= _MOST_EIGENVALUES:
        raise ValueError(f"The data must excite 1 to {_MOST_EIGENVALUES:,} features, but excite {len(unknowns):,}.")
    a = restricted(a, unknowns)
    scales = policy.step_scales[0 if policy.is_sparse else unknowns % policy.n_features]
    eigenvalues = np.linalg.eigvals(
        np.reshape(scales, (-1, 1)) * (a if isinstance(a, np.ndarray) else a.toarray()) / n_steps
    )
    eigenvalues = np.sort_complex(eigenvalues[np.abs(eigenvalues) > 1e-9 * np.abs(eigenvalues).max()])
    # |1 − αe| < 1 just where α < 2 Re(e) / |e|².
    largest_rate = max(float((2 * eigenvalues.real / np.abs(eigenvalues) ** 2).min(initial=np.inf)), 0.0)
    rate = 0.0 if learning_rate is None else check_number("learning_rate", learning_rate, 0)
    return Stability(rate < largest_rate, largest_rate, eigenvalues)


def start_value_interval(
    model: Evaluator, data: object, level: float = 0.95, n_resamples: int = 2000, seed: int | None = 0
) -> Interval:
    """The mean value of the data's start states, with a bootstrap interval over episodes.

    The estimate is from `data` alone, with the features and settings of `model`, an `LSTD` or `LSTDQ`. Each resample's
    estimate is taken to first order, so none needs solving. For the features' bias, the interval is widened to hold
    `evaluate_offline`'s for the endless return. Where that cannot tell, or the estimate is impossible, it is refused.
    """
    _check_evaluator(model)
    level, n_resamples = check_number("level", level, 0, 1), check_count("n_resamples", n_resamples, low=2)
    whole = model._whole_transitions(data)
    data, policy = model._usable(whole), model.policy
    is_start = data.episode_starts
    ends = np.concatenate([steps.ends for steps in model._blocks(data)])
    gaps = np.flatnonzero((ends & ~data.terminations & ~data.truncations)[:-1] & ~is_start[1:])
    # A replay buffer has a few, from the resets between runs.
    if len(gaps) > 0.05 * is_start.sum():
        raise ValueError(
            f"The data jump after {len(gaps):,} rows, first after row {gaps[0]}, so their start states are unknown. "
            "Keep them in time order, and mark the ends of episodes in `truncations`."
        )
    if is_start.sum() < _LEAST_EPISODES:
        raise ValueError(f"An interval needs {_LEAST_EPISODES} or more episodes, but the data begin {is_start.sum()}.")
    _give_ranges(model, data)
    equations = Equations.zeros(policy).with_terms(stream_terms(model._recipe(), model._blocks(data)))
    weights = model._solution(equations, is_strict=True)

    blocks = zip(model._blocks(data), range(0, len(data), model._block_size), strict=True)
    starts = np.concatenate([steps.observations[is_start[first : first + steps.size]] for steps, first in blocks])
    gradients = policy.gradients(starts, None if model.state_values else model._target.probabilities(starts))
    start_values = gradients @ weights
    estimate = float(start_values.mean())

    if reason := model.impossibility(estimate, Probe.of(data, policy.layout, np.zeros(0)), equations):
        raise RefusedFit(f"{reason}.")

    # A step moves the estimate by its TD error times this linear function of its z.
    sensitivity, _ = solve(equations.a, np.ravel(gradients.mean(axis=0)), model._ridge_for(equations), transpose=True)
    terms = stream_terms(model._recipe(), model._blocks(data))
    effects = np.concatenate([(z @ sensitivity) * (r - d @ weights) for z, d, r in terms])
    firsts = np.flatnonzero(is_start | np.append(True, ends[:-1]))
    influences = np.add.reduceat(effects, firsts)
    influences[is_start[firsts]] += (start_values - estimate) / len(start_values)

    n, rng = len(influences), np.random.default_rng(seed)
    influences -= influences.mean()
    shifts = [influences[rng.integers(n, size=n)].sum() for _ in range(n_resamples)]
    # Plain percentiles are too narrow for few episodes, so they are widened as Student's t widens the normal.
    tail = (1 - level) / 2
    widening = math.sqrt(n / (n - 1)) * special.stdtrit(n - 1, tail) / special.ndtri(tail) if 0 < level < 1 else 1.0
    low, high = estimate + widening * np.quantile(shifts, [tail, 1 - tail])
    other_low, other_high = _second_opinion(model, whole, float(np.clip(level, 0.5, 0.9999)), rng, estimate)
    return Interval(estimate, float(min(low, other_low)), float(max(high, other_high)), len(start_values))


def _second_opinion(
    model: Evaluator, data: Transitions, level: float, rng: np.random.Generator, estimate: float
) -> tuple[float, float]:
    """An interval that does not rest on the model's features. Where it has no ends, it is only the estimate."""
    is_own = model.state_values and model.behavior_policy is None
    if is_own and model.policy.is_table:
        return estimate, estimate
    log = Log(data, model.policy.layout, model._choices)
    judge = Judge(log, model.gamma, math.inf, level)
    found: Estimate | None = judge.logged
    if not is_own:
        found, _, shortfall, *_ = judge.verdict(log.choices(model._target.probabilities), rng, is_thorough=False)
    if found is None:
        raise RefusedFit(f"The data cannot tell what `target_policy` is worth: {shortfall}.")
    low, high = np.clip(found.value + found.margin(level) * np.array([-1, 1]), judge.low, judge.high)
    return (low, high) if math.isfinite(high - low) else (estimate, estimate)


def uncovered_share(model: LSTDQ, data: object) -> float:
    """The share of the target policy's actions, in the states that the data reach, that the data never cover.

    An action is covered where each of its features there has occurred with that action. For a table, that is where the
    data take it. Dense features cover an action everywhere once it is taken anywhere.
    """
    if not isinstance(model, LSTDQ):
        raise ValueError(f"Coverage is a matter of action values, so it needs an LSTDQ, not {type(model).__name__}.")
    data, policy = model._transitions(data), model.policy
    _give_ranges(model, data)
    actions, uses = np.arange(policy.n_actions), np.zeros(policy.weights.size)
    for steps in model._blocks(data):
        uses += abs(policy.gradients(steps.observations, steps.actions == actions)).sum(axis=0)
    uncovered, n_states = 0.0, 0
    for steps in model._blocks(data):
        rows = np.concatenate([steps.observations, steps.next_observations[steps.ends & ~steps.terminated]])
        probabilities = model._target.probabilities(rows)
        for action in actions:
            gradients = policy.gradients(rows, np.broadcast_to(actions == action, probabilities.shape))
            uncovered += probabilities[abs(gradients) @ (uses == 0) > 0, action].sum()
        n_states += len(rows)
    return float(uncovered / n_states)


def _give_ranges(model: Evaluator, data: Transitions) -> None:
    """A model with no experience takes its ranges from the data. Any other keeps its features."""
    if not (model.policy.ranges.is_warm and model.policy.ranges.n_seen[0]):
        model._learn_ranges_from(data)


def _check_evaluator(model: object) -> None:
    if not isinstance(model, Evaluator):
        raise ValueError(f"This needs an LSTD or an LSTDQ, not {type(model).__name__}.")
