"""The package's exceptions, and checks that turn a bad argument into an error which names it."""

import difflib
import importlib.metadata
import importlib.util
import inspect
import math
import numbers
import shutil
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

import psutil

# Asking the system takes longer than allocating this much.
_ALWAYS_AVAILABLE = 2**24
_TEXTBOOK_NAMES = {
    **dict.fromkeys(["alpha", "lr", "step_size"], "learning_rate"),
    **dict.fromkeys(["lambda", "lambda_", "lam"], "trace_decay"),
    **dict.fromkeys(["epsilon", "eps"], "exploration_final_eps"),
}


class DivergenceError(ValueError):
    """The value estimates are growing without bound. The weights are left finite."""


class RefusedFit(ValueError):
    """The data do not bear out the result of a `fit`."""


class NotEnoughMemoryError(MemoryError, ValueError):
    """A size would take more memory than there is."""


def divergence(where: str, step_size: float) -> DivergenceError:
    return DivergenceError(
        f"The values diverged at {where}. Lower `learning_rate` (now {step_size:g}), `gamma` or `trace_decay`, or "
        "scale the features. Off-policy learning can diverge at any rate: use `correction='tdrc'`, or learn on-policy."
    )


def check_number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as a float, if it is finite and within [low, high]."""
    if not (isinstance(value, numbers.Real) and math.isfinite(value) and low <= float(value) <= high):
        limits = f" from {low} to {high}" if high < math.inf else f" of at least {low}" if low > -math.inf else ""
        raise ValueError(f"`{name}` must be a finite number{limits}, not {value!r}.")
    return float(value)


def check_count(name: str, value: object, low: int = 1, high: float = math.inf) -> int:
    """`value` as an int, if it is a whole number (1e6 is one) within [low, high]."""
    if not (isinstance(value, numbers.Real) and float(value).is_integer() and low <= float(value) <= high):
        limits = f"from {low} to {high:,}" if high < math.inf else f"of at least {low}"
        raise ValueError(f"`{name}` must be a whole number {limits}, not {value!r}.")
    return int(value)  # type: ignore[call-overload]


def check_memory(what: str, n_bytes: float, remedy: str) -> None:
    if n_bytes > _ALWAYS_AVAILABLE and n_bytes > (available := psutil.virtual_memory().available):
        raise NotEnoughMemoryError(
            f"{what} needs {n_bytes:,.0f} bytes of memory, but {available:,} bytes are available. {remedy}"
        )


def check_flag(name: str, value: object) -> bool:
    """`value` as a bool. Text is refused, since "False" would count as true."""
    if value not in (True, False):
        raise ValueError(f"`{name}` must be True or False, not {value!r}.")
    return bool(value)


def check_names(kind: str, names: Iterable[object], known: Collection[str]) -> None:
    """Refuse any of `names` that is not `known`, and suggest the nearest one that is."""
    for name in names:
        if name not in known:
            meant = _TEXTBOOK_NAMES.get(str(name))
            nearest = [meant] if meant in known else difflib.get_close_matches(str(name), known, n=1)
            advice = f"Did you mean `{nearest[0]}`?" if nearest else f"Choose from: {', '.join(sorted(known))}."
            raise ValueError(f"Unknown {kind} `{name}`. {advice if known else 'There are none.'}")


def require_extra(extra: str, *modules: str) -> None:
    """Fail with the command that installs `extra`, unless all its `modules` are there."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise ModuleNotFoundError(
                f"This needs {module}, from the `{extra}` extra. Install it with: {_install_command(extra)}",
                name=module,
            )


def _install_command(extra: str) -> str:
    """The `pip` on the PATH may be another Python's, and a venv from uv has none."""
    # The name is on no index, so it stands only for what is installed already.
    is_installed = any(each.read_text("RECORD") for each in importlib.metadata.distributions(name=__package__))
    install = f'pip install "{__package__ if is_installed else Path(__file__).parents[1]}[{extra}]"'
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    if importlib.util.find_spec("pip"):
        return f"{python} -m {install}"
    if shutil.which("uv"):
        return f"uv {install} --python {python}"
    return f"{python} -m ensurepip && {python} -m {install}"


def argument_names(cls: type) -> set[str]:
    """The keywords that a constructor takes, with those that it hands on to its bases through `**kwargs`."""
    names = set()
    for base in cls.__mro__:
        if "__init__" in vars(base):
            parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            names |= {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
            if not any(p.kind == p.VAR_KEYWORD and p.name != "unknown" for p in parameters):
                break
    return names - {"self"}
