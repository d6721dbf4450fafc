"""What the import picks unasked is right, or comes with a warning that names the way out."""

import re

import numpy as np
import pytest
import torch

import khop
from imported import PATH, edges_of, load, times_of, write

pytest.importorskip("duckdb")

pytestmark = pytest.mark.usefixtures("scratch_folder")


def table(header, row, count=40):
    return header + "\n" + "".join(row(i) + "\n" for i in range(1, count + 1))


@pytest.mark.parametrize(
    ("text", "options", "warning"),
    [
        ("user_id,item_id\n0,0\n0,1\n1,0\n", {}, "two kinds of node.*`schema` with .nodes.user"),
        ("userId,movieId\n1,1\n", {"source": 1, "target": 2}, "two kinds of node"),
        (":START_ID(Actor),:END_ID(Film)\n1,1\n", {}, "two kinds of node"),
        ("<a> <knows> <b> .\n", {}, "`relation=2`"),
        (table("", lambda i: f"{i % 19}\t{i % 2}\t{i * 3 % 19}\t{i}"), {}, "`relation=2`"),
        ("3 3\n1 2\n2 3\n3 1\n", {}, "numbers of nodes and edges; `header=True`"),
        ("4,4,3\n0,1,1\n1,2,1\n2,3,1\n", {}, "numbers of nodes and edges"),
        ("# Nodes: 3 Edges: 4\n1 2\n2 3\n", {}, "announces 4 edges, but has 2"),
        ("id,a,b\n1,5,6\n2,6,7\n", {}, "'id' only counts the rows.*`source`"),
        ("a,w,b\n1,0.5,2\n2,0.25,3\n", {}, "'w' holds fractions.*`target`"),
        ("a,b,source\n1,2,web\n", {}, "only one end has a usual name"),
        ("1,2,45294.5\n", {"time": 3}, "a spreadsheet's days"),
        ("1,2,20240131\n", {"time": 3}, '`time_format="%Y%m%d"`'),
        ("1,2,02/01/67\n", {"time": 3, "time_format": "%d/%m/%y"}, "1 times in the future"),
        ("1,2\n", {"time_format": "%Y"}, "`time_format` is not used"),
        ("1,2\n", {"label_kind": "class"}, "`label_kind` is not used"),
        ("src,dst\n1.23457E+17,2\n", {}, "a spreadsheet has rounded"),
        ("src,dst\nTP53,2-Sep\nMYC,TP53\n", {}, "a spreadsheet has made a date"),
        ("1,2\n2,3\n", {"label": [0, 1, 0], "drop": "dangling"}, "seem to count from 1"),
        ("0,1\n", {"nodes": "id\n1\n2\n", "add_nodes": True}, "seem to count from 0"),
        ("1,2\n", {"nodes": "id\tv\n1\t0,1\n2\t1,0\n"}, "decimal comma"),
        ("1,2\n", {"nodes": "id,a\n1,3\n2,4\nTotal,7\n"}, "a row of sums"),
        ("1,2\n", {"nodes": "id,x\n1,0\n2,0\n"}, "the same features"),
        ("1,2\n", {"nodes": "id,train_mask_0\n1,0\n2,1\n"}, "a label or a split"),
        ("1,2\n", {"nodes": "id\tv\n1\t[1700000000]\n2\t[1700000001]\n"}, "float32 cannot tell"),
        ("0,1\n", {"features": np.array([1700000000, 1700000010])}, "float32 cannot tell"),
        (
            "1,2,1700000000000\n",
            {"time": 3, "nodes": "id,t\n1,1700000000\n2,5\n", "node_time": "t"},
            "write both in one unit",
        ),
    ],
)
def test_a_doubtful_reading_draws_a_warning(text, options, warning, caplog):
    load(text, **options)
    assert any(re.search(warning, line) for line in caplog.messages), caplog.messages


@pytest.mark.parametrize(
    "text",
    [
        "1,2\n2,3\n3,1\n",
        "id_1,id_2\n0,1\n1,0\n",
        "user_id,friend_id,weight\n0,1,5\n1,0,6\n",
        "follower_id,followee_id\n0,1\n1,0\n",
        "citing_paper_id,cited_paper_id\n0,1\n1,0\n",
        "user_id,item_id\nu0,i0\n",
        "home_team_id,away_team_id\n0,1\n1,0\n",
        "1,2,10\n2,3,20\n3,1,30\n",
        table("", lambda i: f"{i * i % 23},{i * 7 % 23},{i % 5},{10**9 + i}"),
    ],
)
def test_an_ordinary_table_draws_none(text, caplog):
    load(text)
    assert caplog.messages == []


def test_the_ends_of_triples_and_of_neo4js_header_are_found():
    triples = "<a> <knows> <b> .\n<b> <likes> <c> .\n"
    assert edges_of(load(triples)) == [("<a>", "<b>"), ("<b>", "<c>")]
    assert edges_of(load(triples, relation=2), ("node", "<likes>", "node")) == [("<b>", "<c>")]
    data = load(":START_ID(Actor),role,:END_ID(Film),:TYPE\nkeanu,Neo,tt01,ACTED_IN\n")
    assert edges_of(data) == [("keanu", "tt01")]
    assert edges_of(load("3 3\n1 2\n2 3\n3 1\n", header=True)) == PATH


@pytest.mark.parametrize(
    ("text", "edge"),
    [
        ("emp_no,dept_no,from_date,to_date\n1,2,1990,1991\n", (1, 2)),
        ("Gene::1 Gene::2\n\n", ("Gene::1", "Gene::2")),
        ("user::1 42\n", ("user::1", "42")),
        ("1::2::2024-01-01 09:30\n", (1, 2)),
    ],
)
def test_what_only_resembles_another_form_is_read_as_it_is(text, edge):
    assert edges_of(load(text, header=text.startswith("emp"))) == [edge]


def test_lists_of_many_lengths_are_no_default_feature():
    assert "x" not in load(nodes="id,friends\n1,3;17;40\n2,5;9\n3,1;2\n").nodes


def test_ids_from_one_beside_an_array_are_noticed_and_the_remedy_works():
    with pytest.raises(ValueError, match="seem to count from 1.*`nodes`") as refusal:
        load("1,2\n2,3\n", label=np.array([0, 1, 2]))
    assert "dangling" not in str(refusal.value)
    data = load("1,2\n2,3\n", "1\n2\n3\n", label=np.array([0, 1, 2]))
    assert (data.ids.tolist(), data.nodes["y"].tolist()) == ([1, 2, 3], [0, 1, 2])


@pytest.mark.parametrize(
    ("text", "options", "reason"),
    [
        (
            "1,2,2024-01-01\n",
            {"nodes": "id,t\n1,45294.5\n2,45295\n", "node_time": "t"},
            "not seconds since 1970",
        ),
        ("1,2,2024-01-01\n1,2,45294.5\n2,1,2024-01-02\n", {}, "45294.5"),
        ("1,2,02/01/24\n", {"time_format": "%d/%m/%Y"}, "a year before 1000|not match"),
    ],
)
def test_a_date_that_would_change_is_refused(text, options, reason):
    with pytest.raises(ValueError, match=reason):
        load(text, time=3, **options)


def test_seconds_since_1970_still_go_with_dates():
    data = load("1,2,1704283200.5\n", "id,t\n1,2024-01-01\n2,2024-01-02\n", time=3, node_time="t")
    assert times_of(data) == [1704283200_500_000]


def test_a_float_that_may_have_rounded_an_id_is_refused():
    with pytest.raises(ValueError, match="not an exact whole number"):
        khop.import_tables("data", {"src": np.array([2**53 + 1], float), "dst": np.array([1])})


@pytest.mark.parametrize(
    ("labels", "y", "classes", "said"),
    [
        ([0, 1, -1, 1, -1], [0, 1, -1, 1, -1], ["0", "1"], "-1 are read as unlabelled"),
        ([1.0, -1, -1, 1, np.nan], [1, 0, 0, 1, -1], ["-1", "1"], "-1 is a class"),
        ([-2, -1, 0, 1, 2], [0, 1, 2, 3, 4], ["-2", "-1", "0", "1", "2"], "-1 is a class"),
        (["a", "#N/A", "b", "#VALUE!", np.nan], [0, -1, 1, -1, -1], ["a", "b"], ""),
        (["1", "#DIV/0!", "2", "<NA>", "1"], [0, -1, 1, -1, 0], ["1", "2"], ""),
        (["a", "NA", "a", "a", "a"], [1, 0, 1, 1, 1], ["NA", "a"], "'NA' is a class"),
        (np.ma.array([0, 1, 7, 1, 0], mask=[0, 0, 1, 0, 0]), [0, 1, -1, 1, 0], ["0", "1"], ""),
    ],
)
def test_marks_for_a_missing_label_are_no_classes(labels, y, classes, said, caplog):
    caplog.set_level("INFO")
    data = load(label=labels)
    assert data.nodes["y"].tolist() == y
    assert data.metadata["import"]["nodes"][""]["label"]["classes"] == classes
    assert said in caplog.text


def test_numbers_far_from_zero_stay_apart_as_features_and_as_labels():
    nodes = "id,at\n1,1700000000\n2,1700000010\n3,1700000040\n"
    data = load(nodes=nodes)
    [record] = data.metadata["import"]["nodes"][""]["features"]
    expected = [1700000000, 1700000010, 1700000040]
    assert (data.nodes["x"][:, 0].double() + record["offset"]).tolist() == expected
    assert len(load(nodes=nodes + "4,1700200000\n").nodes["x"].unique()) == 4
    assert load(nodes=nodes, label="at", label_kind="number").nodes["y"].tolist() == expected


@pytest.mark.parametrize(
    ("nodes", "warning"),
    [
        (table("id,facebook_id,y", lambda i: f"{i},{i * 977},a"), "'facebook_id' looks like an id"),
        (table("id,serial,y", lambda i: f"{i},{i * 977},a", 1000), "'serial' looks like an id"),
        (table("id,code,y", lambda i: f"{i},{i % 2},{'ab'[i % 2]}"), "'code' looks like a label"),
        (table("id,fold,y", lambda i: f"{i},{i % 3},a"), "'fold' looks like a label or a split"),
        (table("id,y", lambda i: f"{i},{i * 3}"), '`label_kind="number"`'),
    ],
    ids=range(5),
)
def test_a_doubtful_column_of_the_node_table_draws_a_warning(nodes, warning, caplog):
    load(nodes=nodes, label="y")
    assert warning in caplog.text
    caplog.clear()
    assert "x" not in load(nodes=nodes, label="y", label_kind="class", feature_columns="").nodes
    assert caplog.messages == []


def test_three_masks_are_a_split_and_no_features(caplog):
    header = "id,train_mask,val_mask,test_mask,age\n"
    data = load(nodes=header + "1,False,0,1,5\n2,True,0,0,6\n3,False,1,0,7\n4,False,0,0,8\n")
    assert (data.nodes["split"].tolist(), data.nodes["x"].shape) == ([2, 0, 1, -1], (4, 1))
    data = load(nodes=header + "1,1,0,0,5\n2,1,0,1,6\n3,0,1,0,7\n")
    assert (list(data.nodes), data.nodes["x"].shape) == (["x"], (3, 1))
    assert "are no split, since data row 2 sets two" in caplog.text


@pytest.mark.parametrize(
    ("cells", "x"),
    [
        (['"0.5, 0.25"', '"1, 2"'], [[0.5, 0.25], [1, 2]]),
        (["0,0,1", "1,0,0"], [[0, 0, 1], [1, 0, 0]]),
        (["[ 0.5  1. ]", "[2. 3.]"], [[0.5, 1], [2, 3]]),
        (["1;2", "3;4"], [[1, 2], [3, 4]]),
        (["0,5", "1,25"], [[0.5], [1.25]]),
    ],
)
def test_a_cell_of_numbers_is_a_list_unless_it_is_one_number(cells, x):
    assert load("1,2\n", f"id\tv\n1\t{cells[0]}\n2\t{cells[1]}\n").nodes["x"].tolist() == x


def test_thousands_are_no_list_and_a_named_column_of_codes_is_categories():
    with pytest.raises(ValueError, match="thousands"):
        load("1,2\n", "id\tv\n1\t1,234,567\n2\t2,000,000\n")
    data = load(nodes="id,gear\n1,1\n2,2\n3,R\n", feature_columns="gear")
    assert torch.equal(data.nodes["x"], torch.eye(3))


def test_columns_that_are_left_out_are_named(caplog):
    caplog.set_level("INFO")
    nodes = write("n.csv", "id,age\n1,5\n2,6\n")
    edges = write("e.csv", "a,b,weight\n1,2,3\n")
    khop.import_tables("d", edges, source="a", target="b", nodes=nodes, features=np.eye(2))
    assert "e.csv: not used: 'weight'" in caplog.text
    assert "n.csv: not used: 'age'" in caplog.text
