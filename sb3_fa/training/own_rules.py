"""Finding the options that a user's own rule leaves unused."""

from typing import Any

import numpy as np

from sb3_fa.captures import is_users
from sb3_fa.step import Step
from sb3_fa.training.unused import Unused

#: The options that act through the rule alone, each with its value when it is off.
_OFF = {
    "n_steps": 1,
    "trace_decay": 0.0,
    "trace": None,
    "average_reward_rate": None,
    "correction": None,
    "correction_learning_rate": None,
    "gamma": 0.99,
}


def unused_by_rule(model: Any) -> Unused:
    """An option is unused if the rule comes out the same without it."""
    if not is_users(model._run._new_rule):
        return
    method, rule = _built(model)
    for name, off in _OFF.items():
        if (value := getattr(model, name, off)) == off:
            continue
        try:
            setattr(model, name, off)
            other_method, other_rule = _built(model)
        finally:
            setattr(model, name, value)
        # Traces of any kind are alike at λ = 0.
        is_moot = other_method == method or (name == "trace" and not model.trace_decay)
        if not is_moot and _are_alike(rule, other_rule):
            yield name, f"on {type(rule).__name__}: {type(model._run).__name__}._new_rule does not use it"


def _built(model: Any) -> tuple[Any, Any]:
    run, method = model._new_run(), model._method()
    return method, run._new_rule(method, run._new_values(Step.zeros(model.n_envs, model.policy.layout.size))[0])


def _are_alike(first: Any, second: Any) -> bool:
    # Each call may define its class anew, with the option in a closure.
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(_are_alike, first, second, strict=True))
    # Any other object, as beside a network, may hold the option out of sight.
    is_plain = first is None or isinstance(first, np.ndarray) or np.isscalar(first)
    return is_plain and np.array_equal(first, second)
