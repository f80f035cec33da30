"""The pickled spaces of `gym`, which SB3 used before 2.0, read as Gymnasium's. `gym` need not be installed."""

from collections.abc import Callable
from typing import Any

from gymnasium import spaces

_ARGUMENTS: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
    "Box": lambda state: {name: state[name] for name in ("low", "high", "dtype")},
    "Discrete": lambda state: {"n": state["n"], "start": state.get("start", 0)},
    "MultiDiscrete": lambda state: {"nvec": state["nvec"]},
    "MultiBinary": lambda state: {"n": state["n"]},
    "Dict": lambda state: {"spaces": list(state["spaces"].items())},
    "Tuple": lambda state: {"spaces": state["spaces"]},
}


def old_space_class(module: str, name: str) -> type | None:
    """If a pickle names one of those spaces, a class whose instances turn into Gymnasium's as they get their state."""
    if not (module.startswith("gym.spaces") and name in _ARGUMENTS):
        return None

    new_class = getattr(spaces, name)

    def become_new(space: spaces.Space, state: dict[str, object]) -> None:
        space.__class__ = new_class
        new_class.__init__(space, **_ARGUMENTS[name](state))

    return type(name, (new_class,), {"__setstate__": become_new})
