"""Training and predicting for each kind of task, through khop.fit and khop.predict."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import khop
from damage import resealed
from khop._training import checkpoint, loop
from khop._training.predicting import top_k
from support import public_data
from tables import SMALL, communities, node_table


@pytest.mark.parametrize(
    ("labels", "kind", "metric"),
    [
        (lambda c: 1000 + 50.5 * c, "number", "r2"),
        (lambda c: np.array(["a", "a;b", "b;c", "c"])[c], "multi-label", "f1"),
    ],
)
@pytest.mark.slow
def test_numbers_and_tags_are_learned_better_than_without_the_graph(tmp_path, labels, kind, metric):
    nodes = node_table(labels)
    khop.import_tables(tmp_path / "d", communities(), nodes=nodes, label="label", label_kind=kind)
    metrics = khop.fit(tmp_path / "d", tmp_path / "run", epochs=20, **SMALL)
    assert metrics[f"test_{metric}"] > 0.9 > metrics["baselines"]["mlp"]
    found = khop.predict(tmp_path / "run")
    if kind == "number":
        assert np.abs(found["prediction"] - nodes["label"]).mean() < 20
    else:
        assert ((found["probability_c"] > 0.5) == (found["id"] % 4 >= 2)).mean() > 0.9
    assert len(khop.predict(tmp_path / "run", embeddings=True)) == 1 + 16


def test_a_split_by_time_tests_on_the_latest_nodes_and_sees_no_later_ones(tmp_path):
    nodes = node_table(lambda c: c).assign(day=np.arange(400) // 10)
    options = {"label": "label", "node_time": "day"}
    khop.import_tables(tmp_path / "d", communities(), nodes=nodes, **options)
    metrics = khop.fit(tmp_path / "d", tmp_path / "run", split_by="time", **SMALL)
    assert metrics["split_sizes"] == {"train": 240, "validation": 80, "test": 80}
    nodes.loc[300:, "signal"] = 99.0
    khop.import_tables(tmp_path / "e", communities(), nodes=nodes, **options)
    before, after = (
        khop.predict(tmp_path / "run", dataset=tmp_path / d)["probability"] for d in "de"
    )
    assert np.array_equal(before[:300], after[:300])
    assert not np.allclose(before[300:], after[300:])


def test_a_newer_import_may_have_new_categories(tmp_path):
    nodes = node_table(lambda c: c).assign(
        signal=np.array(["k", "l", "m", "n"])[np.arange(400) % 4]
    )
    khop.import_tables(tmp_path / "d", communities(), nodes=nodes, label="label")
    khop.fit(tmp_path / "d", tmp_path / "run", **SMALL)
    newer = pd.concat([pd.DataFrame({"id": [999], "signal": ["a"], "label": [0]}), nodes])
    khop.import_tables(tmp_path / "e", communities(), nodes=newer, label="label")
    before, after = (
        pd.DataFrame(khop.predict(tmp_path / "run", dataset=tmp_path / d)).set_index("id")
        for d in "de"
    )
    assert np.allclose(before["probability"], after["probability"][before.index], atol=1e-6)


@pytest.mark.slow
def test_training_stops_early_and_resumes_to_the_same_weights(tmp_path, monkeypatch):
    khop.import_tables(tmp_path / "d", communities(), nodes=node_table(lambda c: c), label="label")
    options = {**SMALL, "epochs": 200, "patience": 3}
    calm = khop.fit(tmp_path / "d", tmp_path / "calm", **options)
    scores = [epoch["validation_accuracy"] for epoch in calm["history"]]
    assert len(scores) == scores.index(max(scores)) + 1 + 3

    def interrupt(self, epoch, done, steps):
        if (epoch, done) == (3, 2):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop.Watcher, "step", interrupt)
        with pytest.raises(KeyboardInterrupt):
            khop.fit(tmp_path / "d", tmp_path / "run", **options)
    saved = tmp_path / ".run.progress.safetensors"
    whole = saved.read_bytes()
    saved.write_bytes(resealed(whole.replace(b'"best_epoch"', b'"best_epock"')))
    with pytest.raises(ValueError, match="progress.safetensors is damaged.*'best_epoch'"):
        khop.fit(tmp_path / "d", tmp_path / "run", **options)
    saved.write_bytes(whole)
    started = []
    monkeypatch.setattr(loop.Watcher, "start", lambda self, placement, done: started.append(done))
    assert khop.fit(tmp_path / "d", tmp_path / "run", **options)["history"] == calm["history"]
    assert started[0] == 2
    weights = [checkpoint.read(tmp_path / name).weights for name in ("calm", "run")]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize("timed", [False, True])
def test_top_k_equals_brute_force_over_all_new_pairs(tmp_path, timed, monkeypatch):
    monkeypatch.setattr(top_k, "_SOURCES", 7)
    monkeypatch.setattr(top_k, "_DESTINATIONS", 3)
    edges = communities(40, 300).map(lambda i: f"n{i:02}").assign(time=range(300))
    khop.import_tables(tmp_path / "d", edges, time="time" if timed else None)
    khop.fit(tmp_path / "d", tmp_path / "run", **SMALL)
    names, known = (
        sorted({*edges["source"], *edges["target"]}),
        set(zip(edges["source"], edges["target"], strict=True)),
    )
    new = pd.DataFrame(
        [(s, t) for s in names for t in names if s != t and (s, t) not in known],
        columns=["source", "target"],
    )
    every = pd.DataFrame(khop.predict(tmp_path / "run", pairs=new))
    assert every[["source", "target"]].to_numpy().tolist() == new.to_numpy().tolist()
    brute = (
        every.sort_values(["source", "score"], ascending=[True, False]).groupby("source").head(5)
    )
    found = pd.DataFrame(khop.predict(tmp_path / "run", top_k=5)).sort_values(["source", "rank"])
    assert found["target"].tolist() == brute["target"].tolist()
    assert np.allclose(found["score"], brute["score"], atol=1e-6)
    with pytest.raises(ValueError, match="not in the dataset"):
        khop.predict(tmp_path / "run", pairs=pd.DataFrame({"source": ["n00"], "target": ["x"]}))


def test_top_k_leaves_out_what_is_not_new(tmp_path):
    pairs = [(s, t) for s in range(8) for t in range(8) if s == 0 or (s + t) % 3 or t > 5]
    edges = pd.DataFrame(pairs, columns=["source", "target"])
    khop.import_tables(tmp_path / "d", edges)
    khop.fit(tmp_path / "d", tmp_path / "run", epochs=1, model="sage", **SMALL)
    found = khop.predict(tmp_path / "run", top_k=5)
    new = {(s, t) for s in range(8) for t in range(8) if s != t} - set(pairs)
    assert sorted(zip(found["source"], found["target"], strict=True)) == sorted(new)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.slow
def test_links_between_two_node_types_are_learned(tmp_path, timed):
    key, pairs = ("user", "buys", "item"), communities().to_numpy().T
    graph = khop.Graph.from_edges({key: pairs}, time={key: range(4000)} if timed else None)
    khop.Dataset(graph).save(tmp_path / "d")
    metrics = khop.fit(
        tmp_path / "d", tmp_path / "run", **{**SMALL, "batch_size": 128}, epochs=15 if timed else 6
    )
    assert metrics["test_auc"] > 0.75 > metrics["baselines"]["popularity"]
    assert ("recency" in metrics["baselines"]) == timed
    best = khop.predict(tmp_path / "run", top_k=3)
    assert (best["source"] % 4 == best["target"] % 4).mean() > 0.7
    assert set(khop.predict(tmp_path / "run", embeddings=True)["type"]) == {"user", "item"}


@pytest.mark.slow
def test_college_messages_reach_an_auc_of_85_percent(tmp_path):
    khop.import_tables(tmp_path / "d", public_data("edge_lists/CollegeMsg.txt"), time="3")
    metrics = khop.fit(tmp_path / "d", tmp_path / "run", hidden=16, fanouts=(5,), epochs=1)
    assert metrics["test_auc"] > 0.85
    assert metrics["baselines"]["recency"] == pytest.approx(0.936, abs=0.01)


def test_later_events_and_nodes_change_no_earlier_score(tmp_path):
    events = communities(40, 600).assign(time=np.arange(600) // 3)
    later = pd.DataFrame({"source": [-5, 1, 2], "target": [3, -5, 6], "time": [200, 201, 201]})
    khop.import_tables(tmp_path / "d", events, time="time")
    khop.import_tables(tmp_path / "e", pd.concat([later, events]), time="time")
    khop.fit(tmp_path / "d", tmp_path / "run", epochs=1, **SMALL)
    before, after = (
        khop.predict(tmp_path / "run", dataset=tmp_path / d, pairs=events)["score"] for d in "de"
    )
    assert np.array_equal(before, after)
    assert len(set(before)) > 500


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda d, out: khop.fit(d / "dataset", out, batch_size=0), "`batch_size` is 0"),
        (lambda d, out: khop.fit(d / "dataset", out, model="gcn"), "so `model` must be"),
        (lambda d, out: khop.fit(d / "dataset", out, split_by="time"), "with `node_time`"),
        (lambda d, out: khop.predict(d / "nodes-run", top_k=1), "`pairs` and `top_k` need"),
    ],
)
def test_errors_name_python_arguments(tmp_path, call, reason):
    with pytest.raises(ValueError, match=reason):
        call(Path(__file__).parent / "format1", tmp_path / "run")


@pytest.mark.parametrize(
    ("old", "new", "entry"),
    [
        ('"fanouts"', '"fanout"', "'fanout' is missing or unknown"),
        ('"hidden": 4,', "", "'hidden' is missing"),
        ('"hidden": 4', '"hidden": 0', "'hidden' is 0"),
        ('"kind": "class"', '"kind": "number"', "'mean'.*task.objective"),
        ('"node_type": "user"', '"node_type": "shop"', "task.node_type is 'shop'"),
        ('"out_channels": 2', '"out_channels": 3', "task.out_channels is 3"),
        ('"width": 2', '"width": -2', "'item'.*width.*inputs"),
    ],
)
def test_a_damaged_checkpoint_is_refused_by_file_and_entry(tmp_path, old, new, entry):
    run = shutil.copytree(Path(__file__).parent / "format1" / "nodes-run", tmp_path / "run")
    (run / "checkpoint.json").write_text((run / "checkpoint.json").read_text().replace(old, new))
    with pytest.raises(ValueError, match=f"checkpoint.json.*{entry}"):
        khop.predict(run)


def test_the_stored_format_1_dataset_and_checkpoint_still_mean_the_same():
    folder = Path(__file__).parent / "format1"
    expected = json.loads((folder / "expected.json").read_text())
    for name in ("dataset", "partitions"):
        data = khop.open(folder / name)
        options = {"batch_size": 1, "seed_time": {"user": [3]}, "weighted": True}
        (batch,) = khop.NodeLoader(data, {"user": [0]}, [-1], **options)
        assert data.ids["item"][batch.n_id["item"].tolist()].tolist() == ["pen"]
        assert batch.x["item"].to_dense().tolist() == [[0, 2]]
    for run, columns in expected.items():
        found = khop.predict(folder / run)
        for name, values in columns.items():
            assert found[name].tolist() == (
                pytest.approx(values, abs=1e-5) if name in ("probability", "score") else values
            )
