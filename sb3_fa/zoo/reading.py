"""From a config file and the command's flags to the settings of one experiment."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from rl_zoo3 import exp_manager
from rl_zoo3.exp_manager import ExperimentManager

from sb3_fa.algorithms import ALGORITHMS, DQN
from sb3_fa.configs import CONFIG_FOLDER, read_yaml, with_classes, with_numbers
from sb3_fa.errors import check_flag
from sb3_fa.training.loading import load_agent
from sb3_fa.zoo import atari, search
from sb3_fa.zoo.config import check_config, check_entries

type Settings = tuple[dict[str, Any], dict[str, Any]]


def read_stock(stock: Callable[[ExperimentManager], Settings], manager: ExperimentManager) -> Settings:
    """A stock algorithm's config means what it does to the Zoo, but a user's file is checked."""
    if _is_yaml(manager) and not _is_zoos_own(manager):
        _entries(manager)
    return stock(manager)


def read_ours(stock: Callable[[ExperimentManager], Settings], manager: ExperimentManager) -> Settings:
    """The settings to use, and those to save."""
    path = Path(manager.config)
    if _is_zoos_own(manager) and not path.exists():
        manager.config = str(CONFIG_FOLDER / path.name)
    if path.parent.parent == CONFIG_FOLDER / "presets":
        is_deep = path.parent.name == "dqn"
        if not manager._is_atari or is_deep != issubclass(ALGORITHMS[manager.algo], DQN):
            algo = "fa_dqn" if is_deep else "sarsa"
            raise ValueError(f"--preset {path.stem} is for an Atari game, with --algo {algo}.")
    config, saved = _looked_up(stock, manager)
    config = with_numbers(_with_trial(manager, config))
    check_config(config, ALGORITHMS[manager.algo], has_n_timesteps=manager.n_timesteps > 0)
    atari.read_wrapper(manager, config)
    # Without this, evaluation would miss a config's step limit, and a greedy policy could loop for ever.
    manager.eval_env_kwargs = manager.eval_env_kwargs or config.get("env_kwargs", {})
    saved.update(config)
    vars(manager)["compile_env"] = check_flag("compile_env", config.pop("compile_env", False))
    config.setdefault("n_timesteps", manager.n_timesteps)
    for name in ("target_policy", "behavior_policy"):
        if isinstance(config.get(name), str):
            config[name] = load_agent(config[name])
    if "policy_kwargs" in config:
        given, is_users_own = _policy_kwargs(config), "." in str(config["policy"])
        config["policy_kwargs"] = with_classes(given if is_users_own else with_numbers(given))
    return config, saved


def _looked_up(stock: Callable[[ExperimentManager], Settings], manager: ExperimentManager) -> Settings:
    """The Zoo has no other way to be handed a file that is already read, or to leave a trial to us."""
    entries, name = None, manager.config
    if _is_yaml(manager):
        entries, name = _entries(manager), str(Path(name).with_suffix(Path(name).suffix.lower()))
    reader = {"open": mock.mock_open(), "yaml": mock.Mock(safe_load=lambda _: entries)}
    with (
        mock.patch.multiple(exp_manager, create=True, **reader),
        mock.patch.multiple(manager, config=name, trial_id=None),
    ):
        return stock(manager)


def _is_yaml(manager: ExperimentManager) -> bool:
    return manager.config.lower().endswith((".yml", ".yaml"))


def _is_zoos_own(manager: ExperimentManager) -> bool:
    """With no --conf-file, the manager looks among the Zoo's own files."""
    path, zoo = Path(manager.config), Path(exp_manager.__file__).parent.parent
    return path.parts[-2:] == ("hyperparams", f"{manager.algo}.yml") and path.is_relative_to(zoo)


def _entries(manager: ExperimentManager) -> dict[str, object]:
    entries = read_yaml(manager.config)
    check_entries(entries, manager.config, manager.env_name.gym_id, manager._is_atari)
    return entries


def _with_trial(manager: ExperimentManager, config: dict[str, object]) -> dict[str, object]:
    """The Zoo would take trial 0 for no trial, and drop the config's `policy_kwargs`."""
    if manager.trial_id is None:
        return config
    if not (manager.storage and manager.study_name):
        raise ValueError("--trial-id needs --storage and --study-name.")
    tuned = manager.load_trial(manager.storage, manager.study_name, manager.trial_id)
    print(f"From trial {manager.trial_id}: {tuned}")
    if "policy_kwargs" in config:
        config = {**config, "policy_kwargs": _policy_kwargs(config)}
    given = {name: config[name] for name in manager.custom_hyperparams or {}}
    return search.with_trial(search.with_trial(config, tuned), given)


def _policy_kwargs(config: dict[str, Any]) -> dict[str, Any]:
    """Text is Python, with the names that the Zoo has."""
    given = config.get("policy_kwargs") or {}
    try:
        return eval(given, vars(exp_manager)) if isinstance(given, str) else given
    except (AttributeError, NameError, SyntaxError) as error:
        raise ValueError(f"`policy_kwargs` is neither a mapping nor Python that gives one: {error}.") from error
