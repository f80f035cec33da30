"""Loops written for one job each: every size fixed, fast-math, and no checks, statistics or exploration."""

import itertools
import math
from typing import Any

import numba
import numpy as np

from benchmarks.timing import Job

bare = numba.njit(error_model="numpy", fastmath=True)
inlined = numba.njit(error_model="numpy", fastmath=True, inline="always")


def _tile_coder(policy: Any) -> Any:
    """8 tilings of 8 tiles a dimension, in groups of equal size. A table that is too small is hashed into."""
    n_groups, size = len(policy.code) // 8, policy.n_features
    width = policy.layout.size // n_groups
    low, gain = policy.ranges.scaling[0].copy(), 64 / policy.ranges.scaling[1]
    is_hashed = size < 8 * n_groups * 9**width

    @inlined
    def encode(observation: np.ndarray, tiles: np.ndarray) -> None:
        for group in range(n_groups):
            for k in range(8):
                tiles[8 * group + k] = 8 * group + k
            for rank in range(width):
                d = group * width + rank
                cell = min(max(int((observation[d] - low[d]) * gain[d]), 0), 63)
                for k in range(8):
                    shifted = np.uint64((cell + (k * (2 * rank + 1) & 7)) >> 3)
                    tiles[8 * group + k] = tiles[8 * group + k] * np.uint64(9) + shifted
        if is_hashed:
            for i in range(8 * n_groups):
                tiles[i] = (tiles[i] * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) % np.uint64(size)

    return encode


def _tile_values(policy: Any) -> Any:
    n_active, n_outputs = len(policy.code), policy.n_outputs

    @inlined
    def values(weights: np.ndarray, tiles: np.ndarray, q: np.ndarray) -> None:
        for output in range(n_outputs):
            q[output] = 0.0
        for i in range(n_active):
            row = weights[tiles[i]]
            # A long loop of fixed length would be unrolled, and not vectorised.
            for output in range(n_outputs if n_outputs < 8 else len(q)):
                q[output] += row[output]

    return values


def _mover(model: Any) -> tuple[Any, tuple[Any, ...]]:
    simulator = model.env.simulator
    limit = simulator.step_limit

    @inlined
    def move(dynamics: Any, state: np.ndarray, rng: np.ndarray, seen: np.ndarray, t: int, action: int) -> float:
        reward, terminated = dynamics.step(state, action, rng)
        if terminated or t % limit == 0:
            dynamics.reset(state, rng)
        dynamics.observe(state, seen)
        return reward

    return move, (simulator.dynamics, simulator.states[0].copy(), simulator.rngs[0].copy(), simulator.observation * 1)


def tile_loop(model: Any, n_steps: int) -> Job:
    """Greedy one-step learning on the model's env and tiles. With traces, each step updates all the recent ones."""
    policy, decay = model.policy, model.gamma * getattr(model, "trace_decay", 0)
    encode, values, (move, env) = _tile_coder(policy), _tile_values(policy), _mover(model)
    n_active, n_outputs, size = len(policy.code), policy.n_outputs, policy.n_features
    reach, n_actions = math.ceil(math.log(1e-10, decay)) if decay else 1, policy.n_actions
    ring = (1 << reach.bit_length()) - 1

    @bare
    def run(dynamics: Any, state: np.ndarray, rng: np.ndarray, seen: np.ndarray, weights: np.ndarray) -> int:
        tiles, outputs = np.zeros((ring + 1, n_active), np.uint64), np.zeros(ring + 1, np.uint64)
        q, action, before = np.zeros(n_outputs), 0, 0.0
        for t in range(n_steps):
            reward = move(dynamics, state, rng, seen, t, action)
            encode(seen, tiles[t & ring])
            values(weights, tiles[t & ring], q)
            best = 0
            for output in range(1, n_outputs):
                best = output if q[output] > q[best] else best
            change = 0.01 / n_active * (reward + 0.99 * q[best] - before)
            outputs[t & ring], before, action = best, q[best], best if n_outputs > 1 else t % n_actions
            for age in range(1, reach + 1):
                for i in range(n_active):
                    weights[tiles[(t - age) & ring, i], outputs[(t - age) & ring]] += change
                change *= decay
        return n_steps

    return lambda: run(*env, np.zeros((size, n_outputs)))


def dense_loop(model: Any, n_steps: int) -> Job:
    """Greedy one-step learning on the model's env, with features that cost one multiplication each."""
    (move, env), n, n_outputs = _mover(model), model.policy.n_features, model.policy.n_outputs

    @bare
    def run(dynamics: Any, state: np.ndarray, rng: np.ndarray, seen: np.ndarray, weights: np.ndarray) -> int:
        base, x, next_x, action, before = np.random.random(n), np.zeros(n), np.zeros(n), 0, 0.0
        for t in range(n_steps):
            reward = move(dynamics, state, rng, seen, t, action)
            for i in range(n):
                next_x[i] = base[i] * seen[0]
            best, best_value = 0, -1e300
            for output in range(n_outputs):
                value = 0.0
                for i in range(n):
                    value += weights[output, i] * next_x[i]
                best, best_value = (output, value) if value > best_value else (best, best_value)
            change = 0.01 / n * (reward + 0.99 * best_value - before)
            for i in range(n):
                weights[action, i] += change * x[i]
            x, next_x, action, before = next_x, x, best, best_value
        return n_steps

    return lambda: run(*env, np.zeros((n_outputs, n)))


def tile_lookups(policy: Any, observations: np.ndarray) -> Job:
    encode, values, n_active, n_outputs = _tile_coder(policy), _tile_values(policy), len(policy.code), policy.n_outputs

    @bare
    def run(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        tiles, q = np.zeros(n_active, np.uint64), np.empty((len(rows), n_outputs))
        for row in range(len(rows)):
            encode(rows[row], tiles)
            values(weights, tiles, q[row])
        return q

    return lambda: len(run(policy.weights.reshape(-1, n_outputs), observations))


def tile_replay(policy: Any, data: Any) -> Job:
    """One shuffled pass of TD(0) over the data."""
    encode, n_active, rng = _tile_coder(policy), len(policy.code), np.random.default_rng(0)

    @bare
    def run(weights: np.ndarray, order: np.ndarray, rows: np.ndarray, rewards: np.ndarray, after: np.ndarray) -> int:
        tiles, next_tiles = np.zeros(n_active, np.uint64), np.zeros(n_active, np.uint64)
        for t in order:
            encode(rows[t], tiles)
            encode(after[t], next_tiles)
            error = rewards[t]
            for i in range(n_active):
                error += 0.99 * weights[next_tiles[i]] - weights[tiles[i]]
            for i in range(n_active):
                weights[tiles[i]] += 0.01 / n_active * error
        return len(order)

    fields = data.observations, data.rewards, data.next_observations
    return lambda: run(np.zeros(policy.n_features), rng.permutation(len(data)), *fields)


def layer_products(sizes: list[int], batch_size: int, n_batches: int) -> Job:
    """The matrix products of a network's TD update, in NumPy: two forward passes and a backward one."""
    shapes = [((batch_size, m), (m, n), (batch_size, n)) for m, n in itertools.pairwise(sizes)]
    layers = [[np.ones(shape, np.float32) for shape in layer] for layer in shapes]

    def job() -> float:
        for _ in range(n_batches):
            for inputs, weights, slopes in layers:
                _ = inputs @ weights, inputs @ weights, inputs.T @ slopes, slopes @ weights.T
        return n_batches * batch_size

    return job
