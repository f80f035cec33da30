default:
  policy: TilePolicy
  n_timesteps: 2_000_000
  learning_rate: lin_0.3
  n_steps: 4
  policy_kwargs: {groups: small}

MountainCar-v0:
  policy: TilePolicy
  n_timesteps: 10_000_000
  learning_rate: lin_0.8
  gamma: 1.0
  n_steps: 2
  # Every reward is negative, so zero weights are optimistic enough to explore.
  exploration_initial_eps: 0.0
  exploration_final_eps: 0.0
  policy_kwargs: {n_tilings: 32, n_tiles: 24}

CartPole-v1:
  policy: TilePolicy
  n_timesteps: 1_000_000
  learning_rate: lin_0.6
  n_steps: 4

Acrobot-v1:
  policy: TilePolicy
  n_timesteps: 10_000_000
  learning_rate: lin_0.1
  gamma: 1.0
  n_steps: 8
  exploration_initial_eps: 0.0
  exploration_final_eps: 0.0
  policy_kwargs: {n_tilings: 16, n_tiles: [2, 2, 2, 2, 10, 12]}

LunarLander-v3:
  policy: TilePolicy
  n_timesteps: 1_500_000
  learning_rate: lin_0.2
  gamma: 0.995
  trace_decay: 0.8
  exploration_initial_eps: 0.2
  exploration_final_eps: 0.0
  exploration_fraction: 0.5
  # The ranges that flights really use; every three motion dimensions; and the legs with three pairs.
  policy_kwargs:
    low: [-1, -0.2, -1.5, -1.5, -1, -1.5, 0, 0]
    high: [1, 1.6, 1.5, 0.5, 1, 1.5, 1, 1]
    n_tiles: [4, 4, 4, 4, 4, 4, 2, 2]
    groups: [
      [0, 1, 2], [0, 1, 3], [0, 1, 4], [0, 1, 5], [0, 2, 3], [0, 2, 4], [0, 2, 5], [0, 3, 4], [0, 3, 5], [0, 4, 5],
      [1, 2, 3], [1, 2, 4], [1, 2, 5], [1, 3, 4], [1, 3, 5], [1, 4, 5], [2, 3, 4], [2, 3, 5], [2, 4, 5], [3, 4, 5],
      [1, 3, 6, 7], [4, 5, 6, 7], [0, 2, 6, 7],
    ]

CliffWalking-v1:
  policy: LinearPolicy
  n_timesteps: 50_000
  learning_rate: 0.5
  gamma: 1.0
  exploration_initial_eps: 0.0
  exploration_final_eps: 0.0
  # The task has no step limit of its own, and a greedy policy can walk in circles.
  env_kwargs: {max_episode_steps: 200}

Taxi-v4:
  policy: LinearPolicy
  n_timesteps: 500_000
  learning_rate: lin_1.0
  exploration_initial_eps: 0.0
  exploration_final_eps: 0.0

FrozenLake-v1:
  policy: LinearPolicy
  n_timesteps: 300_000
  learning_rate: lin_0.1
  exploration_final_eps: 0.05
  exploration_fraction: 0.5

Blackjack-v1:
  policy: LinearPolicy
  n_timesteps: 300_000
  learning_rate: lin_0.02
  gamma: 1.0
  exploration_fraction: 0.5

sb3_fa/AccessControl-v0:
  policy: LinearPolicy
  n_timesteps: 5_000_000
  learning_rate: lin_0.01
  average_reward_rate: 0.0001
  # The task never ends, and evaluation needs episodes.
  env_kwargs: {max_episode_steps: 1000}

# Sarsa(λ) on Blob-PROST, as in Liang et al. (2016) but for a lower γ and a falling step size. A step is 5 frames.
atari:
  env_kwargs: {obs_type: ram}  # the cheapest to ignore
  env_wrapper:
    - sb3_fa.envs.AtariLinearWrapper: {features: blob-prost}
  policy: AtariLinearPolicy
  policy_kwargs: {features: blob-prost}
  n_timesteps: 2_000_000
  learning_rate: lin_0.5
  gamma: 0.98
  trace_decay: 0.9
  exploration_steps: 0
  exploration_final_eps: 0.01
