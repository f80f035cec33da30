# `target_policy` is action probabilities, or the path of a saved model. Without it, the policy is uniformly random.
default:
  policy: TilePolicy
  n_timesteps: 500_000
  learning_rate: lin_0.1
  trace_decay: 0.8

sb3_fa/RandomWalk-v0:
  policy: TilePolicy
  n_timesteps: 5_000_000
  learning_rate: lin_0.005
  gamma: 1.0
  n_steps: 4
  policy_kwargs: {n_tilings: 50, n_tiles: 5}

sb3_fa/BoyanChain-v0:
  policy: LinearPolicy
  n_timesteps: 500_000
  learning_rate: lin_0.01
  gamma: 1.0
  policy_kwargs:
    features: [
      [1, 0, 0, 0], [0.75, 0.25, 0, 0], [0.5, 0.5, 0, 0], [0.25, 0.75, 0, 0],
      [0, 1, 0, 0], [0, 0.75, 0.25, 0], [0, 0.5, 0.5, 0], [0, 0.25, 0.75, 0],
      [0, 0, 1, 0], [0, 0, 0.75, 0.25], [0, 0, 0.5, 0.5], [0, 0, 0.25, 0.75],
      [0, 0, 0, 1],
    ]

# Without the correction, these values diverge.
sb3_fa/Baird-v0:
  policy: LinearPolicy
  n_timesteps: 1_000_000
  learning_rate: lin_0.02
  correction: tdrc
  target_policy: [0, 1]
  behavior_policy: [0.857143, 0.142857]
  policy_kwargs:
    initial_value: 1
    features: [
      [2, 0, 0, 0, 0, 0, 0, 1], [0, 2, 0, 0, 0, 0, 0, 1], [0, 0, 2, 0, 0, 0, 0, 1], [0, 0, 0, 2, 0, 0, 0, 1],
      [0, 0, 0, 0, 2, 0, 0, 1], [0, 0, 0, 0, 0, 2, 0, 1], [0, 0, 0, 0, 0, 0, 1, 2],
    ]
