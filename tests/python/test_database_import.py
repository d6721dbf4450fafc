"""What `khop schema` guesses, and what the import makes of a schema."""

import hashlib
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
import torch

import khop
from databases import imported, run, write_folder
from imported import edges_of, load
from khop._data import NEVER
from khop.cli import main

DAY = 86_400_000_000
SHOWS = "show_id,date,time,hall\n2,1970-01-03,12:00:00,b\n1,1970-01-02\n3,1970-01-04,\\N,b\n"
TICKETS = "id,show_id,price\n5,2,10\n6,1,\n7,,30\n8,2,20\n"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def schema_of(**tables):
    run("schema", write_folder("db", **tables), "--out", "s.toml")
    return msgspec.toml.decode(Path("s.toml").read_bytes())["tables"]


def links_of(schema, table):
    return {tuple(key["columns"]): key["table"] for key in schema[table].get("foreign_keys", [])}


def times_of(data, name):
    return data.graph._structure.node_arrays[data.graph.node_types.index(name)]["times"].tolist()


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows), ""])


def test_a_row_takes_its_time_through_its_key_and_one_without_is_never_seen(caplog):
    seats = "id,ticket_id\n1,8\n2,7\n3,6\n4,5\n"
    data = imported(write_folder("db", shows=SHOWS, tickets=TICKETS, seats=seats))
    assert times_of(data, "shows") == [DAY, 2.5 * DAY, 3 * DAY]
    assert times_of(data, "tickets") == [2.5 * DAY, DAY, NEVER, 2.5 * DAY]
    assert times_of(data, "seats") == [2.5 * DAY, NEVER, DAY, 2.5 * DAY]
    assert "1 rows have no time" in caplog.text
    assert edges_of(data, ("tickets", "show_id", "shows")) == [(5, 2), (6, 1), (8, 2)]
    assert edges_of(data, ("shows", "rev_show_id", "tickets")) == [(2, 5), (1, 6), (2, 8)]


def test_the_graph_is_the_one_that_its_edges_would_build():
    random = np.random.default_rng(0)
    users = table("id,age", ((i, i % 7) for i in random.permutation(30)))
    rows = ((i, random.integers(25), f"2024-01-{random.integers(10, 20)}") for i in range(200))
    graph = imported(write_folder("db", users=users, posts=table("id,user_id,date", rows))).graph
    whole = graph._structure
    pairs = {key: whole.edges(r).pairs for r, key in enumerate(graph.relations)}
    times = {"posts": whole.node_arrays[0]["times"]}
    built = khop.Graph.from_edges(pairs, {"posts": 200, "users": 30}, node_time=times)._structure
    for own, other in zip(whole.edge_arrays, built.edge_arrays, strict=True):
        assert {n: a.tolist() for n, a in own.items()} == {n: a.tolist() for n, a in other.items()}


def test_small_numbers_are_no_key_unless_their_name_or_range_says_so():
    users = table("id,manager_id,score", ((i, i // 2 or "", i * 3 % 40 + 1) for i in range(1, 41)))
    codes = table("code,size", ((f"c{i}", i) for i in range(5)))
    header = "id,buyer_id,status_id,quantity,what,billing_user_id"
    rows = ((i, i % 40 + 1, i % 12 + 1, i % 39 + 1, f"c{i % 5}", 3) for i in range(500, 700))
    schema = schema_of(users=users, codes=codes, sales=table(header, rows))
    assert links_of(schema, "users") == {("manager_id",): "users"}
    assert links_of(schema, "sales") == {
        ("buyer_id",): "users",
        ("what",): "codes",
        ("billing_user_id",): "users",
    }
    assert schema["sales"]["columns"] == {"status_id": "category", "quantity": "number"}
    unsure = [line for line in Path("s.toml").read_text().splitlines() if "UNSURE:" in line]
    assert all(any(name in line for line in unsure) for name in ("buyer_id", "status_id"))
    assert not any("billing" in line for line in unsure)


def test_each_column_gets_its_kind():
    header = "id,show_id,updated_at,created_at,birthday,zip,flag,review,same,v,cost"
    rows = (
        (i, 1, f"2024-02-{i:02}", f"2024-01-{i:02}", f"1990-01-{i:02}", f"0{i % 2}12", i < 9,
         f"a film of {i} stars", "x", f'"[{i}, 1]"', f'"{i},5"')
        for i in range(1, 21)
    )  # fmt: skip
    found = schema_of(shows=SHOWS, guests=table(header, rows))["guests"]
    assert found["time"] == "created_at"
    assert found["columns"] == {
        **dict.fromkeys(["updated_at", "birthday"], "date"),
        **{"zip": "category", "flag": "number", "review": "text", "v": "vector", "cost": "number"},
    }


def test_local_dates_are_read_only_where_they_cannot_be_misread():
    shows = "show_id,date\n1,02/01/1970\n2,{}/01/1970\n"
    data = imported(write_folder("db", shows=shows.format(13), tickets=TICKETS))
    assert times_of(data, "shows") == [DAY, 12 * DAY]
    with pytest.raises(ValueError, match="unreadable time.*time_format"):
        imported(write_folder("db", shows=shows.format("03"), tickets=TICKETS))


@pytest.mark.parametrize("form", ["%d %b %Y", "%d-%b-%Y", '"%B %d, %Y"', "%b %d %Y %H:%M"])
def test_dates_with_the_name_of_a_month_are_times(form):
    days = pd.to_datetime(["1970-01-02", "1970-05-01"]).strftime(form)
    data = imported(
        write_folder("db", shows=table("show_id,date", enumerate(days, 1)), tickets=TICKETS)
    )
    assert times_of(data, "shows") == [DAY, 120 * DAY]


@pytest.mark.parametrize("stray", ["about 33", "inf"])
def test_a_stray_word_among_few_numbers_is_marked_unsure(stray):
    guests = table("id,show_id,age", ((i, 1, i % 9 or stray) for i in range(40)))
    schema_of(shows=SHOWS, guests=guests)
    assert 'age = "category"  # UNSURE: mostly numbers' in Path("s.toml").read_text()


def test_a_row_of_sums_and_two_spellings_of_a_category_draw_warnings(caplog):
    shows = SHOWS + "4,1970-01-05,,B\n"
    imported(write_folder("db", shows=shows, tickets=TICKETS + "Total,,60\n"))
    assert "the keys of db/tickets.csv include a 'Total'" in caplog.text
    assert "'B' and 'b' are different categories of 'hall' in db/shows.csv" in caplog.text


def test_seconds_since_1970_go_with_dates():
    shows = "show_id,date\n1,2001-09-09\n2,2001-09-10\n"
    data = imported(
        write_folder("db", shows=shows, clicks="show_id,ts\n1,1000000000\n1,1000000009\n")
    )
    assert times_of(data, "clicks") == [10**15, 10**15 + 9_000_000]


def test_a_table_of_examples_beside_the_others_is_left_out():
    asked = "show_id,date,y,split\n1,1970-01-05,1,train\n2,1970-01-06,0,test\n"
    assert set(schema_of(shows=SHOWS, tickets=TICKETS, asked=asked)) == {"shows", "tickets"}


def test_a_key_that_points_nowhere_keeps_its_row(caplog):
    data = imported(write_folder("db", shows=SHOWS, tickets=TICKETS + "9,44,1\n10,3,1\n"))
    assert len(data.ids["tickets"]) == 6
    assert "1 row has a key that db/shows.csv lacks" in caplog.text
    assert "show_id='44'" in caplog.text


@pytest.mark.parametrize(
    ("rows", "cause"),
    [('9,"1,1\n10,1,1\n', "stray quote"), ("9,1\n10,1,1,1\n", "4 values under 3 names")],
)
def test_short_rows_do_not_hide_a_broken_file(rows, cause, capsys):
    folder = write_folder("db", shows=SHOWS, tickets=TICKETS + "11,1\n" + rows)
    assert main(["schema", folder, "--out", "s.toml"]) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('table = "shows"', 'table = "plays"', "'plays', which is not in the schema"),
        ('price = "number"', 'price = "money"', "kind of 'price'"),
        ('price = "number"', 'prize = "number"', "no column 'prize'"),
        ('time = "date"', 'tiem = "date"', "unknown field 'tiem'"),
        ('key = ["show_id"]', "key = []", "does not fit the key"),
        ('key = ["id"]', 'key = ["show_id"]', "1 row has no key"),
        ('table = "shows"', 'table = "tickets"', "in a circle"),
        ('source = "db"', 'source = "gone"', "gone does not exist"),
    ],
)
def test_a_faulty_schema_is_refused_by_name(old, new, cause):
    schema_of(shows=SHOWS, tickets=TICKETS)
    Path("s.toml").write_text(Path("s.toml").read_text().replace(old, new))
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        khop.import_tables("data", schema="s.toml")


def test_tables_that_nothing_joins_are_refused(capsys):
    assert main(["schema", write_folder("db", shows=SHOWS), "--out", "s.toml"]) == 1
    assert "no key joins" in capsys.readouterr().err


def hashed(*words):
    row = np.zeros(64)
    for word in words:
        code = int(hashlib.md5(word.encode()).hexdigest()[:4], 16)
        row[code // 2 % 64] += (code % 2 * 2 - 1) / len(words) ** 0.5
    return row


def test_a_plain_import_encodes_text_and_dates_as_asked():
    nodes = 'id,note,day\n1,"Red, red Café",1970-01-03\n2,,1970-01-01 12:00\n3,blue,1969-12-31\n'
    data = load(nodes=nodes, feature_columns=["note:text", "day:date"])
    expected = [[*hashed("red", "red", "café"), 2], [*hashed(), 0.5], [*hashed("blue"), -1]]
    assert data.nodes["x"].numpy() == pytest.approx(np.array(expected))
    assert load(nodes=nodes, feature_columns=["day"]).nodes["x"].sum(1).tolist() == [1, 1, 1]


def test_a_plain_import_tells_free_text_and_dates_from_categories():
    days = pd.date_range("2024-01-01", periods=30)
    nodes = pd.DataFrame({"id": range(30), "note": days.strftime("on %A %d"), "day": days})
    nodes["kind"] = ["a b", "c d"] * 15
    data = load(nodes=nodes.to_csv(index=False), feature_columns=["note", "day", "kind"])
    features = data.metadata["import"]["nodes"][""]["features"]
    assert [own["encoding"] for own in features] == ["hashed", "date", "categories"]


@pytest.mark.slow
def test_text_is_embedded_by_the_model_that_is_named(caplog):
    from sentence_transformers import SentenceTransformer, models

    SentenceTransformer(modules=[models.BoW(vocab=["red", "blue"])]).save("model")
    nodes = "id,note\n1,red red blue\n2,\n3,blue\n"
    data = load(nodes=nodes, feature_columns=["note:text"], text_model="model")
    assert torch.equal(data.nodes["x"], torch.tensor([[2.0, 1], [0, 0], [0, 1]]))
    load(text_model="model")
    assert "`text_model` is not used" in caplog.text
