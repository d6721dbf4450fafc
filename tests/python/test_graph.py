import pickle

import numpy as np
import pytest
import torch

import khop
from support import edges, fields, random_graph

PAIRS = np.array([[3, 1, 2, 0, 1], [0, 2, 0, 3, 0]])


@pytest.mark.parametrize("end", [0, 1])
@pytest.mark.parametrize("value", [99, -1, 2**32])
def test_an_endpoint_out_of_range_is_named_with_the_limit(end, value):
    pairs = PAIRS.copy()
    pairs[end, 2] = value
    with pytest.raises(IndexError, match=rf"edge_index\[{end}\]\[2\] is {value}.* 8 nodes"):
        khop.Graph.from_edges(pairs, 8)


@pytest.mark.parametrize("pairs", [PAIRS.astype(float), PAIRS > 0, [["a"], ["b"]], None])
def test_edges_that_are_not_integers_are_refused(pairs):
    with pytest.raises(TypeError, match="edge_index"):
        khop.Graph.from_edges(pairs)


@pytest.mark.parametrize(
    "pairs",
    [
        np.asfortranarray(PAIRS),
        *(PAIRS.astype(t) for t in ("i1", "u1", "i2", "u2", "i4", "u4", "u8", ">i8")),
        np.repeat(PAIRS, 2, axis=1)[:, ::2],
        PAIRS[:, ::-1].copy()[:, ::-1],
        np.broadcast_to(PAIRS, (2, 5)),
        torch.tensor(PAIRS.T.copy()).T,
        tuple(torch.tensor(PAIRS)),
        PAIRS.tolist(),
    ],
)
def test_every_integer_layout_gives_the_same_graph(pairs):
    drawn = khop.sample(khop.Graph.from_edges(pairs), [0], [-1, -1])
    assert fields(drawn) == ([0, 3, 2, 1], [[1, 2, 3, 0, 3], [0, 0, 0, 1, 2]], [0, 2, 4, 3, 1])


def test_an_edge_list_of_pairs_suggests_transposing():
    with pytest.raises(ValueError, match="transpose"):
        khop.Graph.from_edges(PAIRS.T)


@pytest.mark.parametrize(
    ("indptr", "indices", "error", "message"),
    [
        ([1, 2], [0, 0], ValueError, r"indptr\[0\] is 1"),
        ([0, 2, 1, 2], [0, 0], ValueError, "falls from 2 to 1"),
        ([0, 1, 3], [0, 0], ValueError, "ends at 3"),
        ([], [], ValueError, "indptr has 0 entries"),
        ([0, 1, 2], [0, 2], IndexError, r"indices\[1\] is 2"),
    ],
)
def test_a_malformed_csc_is_refused(indptr, indices, error, message):
    with pytest.raises(error, match=message):
        khop.Graph.from_csc(indptr, indices)


def test_too_many_nodes_are_refused_before_anything_is_allocated():
    with pytest.raises(ValueError, match="at most 2147483647"):
        khop.Graph.from_edges([[0], [2**31]])


def test_a_graph_takes_4_bytes_an_edge_and_8_a_node_plus_ids_only_if_reordered():
    assert khop.Graph.from_edges(edges("1>0 2>0 0>1")).nbytes == 4 * 3 + 8 * 4
    assert khop.Graph.from_csc([0, 2, 3, 3], [2, 1, 0]).nbytes == 4 * 3 + 8 * 4
    assert khop.Graph.from_edges(edges("0>1 1>0 2>0")).nbytes == 12 * 3 + 8 * 4


def test_a_graph_owns_its_structure():
    indptr, indices = torch.tensor([0, 1, 1]), torch.tensor([1], dtype=torch.int32)
    graph = khop.Graph.from_csc(indptr, indices)
    indptr[1], indices[0] = 10**9, 10**9
    assert khop.sample(graph, [0], [-1]).n_id.tolist() == [0, 1]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_large_graph_groups_its_edges_like_a_stable_sort(set_threads, threads):
    set_threads(threads)
    pairs = (torch.rand(2, 400_000) ** 3 * 50_000).long()
    drawn = khop.sample(khop.Graph.from_edges(pairs, 50_000), torch.arange(50_000), [-1])
    assert torch.equal(drawn.e_id, pairs[1].argsort(stable=True))
    assert torch.equal(drawn.edge_index, pairs[:, drawn.e_id])


def test_a_graph_survives_pickling():
    graph = random_graph(weight=torch.rand(3000), time=torch.arange(3000) % 7)
    options = {"random_seed": 1, "weighted": True, "seed_time": [5, 6]}
    samples = [
        khop.sample(g, [1, 2], [3, 3], **options)
        for g in (graph, pickle.loads(pickle.dumps(graph)))
    ]
    assert fields(samples[0]) == fields(samples[1])
