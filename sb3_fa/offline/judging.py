"""One answer for a policy, from all the estimators that apply, or the reason why the log cannot tell."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_fa.data.endings import tells_apart
from sb3_fa.offline.critics import Critic, least_squares_value, network_critic, steps_apart, table_critic
from sb3_fa.offline.flow import Flow, Neighbourhoods
from sb3_fa.offline.knots import Knots
from sb3_fa.offline.log import LEAST_EPISODES, Choices, Log
from sb3_fa.offline.sampling import Estimate, Reweighting, mixed, unseen_by

ESTIMATORS = "lstdq", "fqe", "wis", "doubly_robust", "stitched"
N_NETWORKS = 3
#: The most that a supported policy may have: of its steps apart from the log, and of ending at a lacking action.
_MOST_APART, _MOST_LEAK = 0.06, 0.1
_LEAST_CARRYING, _MOST_UNFINISHED = 4, 0.02
#: With fewer rows that stand out than this, a log tells only of policies that take this share of its actions.
_LEAST_EVENTS, _LEAST_AGREEMENT = 5, 0.6
#: The allowances for bias: of the correction to the model, and of the values' spread for each step that lies apart.
_OF_CORRECTION, _OF_SPREAD, _OF_SIZE = 0.5, 2.0, 0.005
#: And of what the jumps seem to bring, such as stock that was not bought. A regression takes too little of that back.
OF_WINDFALL = 0.25


class Verdict(NamedTuple):
    #: None if the log cannot tell.
    estimate: Estimate | None
    by_estimator: dict[str, float]
    #: Where the log then falls short, and what the models would have said.
    shortfall: str = ""
    unsupported: Estimate | None = None
    #: By how much the stitched steps' own rewards exceed the model's value.
    windfall: float = 0.0


class Judge:
    def __init__(self, log: Log, gamma: float, horizon: float, level: float = 0.95) -> None:
        self.log, self.gamma, self.horizon, self.level = log, gamma, horizon, level
        self.knots, (self.low, self.high) = Knots(gamma, horizon, log.n_actions), log.bounds(gamma, horizon).tolist()
        self.logged = (reweighting := Reweighting(log, gamma, horizon)).returns()
        #: Why it can tell of no policy, if so.
        self.shortfall, is_oldest = "", log.ages == log.ages.max()
        if (n := log.is_episode.sum()) < LEAST_EPISODES:
            self.shortfall = f"the log has only {n} episode(s), and needs {LEAST_EPISODES}"
        elif reweighting.unfinished > _MOST_UNFINISHED and is_oldest.sum() >= LEAST_EPISODES:
            observations = log.steps.observations
            if is_oldest.all() or tells_apart(observations[is_oldest], observations[~is_oldest]):
                self.shortfall = (
                    f"the log ends after {log.ages.max() + 1} step(s), and later states are not like its own"
                )

    @functools.cached_property
    def near(self) -> Neighbourhoods:
        return Neighbourhoods(self.log)

    def verdict(
        self, choices: Choices, rng: np.random.Generator, is_thorough: bool = True, tick: Callable[[], object] = bool
    ) -> Verdict:
        """:param tick: is called after each network."""
        found, stitched, critic, windfall = dict.fromkeys(ESTIMATORS, math.nan), None, None, 0.0
        if self.shortfall:
            return Verdict(None, found, self.shortfall)
        jumps, gaps = self.near.jumps(choices, rng)
        flow = self.near.flow(jumps, gaps, self.knots)
        if flow.weights.any():
            if self.near.is_table:
                critics = [critic := table_critic(self.near, jumps, self.knots)]
            else:
                critics, critic, flow = self._networks(choices, flow, rng, is_thorough, tick, found)
            stitched = self._stitched(critics, critic, flow, found)
            if self.near.is_table:
                found["lstdq"] = found["fqe"]
            else:
                windfall = float(flow.weights @ self.log.steps.rewards) - stitched.value
                stitched = stitched._replace(bias=stitched.bias + OF_WINDFALL * abs(windfall))
        shortfall = self._shortfall(flow, choices)
        candidates = [] if shortfall or stitched is None else [stitched]
        if (reweighting := self._reweighting(choices)) is not None:
            sampled = {"wis": reweighting.returns()}
            sampled |= {} if critic is None else {"doubly_robust": self._doubly_robust(critic, reweighting)}
            found |= {name: estimate.value for name, estimate in sampled.items()}
            # A table has seen the very episodes that would correct it.
            usable = [sampled["wis"]] if shortfall or self.near.is_table else sampled.values()
            if reweighting.is_reliable and not (shortfall and reweighting.unfinished > _MOST_UNFINISHED):
                candidates.append(min(usable, key=lambda each: each.margin(self.level)))
        if candidates:
            return Verdict(self._combined(candidates), found, windfall=windfall)
        return Verdict(None, found, shortfall, stitched, windfall)

    def _networks(
        self,
        choices: Choices,
        flow: Flow,
        rng: np.random.Generator,
        is_thorough: bool,
        tick: Callable[[], object],
        found: dict[str, float],
    ) -> tuple[list[Critic], Critic, Flow]:
        """Each one; for each episode, the one that has not seen it; and the flow, with their view of its support."""
        log, critics = self.log, []
        folds = rng.permutation(len(log.firsts)) % N_NETWORKS
        # Half of the rows as the target would visit them, but none for more than a few dozen others.
        weights = 1 + np.minimum(flow.weights / flow.weights.mean(), 50)
        for fold in range(N_NETWORKS):
            seen = weights * (folds[log.stretches] != fold)
            critic, network = network_critic(log, choices, self.knots, seen, rng, 0.4 if is_thorough else 0.25)
            critics.append(critic)
            tick()
        if is_thorough:
            found["lstdq"] = least_squares_value(self.near, choices, flow, self.gamma, network)
        share = min(steps_apart(self.near, choices, self.knots, weights, rng) / flow.weights.sum(), 1.0)
        picks = folds, folds[log.stretches], folds[log.stretches]
        held_out = (np.stack(each)[pick, np.arange(len(pick))] for *each, pick in zip(*critics, picks, strict=True))
        return critics, Critic(*held_out), flow._replace(share_apart=max(flow.share_apart, share))

    def _start(self, critic: Critic) -> Estimate:
        is_episode, values = self.log.is_episode, critic.first[:, -1]
        return Estimate(mean := float(values[is_episode].mean()), is_episode * (values - mean) / is_episode.sum())

    def _stitched(self, critics: list[Critic], held_out: Critic, flow: Flow, found: dict[str, float]) -> Estimate:
        """The model's value, plus its TD errors where the policy would go. So only its local shape has to be right."""
        log, weights = self.log, (flow.weights, flow.before, flow.after)
        starts = np.array([self._start(critic).value for critic in critics])
        values = starts + [critic.errors(log, self.gamma, *weights).sum() for critic in critics]
        found["fqe"], found["stitched"] = float(starts.mean()), float(values.mean())
        errors = held_out.errors(log, self.gamma, *weights)
        errors -= flow.weights * (errors.sum() / flow.weights.sum())
        shares = flow.weights / flow.weights.sum()
        taken = held_out.taken[:, -1]
        if self.near.is_table:
            counts = self.near.counts[self.near.pair_of_row]
            errors *= np.sqrt(counts / np.maximum(counts - 1, 1))
            # A pair that was logged once shows nothing of its outcomes' spread.
            is_lone = counts == 1
            spread = (errors[~is_lone] ** 2).sum() / max((flow.weights[~is_lone] ** 2).sum(), 1e-300)
            bias = flow.leak * np.ptp(taken) + 2 * math.sqrt(spread * (flow.weights[is_lone] ** 2).sum())
        else:
            spread = math.sqrt(shares @ (taken - shares @ taken) ** 2)
            bias = 2 * values.std(ddof=1) + _OF_CORRECTION * abs(values.mean() - starts.mean())
            bias += _OF_SPREAD * flow.share_apart * spread + _OF_SIZE * abs(values.mean())
        influences = (
            np.bincount(log.stretches, errors)
            + mixed([self._start(each) for each in critics], np.ones(len(critics))).influences
        )
        left = np.full(len(log), self.horizon)
        surprises = held_out.errors(log, self.gamma, 1.0, self.knots.shares(left), self.knots.shares(left - 1))
        return Estimate(
            float(values.mean()),
            influences,
            float(bias),
            unseen_by(flow.weights, surprises[log.has_next | (left == 1)]),
        )

    def _reweighting(self, choices: Choices) -> Reweighting | None:
        chances, probabilities = self.log.chances(choices), self.log.data.probabilities
        if probabilities is None and not (chances == 1).all():
            return None
        ratios = chances if probabilities is None else chances / probabilities
        reweighting = Reweighting(self.log, self.gamma, self.horizon, ratios)
        # Ratios have a mean of 1, unless the policy takes actions that the logged one never would.
        is_covered = abs(ratios.mean() - 1) <= 3 * ratios.std() / math.sqrt(len(ratios)) + 1e-4
        reweighting.is_reliable &= bool(is_covered) and math.isfinite(reweighting.returns().bias)
        return reweighting

    def _doubly_robust(self, critic: Critic, reweighting: Reweighting) -> Estimate:
        log, left = self.log, self.horizon - self.log.ages
        errors = critic.errors(log, self.gamma, 1.0, self.knots.shares(left), self.knots.shares(left - 1))
        start, correction = self._start(critic), reweighting.total(errors * (log.has_next | (left == 1)))
        bias = reweighting.unfinished * _OF_CORRECTION * abs(start.value)
        return Estimate(
            start.value + correction.value, start.influences + correction.influences, bias, correction.unseen
        )

    def _combined(self, candidates: list[Estimate]) -> Estimate | None:
        if len(candidates) < 2:
            return candidates[0] if candidates else None
        (model, sampled), margins = candidates, np.array([each.margin(self.level) for each in candidates])
        # Where they disagree, the observations may not be the whole state, which only the model relies on.
        if abs(model.value - sampled.value) > margins.sum() or not margins.all():
            return sampled if margins[0] or abs(model.value - sampled.value) > margins.sum() else model
        return mixed(candidates, (margins.min() / margins) ** 2)

    def _shortfall(self, flow: Flow, choices: Choices) -> str:
        log, near = self.log, self.near
        by_stretch = np.bincount(log.stretches, flow.weights)
        if flow.leak > _MOST_LEAK or (not near.is_table and flow.share_apart > _MOST_APART):
            what = f"{min(flow.leak, 1):.0%} of its episodes come to an action that the log never takes there"
            what = (
                what
                if flow.leak > _MOST_LEAK
                else f"{flow.share_apart:.0%} of its steps lie where the log has few or none"
            )
            return f"{what}: {_whereabouts(near, flow)}"
        n_events = (log.steps.terminated | (log.steps.rewards != np.median(log.steps.rewards))).sum()
        if n_events < _LEAST_EVENTS and not near.is_table and log.chances(choices).mean() < _LEAST_AGREEMENT:
            return f"it acts unlike the log, in which only {n_events} step(s) end an episode or earn another reward"
        if self.horizon == math.inf and flow.remaining.sum() > 0.01:
            return "it seems never to end, so with no discount it needs a horizon"
        if (n := by_stretch.sum() ** 2 / (by_stretch**2).sum()) < _LEAST_CARRYING:
            return f"what the log shows of it comes from about {n:.0f} episode(s)"
        return ""


def _whereabouts(near: Neighbourhoods, flow: Flow) -> str:
    """The action that lacks support the most, and the observation that is typical of that."""
    by_action, names = flow.gaps.sum(axis=0), near.log.data.action_names
    if not by_action.any():
        return "it drifts to the edge of what the log has seen"
    action = int(by_action.argmax())
    weights = flow.gaps.tocsc()[:, [action]].toarray().ravel()
    state = near.states[weights.argmax()]
    numbers = ", ".join(f"{number:.4g}" for number in state[:12])
    return f"above all action {names[action] if names else action!r}, around the observation [{numbers}]"
