"""Models of a policy's action values on a log: a table, networks, and least squares on a network's features."""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from scipy import sparse

from sb3_fa.offline.fitting import NETWORK, NETWORK_RATE, Fitter, default_updates, linears, new_policy
from sb3_fa.offline.flow import Flow, Neighbourhoods
from sb3_fa.offline.knots import Knots
from sb3_fa.offline.log import Choices, Log
from sb3_fa.policies import MlpPolicy
from sb3_fa.solvers.solve import solve

_MOST_UNKNOWNS, _MOST_PRODUCTS, _RIDGE = 2000, 2e10, 1e-7


class Critic(NamedTuple):
    """Its values for each knot: of each stretch's first state, of each row's action, and of each row's next state."""

    first: np.ndarray
    taken: np.ndarray
    next: np.ndarray

    def errors(
        self, log: Log, gamma: float, weights: np.ndarray | float, before: np.ndarray, after: np.ndarray
    ) -> np.ndarray:
        """Each row's TD error, times its weight, which `before` and `after` share among the knots."""
        onward = gamma * ~log.steps.terminated * np.einsum("nk,nk->n", after, self.next)
        return weights * log.steps.rewards + onward - np.einsum("nk,nk->n", before, self.taken)


def table_critic(near: Neighbourhoods, jumps: sparse.csr_array, knots: Knots) -> Critic:
    """By sweeps over the logged pairs, which is where fitted Q evaluation and LSTDQ lead with a table.

    An action that the log lacks in a state is taken to be worth the mean of all.
    """
    log, lacking = near.log, 1 - jumps.sum(axis=1)
    rewards = np.bincount(near.pair_of_row, log.steps.rewards) / near.counts
    most = knots.horizon if knots.horizon < np.inf or knots.gamma < 1 else 10 * (log.ages.max() + 1)
    v, q, n, kept = np.zeros(len(lacking)), np.zeros(len(rewards)), 0, list[tuple]()
    while len(kept) < len(knots):
        onward = near.moves @ v + near.unknown * np.average(q, weights=near.counts)
        before, q, n = q, rewards + knots.gamma * onward, n + 1
        v = jumps @ q + lacking * np.average(q, weights=near.counts)
        if n == min(knots.steps_left[len(kept)], most) or np.abs(q - before).max() <= 1e-9 * np.abs(q).max():
            kept.append((v, q))
    at_states, at_pairs = (np.stack(arrays, axis=1) for arrays in zip(*kept, strict=True))
    first = np.zeros((len(log.firsts), len(knots)))
    first[log.is_episode] = at_states[near.start_states]
    ahead = np.where(log.has_next[:, None], at_states[near.state_of_row], np.average(at_pairs, 0, near.counts))
    return Critic(first, at_pairs[near.pair_of_row], ahead)


def network_critic(
    log: Log, choices: Choices, knots: Knots, weights: np.ndarray, rng: np.random.Generator, share: float
) -> tuple[Critic, MlpPolicy]:
    """:param share: of the usual number of updates."""
    arguments = {"observation_space": log.layout.space, "action_space": spaces.Discrete(len(knots) * log.n_actions)}
    fitter = Fitter(policy := new_policy(MlpPolicy, NETWORK | arguments, rng), log, knots, rng)
    fitter.evaluate(choices.next, weights, int(share * default_updates(policy, len(log))), NETWORK_RATE)
    steps = log.steps
    first = fitter.means(steps.observations[log.firsts], choices.first)
    return Critic(
        first, fitter.means(steps.observations, log.actions), fitter.means(steps.next_observations, choices.next)
    ), policy


def steps_apart(
    near: Neighbourhoods, choices: Choices, knots: Knots, weights: np.ndarray, rng: np.random.Generator
) -> float:
    """How many of the policy's steps lie apart, by FQE with a reward for each.

    The flow blurs a slow drift to the log's edge, such as a pendulum's gain in energy. A network follows it.
    """
    log, gamma = copy.copy(near.log), min(knots.gamma, 1 - 1 / min(knots.horizon, 10 * (near.log.ages.max() + 1)))
    log.steps = log.steps._replace(rewards=near.is_apart * 1.0)
    critic, _ = network_critic(log, choices, Knots(gamma, np.inf), weights, rng, 0.25)
    return float(critic.first[log.is_episode].mean())


def least_squares_value(near: Neighbourhoods, choices: Choices, flow: Flow, gamma: float, network: MlpPolicy) -> float:
    """LSTDQ on the network's last hidden layer, less what it expects after the horizon. NaN if that is out of reach."""
    log, head = near.log, linears(network)[-1]
    if (size := log.n_actions * (head.in_features + 1)) > _MOST_UNKNOWNS or (gamma == 1 and flow.remaining.sum() > 0.5):
        return np.nan

    def features(rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
        hidden: list[Any] = []
        with th.no_grad(), head.register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0].numpy())):
            network.outputs(network.encode(rows))
        return (
            (shares[:, :, None] * np.pad(hidden[0], [(0, 0), (0, 1)], constant_values=1)[:, None])
            .reshape(-1, size)
            .astype(float)
        )

    # As the target would visit them, since LSTDQ is only sure to be stable there.
    totals, n = np.cumsum(flow.weights), int(min(_MOST_PRODUCTS / size**2, 50_000))
    rows = np.searchsorted(totals, (np.arange(n) + 0.5) * totals[-1] / n)
    x = features(log.steps.observations[rows], np.eye(log.n_actions)[log.actions[rows]])
    d = x - gamma * features(log.steps.next_observations[rows], choices.next[rows])
    weights, _ = solve(x.T @ d, x.T @ log.steps.rewards[rows], _RIDGE * n)
    masses, at_states = near.starts - flow.remaining, near.at_states(choices)
    blocks = np.array_split(np.flatnonzero(masses), np.count_nonzero(masses) * size // 2**22 + 1)
    return float(
        sum(masses[block] @ features(near.states[block], at_states[block]) @ weights for block in blocks if len(block))
    )
