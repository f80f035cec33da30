"""What we are measured against, beside the bare env: the machine's limit, and the nearest library."""

import math

import numba
import numpy as np


@numba.njit(error_model="numpy")
def fused_sarsa(n_steps: int) -> int:
    """Greedy Sarsa on MountainCar with every size fixed, and no checks, statistics or exploration."""
    weights = np.zeros((648, 3))
    tiles, next_tiles = np.zeros(8, np.uint64), np.zeros(8, np.uint64)
    x, speed, action, length = -0.5, 0.0, 1, 0
    for _ in range(n_steps):
        speed = min(max(speed + (action - 1) * 0.001 - 0.0025 * math.cos(3 * x), -0.07), 0.07)
        x, length = max(x + speed, -1.2), length + 1
        speed = 0.0 if x == -1.2 else speed
        has_arrived = x >= 0.5
        if has_arrived or length == 200:
            x, speed, length = np.random.uniform(-0.6, -0.4), 0.0, 0
        row, column = min(int((x + 1.2) * (64 / 1.8)), 63), min(int((speed + 0.07) * (64 / 0.14)), 63)
        left = idle = right = 0.0
        for k in range(8):
            next_tiles[k] = tile = np.uint64(81 * k + 9 * ((row + k) >> 3) + ((column + (3 * k & 7)) >> 3))
            left, idle, right = left + weights[tile, 0], idle + weights[tile, 1], right + weights[tile, 2]
        error = -1 + (0.0 if has_arrived else 0.99 * max(left, idle, right))
        for k in range(8):
            error -= weights[tiles[k], action]
        for k in range(8):
            weights[tiles[k], action] += 0.0125 * error
        tiles, next_tiles = next_tiles, tiles
        action = 0 if left >= max(idle, right) else 1 if idle >= right else 2
    # The result depends on the weights, so the compiler cannot drop the work.
    return n_steps if weights.any() else 0


def mushroom_sarsa(n_steps: int) -> int:
    """MushroomRL's true online Sarsa(0.9) on MountainCar, with 8 tilings of 8 by 8."""
    import gymnasium as gym
    from mushroom_rl.algorithms.value import TrueOnlineSARSALambda
    from mushroom_rl.core import MDPInfo
    from mushroom_rl.features import Features
    from mushroom_rl.features.tiles import Tiles
    from mushroom_rl.policy import EpsGreedy
    from mushroom_rl.utils import spaces
    from mushroom_rl.utils.parameters import Parameter

    env = gym.make("MountainCar-v0")
    low, high = env.observation_space.low, env.observation_space.high
    features = Features(tilings=Tiles.generate(8, [8, 8], low, high))
    agent = TrueOnlineSARSALambda(
        MDPInfo(spaces.Box(low, high), spaces.Discrete(3), 0.99, 200),
        EpsGreedy(Parameter(0.1)),
        Parameter(0.1 / 8),
        0.9,
        features,
        {"input_shape": (features.size,), "output_shape": (3,), "n_actions": 3},
    )
    # Its own env classes need the retired Gym, so its agent is driven directly, which can only be faster.
    is_over = True
    for _ in range(n_steps):
        if is_over:
            state = env.reset()[0]
            agent.episode_start()
            agent.next_action = None
        action = agent.draw_action(state)
        next_state, reward, terminated, truncated, _ = env.step(action[0])
        is_over = terminated or truncated
        agent.fit([(state, action, reward, next_state, terminated, is_over)])
        state = next_state
    return n_steps
