"""The layers against PyG's, given the same weights."""

import pytest
import torch

import khop
from khop import nn
from support import edges

pytest.importorskip("khop.pyg")  # first, since it lets PyG load under a torch without TorchScript
pyg = pytest.importorskip("torch_geometric.nn")

# Narrow to wide aggregates first, and wide to narrow projects first.
WIDTHS = [(3, 12), (12, 3)]


def assert_same(ours, theirs, run_ours, run_theirs, inputs):
    for weight in theirs.parameters():
        torch.nn.init.uniform_(weight, 0.2, 1)
        weight.data *= torch.randn_like(weight).sign()
    ours.load_state_dict(theirs.state_dict())
    results = []
    for layer, run in ((ours, run_ours), (theirs, run_theirs)):
        layer.to(inputs[0])
        out = run(*inputs)
        weights = [weight for _, weight in sorted(layer.named_parameters())]
        results.append([out, *torch.autograd.grad(out.sin().sum(), [*inputs, *weights])])
    torch.testing.assert_close(*results)


def rows(device, *shapes):
    return [torch.randn(s, dtype=torch.float64, device=device, requires_grad=True) for s in shapes]


@pytest.mark.parametrize("widths", WIDTHS)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SAGEConv", {}),
        ("SAGEConv", {"aggr": "sum", "bias": False}),
        ("SAGEConv", {"aggr": "max"}),
        ("GCNConv", {}),
        ("GCNConv", {"add_self_loops": False}),
        ("GATConv", {"heads": 3}),
        ("GATConv", {"heads": 2, "concat": False, "add_self_loops": False, "negative_slope": 0.1}),
        ("GMMConv", {"dim": 3, "kernel_size": 2}),
    ],
)
def test_a_layer_matches_pyg_with_self_loops_and_isolated_nodes(device, name, options, widths):
    pairs = torch.cat([torch.randint(17, (2, 60)), edges("2>2 2>2 18>18 19>0")], dim=1)
    graph, pairs = khop.Graph.from_edges(pairs, 21).to(device), pairs.to(device)
    ours, theirs = (getattr(library, name)(*widths, **options) for library in (nn, pyg))
    inputs = rows(device, (21, widths[0]), *[(64, 3)] * (name == "GMMConv"))
    assert_same(
        ours, theirs, lambda *a: ours(graph, *a), lambda x, *a: theirs(x, pairs, *a), inputs
    )


@pytest.mark.filterwarnings("ignore:There exist node types")
@pytest.mark.parametrize("cross", ["sum", "max"])
def test_one_layer_per_relation_matches_pyg(device, cross):
    pairs = {("a", "r", "b"): torch.randint(7, (2, 20)), ("b", "s", "b"): torch.randint(9, (2, 20))}
    graph = khop.Graph.from_edges(pairs, {"a": 7, "b": 9}).to(device)
    layers = [
        dict(
            zip(
                pairs,
                (lib.GATConv((4, 6), 5, add_self_loops=False), lib.SAGEConv(6, 5)),
                strict=True,
            )
        )
        for lib in (nn, pyg)
    ]
    ours, theirs = nn.HeteroConv(layers[0], cross), pyg.HeteroConv(layers[1], cross)
    assert_same(
        *(torch.nn.ModuleList(group.values()) for group in layers),
        lambda a, b: ours(graph, {"a": a, "b": b})["b"],
        lambda a, b: theirs({"a": a, "b": b}, {k: p.to(device) for k, p in pairs.items()})["b"],
        rows(device, (7, 4), (9, 6)),
    )


@pytest.mark.parametrize("widths", WIDTHS)
@pytest.mark.parametrize("num_bases", [None, 2])
def test_rgcn_matches_pyg(device, widths, num_bases):
    pairs, kinds = torch.randint(15, (2, 70)), torch.randint(3, (70,))
    typed = {("n", f"r{kind}", "n"): pairs[:, kinds == kind] for kind in range(3)}
    graph = khop.Graph.from_edges(typed, {"n": 16}).to(device)
    ours = nn.RGCNConv(*widths, list(typed), num_bases=num_bases)
    theirs = pyg.RGCNConv(*widths, 3, num_bases=num_bases)
    assert_same(
        ours,
        theirs,
        lambda x: ours(graph, {"n": x})["n"],
        lambda x: theirs(x, pairs.to(device), kinds.to(device)),
        rows(device, (16, widths[0])),
    )
