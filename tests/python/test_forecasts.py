"""Training on examples: what an example may see, what it is scored against, and leaks."""

import json
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import khop
from databases import run

START, CUT = pd.Timestamp("2024-01-01"), pd.Timestamp("2024-07-01")
ASKED = {"node_type": "users", "id": "user", "time": "day", "label": "y"}
SMALL = {"hidden": 8, "epochs": 2, "fanouts": [4, 2]}


def days(numbers):
    return START + pd.to_timedelta(numbers, "D")


def shop():
    random, count = np.random.default_rng(0), 600
    users = pd.DataFrame({"id": range(40), "signed_up": days(np.arange(40) - 50)})
    users["age"] = random.integers(18, 70, 40)
    orders = pd.DataFrame({"id": range(count), "user_id": random.integers(40, size=count)})
    orders["date"] = days(random.integers(300, size=count))
    orders["shipped"] = orders["date"] + pd.to_timedelta(random.integers(20, size=count), "D")
    orders["total"] = np.where(random.random(count) < 0.2, np.nan, random.random(count) * 50)
    orders["channel"] = random.choice(["app", "web"], count)
    items = pd.DataFrame({"id": range(900), "order_id": random.integers(count, size=900)})
    return {"users": users, "orders": orders, "items": items.assign(size=random.random(900))}


def examples():
    asked = pd.DataFrame(
        {"user": np.tile(range(40), 6), "day": days(np.arange(1, 7).repeat(40) * 30)}
    )
    return asked.assign(y=np.random.default_rng(1).integers(2, size=240))


def store(tables, out="data"):
    """Every import follows the schema of the first."""
    Path("db").mkdir(exist_ok=True)
    for name, frame in tables.items():
        frame.to_csv(f"db/{name}.csv", index=False)
    if not Path("s.toml").exists():
        run("schema", "db", "--out", "s.toml")
    khop.import_tables(out, schema="s.toml")
    return out


def fit(data="data", out="run", table=None, **options):
    table = examples() if table is None else table
    return khop.fit(data, out, examples=table, **ASKED | SMALL | options)


def chances(run="run", table=None, **options):
    table = examples() if table is None else table
    return khop.predict(run, examples=table, **options)["probability_1"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "khop")


def deleted(tables):
    orders = tables["orders"][tables["orders"]["date"] <= CUT]
    items = tables["items"][tables["items"]["order_id"].isin(orders["id"])]
    return tables | {"orders": orders, "items": items}


def changed(tables):
    orders, items = tables["orders"].copy(), tables["items"].copy()
    is_later = orders["date"] > CUT
    orders.loc[is_later, ["user_id", "total", "channel"]] = 7, 1e6, "a new one"
    orders.loc[orders["shipped"] > CUT, "shipped"] = pd.Timestamp("2031-01-01")
    items.loc[items["order_id"].isin(orders["id"][is_later]), "size"] = -40
    late = pd.DataFrame({"id": [-1], "signed_up": [CUT + pd.Timedelta("1D")], "age": [900]})
    return {"users": pd.concat([late, tables["users"]]), "orders": orders, "items": items}


@pytest.mark.parametrize("rewrite", [deleted, changed])
def test_rows_after_an_examples_time_change_neither_its_prediction_nor_the_training(rewrite):
    fit(store(shop()))
    other, before = store(rewrite(shop()), "other"), chances()
    assert chances(dataset=other) == pytest.approx(before, abs=1e-5)
    fit(other, "again")
    assert chances("again") == pytest.approx(before, abs=1e-4)
    later = examples().assign(day=days(290))
    assert abs(chances(table=later, dataset=other) - chances(table=later)).max() > 1e-3


def test_an_example_sees_a_row_of_its_own_time_and_none_a_second_later():
    tables = shop()
    fit(store(tables))
    asked = examples()[:1]

    def with_order_at(time):
        order = tables["orders"][:1].assign(id=-1, user_id=0, date=time)
        other = store(tables | {"orders": pd.concat([tables["orders"], order])}, "other")
        return chances(table=asked, dataset=other)[0]

    alone = pytest.approx(chances(table=asked)[0], abs=1e-6)
    assert with_order_at(asked["day"][0]) != alone
    assert with_order_at(asked["day"][0] + pd.Timedelta("1s")) == alone


def test_encodings_are_fitted_to_the_training_period():
    tables = shop()
    is_late = tables["orders"]["date"] > days(90)
    tables["orders"].loc[is_late, ["total", "channel"]] = 1000, "phone"
    metrics = fit(store(tables), fanouts=[-1])
    assert metrics["split_sizes"] == {"train": 120, "validation": 40, "test": 80}
    _, total, channel = json.loads(Path("run/checkpoint.json").read_text())["inputs"]["orders"]
    seen = examples()[:120].merge(tables["orders"], left_on="user", right_on="user_id")
    assert total["mean"] == pytest.approx(seen["total"][seen["date"] <= seen["day"]].mean())
    assert channel["categories"] == ["app", "web"]


def test_predictions_follow_the_examples_order_and_need_no_label():
    fit(store(shop()))
    asked = examples().sample(30, replace=True, random_state=0)
    asked[["day", "user"]].to_csv("asked.csv", index=False)
    run("predict", "run", "--examples", "asked.csv", "--out", "out.csv")
    said = pd.read_csv("out.csv", parse_dates=["day"])
    assert said[["user", "day"]].values.tolist() == asked[["user", "day"]].values.tolist()
    assert said["probability_1"].to_numpy() == pytest.approx(chances()[asked.index], abs=1e-6)
    now = pd.DataFrame({"user": range(40), "day": shop()["orders"]["date"].max()})
    assert khop.predict("run")["probability_1"] == pytest.approx(chances(table=now), abs=1e-6)
    explained = khop.predict("run", examples=examples()[-2:], explain=True)
    assert set(explained["user"]) == {38, 39}


@pytest.mark.parametrize(("horizon", "is_known"), [(None, True), ("30d", True), ("31d", False)])
def test_the_baseline_counts_only_outcomes_that_were_known(horizon, is_known):
    """The labels of months 1 to 3 are all 0. From then on they are the user's parity."""
    asked = examples()[:200]
    asked = asked.assign(y=(asked["user"] % 2) * (asked.index >= 120))
    asked.loc[:1, "y"], asked["part"] = 1, ["train"] * 160 + ["test"] * 40
    metrics = fit(store(shop()), table=asked, split="part", horizon=horizon)
    auc = metrics["baseline_scores"]["own_labels"]["roc_auc"]
    assert auc == pytest.approx(1 if is_known else 0.5, abs=0.03)


def test_an_example_before_its_node_gets_the_training_mean(caplog):
    early = pd.DataFrame({"user": [39], "day": days([-12]), "y": [1]})
    metrics = fit(store(shop()), table=pd.concat([examples(), early]))
    assert sum(metrics["split_sizes"].values()) == 240
    assert "1 examples come before their node's own time" in caplog.text
    assert chances(table=early)[0] == pytest.approx(examples()["y"][:120].mean())


def test_clean_tables_draw_no_warning_of_a_leak(caplog):
    fit(store(shop()))
    assert "possible leak" not in caplog.text


@pytest.mark.parametrize("kind", ["number", "category", "gap", "neighbour"])
def test_a_column_that_tells_the_label_draws_a_warning(kind, caplog):
    tables, asked = shop(), examples()
    asked["y"], is_odd = asked["user"] % 2, tables["users"]["id"] % 2 == 1
    if kind == "neighbour":
        early = tables["orders"][:40].assign(id=range(-40, 0), user_id=range(40), date=START)
        tables["orders"] = pd.concat([tables["orders"], early])
        tables["orders"]["tell"] = tables["orders"]["user_id"] % 2
    else:
        noise = np.random.default_rng(0).random(40)
        forms = {"number": is_odd * 5 + noise, "category": is_odd.map({True: "left", False: "in"})}
        tables["users"]["tell"] = forms.get(kind, np.where(is_odd, np.nan, noise))
    fit(store(tables), table=asked)
    assert "possible leak: the column 'tell'" in caplog.text


def test_an_untimed_table_on_the_asked_one_draws_a_warning(caplog):
    fit(store(shop() | {"complaints": pd.DataFrame({"id": [1, 2], "user_id": [3, 4]})}))
    assert "possible leak: table 'complaints' has no time" in caplog.text


def test_a_plain_graph_with_timed_edges_takes_examples():
    edges = pd.DataFrame({"source": range(1, 41), "target": 0, "t": range(40)})
    khop.import_tables("data", edges, time="t")
    asked = pd.DataFrame({"user": 0, "day": range(40), "y": np.arange(40) * 0.5})
    assert fit(table=asked, node_type=None, horizon=1)["chosen_by"] == "mae"
    assert len(khop.predict("run", examples=asked)["prediction"]) == 40


def test_a_run_on_examples_is_refitted_and_continued():
    fit(store(shop()), refit=True)
    before = chances()
    fit(out="later", from_run="run", lr=1e-9)
    assert chances("later") == pytest.approx(before, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"node_type": None}, "needs a `node_type`, one of 'items'"),
        ({"node_type": "people"}, "'people'"),
        ({"label": None}, "needs its columns"),
        ({"label": "user"}, "different columns"),
        ({"split": "part"}, "no column 'part'"),
        ({"horizon": "30"}, "like 30d"),
        ({"task": "links"}, "goes with the task 'examples'"),
        ({"table": examples().assign(user=99)}, "an id that is not in the dataset"),
        ({"table": examples().assign(day=None)}, "no time"),
    ],
)
def test_a_faulty_question_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        fit(store(shop()), **options)


def test_columns_of_examples_are_refused_without_a_table():
    with pytest.raises(ValueError, match="`time` describes a table of `examples`"):
        khop.fit("data", "run", time="day")
