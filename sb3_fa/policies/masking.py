"""Keeping any policy's choices to the actions that a mask allows."""

import numpy as np
from gymnasium import Space

from sb3_fa.features.layout import Layout
from sb3_fa.policies.base import Masks, allowed_actions, masked

#: How a policy ranks the actions, if it shows that.
type Scores = np.ndarray | None


def restricted(probabilities: np.ndarray, action_masks: Masks) -> np.ndarray:
    """The probabilities given that the action is allowed. Where none of those has any, they share it evenly."""
    if action_masks is None:
        return probabilities
    allowed = allowed_actions(probabilities, action_masks)
    kept = probabilities * allowed
    kept = np.where(kept.any(axis=1, keepdims=True), kept, allowed)
    return kept / kept.sum(axis=1, keepdims=True)


def by_scores(scores: np.ndarray, action_masks: Masks, is_greedy: bool) -> np.ndarray:
    """The softmax over the allowed actions, or all on the first best one."""
    scores = masked(scores, action_masks)
    if is_greedy:
        return 1.0 * (scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1]))
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def drawn(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An index for each row."""
    cumulative = probabilities.cumsum(axis=1)
    return (cumulative <= rng.random((len(cumulative), 1)) * cumulative[:, -1:]).sum(axis=1)


def redrawn(
    actions: np.ndarray, space: Space, masks: Masks, scores: Scores, is_greedy: bool, rng: np.random.Generator
) -> np.ndarray:
    """`MultiDiscrete` or `MultiBinary` actions, with a new choice in each dimension whose value is masked.

    As in sb3-contrib, a mask has the values of each dimension side by side.
    """
    layout, n = Layout(space), len(actions)
    allowed = allowed_actions(np.empty((n, sum(layout.counts))), masks)
    if scores is None or scores.shape != allowed.shape:
        scores, is_greedy = np.zeros(allowed.shape), False
    chosen, cuts = (actions.reshape(n, -1) - layout.low).astype(np.int64), np.cumsum(layout.counts)[:-1]
    for indices, mask, logits in zip(chosen.T, np.split(allowed, cuts, 1), np.split(scores, cuts, 1), strict=True):
        if not (is_kept := mask[np.arange(n), indices]).all():
            indices[:] = np.where(is_kept, indices, drawn(by_scores(logits, mask, is_greedy), rng))
    return layout.unflatten(chosen + layout.low)
