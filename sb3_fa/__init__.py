"""Reinforcement learning with function approximation, as a Stable-Baselines3 plugin."""

import gymnasium as gym
import lazy_loader

__version__ = "0.1.0"
# The public names are in `__init__.pyi`. Each is imported on first use, since torch takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

gym.register("sb3_fa/AccessControl-v0", "sb3_fa.envs.access_control:AccessControlEnv")
gym.register("sb3_fa/RandomWalk-v0", "sb3_fa.envs.textbook:RandomWalkEnv")
gym.register("sb3_fa/BoyanChain-v0", "sb3_fa.envs.textbook:BoyanChainEnv")
gym.register("sb3_fa/Baird-v0", "sb3_fa.envs.textbook:BairdEnv")
