"""The commands, as a user runs them."""

import ast
import csv
import importlib
import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
from safetensors.torch import load_file

import khop
from damage import resealed
from khop.cli import main
from khop.cli._app import with_flags
from support import public_data

duckdb = pytest.importorskip("duckdb")

ROOT = Path(__file__).parents[2]

QUICK = ("--epochs", 1, "--hidden", 8)


def run(*arguments):
    assert main(list(map(str, arguments))) == 0


def rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.fixture
def fails(capsys):
    def check(*arguments):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == 1
        [line] = capsys.readouterr().err.splitlines()
        return line

    return check


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    runpy.run_path(str(ROOT / "examples" / "synthetic_tables.py"))["write_tables"](folder)
    tables = ["--edges", folder / "edges.csv", "--nodes", folder / "nodes.csv"]
    run("import", folder / "data", *tables, "--id", "id", "--label", "community", "--undirected")
    run("train", folder / "data", "--out", folder / "run")
    run("predict", folder / "run", "--out", folder / "predictions.csv")
    return folder


def ring(folder, header, lines, *flags):
    """Imports a node table, with each node joined to the next."""
    ids = [line.split(",")[0] for line in lines]
    pairs = map(",".join, zip(ids, ids[1:] + ids[:1], strict=True))
    (folder / "e.csv").write_text("\n".join(["source,target", *pairs]))
    (folder / "n.csv").write_text("\n".join([header, *lines]))
    run("import", folder / "data", "--edges", folder / "e.csv", "--nodes", folder / "n.csv", *flags)
    return folder / "data"


def test_the_demo_recovers_the_communities_of_unlabelled_nodes(demo):
    nodes, predicted = rows(demo / "nodes.csv"), rows(demo / "predictions.csv")
    assert [row["id"] for row in predicted] == [row["id"] for row in nodes]
    names = ["amber", "cobalt", "jade", "ruby"]
    hidden = [i for i, row in enumerate(nodes) if not row["community"]]
    assert np.mean([predicted[i]["prediction"] == names[i % 4] for i in hidden]) > 0.95
    labelled = len(nodes) - len(hidden)
    sizes = list(metrics(demo / "run")["split_sizes"].values())
    assert sizes == pytest.approx([0.6 * labelled, 0.2 * labelled, 0.2 * labelled], abs=1)
    assert (demo / "run" / "training.png").read_bytes().startswith(b"\x89PNG")


def test_predictions_equal_a_plain_forward_pass_over_the_whole_graph(demo, tmp_path):
    run("train", demo / "data", "--out", tmp_path / "run", "--model", "sage")
    run("predict", tmp_path / "run", "--out", tmp_path / "p.csv")
    nodes = rows(demo / "nodes.csv")
    number = {row["id"]: i for i, row in enumerate(nodes)}
    x = torch.tensor([[float(row[f"feature_{i}"]) for i in range(8)] for row in nodes])
    x = (x - x.mean(0)) / x.std(0, correction=0)
    pairs = [(number[row["source"]], number[row["target"]]) for row in rows(demo / "edges.csv")]
    sources, targets = torch.tensor(pairs + [(b, a) for a, b in pairs if a != b]).T
    degrees = torch.bincount(targets, minlength=len(x)).clamp(min=1)[:, None]
    weights = load_file(tmp_path / "run" / "model.safetensors")
    for layer in range(2):
        x = x.relu() if layer else x
        left, bias, right = (
            weights[f"network.convs.{layer}.{name}"]
            for name in ("lin_l.weight", "lin_l.bias", "lin_r.weight")
        )
        mean = torch.zeros_like(x).index_add(0, targets, x[sources]) / degrees
        x = mean @ left.T + bias + x @ right.T
    found = [float(row["probability"]) for row in rows(tmp_path / "p.csv")]
    assert found == pytest.approx(x.softmax(1).amax(1).tolist(), abs=1e-4)


@pytest.mark.parametrize("model", ["gcn", "gat", "monet", "rgcn", "rgat", "residual", "attention"])
@pytest.mark.slow
def test_every_model_trains_and_predicts(model, device, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples")
    synthetic = importlib.import_module("synthetic")
    (synthetic.academic if model in ("rgcn", "rgat") else synthetic.plain)(1000).save(
        tmp_path / "d"
    )
    flags = ["--model", model, "--hidden", 16, "--batch-size", 64, "--device", device]
    flags += ["--epochs", 5, "--lr", 0.01]
    run("train", tmp_path / "d", "--out", tmp_path / "run", *flags)
    assert ("graph in GPU memory" in capsys.readouterr().out) == (device.type == "cuda")
    assert metrics(tmp_path / "run")["test_accuracy"] > 0.9
    run("predict", tmp_path / "run", "--out", tmp_path / "p.csv", "--device", device)
    assert (
        np.mean([int(r["id"]) % 4 == int(r["prediction"]) for r in rows(tmp_path / "p.csv")]) > 0.9
    )


@pytest.mark.slow
def test_facebook_pages_reach_93_percent(tmp_path):
    pages = public_data("facebook_pages")
    tables = ["--edges", pages / "edges.csv", "--nodes", pages / "nodes.csv"]
    features = ["--features", pages / "features.npz"]
    run("import", tmp_path / "d", *tables, *features, "--undirected", "--label", "page_type")
    data = khop.open(tmp_path / "d")
    assert data.graph.num_edges == 2 * 171_002 - 179
    assert data.nodes["x"].layout == torch.sparse_csr
    run("train", tmp_path / "d", "--out", tmp_path / "run", "--epochs", 5)
    assert metrics(tmp_path / "run")["test_accuracy"] >= 0.93
    run("predict", tmp_path / "run", "--out", tmp_path / "p.csv")
    truth = {row["id"]: row["page_type"] for row in rows(pages / "nodes.csv")}
    right = [truth[row["id"]] == row["prediction"] for row in rows(tmp_path / "p.csv")]
    assert len(right) == 22_470
    assert np.mean(right) >= 0.93


@pytest.mark.slow
def test_the_seed_fixes_a_run_and_training_again_keeps_the_users_files(demo, tmp_path):
    losses = []
    for seed in (3, 3, 4):
        run("train", demo / "data", "--out", tmp_path, "--seed", seed, *QUICK)
        losses.append(metrics(tmp_path)["history"][0]["loss"])
        with (tmp_path / "notes.txt").open("a") as notes:
            notes.write(str(seed))
    assert losses[0] == losses[1] != losses[2]
    assert (tmp_path / "notes.txt").read_text() == "334"


def test_a_split_column_decides_what_is_learned_and_what_is_tested(tmp_path):
    # The test nodes' labels contradict the rest, so a model that never saw them gets all wrong.
    parts = ["Train"] * 20 + ["val"] * 6 + ["test"] * 4
    lines = [f"{i},{i % 2},{'ab'[(i + (p == 'test')) % 2]},{p}" for i, p in enumerate(parts)]
    data = ring(tmp_path, "id,parity,kind,part", lines, "--label", "kind")
    run("train", data, "--out", tmp_path / "run", "--split", "part", "--epochs", 10)
    found = metrics(tmp_path / "run")
    assert found["split_sizes"] == {"train": 20, "validation": 6, "test": 4}
    assert (found["validation_accuracy"], found["test_accuracy"]) == (1, 0)


def test_ids_stay_text_and_a_graph_without_features_trains(tmp_path):
    ids = ["007", "7", "=1+1", "-5", "[bold]é", "@x"]
    data = ring(tmp_path, "name,kind", [f"{i},a" for i in ids], "--label", "kind")
    run("train", data, "--out", tmp_path / "run", *QUICK)
    run("predict", tmp_path / "run", "--out", tmp_path / "it's.csv")
    run("predict", tmp_path / "run", "--out", tmp_path / "p.parquet")
    written = [row["name"] for row in rows(tmp_path / "it's.csv")]
    assert written == ["007", "7", "'=1+1", "-5", "[bold]é", "'@x"]
    assert [row[0] for row in duckdb.read_parquet(str(tmp_path / "p.parquet")).fetchall()] == ids


@pytest.mark.parametrize("name", ["moved", "a" * 300])
def test_a_run_whose_dataset_is_gone_says_so(demo, tmp_path, fails, name):
    path = shutil.copytree(demo / "run", tmp_path / "run") / "checkpoint.json"
    path.write_bytes(
        resealed(json.dumps(json.loads(path.read_text()) | {"dataset": name}).encode())
    )
    assert "is gone; name it with --dataset" in fails("predict", path.parent, "--out", "p.csv")


def test_a_dataset_with_other_features_is_refused(demo, tmp_path, fails):
    other = ring(tmp_path, "id,age", ["1,30", "2,40"])
    line = fails("predict", demo / "run", "--dataset", other, "--out", tmp_path / "p.csv")
    assert "has 1 feature columns, but the model takes 8" in line
    assert "--label" in fails("train", other, "--out", tmp_path / "run", "--task", "nodes")


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("checkpoint.json", lambda b: b.replace(b'"version": 3', b'"version": 9'), "version 9"),
        ("checkpoint.json", lambda b: b[:50], "not JSON"),
        (
            "checkpoint.json",
            lambda b: resealed(b.replace(b'"hidden": 128', b'"hidden": 9')),
            "mismatch",
        ),
        ("model.safetensors", lambda b: b[:-9], "damaged"),
    ],
)
def test_a_newer_or_damaged_checkpoint_is_refused(demo, tmp_path, fails, name, change, reason):
    copy = shutil.copytree(demo / "run", tmp_path / "run")
    (copy / name).write_bytes(change((copy / name).read_bytes()))
    assert reason in fails("predict", copy, "--out", tmp_path / "p.csv", "--dataset", demo / "data")


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--fanouts", "ten"], "like 15,10"),
        (["--epochs", 0], "at least 1"),
        (["--hidden", 2**62], "must be at most 1048576"),
        (["--hidden", 2**20, "--fanouts", "2,2,2"], "the process's limit is"),
        (["--lr", "nan"], "must be at least 0 and finite"),
        (["--lr", "1e30"], "lower --lr"),
        (["--model", "forest"], "'sage'"),
        (["--model", "rgcn"], "the graph is plain"),
        (["--device", "cuda:99"], "cuda:99"),
        (["--split", "fold"], "no split 'fold'"),
    ],
)
def test_a_failed_training_is_one_line_and_keeps_the_earlier_run(demo, fails, flags, reason):
    before = metrics(demo / "run")
    assert reason in fails("train", demo / "data", "--out", demo / "run", *flags)
    assert metrics(demo / "run") == before


def test_bad_paths_are_one_line(demo, fails):
    assert "not a khop run" in fails("train", demo / "data", "--out", demo / "data")
    assert "does not exist" in fails("info", demo / "absent")
    assert ".csv or .parquet" in fails("predict", demo / "run", "--out", demo / "p.xlsx")
    assert "does not exist" in fails("import", demo / "new", "--edges", demo / "absent.csv")


@pytest.mark.parametrize(
    ("message", "printed"),
    [
        ("pass `header=True` or `header=False`", "pass --header or --no-header"),
        ('`drop="self-loops"` or `add_nodes=True`.', "--drop self-loops or --add-nodes."),
        (
            "the nodes' `batch_size` (`id`) isn't `top_k=2`",
            "the nodes' --batch-size (--id) isn't --top-k 2",
        ),
        ("`random_seed`, `add_nodes=False`, `label=None` and `make build`", None),
        ("no column ' `label` ', \"it's `label` \" or 'a\\' `label` '", None),
        ("`label`.csv and in/`label` do not exist", None),
    ],
)
def test_arguments_are_printed_as_flags_and_all_else_as_it_is(message, printed):
    assert with_flags(message) == (printed or message)


def test_errors_and_notes_speak_of_flags_and_keep_the_users_text(tmp_path, capsys, fails):
    ring(tmp_path, "id, `label` ", ["1,a", "2,b"])
    assert "not used: '`label`'; --feature-columns encodes" in capsys.readouterr().out
    (tmp_path / "e.csv").write_text("source,target\n1,a `nodes` b\n")
    tables = ["--edges", tmp_path / "e.csv", "--nodes", tmp_path / "n.csv"]
    line = fails("import", tmp_path / "d", *tables)
    assert "'a `nodes` b'); --drop dangling leaves them out, and --add-nodes adds" in line


def test_only_the_command_line_speaks_of_flags():
    package = Path(khop.__file__).parent
    found = [
        f"{path.relative_to(package)}:{node.lineno}"
        for path in package.rglob("*.py")
        if path.parent != package / "cli"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and re.search(r"(?<![\w-])--([a-z]|$)", str(node.value))
    ]
    assert found == []


@pytest.mark.slow
def test_warnings_speak_of_flags():
    script = (
        "import khop, khop.cli, warnings; "
        "khop.open = lambda path: (warnings.warn('lower `batch_size`'), exit()); "
        "khop.cli.main(['info', 'data'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "UserWarning: lower --batch-size" in done.stderr


def test_info_counts_degrees_isolated_nodes_and_missing_reverses(tmp_path, capsys):
    (tmp_path / "e.txt").write_text("1 0\n2 0\n3 0\n")
    (tmp_path / "n.txt").write_text("0\n1\n2\n3\n4\n")
    for flags, edges, out_degree in (([], 3, 1), (["--undirected"], 6, 3)):
        tables = ["--edges", tmp_path / "e.txt", "--nodes", tmp_path / "n.txt"]
        run("import", tmp_path / "d", *tables, *flags)
        capsys.readouterr()
        run("info", tmp_path / "d", "--json")
        facts = json.loads(capsys.readouterr().out)
        [relation], [nodes] = facts["relations"], facts["node_types"]
        assert (facts["num_nodes"], facts["num_edges"], nodes["isolated"]) == (5, edges, 1)
        assert (relation["in_degree"]["max"], relation["out_degree"]["max"]) == (3, out_degree)
        assert relation["missing_reverse"] == (not flags)


def test_sparse_features_are_described_as_sparse(tmp_path, capsys):
    scipy.sparse.save_npz(tmp_path / "x.npz", scipy.sparse.eye(2, format="csr"))
    ring(tmp_path, "id", ["1", "2"], "--features", tmp_path / "x.npz")
    assert "2 sparse features" in capsys.readouterr().out


def test_info_shows_a_typed_graphs_names_as_they_are(tmp_path, capsys, fails):
    (tmp_path / "e.csv").write_text("head,kind,tail\na,[/bold] $\\oops$,b\n")
    run("import", tmp_path / "d", "--edges", tmp_path / "e.csv", "--relation", "kind")
    capsys.readouterr()
    run("info", tmp_path / "d", "--plot", tmp_path / "degrees.png")
    assert "No reverse for (node, [/bold] $\\oops$, node)" in capsys.readouterr().out
    assert (tmp_path / "degrees.png").read_bytes().startswith(b"\x89PNG")
    assert "too few links" in fails("train", tmp_path / "d", "--out", tmp_path / "run")


def test_doctor_fails_when_a_result_is_wrong(monkeypatch, capsys):
    monkeypatch.setattr(khop.ops, "spmm", lambda graph, x: 2 * x)
    assert main(["doctor"]) == 1
    assert "cpu          FAILED" in capsys.readouterr().out


@pytest.mark.slow
def test_the_module_runs_doctor_without_pandas_and_loads_slow_modules_late():
    script = (
        "import runpy, sys; sys.modules.update(pandas=None, pyarrow=None); import khop; "
        "assert not {'duckdb', 'torch._dynamo'} & set(sys.modules); "
        "runpy.run_module('khop.cli', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", script, "doctor"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" ok\n") == 2 + torch.cuda.device_count()
    assert "CUDA build" in done.stdout


@pytest.mark.slow
def test_info_estimates_a_step_on_many_relations_within_a_factor_of_two(
    tmp_path, capsys, set_threads
):
    set_threads(2)
    triples = public_data("fb15k237/train.txt.gz")
    run("import", tmp_path / "d", "--edges", triples, "--relation", 2, "--no-header")
    capsys.readouterr()
    run("info", tmp_path / "d", "--json")
    measured = 0.19e9  # what a step of the default model added to the resident memory
    estimate = json.loads(capsys.readouterr().out)["memory"]["training_bytes"]
    assert measured / 2 < estimate < measured * 2
