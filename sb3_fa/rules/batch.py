"""The target and the loss of DQN and its variants, whichever back end computes the values."""

from typing import Any, NamedTuple

import numpy as np


class Batch(NamedTuple):
    """Transitions of one or more steps. Each array has one entry per transition."""

    observations: Any
    actions: np.ndarray  # (n, n_action_dimensions)
    next_observations: Any
    terminated: np.ndarray
    rewards: np.ndarray  # discounted and summed
    discounts: np.ndarray | float
    #: For Sarsa: the action then taken, or −1 where none was, as after a truncation.
    next_actions: np.ndarray | None = None
    next_masks: np.ndarray | None = None


def targets(batch: Batch, next_q: np.ndarray, chooser_q: np.ndarray, epsilon: float) -> np.ndarray:
    """r + γⁿ q̂(s′, a′; w⁻), with `next_q` from the target network.

    DQN's a′ is the best allowed action by `chooser_q`: `next_q` itself (Mnih et al., 2015), or the online network's
    (van Hasselt et al., 2016). Sarsa's is the stored one (Zhao et al., 2016), or else the mean over an ε-greedy choice.
    """
    rows, masks = np.arange(len(next_q)), batch.next_masks
    bootstraps = next_q[rows, (chooser_q if masks is None else np.where(masks, chooser_q, -np.inf)).argmax(axis=1)]
    if batch.next_actions is not None:
        expected = (1 - epsilon) * bootstraps + epsilon * np.average(next_q, axis=1, weights=masks)
        bootstraps = np.where(batch.next_actions < 0, expected, next_q[rows, batch.next_actions])
    return batch.rewards + ~batch.terminated * batch.discounts * bootstraps


def loss_and_slopes(errors: np.ndarray, loss: str, weights: np.ndarray | None) -> tuple[float, np.ndarray]:
    """The weighted mean loss of `estimate − target`, and its derivative by each estimate.

    "huber" is δ²/2 up to |δ| = 1 and linear beyond, which clips the error. "mse" is δ², as in torch.
    """
    slopes = np.minimum(np.maximum(errors, -1.0), 1.0) if loss == "huber" else 2 * errors
    weighted = (slopes if weights is None else weights * slopes) / len(errors)
    return float(weighted @ (errors - slopes / 2 if loss == "huber" else errors / 2)), weighted
