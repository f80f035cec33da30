default:
  policy: TilePolicy
  n_timesteps: 2_000_000
  learning_rate: lin_0.03
  policy_kwargs: {groups: small}

CartPole-v1:
  policy: TilePolicy
  n_timesteps: 2_000_000
  learning_rate: lin_0.05
  exploration_initial_eps: 0.1

Acrobot-v1:
  policy: TilePolicy
  n_timesteps: 10_000_000
  learning_rate: lin_0.05
  gamma: 1.0
  exploration_initial_eps: 0.1
  exploration_final_eps: 0.02
  policy_kwargs: {n_tilings: 16, n_tiles: [2, 2, 2, 2, 10, 12]}

Blackjack-v1:
  policy: LinearPolicy
  n_timesteps: 300_000
  learning_rate: lin_0.02
  gamma: 1.0
  exploration_fraction: 0.5

FrozenLake-v1:
  policy: LinearPolicy
  n_timesteps: 1_000_000
  learning_rate: lin_0.005
  exploration_fraction: 0.5

# Untuned. It runs, but a network that learns from single steps is no match for replay.
atari:
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
  frame_stack: 4
  policy: CnnPolicy
  n_timesteps: 1_000_000
