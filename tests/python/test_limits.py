"""Requests too large for memory, and a graph too large for 32-bit offsets."""

import os

import numpy as np
import pytest
import torch

import khop
from support import run_python

TOO_LARGE = [
    "khop.sample(graph, range(1000), [10**6], replace=True)",
    "khop.sample(graph, range(1000), [2**31 - 1], replace=True, weighted=True)",
    "khop.sample(graph, range(1000), [300] * 3, replace=True, disjoint=True)",
    "khop.sample(hub, [0] * 10**5, [-1])",
    "list(khop.NodeLoader(graph, range(1000), [10**7], batch_size=100, replace=True))",
    "list(khop.LinkLoader(graph, pairs, [1], batch_size=100, negatives=10**6))",
    "list(khop.NodeLoader(wide, range(1000), [1], batch_size=1000))",
    "khop.Graph.from_edges(pairs, num_nodes=2**31 - 1)",
]


@pytest.mark.slow
def test_what_cannot_fit_under_a_memory_cap_is_refused_before_memory_fills():
    result = run_python(
        f"""
        import resource, torch, khop
        torch.set_num_threads(2)
        pairs = torch.randint(1000, (2, 20_000))
        graph = khop.Graph.from_edges(pairs, 1000, weight=torch.ones(20_000))
        hub = khop.Graph.from_edges(pairs * torch.tensor([[1], [0]]))
        wide = khop.Dataset(graph, {{"x": torch.ones(1, 2**21).expand(1000, -1)}})
        resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        start = peak()
        for request in {TOO_LARGE!r}:
            try:
                eval(request)
            except MemoryError as error:
                assert "may have {4 << 30}" in str(error), (request, error)
            else:
                raise AssertionError(request)
            assert peak() - start < 2 << 30, request
        assert len(khop.sample(graph, [0], [7], replace=True).e_id) == 7
        """
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif("KHOP_TEST_HUGE" not in os.environ, reason="takes 10 GB; set KHOP_TEST_HUGE")
def test_a_graph_of_more_than_two_to_the_31_edges_samples_correctly():
    # Node 0 is a hub with edges on both sides of position 2^31, and the other lists lie past it.
    nodes, degree, hub = 1000, 10, 2**31 + 2**27
    indptr = np.concatenate([[0], hub + degree * np.arange(nodes)])
    indices = np.zeros(indptr[-1], np.int32)  # pages that are never written take no memory
    indices[2**31 :] = np.arange(len(indices) - 2**31, dtype=np.int32) % (nodes - 1) + 1
    graph = khop.Graph.from_csc(indptr, indices)
    assert graph.num_edges == len(indices)
    assert graph.in_degrees()[:2].tolist() == [hub, degree]

    def checked(drawn):
        sources, targets = drawn.n_id[drawn.edge_index].numpy()
        ids = drawn.e_id.numpy()
        assert (indices[ids] == sources).all()
        assert (np.searchsorted(indptr, ids, "right") - 1 == targets).all()
        return ids

    whole = checked(khop.sample(graph, range(1, nodes), [-1]))
    assert (whole == np.arange(hub, len(indices))).all()
    for replace in (False, True):
        ids = checked(khop.sample(graph, [0], [100_000], replace=replace, random_seed=1))
        assert replace or len(set(ids)) == 100_000
        assert (ids >= 2**31).mean() == pytest.approx(1 / 17, abs=0.004)
    hidden = torch.arange(hub, hub + degree - 1)
    assert checked(khop.sample(graph, [1], [5], exclude=hidden)).tolist() == [hub + degree - 1]
    loader = khop.NodeLoader(graph, range(nodes), [5, 5], batch_size=100)
    assert all(len(checked(batch)) >= 500 for batch in loader)
