"""Write api.md from the docstrings: make docs"""

import inspect
import re
from pathlib import Path
from typing import Any

import sb3_fa

MODULES = [sb3_fa, sb3_fa.policies, sb3_fa.analysis, sb3_fa.callbacks, sb3_fa.plots, sb3_fa.envs, sb3_fa.zoo]
#: The methods that are for users. The others serve SB3 or the learners.
METHODS = """from_preset from_frame from_log replaced export
learn fit fit_values predict value q_values equations features weights
exploration_rate average_reward save load save_replay_buffer load_replay_buffer new_target new_optimizer""".split()  # noqa: SIM905


def constructor_parameters(cls: type) -> list[inspect.Parameter]:
    """With those of the bases in place of `*args` and `**kwargs`."""
    found: dict[str, inspect.Parameter] = {}
    for base in (base for base in cls.__mro__ if "__init__" in vars(base) and base.__module__.startswith("sb3_fa.")):
        parameters = inspect.signature(base.__init__).parameters
        inherited = ("args", "kwargs") if "args" in parameters else ()
        found |= {name: value for name, value in parameters.items() if name not in (*found, *inherited)}
        if not inherited:
            break
    return sorted(found.values(), key=lambda parameter: parameter.kind)


def signature(value: Any) -> str:
    """With no annotations, and no arguments that are for SB3 alone."""
    is_built = inspect.isclass(value) and not issubclass(value, tuple)
    words: list[str] = []
    for parameter in constructor_parameters(value) if is_built else inspect.signature(value).parameters.values():
        name = parameter.name
        if name in ("self", "unknown") or name.startswith("_"):
            continue
        if parameter.kind == parameter.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        default = getattr(parameter.default, "__name__", None) or repr(parameter.default)
        plain = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        words.append(plain if parameter.default is parameter.empty else f"{plain}={default}")
    return f"({', '.join(words)})"


def described(docstring: str) -> str:
    text, *parameters = re.split(r"^:param ", inspect.cleandoc(docstring), flags=re.MULTILINE)
    items = (re.sub(r"(\w+):", r"- `\1`:", " ".join(parameter.split()), count=1) for parameter in parameters)
    return f"{text.strip()}\n\n{chr(10).join(items)}".strip()


def methods_of(cls: type) -> list[str]:
    entries = []
    for name in METHODS:
        member = getattr(cls, name) if name in vars(cls) else None
        if member is not None and member.__doc__ and callable(getattr(member, "fget", member)):
            call = "" if isinstance(member, property) else signature(member)
            entries += [f"**`{name}{call}`**", described(member.__doc__)]
    return entries


def bases_of(cls: type) -> list[type]:
    """Those of ours that bring arguments or methods."""
    ours = (base for base in cls.__mro__[1:] if base.__module__.startswith("sb3_fa."))
    return [base for base in ours if methods_of(base) or ":param" in (base.__doc__ or "")]


def entry(name: str, value: Any) -> list[str]:
    if not inspect.isclass(value):
        function = getattr(value, "py_func", value)
        return [f"### {name}", f"`{name}{signature(function)}`", described(function.__doc__)]
    links = ", ".join(f"[{base.__name__}](#{base.__name__.lower()})" for base in bases_of(value))
    call = signature(value) != "()" and f"`{name}{signature(value)}`"
    more = links and f"More arguments and methods: {links}."
    return [f"### {name}", call, described(value.__doc__), more, *methods_of(value)]


def page() -> str:
    blocks, seen = ["# API reference", "`make docs` builds this page from the docstrings."], []
    for module in MODULES:
        blocks.append(f"## {module.__name__}")
        for name in sorted(module.__all__):
            if callable(value := getattr(module, name)) and value not in seen:
                seen.append(value)
                blocks += entry(name, value)
    blocks.append("## Base classes")
    bases = {base.__name__: base for cls in seen if inspect.isclass(cls) for base in bases_of(cls) if base not in seen}
    blocks += [block for name in sorted(bases) for block in entry(name, bases[name])]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
