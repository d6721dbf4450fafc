"""`khop append`: the same rows as an import would give, and all of them or none."""

import contextlib
import errno
import json
import os
import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

import khop
from databases import imported, run, write_folder
from imported import edges_of, load, times_of, write
from khop._base.folders import sole_writer
from khop._data import verify_stored
from khop.cli import main

FORMAT_1 = Path(__file__).parent / "format1"
NODES = "name,age,city,kind,born,part\na,30,Oslo,x,2024-01-01,train\nb,,Rome,y,2024-01-02,test\n"
MORE_NODES = "c,41,Oslo,y,2024-01-05,val\nd,,Rome,,2024-01-03,other\n"
EDGES = "payer,payee,w,at,fee,ok\na,b,1,2024-02-01,5,yes\nb,b,2,2024-02-03,6,no\n"
MORE_EDGES = "c,a,0.5,2024-01-20,7,no\nd,d,3,2024-03-01,8,yes\n"
FLAGS = {
    "label": "kind",
    "feature_columns": ["age", "city"],
    "node_time": "born",
    "fill_missing": True,
}
FLAGS |= {"weight": "w", "time": "at", "edge_features": ["fee"], "edge_label": "ok"}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def headed(table, rows):
    return table.splitlines(keepends=True)[0] + rows


def stored(folder="data"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def facts(data):
    whole, columns = data.graph._structure, {**data.nodes, **data.edges}
    arrays = [{n: a.tolist() for n, a in g.items()} for g in whole.node_arrays + whole.edge_arrays]
    return data.ids.tolist(), arrays, {name: rows.tolist() for name, rows in columns.items()}


def test_appended_rows_are_those_of_one_import_of_all():
    whole = facts(load(EDGES + MORE_EDGES, NODES + MORE_NODES, **FLAGS))
    fill = load(EDGES, NODES, **FLAGS).nodes["x"][1, 0].item()
    more = write("e2.csv", headed(EDGES, MORE_EDGES)), write("n2.csv", headed(NODES, MORE_NODES))
    run("append", "data", "--edges", more[0], "--nodes", more[1])
    for row in (1, 3):  # gaps keep the first import's mean
        whole[2]["x"][row][0] = fill
    assert facts(khop.open("data")) == whole
    assert verify_stored(Path("data")) == len(stored())
    khop.open("data").save("copy")
    assert facts(khop.open("copy")) == whole


def test_an_undirected_graph_gains_both_directions_and_its_unknown_ids():
    load("1,2\n2,3\n", undirected=True)
    data = khop.append_tables("data", pd.DataFrame({"source": [9, 2], "target": [7, 2]}))
    assert data.ids.tolist() == [1, 2, 3, 7, 9]
    assert edges_of(data)[4:] == edges_of(khop.open("data"))[4:] == [(9, 7), (2, 2), (7, 9)]


def test_relations_are_told_by_their_column_and_gain_their_reverses():
    load("h,r,t\na,knows,b\nb,owns,c\n", relation="r", source="h", target="t", undirected=True)
    data = khop.append_tables("data", write("more.csv", "t,h,r\na,c,owns\nd,a,knows\n"))
    assert edges_of(data, ("node", "owns", "node")) == [("b", "c"), ("c", "a")]
    assert edges_of(data, ("node", "rev_knows", "node")) == [("b", "a"), ("d", "a")]


def test_sparse_features_and_numbered_nodes_grow():
    scipy.sparse.save_npz("x.npz", scipy.sparse.csr_matrix(np.eye(3, dtype=np.float32)))
    load("0,1\n1,2\n", features="x.npz")
    khop.append_tables("data", nodes={"id": np.array([3]), "x": np.array(["[0, 2, 5]"], object)})
    assert khop.open("data").nodes["x"].to_dense().tolist() == [*np.eye(3).tolist(), [0, 2, 5]]


def test_a_first_gap_a_new_category_and_a_new_class_are_kept_apart(caplog):
    nodes = "id,n,c,y\n1,1,a,p\n2,2,b,q\n3,3,a,q\n"
    load(nodes=nodes, label="y", feature_columns=["n", "c"], fill_missing=True)
    data = khop.append_tables("data", nodes=write("more.csv", "id,n,c,y\n4,,z,a\n5,2,b,q\n"))
    record = data.metadata["import"]["nodes"][""]
    assert (data.nodes["x"][:, 0] == record["features"][0]["fill"]).tolist() == [0, 0, 0, 1, 0]
    assert data.nodes["x"][3:, 1:].tolist() == [[0, 0], [0, 1]]
    assert [record["label"]["classes"][y] for y in data.nodes["y"]] == [*"pqqaq"]
    assert "new category of 'c'" in caplog.text


def test_a_databases_rows_bring_their_edges_and_times():
    shows, tickets = (
        "show_id,date,hall\n1,1970-01-02,a\n2,1970-01-03,a\n3,1970-01-01,b\n",
        "id,show_id,price\n5,2,10\n6,1,4\n",
    )
    more = "4,1970-01-09,b\n", "7,4,3\n8,1,9\n9,,1\n"
    whole = imported(write_folder("all", shows=shows + more[0], tickets=tickets + more[1]), "whole")
    imported(write_folder("db", shows=shows, tickets=tickets))
    files = write("t.csv", headed(tickets, more[1])), write("s.csv", headed(shows, more[0]))
    khop.append_tables("data", nodes=files)
    data = khop.open("data")
    for key in whole.graph.relations:
        assert edges_of(data, key) == edges_of(whole, key)
    for name, own, other in zip(
        whole.nodes, *(d.graph._structure.node_arrays for d in (data, whole)), strict=True
    ):
        assert torch.equal(own["times"], other["times"])
        assert torch.equal(data.nodes[name]["x"], whole.nodes[name]["x"])
    with pytest.raises(ValueError, match="a key that 'shows' lacks"):
        khop.append_tables("data", nodes=write("t.csv", headed(tickets, "20,44,1\n")))


def test_a_dataset_of_format_1_takes_appends():
    shutil.copytree(FORMAT_1 / "dataset", "data")
    old = khop.open(FORMAT_1 / "dataset")
    key = next(key for key in old.graph.relations if not key[1].startswith("rev_"))
    row = {"source": old.ids[key[0]][0], "target": old.ids[key[2]][-1], "weight": 2, "time": 9}
    khop.append_tables("data", pd.DataFrame([row | {"_relation": key[1]}]))
    assert edges_of(khop.open("data"), key) == [*edges_of(old, key), (row["source"], row["target"])]
    assert verify_stored(Path("data")) == len(stored())


def test_many_appends_are_folded_in():
    load("1,2,0\n", time=3)
    for batch in range(4):
        times = np.arange(400) + 400 * batch + 1
        khop.append_tables("data", pd.DataFrame({"source": times % 7, "target": 1, "time": times}))
        is_listed = "added" in json.loads(stored()["manifest.json"])["relations"][0]
        assert is_listed == (batch != 2)
    assert times_of(khop.open("data")) == list(range(1601))


@pytest.mark.parametrize(
    ("edges", "nodes", "cause"),
    [
        ("a,zz,1,2024-03-01,1,no\n", "", "an id that is not in the dataset.*payee='zz'"),
        ("a,b,-1,2024-03-01,1,no\n", "", "negative weight"),
        ("a,b,1,,1,no\n", "", "no time"),
        ("a,b,1,2024-03-01,much,no\n", "", "not a plain, finite number"),
        (
            MORE_EDGES,
            MORE_NODES + "a,1,Oslo,x,2024-01-01,train\n",
            "the id of an earlier node.*row 3",
        ),
        ("", MORE_NODES + MORE_NODES, "2 rows have the id of an earlier node"),
        ("", ",1,Oslo,x,2024-01-01,train\n", "no id"),
    ],
)
def test_a_faulty_row_is_named_and_changes_nothing(edges, nodes, cause):
    load(EDGES, NODES, **FLAGS)
    before = stored()
    tables = write("e2.csv", headed(EDGES, edges)), write("n2.csv", headed(NODES, nodes))
    with pytest.raises(ValueError, match=cause):
        khop.append_tables("data", tables[0], nodes=tables[1])
    assert stored() == before


def test_a_missing_column_and_another_kind_of_id_are_refused():
    load(nodes="id,n\n1,1\n2,2\n3,3\n")
    for table, cause in [
        ("id,m\n4,1\n", "needs the column 'n'"),
        ("id,n\n04,1\n", "another kind of id"),
        ("id,n\n4,\n", "a missing feature"),
    ]:
        with pytest.raises(ValueError, match=cause):
            khop.append_tables("data", nodes=write("more.csv", table))


def test_a_second_writer_and_a_linked_copy_are_refused(capsys):
    load()
    with sole_writer(Path("data")), ThreadPoolExecutor(1) as other:
        assert other.submit(main, ["append", "data", "--edges", "e.csv"]).result() == 1
    assert "in use" in capsys.readouterr().err
    shutil.copytree("data", "twin", copy_function=os.link)
    with pytest.raises(ValueError, match="shares its files"):
        khop.append_tables("twin", "e.csv")


def test_an_append_that_stops_at_any_step_is_whole_or_absent(monkeypatch):
    """Each sync and rename fails in turn. What was written before it stays, as after a kill."""
    before = facts(load(EDGES, NODES, **FLAGS))
    tables = write("e2.csv", headed(EDGES, MORE_EDGES)), write("n2.csv", headed(NODES, MORE_NODES))
    after = facts(khop.append_tables(shutil.copytree("data", "whole"), tables[0], nodes=tables[1]))
    outcomes, left = [], [0]

    def failing(function):
        def call(*arguments):
            left[0] -= 1
            if left[0] == -1:
                raise KeyboardInterrupt
            return function(*arguments)

        return call

    for name in ("fsync", "replace"):
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    while left[0] <= 0:
        folder, left[0] = shutil.copytree("data", f"try{len(outcomes)}"), len(outcomes)
        with contextlib.suppress(KeyboardInterrupt):
            khop.append_tables(folder, tables[0], nodes=tables[1])
        outcomes.append(facts(khop.open(folder)))
        verify_stored(Path(folder))
        if outcomes[-1] == before:
            assert facts(khop.append_tables(folder, tables[0], nodes=tables[1])) == after
            verify_stored(Path(folder))
    assert outcomes[0] == before
    assert outcomes[-1] == after
    assert all(outcome in (before, after) for outcome in outcomes)


def test_a_full_disk_gives_an_error_and_loses_nothing():
    """A limit on the size of files stands for the disk."""
    count = 100_000
    nodes = pd.DataFrame({"id": range(count), "n": 1.0})
    khop.import_tables("data", write("e.csv", "1,2\n"), nodes=nodes)
    more = nodes[:5000].assign(id=range(count, count + 5000))
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (8 * count + 1000, limits[1]))
    try:
        with pytest.raises(OSError, match="nodes0-ids.npy") as raised:
            khop.append_tables("data", nodes=more)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert raised.value.errno == errno.EFBIG
    assert khop.open("data").graph.num_nodes == count
    assert khop.append_tables("data", nodes=more).ids.tolist() == list(range(count + 5000))
    assert verify_stored(Path("data"))
