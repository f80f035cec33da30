"""Reading an env's transition table, and making sure that it is all there is to the env."""

import collections
import copy
from typing import Any, SupportsFloat, SupportsInt

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv
from scipy import sparse, special
from stable_baselines3.common.monitor import Monitor

from sb3_fa.envs.simulated import OWN_WRAPPERS
from sb3_fa.envs.tabular import TransitionTable

_TOY_TEXT = (CliffWalkingEnv, FrozenLakeEnv, TaxiEnv)
_ONLOOKERS = (*OWN_WRAPPERS, Monitor, gym.wrappers.RecordEpisodeStatistics, gym.wrappers.RecordVideo)
_TRIAL_STEPS, _TRIAL_EPISODE_STEPS = 10_000, 50
#: A count that the table makes less likely than this refutes it.
_LEAST_CHANCE = 1e-10
#: For each state and action: (probability, next state, reward, terminated) for each outcome, as in Gymnasium's `P`.
type Outcomes = dict[tuple[int, int], list[tuple[float, int, float, bool]]]


class NoTableError(ValueError):
    """An env's exact values cannot be had."""


def _refusal(env: gym.Env, reason: str) -> NoTableError:
    return NoTableError(f"{env} {reason}. Use `rollout_values`.")


def read_table(env: gym.Env) -> TransitionTable:
    """The table of a textbook or toy-text env, as its wrappers show it."""
    task, layers = env.unwrapped, [env]
    while isinstance(layers[-1], gym.Wrapper):
        layers.append(layers[-1].env)
    meddlers = [each for each in layers[:-1] if not (isinstance(each, _ONLOOKERS) or _runs_as(each, gym.Wrapper))]
    if hasattr(task, "transition_table"):
        author = next((cls for cls in type(task).__mro__ if "transition_table" in vars(cls)), type(task))
        for layer in [*meddlers, *([] if _runs_as(task, author) else [task])]:
            raise _refusal(env, f"has a table that leaves out what {type(layer).__name__} does")
        return task.transition_table()
    if not (hasattr(task, "P") and hasattr(task, "initial_state_distrib")):
        raise _refusal(env, "has no transition table")

    outcomes: Outcomes = {(s, a): list(task.P[s][a]) for s, a in np.ndindex(len(task.P), len(task.P[0]))}
    for layer in (_copied(layer) for layer in reversed(layers) if isinstance(layer, gym.RewardWrapper)):
        outcomes = {pair: [(p, s, float(layer.reward(r)), t) for p, s, r, t in each] for pair, each in outcomes.items()}
    start = np.asarray(task.initial_state_distrib, dtype=np.float64)
    if meddlers or not any(isinstance(task, cls) and _runs_as(task, cls) for cls in _TOY_TEXT):
        _hold_against_steps(env, outcomes, start)
    elif isinstance(task, TaxiEnv) and task.fickle_passenger:
        return _with_fickle_passenger(task, outcomes, start)
    return _table(outcomes, start)


def _copied[Env: gym.Env](env: Env) -> Env:
    try:
        return copy.deepcopy(env)
    except TypeError as error:
        raise _refusal(env, f"cannot be copied, to check it against its table ({error})") from error


def _runs_as(env: gym.Env, cls: type[gym.Env]) -> bool:
    return (type(env).step, type(env).reset) == (cls.step, cls.reset)


def _table(outcomes: Outcomes, start: np.ndarray, shown: np.ndarray | None = None) -> TransitionTable:
    n_states, n_actions = len(start), len(outcomes) // len(start)
    moves, rewards = sparse.dok_array((len(outcomes), n_states)), np.zeros((n_states, n_actions))
    for (state, action), each in outcomes.items():
        for probability, next_state, reward, terminates in each:
            rewards[state, action] += probability * reward
            moves[state * n_actions + action, next_state] += probability * (not terminates)
    return TransitionTable(moves.tocsr(), rewards, start, shown)


def _with_fickle_passenger(taxi: TaxiEnv, outcomes: Outcomes, start: np.ndarray) -> TransitionTable:
    """A second copy of the states is for a passenger who will choose another destination on the first move aboard."""
    n, n_places = len(start), len(taxi.locs)
    both: Outcomes = collections.defaultdict(list, outcomes)
    for (state, action), each in outcomes.items():
        *square, passenger, destination = taxi.decode(state)
        for p, next_state, *rest in each:
            row, column, rider, _ = taxi.decode(next_state)
            landings = [n + next_state]
            if passenger == n_places and [row, column] != square:
                landings = [taxi.encode(row, column, rider, d) for d in range(n_places) if d != destination]
            both[n + state, action] += [(p / len(landings), landing, rest[0], bool(rest[1])) for landing in landings]
    shares = np.array([1 - taxi.fickle_probability, taxi.fickle_probability])
    return _table(both, np.kron(shares, start), np.kron(shares, np.eye(n)))


def _hold_against_steps(env: gym.Env, outcomes: Outcomes, start: np.ndarray) -> None:
    """Play a copy at random, and refuse the table if the steps are not the ones that it describes."""
    played, rng = _copied(env), np.random.default_rng(0)
    task = played.unwrapped
    task.render_mode, n_actions = None, len(outcomes) // len(start)
    uniform = np.full((len(start), n_actions), 1 / n_actions)
    reachable = np.flatnonzero(_table(outcomes, start).distribution(uniform))
    counts: dict[Any, collections.Counter] = collections.defaultdict(collections.Counter)
    steps_left = 0
    for step, action in enumerate(rng.integers(n_actions, size=_TRIAL_STEPS).tolist()):
        if steps_left == 0:
            state, steps_left = _state(env, played.reset(seed=None if step else 0)[0], len(start)), _TRIAL_EPISODE_STEPS
            counts["reset"][state] += 1
            if isinstance(task, _TOY_TEXT) and rng.random() < 0.5:  # random play may never get far from the start
                state = task.s = int(rng.choice(reachable))
        observation, reward, terminated, truncated, _ = played.step(action)
        next_state = _state(env, observation, len(start))
        counts[state, action][_outcome(next_state, reward, terminated)] += 1
        state, steps_left = next_state, 0 if terminated or truncated else steps_left - 1
    for key, seen in counts.items():
        chances: Any = collections.Counter(dict(enumerate(start)) if key == "reset" else {})
        for p, *outcome in outcomes.get(key, ()):
            chances[_outcome(*outcome)] += p
        for outcome, count in seen.items():
            # The chance of so many or more. If one outcome is too rare, another is too common.
            if special.bdtrc(count - 1, seen.total(), min(chances[outcome], 1.0)) < _LEAST_CHANCE:
                cause = "a reset" if key == "reset" else "action {1} in state {0}".format(*key)
                raise _refusal(
                    env,
                    f"does not follow its table: {cause} gave {outcome} in {count} of {seen.total()} tries, "
                    f"where the table gives that a chance of {chances[outcome]:.3g}",
                )


def _state(env: gym.Env, observation: int, n_states: int) -> int:
    if np.ndim(observation) or observation not in range(n_states):
        raise _refusal(env, "shows other observations than the states of its table")
    return int(observation)


def _outcome(next_state: SupportsInt, reward: SupportsFloat, terminated: object) -> tuple[int, float, bool]:
    return int(next_state), float(np.float32(reward)), bool(terminated)
