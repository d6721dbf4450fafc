import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize(("name", "runs"), [("graphsage", 4), ("monet", 1), ("rgcn", 1)])
def test_an_example_learns(name, runs, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    scores = [float(score) for score in re.findall(r"accuracy (\S+)", capsys.readouterr().out)]
    assert len(scores) == runs
    assert min(scores) > 0.95
