"""Score the Zoo's latest run on Gymnasium's own env: python examples/score.py sarsa MountainCar-v0"""

import sys

from rl_zoo3 import ALGOS, get_latest_run_id
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import sb3_fa

algorithm, env_id = sys.argv[1:]
sb3_fa.zoo.register()
run = get_latest_run_id(f"logs/{algorithm}", env_id)
model = ALGOS[algorithm].load(f"logs/{algorithm}/{env_id}_{run}/{env_id}.zip")
mean, spread = evaluate_policy(model, make_vec_env(env_id, seed=1000), n_eval_episodes=100)
print(f"Greedy score on Gymnasium's {env_id}, 100 episodes: {mean:.1f} +/- {spread:.1f}")
