"""Graph files, matrices and workbooks; and files that are damaged, too large or unknown."""

import datetime
import gzip
import json
import os
import pickle
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import khop
from imported import PATH, edges_of, load, times_of, write
from support import run_python

pytest.importorskip("duckdb")

pytestmark = pytest.mark.usefixtures("scratch_folder")

WRITERS = {
    "g.graphml": nx.write_graphml,
    "g.graphml.gz": nx.write_graphml,
    "g.gml": nx.write_gml,
    "g.net": nx.write_pajek,
    "g.json": lambda graph, name: write(name, json.dumps(nx.node_link_data(graph, edges="edges"))),
    "G.JSON": lambda graph, name: write(name, json.dumps(nx.node_link_data(graph, edges="links"))),
}


@pytest.mark.parametrize("kind", [nx.DiGraph, nx.Graph])
@pytest.mark.parametrize("name", WRITERS)
def test_a_graph_file_gives_its_nodes_edges_and_attributes(name, kind):
    graph = kind()
    for node, club in (("007", "a, b"), ("Ann Lee", "c"), ("alone", "c")):
        graph.add_node(node, club=club)
    graph.add_edge("007", "Ann Lee", weight=2.5)
    WRITERS[name](graph, name)
    data = khop.import_tables("data", name, label="club", weight="weight")
    both = [("007", "Ann Lee"), ("Ann Lee", "007")]
    assert edges_of(data) == both[: 1 if kind is nx.DiGraph else 2]
    assert (data.ids.tolist(), data.nodes["y"].tolist()) == (list(graph), [0, 1, 1])
    assert "x" not in data.nodes
    assert set(data.graph._structure.edge_arrays[0]["weights"].tolist()) == {2.5}


def test_an_adjacency_list_is_undirected_whether_it_lists_an_edge_once_or_twice():
    data = khop.import_tables("data", write("g.adjlist", " # a note\n1 3 2\n \n2 1\n10\n"))
    assert sorted(edges_of(data)) == [(1, 2), (1, 3), (2, 1), (3, 1)]
    assert data.ids.tolist() == [1, 2, 3, 10]


def test_gml_without_labels_goes_by_ids_and_graphml_has_defaults():
    text = "graph [ directed 1 node [ id 5 ] node [ id 7 ] edge [ source 7 target 5 ] ]"
    assert edges_of(khop.import_tables("data", write("g.gml", text))) == [(7, 5)]
    graph = nx.Graph([(1, 2)], node_default={"size": 3})
    graph.nodes[1]["size"] = 4
    nx.write_graphml(graph, "g.graphml")
    assert khop.import_tables("data", "g.graphml").nodes["x"].tolist() == [[4], [3]]


PAJEK = '*Vertices 2\n1 "a"\n2 "b"\n'


def test_an_empty_section_of_a_pajek_file_does_not_set_the_direction():
    data = khop.import_tables("data", write("g.net", PAJEK + "*Arcs\n*Edges\n1 2\n"))
    assert edges_of(data) == [("a", "b"), ("b", "a")]


@pytest.mark.parametrize("name", ["a.npz", "a.mat"])
@pytest.mark.parametrize(
    ("rows", "edges"),
    [
        ([[0, 2, 0], [0, 0, 0], [0, 0, 0]], [(0, 1)]),
        ([[0, 2, 0], [2, 2, 0], [0, 0, 0]], [(0, 1), (1, 0), (1, 1)]),
    ],
)
def test_a_matrix_has_an_edge_for_each_entry(name, rows, edges):
    matrix = scipy.sparse.csc_matrix(rows)
    scipy.sparse.save_npz("a.npz", matrix)
    scipy.io.savemat("a.mat", {"Problem": {"A": matrix, "name": "toy"}, "group": np.ones((3, 2))})
    data = khop.import_tables("data", name, weight="value", label=np.array([1, 0, 1]))
    assert (sorted(edges_of(data)), data.nodes["y"].tolist()) == (edges, [1, 0, 1])
    assert set(data.graph._structure.edge_arrays[0]["weights"].tolist()) == {2}
    both = khop.import_tables("data", name, undirected=True)
    assert sorted(edges_of(both)) == sorted({*edges, (1, 0)})


def workbook(**sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return "book.xlsx"


def test_a_workbook_gives_edges_and_nodes_with_ids_and_dates_as_they_show():
    noon = datetime.datetime(2024, 1, 3, 12)
    book = workbook(
        Nodes=[["id", "kind", "size"], ["007", "a", 0.5], [7, "#N/A", 1], ["x; y", "b", True]],
        Edges=[
            ["Our network"],
            [],
            ["from", "to", "at"],
            [7, "007", noon],
            [7, "x; y", noon.date()],
        ],
    )
    data = khop.import_tables("data", book, nodes=book, label="kind", time="at")
    assert edges_of(data) == [("7", "007"), ("7", "x; y")]
    assert times_of(data) == [1704240000 * 10**6, 1704283200 * 10**6]
    assert (data.nodes["y"].tolist(), data.nodes["x"].tolist()) == ([0, -1, 1], [[0.5], [1], [1]])


def test_a_workbooks_other_sheets_and_rounded_ids_are_named(caplog):
    khop.import_tables("data", workbook(One=[["src", "dst"], [1, 1.234e17]], Two=[[1]]))
    assert "the sheet 'One', not 'Two'" in caplog.text
    assert "a spreadsheet has rounded" in caplog.text


def test_a_file_of_no_bytes_in_a_glob_is_passed_over():
    for name, text in (("0.csv", ""), ("1.csv", "1,2\n2,3\n"), ("2.csv.gz", ""), ("3.csv", "3,1")):
        write(f"parts/{name}", text)
    assert edges_of(khop.import_tables("data", "parts/*")) == PATH


def test_the_last_of_too_few_names_takes_the_rest_of_the_row():
    header = "user_id,item_id,timestamp,state_label,comma_separated_list_of_features\n"
    data = load(header + "1,2,0.0,0,0.1,0.2,0.3\n2,3,36.0,1,0.4,0.5,0.6\n", time="timestamp")
    assert (edges_of(data), times_of(data)) == (PATH[:2], [0, 36])
    data = load(nodes="id,age,features\n1,9,1,2\n2,8,3,4\n3,7,5,6\n")
    assert data.nodes["x"].tolist() == [[9, 1, 2], [8, 3, 4], [7, 5, 6]]


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("form", ["n.csv", "n.parquet"])
def test_a_wide_table_gives_its_numbers(form, gaps):
    pandas = pytest.importorskip("pandas")
    x = np.arange(3 * 1200.0).reshape(3, -1)
    x[1, ::2] = np.nan if gaps else x[1, ::2]
    nodes = pandas.DataFrame(x).add_prefix("f").assign(kind=['a, "b"', "c", "c"], id=[1, 2, 3])
    getattr(nodes, "to_" + form[2:])(form, index=False)
    edges = write("e.csv", "1,2\n")
    data = khop.import_tables("data", edges, nodes=form, label="kind", fill_missing=gaps)
    assert data.nodes["x"].tolist() == np.arange(3600).reshape(3, -1).tolist()
    assert data.metadata["import"]["nodes"][""]["label"]["classes"] == ['a, "b"', "c"]


def gzip_with_a_wrong_sum():
    data = bytearray(gzip.compress(b"".join(b"%d,%d\n" % (i, i + 1) for i in range(100_000))))
    data[-6] ^= 1
    return data


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
REFUSED = {
    "sum.csv.gz": (gzip_with_a_wrong_sum, "not a whole gzip file: CRC"),
    "cut.csv.gz": (lambda: gzip_with_a_wrong_sum()[:-900], "not a whole gzip file"),
    "zeros.csv": (lambda: b"1,2\n" * 10**5 + b"\0" * 99, "not UTF-8"),
    "last.csv": (
        lambda: b"1,2\n" * 2000 + b"3," + b"4" * 40_000_000,
        "line 2,001 .* 2,000,000 bytes",
    ),
    "quote.csv": (lambda: b"1,2\n" * 2000 + b'3,"4\n' + b"5,6\n" * 10**7, "Line: 2001"),
    "commas.csv": (lambda: b"," * 100_000_000, "limit of 2,000,000 bytes"),
    "cells.csv": (lambda: b"1," * 60_000, "limit of 50,000"),
    "g.pkl": (lambda: pickle.dumps(PATH), "khop reads UTF-8 text.*GraphML"),
    "lfs.csv": (lambda: LFS, "Git LFS pointer.*khop reads"),
    "lfs.npz": (lambda: LFS, "Git LFS pointer"),
    "lfs.graphml": (lambda: LFS, "Git LFS pointer"),
    "cut.graphml": (lambda: b"<graphml><graph>", "not GraphML, or is damaged"),
    "cut.xlsx": (lambda: b"PK\3\4", "not a workbook"),
    "cut.mat": (lambda: b"MATLAB 5.0", "not a MATLAB file"),
    "rows.json": (lambda: b'[{"source": 1, "target": 2}]', "not node-link JSON"),
    "d3.json": (
        lambda: b'{"nodes": [{"id": "a"}], "links": [{"source": 0, "target": 0}]}',
        "ids that its nodes lack",
    ),
    "stray.net": (lambda: (PAJEK + "*Arcs\n1 9\n").encode(), "vertices needs a line"),
    "mixed.net": (lambda: (PAJEK + "*Arcs\n1 2\n*Edges\n2 1\n").encode(), "one section"),
    "names.csv": (lambda: b",".join(b"n%d" % i for i in range(99)) + b"\n", "and 89 more"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_cannot_be_read_is_refused_in_a_short_line(name):
    content, reason = REFUSED[name]
    Path(name).write_bytes(content())
    with pytest.raises(ValueError, match=reason) as refusal:
        khop.import_tables("data", name)
    assert name in str(refusal.value)
    assert len(str(refusal.value)) < 400
    assert os.listdir() == [name]


def test_an_archive_of_other_arrays_and_a_matrix_with_a_bad_index_are_refused():
    np.savez("a.npz", edges=np.eye(2))
    with pytest.raises(ValueError, match="holds the arrays 'edges'.*khop reads"):
        khop.import_tables("data", "a.npz")
    np.savez("a.npz", format="csr", shape=[2, 2], data=[1], indices=[9], indptr=[0, 1, 1])
    with pytest.raises(ValueError, match="a.npz is not a"):
        khop.import_tables("data", "a.npz")


@pytest.mark.slow
def test_a_class_outside_ascii_is_imported_in_an_ascii_locale():
    write("e.csv", "1,2\n")
    write("n.csv", "id,kind\n1,é\n2,a\n")
    arguments = ["import", "d", "--edges", "e.csv", "--nodes", "n.csv", "--label", "kind"]
    script = f"import khop.cli; exit(khop.cli.main({arguments}))"
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}
    done = run_python(script, env=os.environ | plain)
    assert (done.returncode, done.stderr) == (0, "")
    assert khop.open("d").metadata["import"]["nodes"][""]["label"]["classes"] == ["a", "é"]
