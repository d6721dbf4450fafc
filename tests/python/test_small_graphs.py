"""Datasets of many small graphs, their batches and the readouts."""

import pickle

import pytest
import torch

import khop
from support import edges, typed_data

SIZES = [3, 0, 5, 1, 4]  # the second graph is empty, and the fourth has no edge


def small_graphs():
    pairs = [torch.randint(max(n, 1), (2, 2 * n * (n > 1))) for n in SIZES]
    items = [
        khop.Dataset(khop.Graph.from_edges(own, n), {"x": torch.randn(n, 2)}, {"e": own.sum(0)})
        for own, n in zip(pairs, SIZES, strict=True)
    ]
    return items, khop.GraphDataset.from_list(items, {"y": 10 * torch.arange(5)})


def test_a_batch_gives_each_graph_what_it_would_get_alone(device):
    items, data = small_graphs()
    chosen, model = [4, 1, 0, 3], khop.nn.GCN(2, 4, 3)
    alone = [model(item.graph, item.nodes["x"]) for item in items]
    model, met = model.to(device), []
    for batch in khop.GraphLoader(data, chosen, batch_size=3, shuffle=True, device=device):
        ids = [chosen[i] for i in batch.input_id.tolist()]
        torch.testing.assert_close(model(batch).cpu(), torch.cat([alone[i] for i in ids]))
        assert batch.y.tolist() == [10 * i for i in ids]
        assert batch.y.device == batch.ptr.device == batch.batch.device == device
        assert batch.ptr.diff().tolist() == [SIZES[i] for i in ids]
        assert batch.batch.bincount(minlength=batch.num_graphs).tolist() == [SIZES[i] for i in ids]
        assert torch.equal(
            batch.e, (batch.edge_index - batch.ptr[batch.batch[batch.edge_index]]).sum(0)
        )
        met += ids
    assert sorted(met) == sorted(chosen)


PLAIN = {
    "sum": lambda x: x.sum(0),
    "mean": lambda x: x.mean(0),
    "max": lambda x: x.amax(0),
    "min": lambda x: x.amin(0),
    "softmax": lambda x: (x.softmax(0) * x).sum(0),
}


@pytest.mark.parametrize("reduce", PLAIN)
def test_a_readout_and_its_gradient_equal_plain_torch_and_an_empty_graph_gets_zero(reduce, device):
    (batch,) = khop.GraphLoader(small_graphs()[1], batch_size=5, device=device)
    x = torch.randn(sum(SIZES), 2, requires_grad=True)
    found = khop.nn.readout(batch, x.to(device), reduce).cpu()
    expected = torch.stack(
        [PLAIN[reduce](own) if len(own) else torch.zeros(2) for own in x.split(SIZES)]
    )
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), x) for y in (found, expected))
    )


def test_a_softmax_readout_takes_a_score_for_each_node():
    data = khop.GraphDataset(khop.Graph.from_edges([], 3), [2, 1])
    (batch,) = khop.GraphLoader(data, batch_size=2)
    x, scores = torch.tensor([[4.0], [8.0], [5.0]]), torch.tensor([1.0, 3.0, 9.0]).log()
    torch.testing.assert_close(
        khop.nn.readout(batch, x, "softmax", scores), torch.tensor([[7.0], [5.0]])
    )


def test_a_batch_is_plain_data_and_workers_make_the_same():
    data = small_graphs()[1]
    (batch,), (other,) = (
        khop.GraphLoader(data, [2, 0], batch_size=2, num_workers=n) for n in (0, 1)
    )
    assert "y=[2]" in repr(batch)
    for twin in (pickle.loads(pickle.dumps(batch)), batch.to("cpu"), other):
        assert (twin.y.tolist(), twin.ptr.tolist()) == ([20, 0], [0, 5, 8])
        assert torch.equal(twin.x, batch.x)
        assert twin.batch.tolist() == [0] * 5 + [1] * 3


def test_a_batch_of_empty_graphs_has_no_rows():
    (batch,) = khop.GraphLoader(small_graphs()[1], [1], batch_size=1)
    assert khop.nn.readout(batch, khop.nn.GraphSAGE(2, 2, 2)(batch)).tolist() == [[0, 0]]


GRAPH = khop.Graph.from_edges(edges("0>1 2>3 1>2"))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: khop.GraphDataset(GRAPH, [2, 2]), "edge 2 joins two"),
        (lambda: khop.GraphDataset(GRAPH, [3]), "sum to the 4 nodes"),
        (lambda: khop.GraphDataset(GRAPH, [4], {"y": [0, 1]}), "2 rows for 1 graphs"),
        (lambda: khop.GraphDataset(typed_data(), [69]), "plain graphs"),
        (
            lambda: khop.GraphDataset.from_list([small_graphs()[0][0], GRAPH]),
            r"'x'.*items\[1\] has None",
        ),
        (lambda: khop.GraphLoader(small_graphs()[1], [0, 0], batch_size=1), "twice"),
    ],
)
def test_graphs_that_do_not_fit_together_are_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call()
