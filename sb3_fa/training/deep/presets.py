"""From a named Zoo config to the arguments of DQN."""

from typing import Any

from stable_baselines3.common.utils import LinearSchedule

from sb3_fa.configs import AUTO, CONFIG_FOLDER, atari_wrapper_settings, preset_file, read_yaml, with_classes
from sb3_fa.envs.atari import make_atari_vec_env
from sb3_fa.errors import check_count
from sb3_fa.training.wrapping import copies_of


def preset_arguments(
    zoo_name: str, name: str, env: Any, n_envs: int | None, overrides: dict[str, Any]
) -> dict[str, Any]:
    if n_envs is not None and not isinstance(env, str):
        raise ValueError("`n_envs` needs an env id. An env object is used as it is.")
    if name == AUTO:
        config = read_yaml(CONFIG_FOLDER / f"{zoo_name}.yml")["default"]
        config["learning_rate"] = LinearSchedule(float(config["learning_rate"].removeprefix("lin_")), 0.0, 1.0)
        env = env if n_envs is None else copies_of(env, check_count("n_envs", n_envs))
    else:
        config = read_yaml(preset_file(name, "dqn"))["atari"]
        if isinstance(env, str):
            settings = {**(atari_wrapper_settings(config) or {}), "n_stack": config["frame_stack"]}
            env = make_atari_vec_env(env, config.get("n_envs", 1) if n_envs is None else n_envs, **settings)
    planned_envs = config.get("n_envs", 1)
    for zoo_key in ("callback", "env_wrapper", "frame_stack", "n_envs", "n_timesteps"):
        config.pop(zoo_key, None)
    # With another number of envs, keep the timesteps per update as nearly as whole numbers allow.
    updates = config.get("gradient_steps", 1) / config["train_freq"] * getattr(env, "num_envs", 1) / planned_envs
    config.update(train_freq=max(round(1 / updates), 1), gradient_steps=max(round(updates), 1))
    policy_kwargs = {**with_classes(config["policy_kwargs"]), **(overrides.get("policy_kwargs") or {})}
    return {**config, **overrides, "env": env, "policy_kwargs": policy_kwargs}
