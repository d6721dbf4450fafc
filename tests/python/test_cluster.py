"""Whole jobs on partitions, and sampling servers."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import khop
from ranks import HERE, LOOPBACK, run_ranks, torchrun
from support import typed_data

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("scratch_folder")]


def test_every_task_learns_the_same_on_partitions(tmp_path, port):
    random = np.random.default_rng(0)
    size = random.normal(size=200)
    nodes = pd.DataFrame({"id": range(200), "size": size, "born": range(200)})
    nodes["y"] = np.where(size > 0, "big", "small")
    edges = pd.DataFrame(random.integers(200, size=(900, 2)), columns=["source", "target"])
    edges["time"], edges["kind"] = 200 + np.arange(900), random.choice(["a", "b"], 900)
    edges[:20].to_csv("pairs.csv", index=False)
    asked = {"id": random.integers(200, size=300), "day": 300 + 2 * np.arange(300)}
    pd.DataFrame(asked | {"y": random.integers(2, size=300)}).to_csv("examples.csv", index=False)
    examples = {"examples": "examples.csv", "id": "id", "time": "day", "label": "y"}
    jobs = {
        "nodes": ({"label": "y"}, {}, {}),
        "timed": ({"label": "y", "time": "time", "node_time": "born"}, {"split_by": "time"}, {}),
        "links": ({}, {}, {"top_k": 2}),
        "events": ({"time": "time"}, {}, {"pairs": "pairs.csv"}),
        "edges": ({"time": "time", "edge_label": "kind"}, {}, {}),
        "examples": ({"time": "time"}, examples, {"examples": "examples.csv"}),
    }
    for name, (imported, *_) in jobs.items():
        data = khop.import_tables(name, edges, nodes=nodes, feature_columns=["size"], **imported)
        khop.distributed.partition(data, 2, f"{name}-parts")
    Path("jobs.json").write_text(json.dumps({name: job[1:] for name, job in jobs.items()}))
    run_ranks(2, "cluster_checks.py", "every_task", tmp_path, port)


@pytest.mark.parametrize(
    ("check", "awaited"), [("one_server", None), ("two_servers", None), ("dead_server", 1)]
)
def test_servers_make_the_trainers_batches_or_are_named(check, awaited, tmp_path, port):
    given = typed_data()
    columns = {
        "x": khop.Features(given.nodes["paper"]["x"], "cpu", quantize="int8"),
        "s": torch.randn(40, 5).relu().to_sparse_csr(),
    }
    edges = {("paper", "cites", "paper"): {"w": torch.randn(90)}}
    khop.Dataset(given.graph, {"paper": columns}, edges).save("data")
    khop.distributed.partition(khop.open("data"), 2, "parts")
    run_ranks(3, "cluster_checks.py", check, tmp_path, port, awaited)


def test_two_servers_feed_two_trainers_to_the_same_weights(monkeypatch, port):
    monkeypatch.syspath_prepend(HERE.parents[1] / "examples")
    khop.distributed.partition(__import__("synthetic").academic(1000), 2, "parts")
    flags = "--model rgat --hidden 8 --fanouts 3,3 --batch-size 64 --epochs 2"
    for servers in (0, 2):
        train = f"-m khop.cli train parts --out run{servers} --servers {servers} {flags}"
        command = torchrun(port, *train.split(), ranks=2 + servers)
        done = subprocess.run(command, env=LOOPBACK, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stderr
        assert ("with --local-seeds" in done.stdout + done.stderr) == (not servers)
    weights = (safetensors.torch.load_file(f"run{n}/model.safetensors") for n in (0, 2))
    torch.testing.assert_close(*weights, atol=0, rtol=0)
