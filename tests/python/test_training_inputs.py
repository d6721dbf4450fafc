"""A run uses what it is given or says so, and applies what it has learned unchanged."""

import re

import numpy as np
import pytest
import torch

import khop
from khop._data.columns.tensors import DenseTable
from khop._inference.run import Run
from khop._training import objectives
from khop._training.loop import Training
from khop.cli import main
from support import public_data, random_graph

pd = pytest.importorskip("pandas")

pytest.importorskip("duckdb")

pytestmark = pytest.mark.usefixtures("scratch_folder")

QUICK = {"hidden": 8, "fanouts": (3,), "epochs": 2}
IDS = np.arange(60)
RING = pd.DataFrame({"source": IDS[:50], "target": (IDS[:50] + 1) % 50})  # 50 to 59 are isolated


def fit(y, x=None, more=None, **options):
    x = torch.arange(300.0).remainder(2)[:, None] if x is None else x
    khop.Dataset(random_graph(), {"x": x, "y": y, **(more or {})}).save("data")
    metrics = khop.fit("data", "run", **QUICK | options)
    return {name: value for name, value in metrics.items() if name != "seconds"}


@pytest.mark.parametrize("y", [torch.arange(300) % 3, torch.arange(300) / 7])
def test_labels_of_one_column_are_learned_as_a_vector_is(y):
    assert fit(y[:, None]) == fit(y)


def test_minus_one_is_unlabelled_unless_the_labels_are_signs():
    assert sum(fit(torch.arange(300) % 3 - 1)["split_sizes"].values()) == 200
    assert sum(fit(torch.arange(300) % 2 * 2 - 1, epochs=20, lr=0.1)["split_sizes"].values()) == 300
    assert khop.predict("run")["prediction"].tolist() == ["-1", "1"] * 150


@pytest.mark.parametrize(
    ("y", "options", "reason"),
    [
        (torch.full([300], 2**62), {}, "the limit is 1,000,000"),
        (torch.full([300, 2], 3.5), {}, "must be multi-label"),
        (torch.full([300], torch.inf), {}, "infinite"),
        (torch.arange(300) % 2, {"split": "train_mask"}, "is a mask"),
    ],
)
def test_labels_and_splits_that_would_be_misread_are_refused(y, options, reason):
    with pytest.raises(ValueError, match=reason):
        fit(y, more={"train_mask": torch.arange(300) < 200}, **options)


def test_a_feature_that_is_not_a_number_never_becomes_the_first_class():
    fit(y := torch.arange(300) % 2)
    khop.Dataset(random_graph(), {"x": torch.full([300, 1], torch.nan), "y": y}).save("data")
    with pytest.raises(ValueError, match="NaN or infinite"):
        khop.predict("run")


@pytest.mark.parametrize("base", [0, 1_700_000_000])
def test_a_newer_import_gets_the_training_runs_means_and_fill_values(base):
    ages = base + np.where(IDS % 10 == 9, np.nan, IDS % 3)  # some hold the mean, 1, themselves
    nodes = pd.DataFrame({"id": IDS, "age": ages, "kind": IDS % 3})
    more = pd.DataFrame({"id": IDS + 60, "age": base + 900.0, "kind": 0})
    for name, table in (("old", nodes), ("new", pd.concat([nodes, more]))):
        khop.import_tables(name, RING, nodes=table, label="kind", fill_missing=True)
    khop.fit("old", "run", **QUICK)
    before, after = (khop.predict("run", dataset=name)["probability"] for name in ("old", "new"))
    assert after[:60] == pytest.approx(before, abs=1e-6)
    assert len(set(before[50:].round(4))) == 3  # a gap reads as the mean


@pytest.fixture
def timed():
    parts = np.array(["train", "val", "test"])[IDS // 20]
    nodes = pd.DataFrame({"id": IDS, "age": IDS % 5, "kind": IDS % 2, "day": IDS, "part": parts})
    for name, table in (("data", nodes), ("other", nodes.assign(age=IDS % 5 + 9 * (IDS >= 40)))):
        khop.import_tables(name, RING, nodes=table, label="kind", node_time="day", undirected=True)


def test_a_given_split_of_timed_data_warns_unless_it_is_timed_too(timed, caplog):
    for split_by in (None, "time"):
        caplog.clear()
        metrics = khop.fit("data", "run", split="part", split_by=split_by, **QUICK)
        assert metrics["split_sizes"] == {"train": 20, "validation": 20, "test": 20}
        before, after = (
            khop.predict("run", dataset=d)["probability"][:40] for d in ("data", "other")
        )
        assert np.array_equal(before, after) == (split_by == "time")
        assert ('pass `split_by="time"`' in caplog.text) == (split_by is None)


def test_a_split_that_is_not_asked_for_is_named_with_its_flag(timed, capsys):
    assert main(["train", "data", "--out", "run", "--epochs", "1", "--split-by", "random"]) == 0
    assert "this run makes its own; pass --split part" in capsys.readouterr().out


def test_other_columns_and_another_direction_are_named(caplog):
    caplog.set_level("INFO")
    fit(torch.arange(300) % 2, more={"feat": torch.ones(300, 2)}, task="nodes", relation="r")
    assert "columns that are not used: 'feat'" in caplog.text
    assert "`relation` is not used" in caplog.text
    khop.import_tables("one", RING, label=IDS % 2)
    khop.import_tables("both", RING, label=IDS % 2, undirected=True)
    khop.fit("both", "run", **QUICK)
    khop.predict("run", dataset="one")
    assert "`undirected=True`" in caplog.text


def test_the_scores_of_many_classes_are_never_held_for_all_nodes(monkeypatch):
    fit(torch.arange(300) * 30, epochs=1)
    whole, sizes, summary = khop.predict("run"), [], objectives.Classes.summary
    widths, new_table = [], Run.new_table
    monkeypatch.setattr(
        Run,
        "new_table",
        lambda run, n, like, is_last: (
            widths.append(like.shape[1]) or new_table(run, n, like, is_last)
        ),
    )
    monkeypatch.setattr(
        objectives.Classes,
        "summary",
        lambda self, out: sizes.append(out.numel()) or summary(self, out),
    )
    monkeypatch.setattr("khop._inference.api._SUMMARY_BUDGET", 2**23)  # less than all the scores
    assert khop.predict("run")["prediction"].tolist() == whole["prediction"].tolist()
    assert max(sizes) * 4 <= 2**23 // 4
    assert widths == [QUICK["hidden"], 2]  # the encoded inputs, and then the summaries


def test_a_spreadsheets_day_is_refused_as_the_time_of_a_pair():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(IDS[:50], "D")
    khop.import_tables("data", RING.assign(time=days), time="time")
    khop.fit("data", "run", **QUICK)
    with pytest.raises(ValueError, match="45294.5, which are not seconds"):
        khop.predict("run", pairs=RING.assign(time=45294.5))


@pytest.mark.slow
def test_the_manuals_first_example_says_why_it_fails_on_the_facebook_pages(capsys):
    pages = public_data("facebook_pages")
    command = [
        "import",
        "pages",
        "--edges",
        str(pages / "edges.csv"),
        "--nodes",
        str(pages / "nodes.csv"),
    ]
    command += ["--id", "id", "--label", "page_type", "--undirected"]
    for arguments in (command, ["train", "pages", "--out", "run", "--epochs", "1"]):
        assert main(arguments) == 0
        assert re.search(
            "'facebook_id'.* like an id.*--feature-columns ''", capsys.readouterr().out
        )
    assert main([*command, "--feature-columns", ""]) == 0
    assert khop.fit("pages", "run")["test_accuracy"] > 0.9


def test_only_the_seeds_labels_are_gathered_and_the_loss_is_read_in_runs_of_steps(monkeypatch):
    gather, read, sizes, readings = DenseTable.gather, Training._read, [], []

    def noting_gather(table, ids):
        sizes.extend([len(ids)] * (table.dtype == torch.int64))
        return gather(table, ids)

    def noting_read(training, losses):
        readings.append(len(losses))
        return read(training, losses)

    monkeypatch.setattr(DenseTable, "gather", noting_gather)
    monkeypatch.setattr(Training, "_read", noting_read)
    fit(torch.arange(300) % 2, batch_size=4, epochs=1, patience=1)
    assert (max(sizes, default=0) <= 4, readings[:2]) == (True, [32, 13])
