"""Schemas, OGB folders and published data."""

import numpy as np
import pytest
import scipy.sparse

import khop
from imported import edges_of, times_of, write
from support import public_data

pytest.importorskip("duckdb")

pytestmark = pytest.mark.usefixtures("scratch_folder")


SCHEMA = """
[nodes.paper]
features = "{0}p_feat.npz"
label = "{0}labels.npy"
[nodes.author]
features = "{0}a_feat.npz"
[nodes.subject]

[[edges]]
file = "{0}pa.txt"
source_type = "paper"
name = "by"
target_type = "author"
reverse = true

[[edges]]
file = "{0}ps.txt"
source_type = "paper"
name = "about"
target_type = "subject"
"""


def test_a_schema_describes_a_typed_graph():
    write("s[1]/pa.txt", "0\t2\n1\t0\n")
    write("s[1]/ps.txt", "1\t50\n0\t40\n")
    np.save("s[1]/labels.npy", np.array([2.0, np.nan]))
    scipy.sparse.save_npz("s[1]/p_feat.npz", scipy.sparse.eye(2, format="csr"))
    scipy.sparse.save_npz("s[1]/a_feat.npz", scipy.sparse.eye(4, format="coo"))
    data = khop.import_tables("data", schema=write("s[1]/s.toml", SCHEMA.format("")))
    assert data.graph.num_nodes == {"paper": 2, "author": 4, "subject": 2}
    assert edges_of(data, ("author", "rev_by", "paper")) == [(2, 0), (0, 1)]
    assert edges_of(data, ("paper", "about", "subject")) == [(1, 50), (0, 40)]
    assert data.nodes["paper"]["y"].tolist() == [0, -1]
    with pytest.raises(ValueError, match="s.toml.*unknown key 'revers'"):
        khop.import_tables("data", schema=write("s.toml", SCHEMA.replace("reverse", "revers")))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("count = true", "count cannot be True. Expected `int`, got `bool`"),
        ("label = [1]", r"label cannot be \[1\]. Expected `int . str`"),
        ("feature_columns = [1.5]", "feature_columns cannot be .*got `float`"),
        ("features = 3", "features cannot be 3. Expected `str`"),
        ("split_files = {}", "unknown key 'split_files'"),
    ],
)
def test_a_schemas_value_of_the_wrong_type_is_refused_with_its_place(line, message):
    text = SCHEMA.replace("[nodes.subject]", f"[nodes.subject]\n{line}")
    with pytest.raises(ValueError, match=rf"s.toml: \[nodes.subject\].* {message}"):
        khop.import_tables("data", schema=write("s.toml", text))


@pytest.mark.parametrize("extra", [{"node_time": "t"}, {"header": False}, {"undirected": True}])
def test_arguments_that_a_schema_would_override_are_refused(extra):
    with pytest.raises(ValueError, match=f"`{next(iter(extra))}` cannot be used with a schema"):
        khop.import_tables("data", schema="s.toml", **extra)


def test_acm():
    schema = write("acm.toml", SCHEMA.format(f"{public_data('acm').resolve()}/"))
    data = khop.import_tables("data", schema=schema)
    assert data.graph.num_nodes == {"paper": 4019, "author": 7167, "subject": 60}
    assert data.metadata["import"]["nodes"]["paper"]["label"]["classes"] == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("name", "options", "nodes", "edges"),
    [
        ("CollegeMsg.txt", {"time": 3}, 1899, 59_835),
        ("soc-sign-bitcoinotc.csv", {"time": "time"}, 5881, 35_592),
        ("wiki-Vote.txt", {}, 7115, 103_689),
        ("wn18rr_valid.txt", {"relation": 2}, 5173, 3034),
        ("Ragusa16.mtx", {"weight": "value"}, 24, 81),
        ("chesapeake.mtx", {}, 39, 340),
    ],
)
def test_published_edge_lists(name, options, nodes, edges, caplog):
    graph = khop.import_tables("data", public_data(f"edge_lists/{name}"), **options).graph
    assert (sum(graph._structure.node_counts), sum(graph._structure.edge_counts)) == (nodes, edges)
    assert len(graph._structure.edge_counts) == (11 if "relation" in options else 1)
    assert "warning" not in caplog.text


def write_ogb(files, folder="ogb", undirected=True):
    for name, text in files.items():
        write(f"{folder}/{name}.csv.gz", text)
    return khop.import_tables("data", folder, undirected=undirected)


def test_an_ogb_folder():
    data = write_ogb(
        {
            "raw/edge": "0,1\n",
            "raw/num-node-list": "3\n",
            "raw/node-feat": "1,2\n3,4\n5,6e-1\n",
            "raw/node-label": "1\nnan\n0\n",
            "raw/node_year": "2001\n2002\n2003\n",
            "split/time/train": "2\n",
            "split/time/valid": "0\n",
            "split/time/test": "1\n",
        }
    )
    assert edges_of(data) == [(0, 1), (1, 0)]
    np.testing.assert_allclose(data.nodes["x"], [[1, 2], [3, 4], [5, 0.6]])
    assert (data.nodes["y"].tolist(), data.nodes["time"].tolist()) == ([1, -1, 0], [1, 2, 0])
    assert data.graph._structure.node_arrays[0]["times"].tolist() == [2001, 2002, 2003]


def test_a_typed_ogb_folder():
    data = write_ogb(
        {
            "raw/triplet-type-list": "author,writes,paper\n",
            "raw/num-node-dict": "author,paper\n3,2\n",
            "raw/relations/author___writes___paper/edge": "2,1\n",
            "raw/node-label/paper/node-label": "1,0\n1,1\n",
        }
    )
    assert edges_of(data, ("paper", "rev_writes", "author")) == [(1, 2)]
    assert data.nodes["paper"]["y"].tolist() == [[1, 0], [1, 1]]


ONE_EDGE = {"raw/edge": "0,1\n", "raw/num-node-list": "3\n", "raw/num-edge-list": "1\n"}


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("folder", ["ogbn_products", "ogbn_proteins", "ogbl_ddi"])
def test_ogbs_undirected_graphs_get_both_directions_once(folder, undirected):
    assert edges_of(write_ogb(ONE_EDGE, folder, undirected)) == [(0, 1), (1, 0)]


def test_an_unknown_ogb_folder_names_undirected_and_a_cut_one_is_refused(caplog):
    assert edges_of(write_ogb(ONE_EDGE, undirected=False)) == [(0, 1)]
    assert "`undirected=True`" in caplog.text
    with pytest.raises(ValueError, match="declares 2 entries, but has 1"):
        write_ogb({"raw/num-edge-list": "2\n"})


def test_an_ogb_link_folder_gives_its_training_edges_with_years_weights_and_relations(caplog):
    caplog.set_level("INFO")
    write("ogbl_collab/split/time/test.pt", "a pickle, which is never opened")
    data = write_ogb(
        ONE_EDGE | {"raw/edge_year": "2004\n", "raw/edge_weight": "2\n"}, "ogbl_collab", False
    )
    assert (edges_of(data), times_of(data)) == ([(0, 1), (1, 0)], [2004, 2004])
    assert data.graph._structure.edge_arrays[0]["weights"].tolist() == [2, 2]
    assert "not used: 'split/time'" in caplog.text
    data = write_ogb(ONE_EDGE | {"raw/edge_reltype": "7\n"}, "ogbl_wikikg2", False)
    assert edges_of(data, ("node", "7", "node")) == [(0, 1)]


def test_a_binary_ogb_folder():
    for part, nodes in (("train", "2\n"), ("valid", "0\n"), ("test", "1\n")):
        write(f"ogb/split/time/{part}.csv.gz", nodes)
    write("ogb/raw/notes.txt", "")
    x, sizes = np.arange(6.0).reshape(3, 2), {"num_nodes_list": [3], "num_edges_list": [2]}
    np.savez(
        "ogb/raw/data.npz",
        edge_index=[[0, 2], [1, 1]],
        node_feat=x,
        node_year=[[5], [6], [7]],
        **sizes,
    )
    np.savez("ogb/raw/node-label.npz", node_label=[[1], [np.nan], [0]])
    data = khop.import_tables("data", "ogb")
    assert (edges_of(data), data.nodes["x"].tolist()) == ([(0, 1), (2, 1)], x.tolist())
    assert (data.nodes["y"].tolist(), data.nodes["time"].tolist()) == ([1, -1, 0], [1, 2, 0])
    assert data.graph._structure.node_arrays[0]["times"].tolist() == [5, 6, 7]


def test_a_typed_binary_ogb_folder():
    write("ogb/raw/triplet-type-list.csv.gz", "author,writes,paper\n")
    np.savez("ogb/raw/edge_index_dict.npz", author___writes___paper=[[2], [1]])
    np.savez("ogb/raw/num_nodes_dict.npz", author=[3], paper=[2])
    np.savez("ogb/raw/node_feat.npz", paper=np.eye(2))
    np.savez("ogb/raw/node-label.npz", paper=[[1], [0]])
    data = khop.import_tables("data", "ogb")
    assert edges_of(data, ("author", "writes", "paper")) == [(2, 1)]
    assert (data.nodes["paper"]["y"].tolist(), data.graph.num_nodes["author"]) == ([1, 0], 3)
