# `target_policy` is action probabilities, or the path of a saved model. Without it, the policy is uniformly random.
default:
  policy: TilePolicy
  n_timesteps: 200_000

sb3_fa/RandomWalk-v0:
  policy: TilePolicy
  n_timesteps: 1_000_000
  gamma: 1.0
  policy_kwargs: {n_tilings: 8, n_tiles: 10}

sb3_fa/BoyanChain-v0:
  policy: LinearPolicy
  n_timesteps: 100_000
  gamma: 1.0
  policy_kwargs:
    features: [
      [1, 0, 0, 0], [0.75, 0.25, 0, 0], [0.5, 0.5, 0, 0], [0.25, 0.75, 0, 0],
      [0, 1, 0, 0], [0, 0.75, 0.25, 0], [0, 0.5, 0.5, 0], [0, 0.25, 0.75, 0],
      [0, 0, 1, 0], [0, 0, 0.75, 0.25], [0, 0, 0.5, 0.5], [0, 0, 0.25, 0.75],
      [0, 0, 0, 1],
    ]
