"""Estimates from the logged episodes themselves, reweighted by the ratios of their actions' probabilities."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from sb3_fa.offline.log import Log, span

#: A step's mean cannot be trusted with fewer effective episodes than this, if its weights are uneven by this factor.
_LEAST_EFFECTIVE, _ENOUGH_OF_ALL = 30, 0.3
#: The most of an episode's discounted steps that may be so.
_MOST_UNSEEN = 0.02


class Estimate(NamedTuple):
    value: float
    #: How each stretch of the log moves it, to first order. They sum to 0.
    influences: np.ndarray
    #: How far it may be off in other ways than by sampling.
    bias: float = 0.0
    #: How far an outcome that is too rare to have been logged may move it.
    unseen: float = 0.0

    def margin(self, level: float) -> float:
        """Student's, with as many degrees of freedom as the influences are spread over."""
        sampling = 0.0
        if size := np.abs(self.influences).max():
            squares = (self.influences / size) ** 2
            n = int(np.count_nonzero(squares))
            freedom = np.clip(3 * squares.sum() ** 2 / (squares**2).sum(), 2, max(n - 1, 2))
            sampling = special.stdtrit(freedom, (1 + level) / 2) * size * math.sqrt(squares.sum() * n / max(n - 1, 1))
        return math.hypot(sampling, -math.log(1 - level) * self.unseen) + self.bias

    def less(self, other: Estimate) -> Estimate:
        unseen = max(self.unseen, other.unseen)
        return Estimate(self.value - other.value, self.influences - other.influences, self.bias + other.bias, unseen)


def mixed(estimates: list[Estimate], shares: np.ndarray) -> Estimate:
    value, influences, *rest = (np.average(field, axis=0, weights=shares) for field in zip(*estimates, strict=True))
    return Estimate(float(value), influences, *map(float, rest))


def unseen_by(weights: np.ndarray, outcomes: np.ndarray) -> float:
    """What one row of a typical weight would change, with an outcome at the other end of their range."""
    return float(weights @ weights / weights.sum() * np.ptp(outcomes)) if weights.any() and len(outcomes) else 0.0


class Reweighting:
    """Weights by step, normalised over the episodes. One that has terminated keeps its last, and earns nothing more.

    :param ratios: of each row. None takes the logged policy.
    """

    def __init__(self, log: Log, gamma: float, horizon: float, ratios: np.ndarray | None = None) -> None:
        self._log, self._gamma, self._horizon = log, gamma, horizon
        self._rows = rows = np.flatnonzero(log.is_episode[log.stretches] & (log.ages < horizon))
        self._ages, self._has_ended = log.ages[rows], log.steps.terminated[rows]
        weights = np.ones(len(rows)) if ratios is None else _products(ratios[rows], self._ages)
        # The episodes that are still logged stand for those that were cut off earlier, as for Kaplan and Meier.
        n_going_on = np.bincount(self._ages, ~self._has_ended)[:-1]
        self._weights = weights = (
            weights * np.append(1.0, np.cumprod(n_going_on / np.bincount(self._ages)[1:]))[self._ages]
        )
        totals = self._over_episodes(weights)
        self._scales = gamma ** np.arange(len(totals)) / np.where(totals > 0, totals, np.inf)
        self.is_reliable = self._has_enough_episodes(totals)
        is_last = (self._ages == len(totals) - 1) & ~self._has_ended
        #: The discounted share of the episodes that outlast the log's longest, short of the horizon.
        self.unfinished = float(gamma * self._scales[-1] * weights[is_last].sum()) if len(totals) < horizon else 0.0

    def _has_enough_episodes(self, totals: np.ndarray) -> bool:
        """Ratios thin out the long episodes first. Those that have ended say nothing of what the others would earn."""
        running, squares, counts = (np.bincount(self._ages, self._weights**power) for power in (1, 2, 0))
        is_uneven = (running**2 <= _ENOUGH_OF_ALL * counts * squares) | (
            _ENOUGH_OF_ALL * squares * counts[0] >= running * totals
        )
        is_thin = is_uneven & (running**2 <= _LEAST_EFFECTIVE * squares)
        if not is_thin.any():
            return True
        if not totals[first := is_thin.argmax()]:
            return False
        # The share that is still running, and what may be though no episode shows it.
        share = running[first] / totals[first] + 3 * self._over_episodes(self._weights**2)[first] / totals[first] ** 2
        later = share * (self._gamma ** np.arange(first, len(totals))).sum()
        return bool(later <= _MOST_UNSEEN * running @ self._scales)

    def _over_episodes(self, values: np.ndarray) -> np.ndarray:
        ended = np.bincount(self._ages, values * self._has_ended)
        return np.bincount(self._ages, values) + ended.cumsum() - ended

    def total(self, terms: np.ndarray) -> Estimate:
        """The discounted sum, over the steps, of the mean of these terms."""
        terms, ages, weights, scales = terms[self._rows], self._ages, self._weights, self._scales
        by_step = np.bincount(ages, weights * terms) * scales
        means = by_step / np.maximum(self._gamma ** np.arange(len(scales)), np.finfo(float).tiny)
        afterwards = np.append(np.cumsum((scales * means)[::-1])[-2::-1], 0.0)
        effects = weights * (scales[ages] * (terms - means[ages]) - self._has_ended * afterwards[ages])
        influences = np.bincount(self._log.stretches[self._rows], effects, len(self._log.firsts))
        return Estimate(float(by_step.sum()), influences, 0.0, unseen_by(weights * scales[ages], terms))

    def returns(self) -> Estimate:
        """Episodes that outlast the log's are taken to go on as its late steps did, give or take its early ones."""
        estimate = self.total(rewards := self._log.steps.rewards)
        if not self.unfinished:
            return estimate
        n, stretches, tails = len(self._scales), self._log.stretches[self._rows], []
        for is_used in (self._ages >= n // 2, self._ages >= 0):
            shares = self._weights * is_used / (self._weights * is_used).sum()
            weight = self.unfinished * float(span(self._gamma * (1 - shares @ self._has_ended), self._horizon - n))
            mean = shares @ rewards[self._rows]
            tails.append(
                (
                    weight * mean,
                    weight * np.bincount(stretches, shares * (rewards[self._rows] - mean), len(self._log.firsts)),
                )
            )
        (late, influences), (early, _) = tails
        return Estimate(estimate.value + late, estimate.influences + influences, 2 * abs(late - early), estimate.unseen)


def _products(ratios: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Each step's with all the earlier ones of its episode."""
    sums = np.cumsum([np.log(np.where(ratios > 0, ratios, 1.0)), ratios == 0], axis=1)
    logs, n_zeros = sums - np.pad(sums, [(0, 0), (1, 0)])[:, np.arange(len(ages)) - ages]
    return np.exp(logs.clip(max=300)) * (n_zeros == 0)
