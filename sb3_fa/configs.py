"""Reading configs, the shipped ones, and what their entries mean outside the Zoo too."""

import os
import pkgutil
import re
from pathlib import Path
from typing import Any

import yaml

from sb3_fa.errors import check_names

CONFIG_FOLDER = Path(__file__).parent / "zoo_configs"
#: The preset that is the `default` entry of DQN's and DeepSarsa's own config.
AUTO = "auto"
NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
#: Arguments whose value is a name or a path, even if it is all digits.
_TEXT_KEYS = {"behavior_policy", "env", "out", "target_policy", "tensorboard_log"}
#: Each wrapper that the native Atari env can stand in for, and whether it crops.
_ATARI_WRAPPERS = {
    "stable_baselines3.common.atari_wrappers.AtariWrapper": False,
    "sb3_fa.envs.atari_wrappers.CroppedAtariWrapper": True,
}


def preset_file(name: str, family: str = "*") -> Path:
    """`family` is "dqn" or "linear"."""
    presets = {path.stem: path for path in (CONFIG_FOLDER / "presets").glob(f"{family}/*.yml")}
    check_names("preset", [name], [*presets, AUTO])
    return presets[name]


class _Loader(yaml.SafeLoader):
    """Reads a bare `1e-3` as a number, and refuses what YAML 1.1 would change in silence."""

    def construct_document(self, node: yaml.Node) -> object:
        # Before anything is merged, after which a key may rightly occur twice.
        nodes = [node]
        for each in nodes:
            if isinstance(each, yaml.MappingNode):
                keys = [key for key, _ in each.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"]
                for number, key in enumerate(keys):
                    if key.value in (earlier.value for earlier in keys[:number]):
                        raise _fault(key, f"it gives `{key.value}` twice")
                nodes += [value for _, value in each.value if value not in nodes]
            elif isinstance(each, yaml.SequenceNode):
                nodes += [item for item in each.value if not isinstance(item, yaml.ScalarNode) and item not in nodes]
        return super().construct_document(node)

    def construct_number(self, node: yaml.ScalarNode) -> float:
        if re.fullmatch(r"[-+]?0[\d_]+|.*:.*", node.value):
            raise _fault(node, f"{node.value} could be text or a number. Quote it, or write a plain number")
        if node.tag == "!number":
            return _number(node.value)
        return yaml.SafeLoader.yaml_constructors[node.tag](self, node)


_Loader.add_implicit_resolver("!number", re.compile(f"{NUMBER}$"), list("+-.0123456789"))
for _tag in ("!number", "tag:yaml.org,2002:int", "tag:yaml.org,2002:float"):
    _Loader.add_constructor(_tag, _Loader.construct_number)


def _fault(node: yaml.Node, problem: str) -> ValueError:
    return ValueError(f"{node.start_mark.name}, line {node.start_mark.line + 1}: {problem}.")


def read_yaml(path: str | os.PathLike) -> Any:
    """A file's data, or a `ValueError` of one line."""
    with open(path, "rb") as file:
        try:
            return yaml.load(file, _Loader)
        except yaml.YAMLError as error:
            raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def _number(text: str) -> float:
    return int(float(text)) if float(text).is_integer() else float(text)


def with_numbers(arguments: dict[str, Any]) -> dict[str, Any]:
    """A copy in which an argument in quotes, such as "0.9", is a number. Text further in stays text."""
    texts = {key: value for key, value in arguments.items() if isinstance(value, str) and key not in _TEXT_KEYS}
    return dict(arguments) | {key: _number(text) for key, text in texts.items() if re.fullmatch(NUMBER, text)}


def with_classes(policy_kwargs: dict[str, object]) -> dict[str, object]:
    """A copy in which the dotted name under a key that ends in `_class` or `_fn` is what it names."""
    resolved = dict(policy_kwargs)
    for key, name in policy_kwargs.items():
        if key.endswith(("_class", "_fn")) and isinstance(name, str):
            try:
                resolved[key] = pkgutil.resolve_name(name)
            except (AttributeError, ImportError, ValueError) as error:
                raise ValueError(
                    f"`{key}` must be a dotted name, such as torch.nn.Tanh, but {name} is none: {error}"
                ) from error
    return resolved


def atari_wrapper_settings(config: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments of the Atari wrapper among a config's wrappers, with `crop`. None if it has none."""
    for wrapper in listed(config.get("env_wrapper") or []):
        name, kwargs = next(iter(wrapper.items())) if isinstance(wrapper, dict) else (wrapper, None)
        if name in _ATARI_WRAPPERS:
            return {**(kwargs or {}), "crop": _ATARI_WRAPPERS[name]}
    return None


def listed[Item](value: list[Item] | Item) -> list[Item]:
    return value if isinstance(value, list) else [value]
