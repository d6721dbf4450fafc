"""khop.dgl's layers. Loading each hand-made state also checks DGL's parameter names and shapes."""

import math

import pytest
import torch

import khop.dgl as dgl
from khop.dgl import nn


def run(layer, state, device, *more, **named):
    """On 0>2, 1>2 and 0>1, with the rows 1, 2 and 4."""
    layer.load_state_dict({name: torch.tensor(value).float() for name, value in state.items()})
    g, x = dgl.graph(([0, 1, 0], [2, 2, 1]), device=device), torch.tensor([[1.0], [2.0], [4.0]])
    more = [torch.tensor(value, device=device) for value in more]
    named = {name: torch.tensor(value, device=device) for name, value in named.items()}
    return layer.to(device)(g, x.to(device), *more, **named).flatten().tolist()


SAGE = {"fc_neigh.weight": [[10]], "fc_self.weight": [[1]], "fc_self.bias": [100]}
POOL = {**SAGE, "fc_pool.weight": [[-1]], "fc_pool.bias": [1.5]}


@pytest.mark.parametrize(
    ("kind", "state", "named", "expected"),
    [
        ("mean", SAGE, {}, [101, 112, 119]),
        ("mean", SAGE, {"edge_weight": [2.0, 3.0, 5.0]}, [101, 152, 144]),
        ("pool", POOL, {}, [101, 107, 109]),
        ("gcn", {"fc_neigh.weight": [[6]], "bias": [100]}, {}, [106, 109, 114]),
    ],
)
def test_sage(kind, state, named, expected, device):
    assert run(nn.SAGEConv(1, 1, kind), state, device, **named) == pytest.approx(expected)


def test_sages_lstm_reads_each_nodes_neighbours_in_order():
    layer, x = nn.SAGEConv(3, 2, "lstm"), torch.randn(3, 3)
    out = layer(dgl.graph(([1, 0], [2, 2])), x)
    state = layer.lstm(x[[1, 0]])[0][-1]
    torch.testing.assert_close(out[2], layer.fc_self(x[2]) + layer.fc_neigh(state))
    torch.testing.assert_close(out[:2], layer.fc_self(x[:2]))


@pytest.mark.parametrize(
    ("norm", "expected"),
    [
        ("none", [0, 1, 3]),
        ("right", [0, 1, 1.5]),
        ("left", [0, 0.5, 2.5]),
        ("both", [0, 0.5**0.5, 0.5 + 2**0.5]),
    ],
)
def test_graph_conv(norm, expected, device):
    layer = nn.GraphConv(1, 1, norm, allow_zero_in_degree=True)
    out = run(layer, {"weight": [[2]], "bias": [1]}, device)
    assert out == pytest.approx([2 * value + 1 for value in expected])


def test_gat(device):
    # The first head weighs node 2's sources 1 : 3, and the second equally.
    state = {
        "fc.weight": [[1], [10]],
        "attn_l": [[[math.log(3)], [0]]],
        "attn_r": [[[5], [5]]],
        "bias": [0, 1],
    }
    out = run(nn.GATConv(1, 1, 2, allow_zero_in_degree=True), state, device)
    assert out == pytest.approx([0, 1, 1, 11, 1.75, 16], rel=1e-5)


@pytest.mark.parametrize(("reduce", "last"), [("sum", 1 + 2 / math.e**2), ("max", 1)])
def test_gmm(reduce, last, device):
    state = {"mu": [[1]], "inv_sigma": [[2]], "fc.weight": [[1]], "bias": [0]}
    layer = nn.GMMConv(1, 1, 1, 1, reduce, allow_zero_in_degree=True)
    assert run(layer, state, device, [[1.0], [2.0], [1.0]]) == pytest.approx([0, 1, last])


@pytest.mark.parametrize(
    ("options", "matrices"),
    [
        ({}, {"linear_r.W": [[[10]], [[100]]]}),
        (
            {"regularizer": "basis", "num_bases": 1},
            {"linear_r.W": [[[10]]], "linear_r.coeff": [[1], [10]]},
        ),
        ({"regularizer": "bdd", "num_bases": 1}, {"linear_r.W": [[10], [100]]}),
    ],
)
def test_rel_graph_conv(options, matrices, device):
    state = {**matrices, "h_bias": [0.5], "loop_weight": [[1]]}
    out = run(nn.RelGraphConv(1, 1, 2, **options), state, device, [1, 0, 0], [[1.0], [2.0], [3.0]])
    assert out == pytest.approx([1.5, 32.5, 144.5])


def test_hetero_graph_conv_joins_by_destination_and_skips_types_without_input():
    edges = {("a", "x", "b"): ([0], [0]), ("b", "y", "b"): ([1], [0]), ("c", "z", "b"): ([0], [1])}
    layer = nn.HeteroGraphConv({name: nn.GraphConv(1, 1, bias=False) for name in "xyz"})
    layer.load_state_dict(
        {
            f"mods.{n}.weight": torch.tensor([[w]])
            for n, w in zip("xyz", (1.0, 10.0, 9.0), strict=True)
        }
    )
    out = layer(
        dgl.heterograph(edges), {"a": torch.tensor([[2.0]]), "b": torch.tensor([[0.0], [3.0]])}
    )
    assert {t: rows.tolist() for t, rows in out.items()} == {"b": [[32], [0]]}


@pytest.mark.parametrize("kind", ["mean", "gcn", "pool", "lstm"])
def test_layers_take_blocks_without_edges_or_destinations(kind):
    g = dgl.graph(([0], [1]))
    for seeds in ([0], []):
        (block,) = dgl.dataloading.NeighborSampler([-1]).sample(g, seeds)[2]
        x, allow = torch.ones(len(seeds), 3), {"allow_zero_in_degree": True}
        assert nn.SAGEConv(3, 2, kind)(block, x).shape == (len(seeds), 2)
        assert nn.GraphConv(3, 2, **allow)(block, x).shape == (len(seeds), 2)
        assert nn.GATConv(3, 2, 4, **allow)(block, x).shape == (len(seeds), 4, 2)
        assert nn.GMMConv(3, 2, 1, 2, **allow)(block, x, torch.ones(0, 1)).shape == (len(seeds), 2)
        assert nn.RelGraphConv(3, 2, 2)(block, x, torch.ones(0).long()).shape == (len(seeds), 2)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda g, x: nn.GraphConv(3, 2)(g, x), dgl.DGLError, "allow_zero_in_degree"),
        (lambda g, x: nn.SAGEConv(4, 2, "mean")(g, x), dgl.DGLError, r"takes \[n, 4\]"),
        (lambda g, x: nn.SAGEConv(3, 2, "mean")(g, x[:1]), dgl.DGLError, "needs 2 rows"),
        (lambda g, x: nn.SAGEConv(3, 2, "mean")(g, x.long()), TypeError, "floating"),
        (lambda g, x: nn.SAGEConv(3, 2, "sum"), ValueError, "aggregator_type"),
        (lambda g, x: nn.SAGEConv(3, 2, "mean")(x, g), TypeError, "takes a khop.dgl graph"),
        (
            lambda g, x: nn.RelGraphConv(3, 2, 2)(g, x, torch.tensor([2])),
            IndexError,
            "num_rels is 2",
        ),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call(dgl.graph(([0], [1])), torch.ones(2, 3))


def test_a_relations_arguments_go_by_its_triple_or_its_name():
    keys = ("a", "to", "c"), ("b", "to", "c")
    g, x = dgl.heterograph(dict.fromkeys(keys, ([0], [0]))), dict.fromkeys("abc", torch.ones(1, 1))
    layer = nn.HeteroGraphConv({"to": nn.GraphConv(1, 1, norm="none", weight=False, bias=False)})
    ten, hundred = ({"edge_weight": torch.tensor([weight])} for weight in (10.0, 100.0))
    assert layer(g, x, mod_kwargs={keys[0]: ten, keys[1]: hundred})["c"].item() == 110
    assert layer(g, x, mod_kwargs={"to": ten, keys[1]: hundred})["c"].item() == 110
    assert layer(g, x, mod_args={keys[0]: (None, ten["edge_weight"])})["c"].item() == 11
    with pytest.warns(UserWarning, match="uses mod_kwargs for 'too'"):
        layer(g, x, mod_kwargs={"too": ten})
