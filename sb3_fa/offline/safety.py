"""Keeping a policy that is learnt from a log to what the log supports, and no worse than the logged one."""

import numpy as np

from sb3_fa.data import Transitions
from sb3_fa.offline.fitting import Fitter, default_updates
from sb3_fa.offline.flow import Neighbourhoods, distinct
from sb3_fa.offline.judging import OF_WINDFALL, Judge
from sb3_fa.offline.knots import Knots
from sb3_fa.offline.log import LEAST_EPISODES, Choices, Log
from sb3_fa.policies import ValuePolicy

_MOST_LABELS, _TOLERANCE = 100_000, 0.05


def fit_support(policy: ValuePolicy, log: Log, imitates: bool, step_size: float, rng: np.random.Generator) -> None:
    """Regress on whether the log has each action near its observations; or on whether it took that very one."""
    n, observations = log.n_actions, log.steps.observations
    near = None if imitates else Neighbourhoods(log)
    rows = np.arange(len(log)) if near is None else distinct(observations)[0]
    rows = (
        rows
        if log.layout.discrete.all()
        else rng.permutation(rows)[: max(_MOST_LABELS // n, 4000) * (1 + 4 * imitates)]
    )
    labels = np.eye(n)[log.actions[rows]] if near is None else near.has_support(observations[rows])
    asked, ends = log.layout.unflatten(observations[rows].repeat(n, axis=0)), np.ones(labels.size, bool)
    actions = policy.actions.at(np.arange(labels.size) % n)
    quiz = Log(Transitions(asked, actions, labels.ravel() * 1.0, asked, ends, ~ends), log.layout, policy.actions)
    fitter, unused = Fitter(policy, quiz, Knots(0.0, 1), rng), np.zeros((len(quiz), n), np.float32)
    fitter.evaluate(unused, np.ones(len(quiz)), default_updates(policy, len(log)) // 2, step_size)


def never_ends(log: Log, choices: Choices) -> bool:
    """Whether most of the policy's episodes would last three times as long as the log's longest, and earn."""
    if not log.is_episode.any():
        return False
    near = Neighbourhoods(log)
    flow = near.flow(*near.jumps(choices, np.random.default_rng(0)), Knots(1.0, 3 * (log.ages.max() + 1)))
    return flow.remaining.sum() > 0.5 and abs(flow.weights @ log.steps.rewards) > np.abs(log.steps.rewards).max()


def why_worse(policy: ValuePolicy, log: Log, gamma: float, rng: np.random.Generator) -> str:
    """Why its greedy actions may earn less than the log did. It is empty if not, or if there are too few episodes."""
    horizon = log.step_limit
    if log.is_episode.sum() < LEAST_EPISODES or (gamma == 1 and horizon == np.inf and not log.steps.terminated.any()):
        return ""
    judge = Judge(log, gamma, horizon)
    choices = log.choices(lambda rows, masks: policy.action_probabilities(rows, True, masks))
    least = judge.logged.value - _TOLERANCE * abs(judge.logged.value)
    verdict = judge.verdict(choices, rng, is_thorough=False)
    if (estimate := verdict.estimate or verdict.unsupported) is None:
        return verdict.shortfall
    margin = estimate.margin(judge.level)
    # Within the log's support, a result that is only uncertain is let through. Only a positive windfall flatters it.
    doubt = (margin if verdict.shortfall else estimate.bias / 2) + OF_WINDFALL * verdict.windfall
    if estimate.value - max(doubt, 0) >= least:
        return ""
    figures = f"it seems to earn {estimate.value:.4g} ± {margin:.2g}, and the log {judge.logged.value:.4g}"
    return f"{figures}; {verdict.shortfall}" if verdict.shortfall else figures
