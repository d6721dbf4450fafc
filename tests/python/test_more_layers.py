"""GIN, GATv2, the transformer layer and APPNP against PyG's, and HGT against its definition."""

import pytest
import torch
import torch.nn.functional as F

import khop
from support import typed_data

PAIRS = torch.randint(30, (2, 120), generator=torch.Generator().manual_seed(0))
GRAPH = khop.Graph.from_edges(PAIRS, 33)
LAYERS = {
    "GIN": lambda nn: nn.GINConv(torch.nn.Linear(5, 3), 0.3, True),
    "GATv2": lambda nn: nn.GATv2Conv(5, 3, 2),
    "GATv2 without extras": lambda nn: nn.GATv2Conv(
        5, 3, 2, concat=False, add_self_loops=False, bias=False
    ),
    "transformer": lambda nn: nn.TransformerConv(5, 3, 2),
    "transformer without extras": lambda nn: nn.TransformerConv(
        5, 3, 2, concat=False, root_weight=False
    ),
    "APPNP": lambda nn: nn.APPNP(4, 0.2),
    "APPNP without loops": lambda nn: nn.APPNP(2, 0.1, add_self_loops=False),
}


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
def test_outputs_and_gradients_equal_pygs(make, device):
    pytest.importorskip("khop.pyg")  # first, since it lets PyG load
    import torch_geometric.nn

    ours, theirs, x = (
        make(khop.nn),
        make(torch_geometric.nn),
        torch.randn(33, 5, requires_grad=True),
    )
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    ours.to(device).load_state_dict(theirs.state_dict())
    found, expected = ours(GRAPH.to(device), x.to(device)).cpu(), theirs(x, PAIRS)
    torch.testing.assert_close(found, expected)
    used = [name for name, value in ours.named_parameters() if value.requires_grad]
    gradients = (
        [g.cpu() for g in torch.autograd.grad(y.sin().sum(), [x, *map(layer.get_parameter, used)])]
        for y, layer in ((found, ours), (expected, theirs))
    )
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["GIN", "GATv2", "transformer"])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_batch_with_every_neighbour_and_inference_equal_the_whole_graph(name, sparse):
    model, x = khop.nn.Sequential(LAYERS[name](khop.nn)), torch.randn(33, 5).relu()
    data = khop.Dataset(GRAPH, {"x": x.to_sparse_csr() if sparse else x})
    (batch,) = khop.NodeLoader(data, [32, 4, 9], [-1], batch_size=3, fetch=[])
    torch.testing.assert_close(model(batch), model(GRAPH, x)[[32, 4, 9]])
    torch.testing.assert_close(khop.infer(model, data), model(GRAPH, x))
    with torch.autocast("cpu", torch.bfloat16):
        rough = model(batch)
    torch.testing.assert_close(rough.float(), model(batch), rtol=0.05, atol=0.05)


def test_appnp_takes_a_subgraph_but_refuses_a_block_of_one_hop():
    model, x = khop.nn.Sequential(khop.nn.APPNP(3, 0.1)), torch.randn(33, 2)
    torch.testing.assert_close(model(khop.subgraph(GRAPH, range(33)), x), model(GRAPH, x))
    with pytest.raises(ValueError, match="whole graph or a subgraph"):
        model(khop.sample(GRAPH, range(33), [-1]), x)
    with pytest.raises(ValueError, match="whole graph or a subgraph"):
        khop.infer(model, khop.Dataset(GRAPH, {"x": x}))


def hgt_by_definition(layer, graph, x):
    whole = khop.subgraph(graph, {t: range(n) for t, n in graph.num_nodes.items()})
    keys, queries, values = (
        {
            t: module(x[t]).unflatten(1, (layer.heads, -1))
            for t, module in zip(layer.types, own, strict=True)
        }
        for own in (layer.keys, layer.queries, layer.values)
    )
    out = {}
    for i, t in enumerate(layer.types):
        sums = torch.zeros_like(queries[t])
        for node in range(len(x[t])):
            scores, messages = [], []
            for r, key in enumerate(layer.relations):
                pairs = whole.edge_index[key]
                for source in pairs[0, pairs[1] == node] if key[2] == t else ():
                    turned = torch.einsum("hi,hij->hj", keys[key[0]][source], layer.k_rel[r])
                    scores.append((turned * queries[t][node]).sum(1) * layer.p_rel[r] / 3**0.5)
                    messages.append(
                        torch.einsum("hi,hij->hj", values[key[0]][source], layer.v_rel[r])
                    )
            if scores:
                sums[node] = (
                    torch.stack(scores).softmax(0).unsqueeze(2) * torch.stack(messages)
                ).sum(0)
        out[t] = layer.outputs[i](F.gelu(sums.flatten(1)))
        out[t] = x[t].lerp(out[t], layer.skip[i].sigmoid()) if t == "paper" else out[t]
    return out


def test_hgt_attends_over_all_of_a_nodes_relations_at_once(device):
    graph, widths = typed_data().graph, {"paper": 6, "author": 4, "venue": 2}
    x = {t: torch.randn(graph.num_nodes[t], width) for t, width in widths.items()}
    layer = khop.nn.HGTConv(widths, 6, graph.relations, heads=2)
    torch.nn.init.normal_(layer.p_rel)
    expected = hgt_by_definition(layer, graph, x)
    wanted = torch.autograd.grad(expected["paper"].square().sum(), layer.k_rel)
    data = khop.Dataset(graph, {t: {"x": rows} for t, rows in x.items()})
    model = khop.nn.Sequential(layer).to(device)
    torch.testing.assert_close(khop.infer(model, data), expected)
    (batch,) = khop.NodeLoader(data, {"paper": range(40)}, [-1], batch_size=40, device=device)
    (found,) = torch.autograd.grad(model(batch)["paper"].square().sum(), layer.k_rel)
    torch.testing.assert_close(found.cpu(), wanted[0], rtol=1e-4, atol=1e-5)
