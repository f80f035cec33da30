"""What `-optimize` searches. The features stay as the config gives them."""

from typing import Any

from rl_zoo3 import linear_schedule

_TAKES_TRACES = ("sarsa", "q_learning")


def sample(algorithm: str, config_keys: list[str], trial: Any) -> dict[str, Any]:
    """Draw one trial's hyperparameters, among those that combine with the config's."""
    trial.suggest_float("initial_learning_rate", 1e-4, 1.0, log=True)
    trial.suggest_float("one_minus_gamma", 1e-4, 0.1, log=True)
    trial.suggest_float("exploration_initial_eps", 0.0, 1.0)
    trial.suggest_float("exploration_final_eps", 0.0, 0.2)
    trial.suggest_float("exploration_fraction", 0.0, 1.0)
    if algorithm == "sarsa":
        trial.suggest_categorical("n_steps", [1, 2, 4, 8, 16])
    if algorithm in _TAKES_TRACES and trial.params.get("n_steps", 1) == 1 and "average_reward_rate" not in config_keys:
        trial.suggest_float("trace_decay", 0.0, 0.95)
    return {**convert(trial.params), "learning_rate": linear_schedule(trial.params["initial_learning_rate"])}


def convert(params: dict[str, Any]) -> dict[str, Any]:
    """A trial's parameters as config entries, for `--trial-id`."""
    config = dict(params)
    config["learning_rate"] = f"lin_{config.pop('initial_learning_rate')}"
    config["gamma"] = 1 - config.pop("one_minus_gamma")
    if "n_steps" in config:
        # A config's own trace would clash with the trial's n.
        config.setdefault("trace_decay", 0.0)
    return config
