import json
import runpy
from pathlib import Path

import pytest

from benchmarks import own_envs

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.exhaustive
def test_lstd_agrees_with_rollouts_of_stock_ppo():
    result = runpy.run_path(EXAMPLES / "evaluate_ppo.py")
    estimates, returns = result["estimates"], result["rollouts"].values
    assert estimates.mean() == pytest.approx(returns.mean(), rel=0.05)
    assert (estimates - returns).std() < 0.8 * returns.std()


@pytest.mark.exhaustive
def test_lstdq_finds_a_stock_dqns_exact_value_from_its_buffer():
    result = runpy.run_path(EXAMPLES / "evaluate_from_replay.py")
    assert 0.1 < result["exact"] == pytest.approx(result["critic"].value(0), abs=0.06)


@pytest.mark.parametrize(("name", "bins", "share"), [("Inventory", None, 0.95), ("Battery", 5, 1.2)])
def test_the_default_tiles_do_as_well_as_a_tuned_rule(name, bins, share):
    example = runpy.run_path(EXAMPLES / f"{name.lower()}.py")
    rule = example["base_stock"]([86, 26]) if bins is None else example["thresholds"]([60, 88])
    model = own_envs.default_tiles(example[name], seed=0)
    ours = example["mean_profit"](lambda batch: model.predict(batch, deterministic=True)[0], 10**6, 50)
    assert ours >= share * example["mean_profit"](rule, 10**6, 50) > 0


def test_the_notebook_trains_and_evaluates():
    cells, names = json.loads((EXAMPLES / "getting_started.ipynb").read_text())["cells"], {}
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), names)
    assert -130 < names["score"] == pytest.approx(names["critic"].value([-0.5, 0.0]), abs=15)
