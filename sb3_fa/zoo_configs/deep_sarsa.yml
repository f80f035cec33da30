default:
  policy: MlpPolicy
  policy_kwargs: {layer_norm: true, scaled: true}
  n_timesteps: 200_000
  learning_rate: lin_0.001
  buffer_size: 100_000
  learning_starts: 2000
  batch_size: 32
  train_freq: 4
  target_update_interval: 500
  exploration_fraction: 0.2
  exploration_final_eps: 0.02
  n_steps: 5
  double: true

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
