"""What `-optimize` searches. The features stay as the config gives them."""

from collections.abc import Callable
from typing import Any

from optuna import Trial
from rl_zoo3 import linear_schedule
from rl_zoo3.hyperparams_opt import convert_offpolicy_params, sample_dqn_params

_IDLE_BESIDE = {"gamma": "average_reward_rate", "exploration_fraction": "exploration_steps"}
_CONTROL = ("sarsa", "q_learning", "mc_control")
_LEAST_SQUARES = ("lstd", "lspi")
_TAKES_N_STEPS = ("sarsa", "td_prediction")
# The Zoo's functions insist on a name for the layers.
_ANY_LAYERS = "small"
_TAKES_TRACES = ("sarsa", "q_learning", "td_prediction", "lstd")


def sample(algorithm: str, config: dict[str, object], trial: Trial) -> dict[str, object]:
    """Draw one trial's hyperparameters, among those that combine with the config's."""
    if algorithm in _LEAST_SQUARES:
        trial.suggest_float("ridge", 1e-6, 10.0, log=True)
    else:
        trial.suggest_float("initial_learning_rate", 1e-4, 1.0, log=True)
    # For a predictor, γ is part of the question.
    if algorithm in (*_CONTROL, "lspi") and config.get("average_reward_rate") is None:
        trial.suggest_float("one_minus_gamma", 1e-4, 0.1, log=True)
    if algorithm in _CONTROL and config.get("target_policy") is None:
        if config.get("exploration_steps") != 0:
            trial.suggest_float("exploration_initial_eps", 0.0, 1.0)
        trial.suggest_float("exploration_final_eps", 0.0, 0.2)
        if config.get("exploration_steps") is None:
            trial.suggest_float("exploration_fraction", 0.0, 1.0)
    if not config.get("correction") and config.get("objective", "td") == "td":
        n_steps = config.get("n_steps", 1) if algorithm == "lstd" else 1
        if algorithm in _TAKES_N_STEPS and not config.get("trace"):
            n_steps = trial.suggest_categorical("n_steps", [1, 2, 4, 8, 16])
        if algorithm in _TAKES_TRACES and n_steps == 1 and config.get("average_reward_rate") is None:
            trial.suggest_float("trace_decay", 0.0, 0.95)
    sampled = convert(trial.params)
    if "learning_rate" in sampled:
        sampled["learning_rate"] = linear_schedule(trial.params["initial_learning_rate"])
    return sampled


def sample_deep(config: dict[str, Any], trial: Trial, *details: object) -> dict[str, object]:
    """The Zoo's space for DQN, less what the config settles. Only a plain MLP has its layers searched."""
    policy_kwargs, settled = config.get("policy_kwargs") or {}, dict[str, object]()
    if config.get("policy") != "MlpPolicy" or policy_kwargs.keys() & {"net_arch", "features_extractor_class"}:
        settled["net_arch"] = _ANY_LAYERS
    if config.get("exploration_steps") is not None:
        settled["exploration_fraction"] = 0.0
    sample_dqn_params(_Narrowed(trial, settled), *details)
    return with_trial({"policy_kwargs": policy_kwargs}, convert_deep(trial.params))


class _Narrowed:
    """A trial that neither draws nor records some of the parameters that it is asked for."""

    def __init__(self, trial: Trial, settled: dict[str, object]) -> None:
        self._trial, self._settled = trial, settled

    def __getattr__(self, method: str) -> Callable[..., object]:
        def call(name: str, *args: object, **kwargs: object) -> object:
            return self._settled[name] if name in self._settled else getattr(self._trial, method)(name, *args, **kwargs)

        return call


def convert_deep(params: dict[str, object]) -> dict[str, object]:
    config = convert_offpolicy_params({"net_arch": _ANY_LAYERS, **params})
    if "net_arch" not in params:
        del config["policy_kwargs"]
    return config


def with_trial(config: dict[str, Any], tuned: dict[str, Any]) -> dict[str, Any]:
    """A trial's `policy_kwargs` are added to the config's, where the Zoo would replace them."""
    # A stored trial may have drawn a value for what the config has no use for.
    idle = {name for name, reason in _IDLE_BESIDE.items() if config.get(reason) is not None}
    merged = {**config, **{name: value for name, value in tuned.items() if name not in idle}}
    if "policy_kwargs" in tuned:
        merged["policy_kwargs"] = {**(config.get("policy_kwargs") or {}), **tuned["policy_kwargs"]}
    return merged


def convert(params: dict[str, Any]) -> dict[str, object]:
    """A trial's parameters as config entries, for `--trial-id`."""
    config = dict(params)
    if "initial_learning_rate" in config:
        config["learning_rate"] = f"lin_{config.pop('initial_learning_rate')}"
    if "one_minus_gamma" in config:
        config["gamma"] = 1 - config.pop("one_minus_gamma")
    # A config's own way to look ahead would clash with the trial's.
    if "n_steps" in config:
        config.setdefault("trace_decay", 0.0)
    return config
