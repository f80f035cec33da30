"""How these files were made: by SB3 and sb3-contrib 1.5, gym 0.21, cloudpickle 1.6, torch 1.11 and Python 3.8.

The RL Zoo's trained agents are of that age.
"""

import json
import lzma
from pathlib import Path

import gym
import numpy as np
from sb3_contrib import QRDQN
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize


class Mixed(gym.Env):
    observation_space = gym.spaces.Dict(
        bits=gym.spaces.MultiBinary(2), dials=gym.spaces.MultiDiscrete([2, 3]), state=gym.spaces.Discrete(3)
    )
    action_space = gym.spaces.Discrete(3)

    def reset(self):
        return self.observation_space.sample()

    def step(self, action):
        return self.reset(), 0.0, True, {}


ON = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "clip_range": lambda progress: 0.2 * progress}
OFF = {"buffer_size": 50, "learning_starts": 20}
expected = {}
for name, algorithm, env_id, kwargs, policy_kwargs in [
    ("ppo", PPO, "CartPole-v1", ON, {"net_arch": [{"pi": [4], "vf": [3]}]}),
    ("ppo_shared", PPO, "CartPole-v1", ON, {"net_arch": [4, {"pi": [3], "vf": [2, 2]}]}),
    ("ppo_dict", PPO, Mixed, ON, {"net_arch": [4, 4]}),
    ("a2c_normalized", A2C, "Acrobot-v1", {}, {"net_arch": [4]}),
    ("dqn", DQN, "CartPole-v1", OFF, {"net_arch": [8]}),
    ("qrdqn", QRDQN, "CartPole-v1", OFF, {"net_arch": [8], "n_quantiles": 3}),
    ("sac", SAC, "Pendulum-v1", {**OFF, "use_sde": True}, {"net_arch": [4]}),
    ("td3", TD3, "Pendulum-v1", OFF, {"net_arch": [4]}),
]:
    env = make_vec_env(env_id, seed=0)
    env = VecNormalize(env) if "normalized" in name else env
    policy = "MultiInputPolicy" if env_id is Mixed else "MlpPolicy"
    model = algorithm(policy, env, seed=0, policy_kwargs=policy_kwargs, **kwargs).learn(40)
    model.save(name)
    if env_id is Mixed:
        steps = [env.reset() for _ in range(12)]
        seen = {key: np.concatenate([step[key] for step in steps]) for key in steps[0]}
        observations = {key: part.tolist() for key, part in seen.items()}
    else:
        seen = np.random.RandomState(0).normal(0, 3, (12, *env.observation_space.shape)).round(2)
        observations = seen.tolist()
    if "normalized" in name:
        env.save("vecnormalize.pkl")
        seen = env.normalize_obs(seen)
    expected[name] = {"observations": observations, "actions": model.predict(seen, deterministic=True)[0].tolist()}

Path("expected.json").write_text(json.dumps(expected) + "\n")
for path in [*Path().glob("*.zip"), *Path().glob("*.pkl")]:
    Path(f"{path}.xz").write_bytes(lzma.compress(path.read_bytes()))
    path.unlink()
