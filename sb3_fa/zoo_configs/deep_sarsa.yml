# The stored next actions are those of older policies, so the buffers are small.
default: &default
  policy: MlpPolicy
  n_timesteps: 300_000
  n_envs: 4
  learning_rate: lin_0.001
  buffer_size: 10_000
  learning_starts: 1000
  batch_size: 64
  train_freq: 2
  gradient_steps: 2
  target_update_interval: 500
  exploration_fraction: 0.2
  n_steps: 5
  double: true

CartPole-v1:
  <<: *default
  n_timesteps: 150_000
  learning_rate: lin_0.002

Acrobot-v1:
  <<: *default
  n_timesteps: 150_000

# Untuned: the Zoo's settings for SB3's DQN.
atari:
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
  frame_stack: 4
  policy: CnnPolicy
  n_timesteps: 10_000_000
  learning_rate: 0.0001
  buffer_size: 100_000
  learning_starts: 100_000
  target_update_interval: 1000
  exploration_final_eps: 0.01
