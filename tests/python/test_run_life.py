"""A run after training: loaded, explained, continued, refitted, and found by a search."""

import numpy as np
import pandas as pd
import pytest
import torch

import khop
from khop._training import fitting
from khop.cli import main
from tables import SMALL, communities, node_table

pytestmark = pytest.mark.usefixtures("scratch_folder")


def labelled(name="d", labels=lambda c: c, **columns):
    nodes = node_table(labels).assign(**columns)
    features = ["signal", *columns]
    khop.import_tables(name, communities(), nodes=nodes, label="label", feature_columns=features)
    return nodes


@pytest.mark.parametrize("model", ["residual", "attention", "sage"])
def test_a_loaded_run_reproduces_predict_on_every_node(model, device):
    labelled(year=2000 + np.arange(400) % 9, kind=np.array(["p", "q"])[np.arange(400) % 2])
    khop.fit("d", "run", model=model, epochs=2, **SMALL)
    loaded, found = khop.load("run", device=device), khop.predict("run")
    expected = np.stack([found[f"probability_{name}"] for name in loaded.classes], axis=1)
    options = {"batch_size": 150, "device": device}
    loader = khop.NodeLoader(khop.open("d"), torch.arange(400), [-1, -1], **options)
    for out in (khop.infer(loaded, khop.open("d")), torch.cat([*map(loaded, loader)])):
        assert out.detach().softmax(1).cpu().numpy() == pytest.approx(expected, abs=1e-5)


def test_a_loaded_run_gives_numbers_in_their_own_units_and_scores_pairs():
    labelled(labels=lambda c: 1000 + 50.5 * c)
    khop.fit("d", "run", epochs=2, **SMALL)
    model = khop.load("run")
    assert khop.infer(model, model.data)[:, 0] == pytest.approx(khop.predict("run")["prediction"])
    khop.import_tables("e", communities())
    khop.fit("e", "links", epochs=2)
    model, pairs = khop.load("links"), communities()[:9]
    (batch,) = khop.LinkLoader(model.data, pairs.to_numpy().T, [], batch_size=9, negatives=0)
    expected = khop.predict("links", pairs=pairs)["score"]
    assert model(batch).detach().sigmoid().numpy() == pytest.approx(expected, abs=1e-6)


def test_chosen_nodes_get_the_rows_that_they_have_among_all(capsys):
    labelled()
    khop.fit("d", "run", epochs=1, **SMALL)
    whole = pd.DataFrame(khop.predict("run")).iloc[[17, 3, 17]].reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.DataFrame(khop.predict("run", nodes=[17, 3, 17])), whole)
    whole[["id"]].to_csv("ids.csv", index=False)
    assert main(["predict", "run", "--nodes", "ids.csv", "--out", "p.parquet"]) == 0
    pd.testing.assert_frame_equal(pd.read_parquet("p.parquet"), whole)
    with pytest.raises(ValueError, match="not in the dataset"):
        khop.predict("run", nodes=[400])


@pytest.mark.parametrize("model", ["residual", "sage"])
def test_an_explanation_names_the_planted_feature_and_the_neighbour_that_has_it(model, device):
    """A node is sick if one of the three that point at it is a carrier."""
    rng = np.random.default_rng(0)
    sources, carriers = rng.integers(900, size=(900, 3)), rng.random(900) < 0.1
    nodes = pd.DataFrame(rng.normal(size=(900, 4))).add_prefix("noise_").assign(id=range(900))
    nodes["carrier"], nodes["sick"] = carriers * 1, np.where(carriers[sources].any(1), "yes", "no")
    edges = pd.DataFrame({"source": sources.ravel(), "target": np.arange(900).repeat(3)})
    khop.import_tables("d", edges, nodes=nodes, label="sick")
    khop.fit("d", "run", model=model, epochs=15, lr=0.01, **SMALL)
    sick = np.flatnonzero((carriers[sources].sum(1) == 1) & ~carriers)[:40]
    found = pd.DataFrame(khop.predict("run", nodes=sick, explain=True, device=device))
    is_neighbour = found["kind"] == "neighbour"
    features, neighbours = (
        found[own].groupby("id").first() for own in (~is_neighbour, is_neighbour)
    )
    assert features.index.tolist() == sick.tolist()
    assert set(features["kind"] + " " + features["name"]) == {"neighbours' feature carrier"}
    assert (features["effect"] > 0).all()
    assert (
        neighbours["name"].astype(int).tolist() == sources[sick][carriers[sources[sick]]].tolist()
    )


def test_fine_tuning_starts_from_the_earlier_weights_and_keeps_their_meaning():
    nodes = labelled(labels=lambda c: np.array(list("bcde"))[c])
    khop.fit("d", "run", epochs=10, lr=0.01, **SMALL)
    newer = nodes[nodes["label"] != "b"].iloc[::-1]  # other numbers, classes and means
    khop.import_tables("e", communities(), nodes=newer, label="label", drop="dangling")
    metrics = khop.fit("e", "next", from_run="run", epochs=1, lr=1e-9)
    before, after = khop.predict("run", dataset="e"), khop.predict("next")
    assert after["probability_c"] == pytest.approx(before["probability_c"], abs=1e-4)
    assert metrics["test_accuracy"] > 0.9
    with pytest.raises(ValueError, match="`hidden` is 8, but the earlier run's is 16"):
        khop.fit("e", "next", from_run="run", hidden=8)
    labelled("f", labels=lambda c: np.array(list("abcd"))[c])
    with pytest.raises(ValueError, match="no output for the classes 'a'"):
        khop.fit("f", "next", from_run="run")


def test_refitting_learns_from_the_validation_part_and_never_from_the_test_part():
    # The first epoch is the best, so it must have the steps to learn a class, from any weights.
    parts = np.array(["train"] * 600 + ["val"] * 400 + ["test"] * 40)
    kinds = np.concatenate([np.arange(600) % 2, np.arange(400) % 3, np.arange(40) % 4])
    nodes = pd.DataFrame({"id": range(1040), "kind": kinds, "label": kinds, "part": parts})
    nodes["kind"] = "k" + nodes["kind"].astype(str)
    edges = pd.DataFrame({"source": [0], "target": [1]})
    khop.import_tables("d", edges, nodes=nodes, label="label", feature_columns=["kind"])
    options = {"split": "part", "epochs": 3, "lr": 0.02, **SMALL, "batch_size": 8}
    scores = [
        khop.fit("d", "run", refit=refit, **options)["test_accuracy"] for refit in (False, True)
    ]
    assert scores == [0.5, 0.75]


def test_a_search_takes_its_best_trial_and_resumes_where_it_stopped(monkeypatch):
    labelled(labels=lambda c: c + 0.5)
    options = {"search": 4, "epochs": 2, "fanouts": (3,), "hidden": 8}
    calm = khop.fit("d", "calm", **options)
    best = min(calm["search"], key=lambda trial: trial["score"])
    assert len({trial["score"] for trial in calm["search"]}) == 4
    assert calm["settings"] == calm["settings"] | best["settings"] | {"hidden": 8}
    assert calm["validation_mae"] == best["score"]
    tried, run = [], fitting._Job._try

    def interrupted(job, settings):
        tried.append(settings)
        if len(tried) == 3:
            raise KeyboardInterrupt
        return run(job, settings)

    monkeypatch.setattr(fitting._Job, "_try", interrupted)
    with pytest.raises(KeyboardInterrupt):
        khop.fit("d", "run", **options)
    assert khop.fit("d", "run", **options)["search"] == calm["search"]
    assert len(tried) == 5
