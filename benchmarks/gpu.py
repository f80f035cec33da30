"""DQN on a GPU: against SB3's on the same one, and against our own on the CPU."""

from typing import Any

import stable_baselines3 as sb3
import torch as th
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from benchmarks.dqn import continuing
from benchmarks.timing import Job, compare, heading, repeating
from sb3_fa import DQN, Sarsa, make_atari_vec_env
from sb3_fa.policies.devices import best_device


def on_gpu(algorithm: Any, game: str, is_native: bool, length: int, **kwargs: Any) -> Job:
    """With SB3's defaults, but for a buffer that its own DQN can hold."""
    env_id = f"{game}NoFrameskip-v4"
    env = make_atari_vec_env(env_id) if is_native else VecFrameStack(make_atari_env(env_id), 4)
    return continuing(algorithm, "CnnPolicy", env, length, buffer_size=100_000, device="cuda", **kwargs)


def dqn_gpu() -> None:
    heading(f"DQN on Atari on an {th.cuda.get_device_name()}, with SB3's defaults, in steps")
    for game in ("Pong", "Breakout", "Seaquest", "Enduro"):
        ours, stock = on_gpu(DQN, game, True, 3000), on_gpu(sb3.DQN, game, False, 1000)
        stock()
        compare(game, ours, stock, "SB3", 3)


def gpu_or_cpu() -> None:
    heading('An MLP on CartPole on the CPU, in steps. After each name is what `device="auto"` takes')
    sizes = [(64, 32), (256, 32), (256, 128), (512, 32), (256, 512), (512, 128), (1024, 32)]
    for width, batch_size in sizes:
        settings = {"policy_kwargs": {"net_arch": [width, width]}, "batch_size": batch_size}
        jobs = [continuing(DQN, "MlpPolicy", "CartPole-v1", 1200, device=each, **settings) for each in ("cpu", "cuda")]
        jobs[1]()
        chosen = DQN("MlpPolicy", "CartPole-v1", **settings).device
        compare(f"`DQN`, {width}×{width}, batches of {batch_size}: {chosen}", *jobs, "the GPU")
    for width in (64, 512, 1024, 2048):
        settings = {"policy_kwargs": {"net_arch": [width, width]}, "seed": 0}
        models = [Sarsa("MlpPolicy", "CartPole-v1", device=each, **settings).learn(20) for each in ("cpu", "cuda")]
        jobs = [repeating(lambda model=model: model.learn(150), 1, 150) for model in models]
        compare(f"`Sarsa`, {width}×{width}: {best_device(models[0].policy)}", *jobs, "the GPU")


SECTIONS = [dqn_gpu, gpu_or_cpu] if th.cuda.is_available() else []
