"""Targets: what a step's return is completed with. Each algorithm's own is in its file."""

from typing import NamedTuple, Protocol, runtime_checkable

from sb3_fa.jit import check_compilable, jit_methods
from sb3_fa.rules.actors import Situation

_OPTIONAL = ("carry", "emphasis", "reads_online_values")


class Target(Protocol):
    """What a class under `jit_target` must have."""

    @property
    def acts_first(self) -> bool:
        """Whether the update needs the next action. If not, that is chosen afterwards, from the new weights."""

    def bootstrap(self, situation: Situation, action: int) -> float:
        """The value of the state reached. `action` is the next one, or −1 if that is not known."""


@runtime_checkable
class WholeTarget(Target, Protocol):
    """With the methods that `jit_target` adds where they are missing."""

    def carry(self, situation: Situation, action: int) -> float:
        """The share of the trace that goes on past the next action, beside γλρ."""
        return 1.0

    def emphasis(self, situation: Situation, ratio: float) -> float:
        """The weight of this state's update. It is asked once a step, in time order, with the action's ρ."""
        return 1.0

    def reads_online_values(self) -> bool:
        """Whether a batch must work out `situation.online_q`."""
        return False


def jit_target[Class: type](cls: Class) -> Class:
    """`jit_methods` for a target, which gets the default of each method that it leaves out."""
    for name in _OPTIONAL:
        setattr(cls, name, vars(cls).get(name, vars(WholeTarget)[name]))
    return jit_methods(cls, allocates=True)


def checked_target(target: Target) -> WholeTarget:
    if not isinstance(target, WholeTarget):
        raise ValueError(
            f"`new_target` gave {type(target).__name__}. A target is a NamedTuple under `jit_target`, "
            "with the field `acts_first` and the method `bootstrap`."
        )
    check_compilable(target, "jit_target")
    return target


def has_own(target: WholeTarget, method: str) -> bool:
    return getattr(type(target), method) is not vars(WholeTarget)[method]


@jit_target
class NextValue(NamedTuple):
    """For state values."""

    acts_first: bool = True  # for the ρ that a trace needs

    def bootstrap(self, situation: Situation, action: int) -> float:
        return situation.q[0]  # v̂(s′)
