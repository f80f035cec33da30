"""Checks of the options that several algorithms take, and of how they combine."""

from collections.abc import Collection
from typing import Any

from sb3_fa.errors import argument_names, check_count, check_names, check_number
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.rules.trace_kinds import TRACE_KINDS
from sb3_fa.rules.updates import WHOLE_EPISODE


def check_keywords(cls: Any, policy: Any, unknown: dict[str, Any]) -> None:
    """Refuse what a constructor does not take, and say where it belongs."""
    for name in unknown:
        policy_class = policy if isinstance(policy, type) else cls.policy_aliases.get(policy, object)
        if name in argument_names(policy_class):
            raise ValueError(f"`{name}` is an argument of the policy. Give it in `policy_kwargs`.")
        if name == "behavior_policy":
            raise ValueError(f"{cls.__name__} takes no `behavior_policy`. The prediction and least-squares classes do.")
    if unknown:
        check_names("argument", unknown, cls.argument_names())


def check_lookahead(model: Any) -> None:
    """`n_steps` and `trace_decay`."""
    model.n_steps = min(check_count("n_steps", model.n_steps), WHOLE_EPISODE)
    model.trace_decay = check_number("trace_decay", model.trace_decay, 0, 1)
    if model.n_steps > 1 and model.trace_decay:
        raise ValueError("`n_steps` above 1 and `trace_decay` are two ways to look ahead. Choose one.")


def check_trace(model: Any) -> None:
    """`trace_decay`, and that the policy can carry the kind of `trace`."""
    model.trace_decay = check_number("trace_decay", model.trace_decay, 0, 1)
    if model.trace is not None:
        check_names("`trace`", [model.trace], TRACE_KINDS)
        if model.trace not in model.policy.trace_kinds:
            needs = "features that are mostly 0" if isinstance(model.policy, FeaturePolicy) else "a linear policy"
            raise ValueError(
                f"trace='{model.trace}' needs {needs}, not {type(model.policy).__name__}. "
                f"Use trace='{model.policy.trace_kinds[0]}'."
            )


def check_correction(model: Any, known: Collection[str]) -> None:
    """`correction` and `correction_learning_rate`."""
    if model.correction_learning_rate is not None:
        model.correction_learning_rate = check_number("correction_learning_rate", model.correction_learning_rate, 0)
        if model.correction not in ("tdc", "tdrc"):
            raise ValueError("`correction_learning_rate` needs correction='tdc' or 'tdrc'.")
    if model.correction is not None:
        check_names("`correction`", [model.correction], known)
        if not isinstance(model.policy, FeaturePolicy):
            raise ValueError(f"`correction` needs a linear policy, not {type(model.policy).__name__}.")
        check_takes_batches(model.policy, "`correction`")
        if model.trace_decay or getattr(model, "n_steps", 1) > 1:
            raise ValueError("`correction` is one-step. It does not combine with `n_steps` or `trace_decay`.")


def check_takes_batches(policy: object, user: str) -> None:
    """Refuse a policy, or a policy's class, that learns from single steps alone."""
    if getattr(policy, "is_online_only", False):
        raise ValueError(
            f"{user} does not work with AtariLinearPolicy, which is for the plain on-line rules: "
            "`learn` of Sarsa, QLearning, TDPrediction or the Monte Carlo classes."
        )
