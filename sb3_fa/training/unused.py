"""Refusing the options that were given, and that would have no effect.

An option is fine beside a switch that is given as off, such as `trace` with `trace_decay=0`, so that a sweep may pass
through there. What a checkpoint holds is never refused.
"""

import inspect
import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sb3_fa.policies.atari import AtariLinearPolicy

#: An option's name, and the rest of the sentence that says why it has no effect.
type Unused = Iterator[tuple[str, str]]


class RefusesUnused:
    """Notes the keywords of the outermost constructor, since a default cannot be told from a choice later."""

    def __new__(cls, *_args: object, **kwargs: object) -> Self:
        model = super().__new__(cls)
        if kwargs:
            vars(model)["_given"] = kwargs
        return model

    def _unused_options(self, given: Collection[str]) -> Unused:
        """The options whose present values have no effect. Those that were not `given` do not count."""
        model: Any = self
        if getattr(model, "trace", None) is not None and not model.trace_decay and "trace_decay" not in given:
            yield "trace", "without a `trace_decay`. Give one, such as trace_decay=0.9"
        if getattr(model, "exploration_steps", None) is not None:
            yield "exploration_fraction", "beside `exploration_steps`. Leave it out, or give exploration_steps=None"
        if hasattr(model, "target_policy"):
            target = model.target_policy
            # To an evaluator, no target is a uniformly random one.
            if target is None and (model.target_deterministic or not model.fits):
                yield "target_deterministic", "without a `target_policy`"
            if model.target_deterministic and type(target) in (list, tuple, np.ndarray) and _draws(target):
                yield "target_deterministic", "on action probabilities, which are followed as they are"

    def _refuse_unused(self, **arguments: object) -> None:
        """For the end of a constructor, with those `arguments` that may have come by position."""
        given = _chosen({**vars(self).pop("_given", {}), **arguments})
        _refuse(self._unused_options(given), given)

    def _refuse_unused_on_load(self, kwargs: Mapping[str, object]) -> None:
        if given := _chosen(kwargs):
            _refuse(itertools.chain(self._unused_options(given), self._unused_by_parts()), given)

    def _unused_by_parts(self) -> Unused:
        """The options that the policy, the rule or the buffer leaves unused, once those are built."""
        model: Any = self
        return _unused_by_policy(model.policy, model.policy_kwargs)

    def _refuse_unused_by_parts(self) -> None:
        _refuse(self._unused_by_parts())


def _chosen(arguments: Mapping[str, object]) -> set[str]:
    return {name for name, value in arguments.items() if value is not None}


def _refuse(unused: Unused, given: Collection[str] | None = None) -> None:
    for name, reason in unused:
        if given is None or name in given:
            raise ValueError(f"`{name}` has no effect {reason}.")


def _draws(probabilities: ArrayLike) -> bool:
    return not np.isin(probabilities, (0, 1)).all()


def _unused_by_policy(policy: Any, given: dict[str, Any]) -> Unused:
    """Those of `policy_kwargs`."""
    activation = given.get("activation_fn")
    is_absent = inspect.isclass(activation) and not any(isinstance(layer, activation) for layer in policy.modules())
    if is_absent and given.get("net_arch") is None:
        yield "activation_fn", "on a network with no layers after its features extractor. Give a `net_arch`"
    if given.get("dueling") and getattr(policy, "state_values", False):
        yield "dueling", "on state values, which have no advantages"
    if given.get("remove_background") and isinstance(policy, AtariLinearPolicy) and policy.kind == "blob-prost":
        yield "remove_background", "on 'blob-prost', which has no background"
    if given.get("groups") is not None and np.ndim(wrap := given.get("wrap", False)) == 1:
        wrapped = np.flatnonzero(wrap) if np.asarray(wrap).dtype == bool else wrap
        for dimension in sorted(set(wrapped).difference(*given["groups"]))[:1]:
            yield "wrap", f"on dimension {dimension}, which is in none of the `groups`"
