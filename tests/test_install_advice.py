import importlib.metadata
import shutil
import sys
import types
from importlib.machinery import ModuleSpec
from pathlib import Path

import pytest

from sb3_fa.errors import require_extra


def advice():
    with pytest.raises(ModuleNotFoundError) as caught:
        require_extra("zoo", "a_missing_module")
    return str(caught.value).partition("Install it with: ")[2]


@pytest.mark.parametrize(
    ("has_pip", "has_uv", "command"),
    [
        (True, True, '"/my env/python" -m pip install "sb3_fa[zoo]"'),
        (False, True, 'uv pip install "sb3_fa[zoo]" --python "/my env/python"'),
        (False, False, '"/my env/python" -m ensurepip && "/my env/python" -m pip install "sb3_fa[zoo]"'),
    ],
)
def test_the_command_installs_into_the_running_python(has_pip, has_uv, command, monkeypatch):
    pip = types.SimpleNamespace(__spec__=ModuleSpec("pip", None))
    monkeypatch.setitem(sys.modules, "pip", pip if has_pip else None)
    monkeypatch.setattr(shutil, "which", lambda _: has_uv)
    monkeypatch.setattr(sys, "executable", "/my env/python")
    assert advice() == command


def test_a_clone_that_is_not_installed_is_named_by_its_folder(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [])
    assert f'"{Path(__file__).parents[1]}[zoo]"' in advice()
