"""Splitting a dataset into parts, from Python and from the command line."""

import json
import sys

import numpy as np
import pytest
import scipy.sparse
import torch

import khop
from khop._data.partitions import store
from khop.cli import main
from khop.distributed import partition
from support import edges

WRITES = ("author", "writes", "paper")


def stored(folder, name, part=0):
    """One of a part's node arrays, by type."""
    contents = store.read_part(folder, store.read_index(folder), part)
    return [arrays[name] for arrays in contents.graph._structure.node_arrays]


def cached(folder, part):
    pairs = zip(stored(folder, "rows", part), stored(folder, "owners", part), strict=True)
    return [((rows >= 0) & (owners != part)).nonzero().flatten().tolist() for rows, owners in pairs]


def communities(sources=4000, destinations=4000):
    """Directed edges, nine in ten of them between nodes that are equal modulo 40."""
    rng = np.random.default_rng(0)
    ends = rng.integers(destinations, size=40_000)
    near = rng.integers(sources // 40, size=len(ends)) * 40 + ends % 40
    far = rng.integers(sources, size=len(ends))
    return torch.from_numpy(np.stack([np.where(rng.random(len(ends)) < 0.9, near, far), ends]))


@pytest.fixture(params=["stream", "metis"])
def method(request):
    if request.param == "metis":
        pytest.importorskip("pymetis")
    return request.param


def test_communities_stay_whole_and_every_load_is_balanced(method, tmp_path):
    pairs, seeds = communities(), torch.arange(4000) % 40 < 8
    graph = khop.Graph.from_edges(pairs, weight=torch.rand(40_000), time=torch.arange(40_000))
    report = partition(graph, 4, tmp_path, method=method, seeds=seeds)
    (owners,) = stored(tmp_path, "owners")
    assert report["cut_edges"] == (owners[pairs[0]] != owners[pairs[1]]).sum()
    assert report["cut"] < 0.25
    for name, held in {"nodes": owners, "edges": owners[pairs[1]], "seeds": owners[seeds]}.items():
        assert report[name] == held.bincount().tolist()
        assert report["balance"][name] == pytest.approx(max(report[name]) * 4 / len(held))
        assert report["balance"][name] <= 1.05
    assert json.loads((tmp_path / "partitions.json").read_text())["report"] == report


def test_nodes_that_no_edge_points_at_follow_their_out_edges(method, tmp_path):
    pairs = communities(2000, 4000)
    report = partition(khop.Graph.from_edges({WRITES: pairs}), 4, tmp_path, method=method)
    authors, papers = stored(tmp_path, "owners")
    assert report["cut_edges"] == (authors[pairs[0]] != papers[pairs[1]]).sum()
    assert report["cut"] < 0.25
    assert max(report["balance"].values()) <= 1.05


def test_a_graph_without_edges_is_split_evenly(method, tmp_path):
    report = partition(khop.Graph.from_edges([], 12), 3, tmp_path, method=method)
    assert (report["nodes"], report["cut"]) == ([4, 4, 4], 0)


def test_hash_cuts_what_chance_would_and_follows_the_random_seed(tmp_path):
    graph = khop.Graph.from_edges(communities())
    reports = [partition(graph, 4, tmp_path, method="hash", random_seed=s) for s in (0, 0, 1)]
    assert reports[0]["cut"] == pytest.approx(0.75, abs=0.02)
    assert reports[0] == reports[1] != reports[2]


@pytest.mark.parametrize("y", [[0, -1, 2, -1], [0.5, np.nan, -1.0, np.nan]])
def test_seeds_default_to_the_labelled_nodes(y, tmp_path):
    data = khop.Dataset(khop.Graph.from_edges(edges("0>1 2>3")), {"y": y})
    assert partition(data, 2, tmp_path, assignment=[0, 1, 0, 1])["seeds"] == [2, 0]


@pytest.mark.parametrize(("cache", "kept"), [(0, []), (15, [3]), (16, [2, 3]), ("1GB", [2, 3, 4])])
def test_the_cache_holds_the_likeliest_remote_rows_that_fit(cache, kept, tmp_path):
    # Both seeds can draw node 3, node 2 has one rival and node 4 has two. Nothing reaches node 5.
    graph = khop.Graph.from_edges(edges("3>0 2>0 3>1 4>1 0>1"), 6)
    options = {"seeds": [0, 1], "fanouts": [1], "batch_size": 1, "cache": cache}
    data = khop.Dataset(graph, {"x": torch.zeros(6, 2)})
    report = partition(data, 2, tmp_path, assignment=[0, 0, 1, 1, 1, 1], **options)
    assert cached(tmp_path, 0) == [kept]
    assert report["cached_bytes"][0] == 8 * len(kept)
    assert cached(tmp_path, 1) == [[0, 1][: len(kept)]]  # its ranks draw the other part's seeds


def test_sparse_rows_are_charged_their_own_size_and_bare_types_nothing(tmp_path):
    x = scipy.sparse.csr_matrix(np.array([[1, 1, 1], [1, 0, 0]], dtype=np.float32))
    data = khop.Dataset(khop.Graph.from_edges({WRITES: edges("0>0 1>1")}), {"paper": {"x": x}})
    assignment = {"author": [0, 1], "paper": [0, 1]}
    report = partition(data, 2, tmp_path, assignment=assignment, cache=100)
    assert report["cached_bytes"] == [8 + 12, 8 + 3 * 12]
    assert cached(tmp_path, 0) == [[], [1]]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"parts": 0}, ValueError, "parts is 0"),
        ({"parts": 4}, ValueError, "the number of nodes, which is 3"),
        ({"method": "best"}, ValueError, "must be one of 'stream'"),
        ({"method": "metis"}, ValueError, r"khop\[metis\]"),
        ({"method": "hash", "assignment": [0, 1, 0]}, ValueError, "only one"),
        ({"assignment": [0, 1]}, ValueError, "2 entries for 3 nodes"),
        ({"assignment": [0, 2**32, 0]}, ValueError, r"assignment\[1\] is 4294967296"),
        ({"seeds": [3]}, IndexError, r"seeds\[0\] is 3"),
        ({"cache": "much"}, ValueError, "must be a size"),
    ],
)
def test_bad_arguments_are_explained(options, error, message, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    graph = khop.Graph.from_edges(edges("0>1 1>2"))
    with pytest.raises(error, match=message):
        partition(graph, **{"parts": 2, "out": tmp_path / "parts", **options})
    assert not (tmp_path / "parts").exists()


def command(data, folder, *options, table=None):
    data.save(folder / "data")
    if table is not None:
        (folder / "parts.csv").write_text(table.replace(" ", "\n") + "\n")
        options += ("--assignment", folder / "parts.csv")
    arguments = ["partition", folder / "data", "--parts", 2, "--out", folder / "out", *options]
    return main(list(map(str, arguments)))


def people(ids=("bo", "007", "al")):
    columns = {"y": [0, 1, 1], "fold": [0, 2, 0]}
    return khop.Dataset(khop.Graph.from_edges(edges("0>1 1>2")), columns, ids=ids)


@pytest.mark.parametrize(
    ("ids", "table"),
    [
        (["bo", "007", "al"], "id,part al,0 bo,1 007,0"),
        (["bo", "007", "al"], "part,id 0,al 1,bo 0,007"),
        (["bo", "007", "al"], "user,partition al,0 bo,1 007,0"),
        (["bo", "007", "al"], "al,0 bo,1 007,0"),
        ([30, 10, 20], "10,0 20,0 30,1"),
        (None, "2,0 1,0 0,1"),
    ],
)
def test_an_assignment_file_is_keyed_by_the_original_ids(ids, table, tmp_path, capsys):
    assert command(people(ids), tmp_path, table=table) == 0
    assert stored(tmp_path / "out", "owners")[0].tolist() == [1, 0, 0]
    printed = capsys.readouterr().out
    assert "Cut: 1 of 2 edges (50.0%)" in printed
    assert "nodes 1.333, edges 2.000" in printed


def test_a_typed_assignment_file_names_each_type(tmp_path, capsys):
    graph = khop.Graph.from_edges({WRITES: edges("0>0 1>0")})
    data = khop.Dataset(graph, ids={"author": ["a", "b"], "paper": ["a"]})
    assert command(data, tmp_path, table="type,id,part paper,a,1 author,b,1 author,a,0") == 0
    assert [owners.tolist() for owners in stored(tmp_path / "out", "owners")] == [[0, 1], [1]]
    assert command(data, tmp_path, table="type,id,part book,a,1") == 1
    assert "the dataset has author, paper" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,part al,0 bo,1", "no part to 1 of the 3 nodes, such as '007'"),
        ("id,part al,0 bo,1 7,0", "not in the dataset, such as data row 3 (id='7'"),
        ("id,part al,0 bo,1 007,0 al,1", "a repeated id, such as data row 4"),
        ("id,part al,0 bo,2 007,0", "parts are 0 to 1"),
        ("id,part al,0 bo,0.5 007,0", "no valid part"),
        ("0 1 0", "needs id, part"),
    ],
)
def test_a_bad_assignment_file_is_explained(table, message, tmp_path, capsys):
    assert command(people(), tmp_path, table=table) == 1
    assert message in capsys.readouterr().err


def test_the_command_balances_the_train_nodes_of_a_split(tmp_path):
    assert command(people(), tmp_path, "--split", "fold", "--cache", "1kB", "--fanouts", "2") == 0
    report = json.loads((tmp_path / "out" / "partitions.json").read_text())["report"]
    assert report["seeds"] == [1, 1]
    assert sum(report["cached_rows"]) == 3


@pytest.mark.parametrize(
    ("part", "name", "values", "message"),
    [
        (0, "owners", [0, 0, 1, 2], "part0: it gives node 3 to part 2, but parts are 0 to 1"),
        (0, "owners", [0, 1, 1, 1], "part0: it has edges that point at a node of another part"),
        (0, "rows", [0, -1, -1, -1], "part0: it does not give each of its own nodes a row"),
        (0, "rows", [1, 0, -1, -1], "part0: its rows are not numbered in the order"),
        (0, "rows", [0, 1, 2, -1], r"part0: nodes\['x'\] has 2 rows for 3 nodes"),
        (1, "owners", [0, 0, 0, 1], "part1: it and another part disagree on the owners"),
    ],
)
def test_a_part_that_misplaces_a_node_does_not_open(part, name, values, message, tmp_path):
    data = khop.Dataset(khop.Graph.from_edges(edges("0>1 2>3")), {"x": torch.zeros(4)})
    partition(data, 2, tmp_path, assignment=[0, 0, 1, 1])
    np.load(tmp_path / f"part{part}" / f"nodes0-{name}.npy", mmap_mode="r+")[:] = values
    with pytest.raises(ValueError, match=message):
        khop.open(tmp_path)
