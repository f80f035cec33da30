import argparse
import re
import runpy
import shlex
import sys
import types
from pathlib import Path

import pandas as pd
import pytest

from sb3_fa.zoo.cli import main

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
SHELL = "".join(re.findall(r"```bash\n(.*?)```", "".join(PAGES.values()), re.DOTALL)).replace("\\\n", "")


@pytest.mark.parametrize("name", sorted(name for name, text in PAGES.items() if "```python" in text))
def test_the_code_on_a_page_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = sys.modules["page"] = types.ModuleType("page")
    (script := tmp_path / "page.py").write_text(
        "\n".join(re.findall(r"```python\n(.*?)```", PAGES[name], re.DOTALL)), "utf-8"
    )
    exec(compile(script.read_text("utf-8"), script, "exec"), vars(module))
    models = [value for value in vars(module).values() if hasattr(value, "num_timesteps")]
    assert models


@pytest.mark.parametrize("line", sorted(re.findall(r"^sb3-fa (.*)", SHELL, re.MULTILINE)))
def test_a_command_has_flags_that_its_script_takes(line, monkeypatch):
    """Running them would take an hour. The Zoo's tests run short ones."""
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser, *args):
        parsed = parse_args(parser, *args)
        return parsed if parser.prog == "sb3-fa" else sys.exit("parsed")

    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    with pytest.raises(SystemExit, match="parsed"):
        main(shlex.split(line, comments=True))


def test_the_study_file_runs(tmp_path):
    [study] = re.findall(r"```yaml\n(.*?)```", PAGES["experiments.md"], re.DOTALL)
    (tmp_path / "study.yml").write_text(study.replace("seeds: 100", "seeds: 2"))
    main(["sweep", str(tmp_path / "study.yml")])
    assert len(pd.read_csv(tmp_path / "study" / "episodes.csv")) == 3 * 2 * 500


def test_the_api_reference_is_up_to_date():
    assert PAGES["api.md"] == runpy.run_path(ROOT / "docs" / "make_api.py")["page"](), "Run `make docs`."


@pytest.mark.parametrize("name", sorted(PAGES))
def test_links_lead_somewhere(name):
    page = ROOT / name if name == "README.md" else ROOT / "docs" / name
    for file, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", PAGES[name]):
        target = page.parent / (file or name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target.name], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
