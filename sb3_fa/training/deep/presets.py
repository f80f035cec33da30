"""From a named Zoo config to the arguments of DQN."""

from typing import Any

from sb3_fa.configs import atari_wrapper_settings, preset_file, read_yaml, with_classes
from sb3_fa.envs.atari import make_atari_vec_env


def preset_arguments(name: str, env: Any, n_envs: int | None, overrides: dict[str, Any]) -> dict[str, Any]:
    config = read_yaml(preset_file(name, "dqn"))["atari"]
    planned_envs = config.get("n_envs", 1)
    if isinstance(env, str):
        settings = {**(atari_wrapper_settings(config) or {}), "n_stack": config["frame_stack"]}
        env = make_atari_vec_env(env, planned_envs if n_envs is None else n_envs, **settings)
    elif n_envs is not None:
        raise ValueError("`n_envs` needs an env id. An env object is used as it is.")
    for zoo_key in ("callback", "env_wrapper", "frame_stack", "n_envs", "n_timesteps"):
        config.pop(zoo_key, None)
    # With another number of envs, keep the timesteps per update as nearly as whole numbers allow.
    updates = config.get("gradient_steps", 1) / config["train_freq"] * getattr(env, "num_envs", 1) / planned_envs
    config.update(train_freq=max(round(1 / updates), 1), gradient_steps=max(round(updates), 1))
    policy_kwargs = {**with_classes(config["policy_kwargs"]), **(overrides.get("policy_kwargs") or {})}
    return {**config, **overrides, "env": env, "policy_kwargs": policy_kwargs}
