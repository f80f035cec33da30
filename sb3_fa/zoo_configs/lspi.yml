# The data come from a uniformly random policy, unless `behavior_policy` says otherwise.
default:
  policy: TilePolicy
  n_timesteps: 100_000
  ridge: 1.0
  policy_kwargs: {n_tilings: 4, n_tiles: 4}

CartPole-v1:
  policy: FourierPolicy
  n_timesteps: 100_000
  gamma: 0.9
  policy_kwargs: {order: 1}

FrozenLake-v1:
  policy: LinearPolicy
  n_timesteps: 200_000

Taxi-v4:
  policy: LinearPolicy
  n_timesteps: 300_000
  n_iterations: 50
