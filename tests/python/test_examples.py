import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


RUNS = {"graphsage": 4, "subgraphs": 4}
RUNS |= dict.fromkeys(["graph_classes", "monet", "node2vec", "own_sampler", "rgcn"], 1)


@pytest.mark.parametrize(("name", "runs"), RUNS.items())
def test_an_example_learns(name, runs, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr("sys.argv", [name])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    scores = [float(score) for score in re.findall(r"accuracy (\S+)", capsys.readouterr().out)]
    assert len(scores) == runs
    assert min(scores) > 0.95


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    exec("".join(blocks), {})
