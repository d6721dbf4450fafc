"""Tables in, datasets out."""

from pathlib import Path

import numpy as np
import pytest
import torch

import khop
from imported import PATH, edges_of, load, times_of, write
from khop._importer import Clock, read_pairs

duckdb = pytest.importorskip("duckdb")

pytestmark = pytest.mark.usefixtures("scratch_folder")


@pytest.mark.parametrize(
    "text",
    [
        "source,target\n1,2\n2,3\n3,1",
        "\ufeffSource;TARGET\r\n1;2\r\n\r\n2;3\r\n;\r\n3;1\r\n",
        "My graph\nExported,today\n\nfrom,to\n1,2\n2,3\n3,1\n",
        'My graph,,\n,,\nuser,friend,note\n1,2,a\n2,3,"b,\nc"\n3,1,\n',
        "dst|src\n2|1\n3|2\n1|3\n",
        ",a,b\n0,1,2\n1,2,3\n2,3,1\n",
        '"src", "dst"\n1, 2\n2, 3\n 3 , 1\n',
        "# Nodes: 3, Edges: 3\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n3\t1\n",
        "% sym unweighted\n% 3 3 3\n1  2 \n 2\t3\r\n# halfway\n3 1\n\n",
        "1 2\t7\n2 3\t8\n3 1\t9\n",
        "src,dst\n1,2\nsrc,dst\n2,3\n3,1\n",
        "1,2\n  \n2,3\n\t\n3,1\n ",
        "1,2\n2,3\r\n3,1\r",
        "1::2::5::978300760\n2::3::4::978300761\n3::1::1::978300762\n",
        "to_address,from_address\n2,1\n3,2\n1,3\n",
        "timestamp,a,type,b\n7,1,x,2\n8,2,x,3\n9,3,y,1\n",
    ],
)
def test_untidy_files_give_the_clean_result(text):
    assert edges_of(load(text)) == PATH


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "e.csv is empty"),
        ("source,target\n", {}, "no edges"),
        ("a,b\nc,d\n", {}, "`header=True` or `header=False`"),
        ("1,2\n2,3\n3,1,9\n", {}, "e.csv.*Line: 3"),
        ('src,dst\n1,2\n2,"3\n3,1\n', {}, "unterminated quote"),
        ("1 2\n2 3\n3\n", {}, "e.csv.*not have 2 values"),
        ("a,b\n1,2\n".encode("utf-16"), {}, "not UTF-8"),
        ("a,b\n1,2\n", {"source": "c"}, "no column 'c'; it has 'a', 'b'"),
        ("a,b\n1,2\n,3\n4,\n", {}, "e.csv: 2 rows.*row 2.*b='3'.*`drop=.incomplete.`"),
        ("1,2,-1\n", {"weight": 3}, "negative weight"),
        ("1;2;1,234\n", {"weight": 3}, "'1,234'.*thousands"),
        ("1,2,01/02/03\n", {"time": 3}, "01/02/03.*`time_format`"),
        ("1,2\n2,9\n", {"nodes": "id\n1\n2\n"}, "e.csv: 1 row.*n.csv.*'9'.*`drop=.dangling.`"),
        ("1,2\n", {"nodes": "id\n1\n2\n1\n"}, "n.csv: 1 row.*row 3.*`drop=.repeated-ids.`"),
        ("1,2\n", {"nodes": "id,a\n1,5\n2,NA\n"}, "n.csv: 1 row.*a='NA'.*`fill_missing=True`"),
        ("1,2\n", {"nodes": "id,a\n1,5\n2,6\n3,x\n"}, "a='x'"),
        ("1,2\n", {"nodes": "id\n1\n2\n", "features": np.ones((3, 2))}, "has 2.*has 3"),
        ("0,1\n", {"features": np.array([[1], [np.nan]])}, "row 1.*`fill_missing=True`"),
        ("1,2\n", {"features": np.ones((2, 2))}, r"\(0 to 1\)"),
        ("1,2\n", {"label": "kind"}, "`nodes`"),
        ("%%MatrixMarket matrix coordinate pattern general\n2 2 2\n1 2\n", {}, "declares 2"),
        ("%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 2\n", {}, "two node types"),
    ],
)
def test_bad_input_is_refused_with_its_cause(text, options, message):
    with pytest.raises(ValueError, match=message):
        load(text, **options)
    assert {path.name for path in Path().iterdir()} <= {"e.csv", "n.csv"}


def test_ids_come_back_as_written():
    assert edges_of(load("007,7\n7,1.0\n1e3,+7\n")) == [("007", "7"), ("7", "1.0"), ("1e3", "+7")]
    assert edges_of(load(f"{2**64},1\n")) == [(str(2**64), "1")]
    assert edges_of(load("#a,#b\nc,#a\nNA,c\n")) == [("#a", "#b"), ("c", "#a"), ("NA", "c")]
    assert load("10,-9\n").ids.tolist() == [-9, 10]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("1,2.0\n2,1.0\n", "'1' and '1.0' are different node ids"),
        ("#DIV/0!,2\n2,3\n3,1\n", "but 1 not, such as '#DIV/0!'"),
        ("1 likes 2\n2 knows 3\n", "`relation=2`"),
    ],
)
def test_doubtful_ids_are_kept_with_a_warning(text, warning, caplog):
    assert load(text).graph.num_edges == text.count("\n")
    assert warning in caplog.text


def test_repeats_and_self_loops_stay_unless_dropped():
    text = "2,1\n1,1\n2,1\n1,2\n"
    given = [(2, 1), (1, 1), (2, 1), (1, 2)]
    assert edges_of(load(text)) == given
    assert edges_of(load(text, undirected=True)) == [*given, (1, 2), (1, 2), (2, 1)]
    both = ["repeated-edges", "self-loops"]
    assert edges_of(load(text, drop=both, undirected=True)) == [(2, 1), (1, 2)]


def test_dropped_and_added_nodes_keep_their_rows_aligned():
    nodes = "id,kind,age\n2,b,20\n2,c,0\n,c,0\n1,,10\n"
    drop = ["repeated-ids", "incomplete", "dangling"]
    data = load(nodes=nodes, label="kind", features=np.arange(4), drop=drop)
    assert (data.ids.tolist(), edges_of(data)) == ([2, 1], [(1, 2)])
    assert (data.nodes["x"].tolist(), data.nodes["y"].tolist()) == ([[0], [3]], [0, -1])
    data = load(nodes=nodes, label="kind", drop=drop, add_nodes=True, fill_missing=True)
    assert (data.ids.tolist(), edges_of(data)) == ([2, 1, 3], PATH)
    assert (data.nodes["x"].tolist(), data.nodes["y"].tolist()) == ([[20], [10], [15]], [0, -1, -1])


@pytest.mark.parametrize(
    ("cell", "time_format", "expected", "unit"),
    [
        ("1700000000123456789", None, 1700000000123456789, "integer"),
        ("1289241911.72836", None, 1289241911728360, "microseconds"),
        ("1970-01-02", None, 86_400 * 10**6, "microseconds"),
        ("1970/01/01 00:01", None, 60 * 10**6, "microseconds"),
        ("1970-01-01T02:00:01+02:00", None, 10**6, "microseconds"),
        ("02/01/1970", "%d/%m/%Y", 86_400 * 10**6, "microseconds"),
    ],
)
def test_times_are_exact(cell, time_format, expected, unit):
    data = load(f"a,b,at\n1,2,{cell}\n", time="at", time_format=time_format)
    assert (times_of(data), data.metadata["import"]["time_unit"]) == ([expected], unit)


def test_node_and_edge_times_share_a_unit():
    data = load("1,2,2.5\n", "id,born\n1,1\n2,2\n", time=3, node_time="born")
    assert data.graph._structure.node_arrays[0]["times"].tolist() == [10**6, 2 * 10**6]
    with pytest.raises(ValueError, match="e.csv has dates, but n.csv has whole numbers"):
        load("1,2,2020-01-01\n", "id,born\n1,1\n2,2\n", time=3, node_time="born")


@pytest.mark.parametrize(
    ("text", "times"),
    [("20,10,7\n", [7]), ("t,dst,src\n7,10,20\n", [7]), ("source,target,score\n20,10,7\n", None)],
)
def test_the_columns_of_pairs_go_by_their_names_or_else_by_their_order(text, times):
    pairs, found = read_pairs(write("p.csv", text), [np.array([10, 20])] * 2, Clock("integer", 9))
    assert (pairs.tolist(), None if found is None else found.tolist()) == ([[1], [0]], times)


def test_columns_are_encoded_and_recorded():
    nodes = (
        "id;size;it's \"{}\";v;ok\n1;0,5;o'{};[1, 2];True\n2;1,5;b;[3, 4];False\n3;1;b;[5, 6];TRUE"
    )
    assert load(nodes=nodes).nodes["x"].tolist() == [[0.5, 1, 2, 1], [1.5, 3, 4, 0], [1, 5, 6, 1]]
    data = load(nodes=nodes, feature_columns=['it\'s "{}"', "SIZE"])
    assert data.nodes["x"].tolist() == [[0, 1, 0.5], [1, 0, 1.5], [1, 0, 1]]
    category, number = data.metadata["import"]["nodes"][""]["features"]
    assert (category["categories"], number["mean"]) == (["b", "o'{}"], 1)


@pytest.mark.parametrize(
    ("cells", "asked", "kind", "classes", "y"),
    [
        (["10.0", "NA", "2"], None, "class", ["2", "10"], [1, -1, 0]),
        (["NA", "EU", ""], None, "class", ["EU", "NA"], [1, 0, -1]),
        (["0.5", "", "2"], None, "number", None, [0.5, np.nan, 2]),
        (
            ["b|a", "", "b"],
            "multi-label",
            "multi-label",
            ["a", "b"],
            [[1, 1], [np.nan] * 2, [0, 1]],
        ),
    ],
)
def test_labels(cells, asked, kind, classes, y):
    nodes = "id,y\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate(cells, 1))
    data = load(nodes=nodes, label="y", label_kind=asked)
    record = data.metadata["import"]["nodes"][""]["label"]
    assert (record["kind"], record.get("classes")) == (kind, classes)
    np.testing.assert_array_equal(data.nodes["y"], y)


@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), (">f8", "F"), ("i2", "C")])
def test_npy_features_go_by_row_number(dtype, order):
    x = np.arange(8).reshape(4, 2).astype(dtype, order=order)
    np.save("x.npy", x)
    data = load(features="x.npy")
    assert (data.nodes["x"].dtype, data.nodes["x"].tolist()) == (torch.float32, x.tolist())
    assert edges_of(data) == PATH


def test_file_names_are_text_and_patterns_join_files_in_order():
    write("a1.csv", "8,9\n")
    assert edges_of(khop.import_tables("d'", write("a[1].csv", "1,2\n"))) == [(1, 2)]
    write("it's/1.txt.gz", "1 2\n2 3\n")
    write("it's/2.txt.gz", "3 1\n")
    assert edges_of(khop.import_tables("data", "it's/*.gz")) == PATH


def test_parquet_edges_keep_their_order_across_files_and_slices(monkeypatch):
    monkeypatch.setattr("khop._importer.database.SLICE_VALUES", 70_000)
    for part in (0, 1):
        span = f"range({part * 150_000}, {(part + 1) * 150_000}) t(i)"
        duckdb.sql(f"SELECT i * 7919 % 5003 src, i % 4999 dst FROM {span}").to_parquet(
            f"{part}.parquet"
        )
    data = khop.import_tables("data", "*.parquet")
    assert edges_of(data) == [(i * 7919 % 5003, i % 4999) for i in range(300_000)]


def test_parquet_lists_and_dates():
    duckdb.sql(
        "FROM (VALUES (1, [0.5, 1], ['a'], DATE '1970-01-02'), (2, [2, 3], ['a', 'b'], NULL), "
        "(3, [4, 5], [], NULL)) t(id, v, tags, seen)"
    ).to_parquet("n.parquet")
    data = khop.import_tables("data", write("e.csv", "1,2\n"), nodes="n.parquet", label="tags")
    assert data.nodes["x"].tolist() == [[0.5, 1], [2, 3], [4, 5]]
    assert data.nodes["y"].tolist() == [[1, 0], [1, 1], [0, 0]]


def test_data_frames():
    pandas = pytest.importorskip("pandas", reason="pandas is not installed")
    edges = pandas.DataFrame({"to": [2, 3, None, 1], "from": [1, 2, 2, 3]})
    edges["at"] = pandas.to_datetime([1, 2, 3, 4], unit="s")
    nodes = pandas.DataFrame({"id": ["3", "2", "1"], "kind": pandas.Categorical(["b", None, "a"])})
    data = khop.import_tables("d", edges, nodes=nodes, label="kind", time="at", drop="incomplete")
    assert (edges_of(data), data.nodes["y"].tolist()) == (PATH, [1, -1, 0])
    assert times_of(data) == [10**6, 2 * 10**6, 4 * 10**6]


def test_a_relation_column_makes_relations_whose_reverses_share_times_and_weights():
    text = "head,r,tail,t,w\na,likes,b,5,0.5\nb,knows,c,6,1\nc,likes,a,7,2\n"
    data = load(text, relation="r", time="t", weight="w", undirected=True)
    likes, reverse = ("node", "likes", "node"), ("node", "rev_likes", "node")
    assert edges_of(data, likes) == [("a", "b"), ("c", "a")]
    assert edges_of(data, reverse) == [("b", "a"), ("a", "c")]
    index = data.graph.relations.index(reverse)
    assert times_of(data, index) == [5, 7]
    assert data.graph._structure.edge_arrays[index]["weights"].tolist() == [0.5, 2]
    noted = {"key": list(reverse), "undirected": False, "reverse_of": list(likes)}
    assert noted.items() <= data.metadata["import"]["relations"][index].items()
