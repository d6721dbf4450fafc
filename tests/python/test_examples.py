import json
import re
import runpy
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[2]


RUNS = {"graphsage": 4, "subgraphs": 4}
RUNS |= dict.fromkeys(["graph_classes", "monet", "node2vec", "own_sampler", "rgcn"], 1)
RUNS |= {"jobs": 4}


@pytest.mark.parametrize(("name", "runs"), RUNS.items())
def test_an_example_learns(name, runs, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr("sys.argv", [name])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    scores = [
        float(score) for score in re.findall(r"(?:accuracy|auc) ([\d.]+)", capsys.readouterr().out)
    ]
    assert len(scores) == runs
    assert min(scores) > 0.95


@pytest.mark.slow
def test_the_shop_example_finds_the_signal_two_joins_away(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["shop", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / "shop.py"), run_name="__main__")
    assert "possible leak" not in capsys.readouterr().out
    asked, said = (pd.read_csv(tmp_path / name) for name in ("examples.csv", "forecast.csv"))
    assert asked[["customer", "day"]].equals(said[["customer", "day"]])
    is_test = asked["day"] >= "2024-09-28"
    assert (said["prediction"] == asked["complains"])[is_test].mean() > 0.93
    baselines = json.loads((tmp_path / "run/metrics.json").read_text())["baseline_scores"]
    assert {"own_labels", "lightgbm"} < baselines.keys()
    assert max(own["roc_auc"] for own in baselines.values()) < 0.9
