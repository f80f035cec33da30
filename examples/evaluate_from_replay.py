"""Evaluate a stock DQN from its saved replay buffer alone, and compare with its exact value."""

import tempfile
from pathlib import Path

from stable_baselines3 import DQN
from stable_baselines3.common.save_util import load_from_pkl

from sb3_fa import LSTDQ
from sb3_fa.analysis import start_value_interval, true_values, uncovered_share

with tempfile.TemporaryDirectory() as folder:
    settings = {"learning_rate": 1e-3, "target_update_interval": 250, "exploration_fraction": 0.5, "train_freq": 16}
    agent = DQN("MlpPolicy", "FrozenLake-v1", seed=0, device="cpu", **settings).learn(40_000)
    agent.save_replay_buffer(Path(folder, "buffer"))
    buffer = load_from_pkl(Path(folder, "buffer"))

critic = LSTDQ("LinearPolicy", target_policy=agent, gamma=0.99).fit(buffer)
interval = start_value_interval(critic, buffer)
exact = true_values("FrozenLake-v1", agent, gamma=0.99).values[0]
print(f"LSTDQ: {critic.value(0):.3f}, 95% interval {interval.low:.3f} to {interval.high:.3f}")
print(f"Exact: {exact:.3f}. DQN's own estimate: {agent.q_net(agent.policy.obs_to_tensor(0)[0]).max():.3f}")
print(f"Share of its actions that the buffer never covers: {uncovered_share(critic, buffer):.1%}")
