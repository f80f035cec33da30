import json
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_lstd_agrees_with_rollouts_of_stock_ppo():
    result = runpy.run_path(EXAMPLES / "evaluate_ppo.py")
    estimates, returns = result["estimates"], result["rollouts"].values
    assert estimates.mean() == pytest.approx(returns.mean(), rel=0.05)
    assert (estimates - returns).std() < 0.8 * returns.std()


def test_lstdq_finds_a_stock_dqns_exact_value_from_its_buffer():
    result = runpy.run_path(EXAMPLES / "evaluate_from_replay.py")
    assert 0.1 < result["exact"] == pytest.approx(result["critic"].value(0), abs=0.06)


def test_the_notebook_trains_and_evaluates():
    cells, names = json.loads((EXAMPLES / "getting_started.ipynb").read_text())["cells"], {}
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), names)
    assert -130 < names["score"] == pytest.approx(names["critic"].value([-0.5, 0.0]), abs=15)
