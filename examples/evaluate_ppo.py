"""Train stock PPO, ask LSTD what it is worth, and check the answer against fresh rollouts."""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_fa import LSTD, collect, make_compiled_vec_env
from sb3_fa.analysis import rollout_values, start_value_interval, value_error

GAMMA = 0.98
agent = PPO("MlpPolicy", make_vec_env("CartPole-v1", 8), n_steps=256, seed=0, device="cpu").learn(10_000)

# Many envs at once make the network's calls cheap.
data = collect(agent, make_compiled_vec_env("CartPole-v1", 32), 200_000, seed=1, deterministic=False)
critic = LSTD("TilePolicy", gamma=GAMMA, trace_decay=0.8, policy_kwargs={"n_tilings": 4, "n_tiles": 5}).fit(data)
interval = start_value_interval(critic, data)

env = make_compiled_vec_env("CartPole-v1", 32)
rollouts = rollout_values(env, agent, gamma=GAMMA, n_steps=200_000, seed=2, deterministic=False)
estimates = critic.value(rollouts.observations)
print(f"Start value: {interval.estimate:.2f}, 95% interval {interval.low:.2f} to {interval.high:.2f}")
print(f"Mean over the rollouts' states: LSTD {estimates.mean():.2f}, returns {rollouts.values.mean():.2f}")
print(f"RMS error {value_error(critic, rollouts):.2f}, against {rollouts.values.std():.2f} for a constant")
