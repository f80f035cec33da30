import re
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


@pytest.mark.parametrize("name", sorted(name for name, text in PAGES.items() if "```python" in text))
def test_the_code_on_a_page_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = sys.modules["page"] = types.ModuleType("page")
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGES[name], re.DOTALL)), vars(module))
    models = [value for value in vars(module).values() if hasattr(value, "num_timesteps")]
    assert models
