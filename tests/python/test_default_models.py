"""The models that `khop train` chooses by itself, and what it says about them."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
import torch.nn.functional as F

import khop
from khop._training import checkpoint
from support import random_graph
from tables import SMALL, communities, node_table

pytestmark = pytest.mark.usefixtures("scratch_folder")


def auc(scores, positive):
    positive = np.asarray(positive)
    wins = scipy.stats.mannwhitneyu(scores[positive], scores[~positive]).statistic
    return wins / (positive.sum() * (~positive).sum())


def test_the_default_model_equals_its_formula_in_plain_torch():
    pairs, x = torch.randint(60, (2, 300)), torch.randn(60, 5)
    khop.Dataset(khop.Graph.from_edges(pairs, 60), {"x": x, "y": torch.arange(60) % 3}).save("d")
    assert khop.fit("d", "run", epochs=3, **SMALL)["settings"]["model"] == "residual"
    weights = checkpoint.read(Path("run")).weights

    def apply(name, rows, function=F.linear):
        return function(rows, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    def norm(rows, weight, bias):
        return F.layer_norm(rows, weight.shape, weight, bias)

    degrees = pairs[1].bincount(minlength=60)[:, None].float()
    h = apply("inputs.encoders.0", x).relu()
    for layer in ("layers.0", "layers.1"):
        own = apply(f"{layer}.norms.0", h, norm)
        mean = torch.zeros_like(own).index_add(0, pairs[1], own[pairs[0]]) / degrees.clamp(min=1)
        total = apply(f"{layer}.conv.lin_l", mean) + apply(f"{layer}.conv.lin_r", own)
        total += apply(f"{layer}.degrees.0", degrees.log1p() / 4)
        h = h + apply(f"{layer}.outs.0", total.relu())
    expected, found = apply("head", apply("norm", h, norm)).softmax(1), khop.predict("run")
    for name in range(3):
        assert found[f"probability_{name}"] == pytest.approx(expected[:, name].numpy(), abs=1e-5)


def test_the_reported_scores_are_those_of_the_predictions():
    nodes = node_table(lambda c: np.where(c == 3, "fraud", "fine"))
    nodes["part"] = np.array(["train", "train", "train", "val", "test"])[nodes["id"] % 5]
    khop.import_tables("d", communities(count=600), nodes=nodes, label="label")
    metrics = khop.fit("d", "run", split="part", epochs=3, **SMALL)
    assert (metrics["chosen_by"], metrics["positive_class"]) == ("roc_auc", "fraud")
    test = nodes["part"] == "test"
    found, true = pd.DataFrame(khop.predict("run"))[test], nodes["label"][test]
    assert metrics["test_roc_auc"] == pytest.approx(
        auc(found["probability_fraud"], true == "fraud")
    )
    assert metrics["test_accuracy"] == pytest.approx((found["prediction"] == true).mean())
    assert metrics["baselines"]["majority"] == 0.75
    assert set(metrics["baselines"]) == {"majority", "mlp", "label_propagation", "lightgbm"}
    assert metrics["baseline_scores"]["lightgbm"]["roc_auc"] > 0.8
    assert metrics["baseline_scores"]["label_propagation"]["roc_auc"] > 0.8
    with open("run/metrics.json") as file:
        assert json.load(file) == metrics


def test_a_model_that_does_no_better_than_a_trivial_rule_is_called_so(caplog):
    parts = torch.arange(300) % 3
    y = torch.where(parts == 2, 0, torch.arange(300) // 3 % 10 % 4)  # only the test's are all 0
    x = torch.where(parts == 2, 1, y)[:, None].float()
    khop.Dataset(random_graph(), {"x": x, "y": y, "part": parts}).save("d")
    assert "majority" in khop.fit("d", "run", split="part", epochs=2, **SMALL)["no_better_than"]
    assert "no better than a trivial rule" in caplog.text


def test_a_missing_lightgbm_is_named_and_costs_only_its_baseline(monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    khop.import_tables("d", communities(), nodes=node_table(lambda c: c), label="label")
    assert "lightgbm" not in khop.fit("d", "run", epochs=1, **SMALL)["baselines"]
    assert "pip install 'khop[baselines]'" in caplog.text


def test_a_small_graph_is_not_cut_short():
    khop.import_tables("d", communities(), nodes=node_table(lambda c: c), label="label")
    metrics = khop.fit("d", "run", hidden=8, fanouts=(5,))
    assert len(metrics["history"]) > 200  # of one step each
    assert metrics["test_accuracy"] > 0.9


@pytest.mark.parametrize("model", ["residual", "attention"])
def test_edge_features_reach_the_layers_and_the_predictions(model, device):
    edges, y = communities(count=1600), np.random.default_rng(2).integers(2, size=400)
    edges["amount"] = 100 + 50 * y[edges["target"]]
    nodes = pd.DataFrame({"id": range(400), "age": np.arange(400) % 7, "label": y})
    khop.import_tables("d", edges, nodes=nodes, label="label", edge_features=["amount"])
    options = {"model": model, "epochs": 12, "lr": 0.01, "device": device}
    metrics = khop.fit("d", "run", **options, **SMALL)
    assert metrics["test_roc_auc"] > 0.95 > 0.7 > metrics["baseline_scores"]["mlp"]["roc_auc"]
    assert (khop.predict("run", device=device)["prediction"] == y.astype(str)).mean() > 0.93


def rated(timed):
    edges = communities(60, 900).assign(time=np.arange(900) // 2)
    edges["sign"] = np.where(edges["target"] % 3 == 0, "bad", "good")
    return edges, {"edge_label": "sign", "time": "time" if timed else None}


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("undirected", [False, True])
def test_an_edge_never_sees_its_own_label(timed, undirected, device):
    edges, options = rated(timed)
    options["undirected"] = undirected
    khop.import_tables("d", edges, **options)
    metrics = khop.fit("d", "run", epochs=2, device=device, **SMALL | {"fanouts": (-1, 3)})
    assert metrics["settings"]["task"] == "edges"
    before = khop.predict("run", device=device)["probability_bad"]
    for edge in (300, 450, 700):
        changed = edges.copy()
        changed.loc[edge, "sign"] = "good" if edges["sign"][edge] == "bad" else "bad"
        khop.import_tables("e", changed, **options)
        after = khop.predict("run", dataset="e", device=device)["probability_bad"]
        assert after[edge] == before[edge]
        assert not np.array_equal(after, before)
        assert np.array_equal(after[:edge], before[:edge]) == timed


@pytest.mark.parametrize("timed", [False, True])
def test_edge_labels_are_learned_from_those_of_other_edges(timed):
    edges, options = rated(timed)
    khop.import_tables("d", edges, **options)
    metrics = khop.fit("d", "run", epochs=6, lr=0.01, **SMALL)
    assert metrics["test_roc_auc"] > 0.95
    assert metrics["baseline_scores"]["destination_labels"]["roc_auc"] > 0.95
    found = khop.predict("run", pairs=pd.DataFrame({"source": [1, 1], "target": [9, 13]}))
    assert found["prediction"].tolist() == ["bad", "good"]


def test_random_edge_labels_cannot_be_learned():
    edges = communities(60, 900).assign(sign=np.random.default_rng(3).integers(2, size=900))
    khop.import_tables("d", edges, edge_label="sign", undirected=True)
    assert khop.fit("d", "run", epochs=5, lr=0.01, **SMALL)["test_roc_auc"] < 0.62


def test_an_edges_own_features_decide_its_label_also_where_that_is_missing():
    edges = communities(60, 900).assign(amount=np.random.default_rng(3).normal(500, 90, size=900))
    edges["cost"] = (2.5 * edges["amount"]).where(edges.index < 800)
    khop.import_tables("d", edges, edge_label="cost", edge_features=["amount"])
    assert khop.fit("d", "run", epochs=10, lr=0.01, **SMALL)["test_r2"] > 0.9
    assert np.abs(khop.predict("run")["prediction"] - 2.5 * edges["amount"])[800:].mean() < 60
    with pytest.raises(ValueError, match="a pair does not have"):
        khop.predict("run", pairs=edges[["source", "target"]])


def plays():
    """Listeners and artists in eight groups, and a fifth of their pairs held out."""
    rng = np.random.default_rng(0)
    pairs = np.unique(
        rng.integers(25, size=(2200, 2)) * 8 + rng.integers(8, size=(2200, 1)), axis=0
    )
    held = rng.random(len(pairs)) < 0.2
    graph = khop.Graph.from_edges({("user", "plays", "artist"): pairs[~held].T})
    khop.Dataset(graph).save("d")
    return (pd.DataFrame(own, columns=["source", "target"]) for own in (pairs[~held], pairs[held]))


def test_recommendations_are_scored_against_held_out_edges_as_their_lists_are(device):
    known, held = plays()
    metrics = khop.fit("d", "run", test_edges=held, refit=True, epochs=15, device=device)
    assert (metrics["settings"]["model"], metrics["chosen_by"]) == ("lightgcn", "recall@20")
    best = pd.DataFrame(khop.predict("run", top_k=20, device=device))
    assert best.merge(known).empty
    found = held.merge(best, how="left")
    recall = found["rank"].notna().groupby(found["source"]).mean().mean()
    assert metrics["test_recall@20"] == pytest.approx(recall)
    assert recall > 0.9 > 0.3 > metrics["baseline_scores"]["popularity"]["recall@20"]
    assert metrics["baseline_scores"]["similar_items"]["recall@20"] > 0.9
    chosen = pd.DataFrame(khop.predict("run", top_k=20, nodes=[7, 3], device=device))
    lists = [best["target"][best["source"] == source].tolist() for source in (7, 3)]
    assert chosen["target"].tolist() == lists[0] + lists[1]


def test_a_sampling_model_ranks_links_where_nodes_have_features(device):
    khop.import_tables("d", communities(), nodes=node_table(lambda c: c), undirected=True)
    metrics = khop.fit("d", "run", epochs=2, device=device, **SMALL)
    assert (metrics["settings"]["model"], metrics["settings"]["decoder"]) == ("residual", "dot")
    assert metrics["test_auc"] > 0.8


@pytest.mark.parametrize("decoder", ["complex", "distmult"])
def test_a_knowledge_graphs_filtered_mrr_is_that_of_its_scored_triples(decoder, device):
    rng, names = np.random.default_rng(0), ["source", "relation", "target"]
    rows = [
        (f"e{s}", relation, f"e{t}")
        for s in range(40)
        for t in range(40)
        for relation, holds in (("like", s % 8 == t % 8), ("opposite", (s + t) % 8 == 7))
        if holds
    ]
    triples = pd.DataFrame(rows, columns=names)
    is_held = rng.random(len(triples)) < 0.1
    khop.import_tables("d", triples[~is_held], relation="relation")
    options = {"decoder": decoder, "hidden": 32, "lr": 0.05, "epochs": 60, "device": device}
    metrics = khop.fit("d", "run", test_edges=triples[is_held], **options)
    inverse = triples.rename(columns={"source": "target", "target": "source"})
    both = pd.concat([triples, inverse.assign(relation="rev_" + inverse["relation"])])
    every = both[names[:2]].drop_duplicates().merge(triples[["target"]].drop_duplicates(), "cross")
    scored = pd.DataFrame(khop.predict("run", pairs=every, device=device))
    wrong = scored.merge(both.assign(true=1), how="left").query("true != 1")
    held = both[np.tile(is_held, 2)].merge(scored)
    rivals = held.merge(wrong, on=names[:2], suffixes=("", "_wrong"))
    ranks = 1 + rivals.eval("score_wrong > score").groupby([rivals[n] for n in names]).sum()
    assert metrics["test_mrr"] == pytest.approx((1 / ranks).mean(), abs=1e-6)
    assert metrics["test_mrr"] > 0.8 > 0.3 > metrics["baseline_scores"]["popularity"]["mrr"]
    query = pd.DataFrame({"source": ["e1"], "relation": ["opposite"]})
    assert set(khop.predict("run", nodes=query, top_k=3)["relation"]) == {"opposite"}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"model": "lightgcn", "fanouts": (5,)}, "takes all neighbours"),
        ({"model": "embedding", "fanouts": (5,)}, "takes no `fanouts`"),
        ({"model": "lightgcn", "decoder": "mlp"}, "needs a `decoder` among"),
        ({"task": "edges"}, "import the dataset with `edge_label`"),
        ({"model": "attention", "hidden": 6}, "4 heads"),
    ],
)
def test_settings_that_a_model_cannot_honour_are_refused(options, reason):
    khop.import_tables("d", communities())
    with pytest.raises(ValueError, match=reason):
        khop.fit("d", "run", **options)
