"""Typed layers take all their relations at once, and must equal a loop over them."""

import copy
from functools import partial

import pytest
import torch

import khop
from khop import nn

COUNTS = {"a": 60, "b": 45, "c": 9}
MODELS = [nn.RGCN, partial(nn.RGCN, num_bases=2), partial(nn.RGAT, heads=2)]


def dataset(widths):
    """Twenty relations, of which some have no edges, and most of whose lists are empty."""
    pairs = {}
    for r in range(20):
        s, d = "abc"[r % 3], "aab"[r // 3 % 3]
        size = [0, 3, 40, 150][r % 4]
        pairs[s, f"r{r}", d] = torch.stack([torch.randint(COUNTS[t], (size,)) for t in (s, d)])
    columns = {t: {"x": torch.randn(COUNTS[t], w, dtype=torch.float64)} for t, w in widths.items()}
    return khop.Dataset(khop.Graph.from_edges(pairs, COUNTS), columns)


def values_and_gradients(model, *given):
    out = model(*given)
    loss = sum(rows.sin().sum() for rows in out.values())
    first = torch.autograd.grad(loss, [*model.parameters()], create_graph=True)
    dense = [(w, g) for w, g in zip(model.parameters(), first, strict=True) if not g.is_sparse]
    penalty = sum(g.square().sum() for _, g in dense)
    second = torch.autograd.grad(penalty, [w for w, _ in dense], retain_graph=True)
    plain = torch.autograd.grad(loss, [*model.parameters()])
    return out, [g.to_dense() for g in (*first, *plain)], second


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize("widths", [{"a": 5, "b": 3, "c": 7}, {"a": 40}])
def test_a_model_equals_the_loop_over_its_relations(device, make, widths, monkeypatch):
    data = dataset(widths)
    model = make(widths, 8, 3, 2, graph=data.graph).double().to(device)
    seeds = {"a": [*range(50), 3], "b": range(45)}
    (batch,) = khop.NodeLoader(data, seeds, [3, 3], batch_size=96, fetch=[], device=device)
    model._relations = 0  # so that even this small batch is worth leaving unprojected
    inputs, kinds = model._encode_for_batch, []
    monkeypatch.setattr(
        model, "_encode_for_batch", lambda *a: kinds.append(inputs(*a)) or kinds[-1]
    )
    found = values_and_gradients(model, batch)
    assert (type(kinds[0]).__name__ == "Unprojected") == (len(widths) == 3)
    for module in ("_relational", "_rgat", "_models"):
        monkeypatch.setattr(f"khop.nn.{module}.can_join", lambda x: False)
    torch.testing.assert_close(found, values_and_gradients(model, batch))


def test_features_that_are_not_projected_first_still_get_their_gradient(monkeypatch):
    widths = {"a": 5, "b": 3, "c": 7}
    data = dataset(widths)
    model = nn.RGAT(widths, 8, 3, 2, graph=data.graph, heads=2).double()
    x = {t: data.nodes[t]["x"].clone().requires_grad_() for t in widths}
    grads = []
    for model._relations in (0, 10**6):
        loss = sum(rows.sin().sum() for rows in model(data.graph, x).values())
        grads.append(torch.autograd.grad(loss, [*x.values()]))
    torch.testing.assert_close(*grads)


def test_a_hook_or_a_change_on_one_relations_layer_is_honoured():
    data = dataset({})
    model = nn.RGAT({}, 8, 3, 1, graph=data.graph)
    before, changed, calls = model(data.graph)["a"], copy.deepcopy(model), []
    model.convs[0].attention.layers[3].register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(model(data.graph)["a"], before)
    assert calls == [1]
    for layer in changed.convs[0].attention.layers[1:]:
        layer.negative_slope = 5
    assert not torch.allclose(changed(data.graph)["a"], before)


def test_each_types_output_may_be_changed_in_place():
    data = dataset(dict.fromkeys(COUNTS, 4))
    x, grads = {t: data.nodes[t]["x"] for t in COUNTS}, []
    layer = nn.RGCNConv(4, 4, data.graph.relations).double()
    for inplace in (False, True):
        out = nn.Sequential(layer, torch.nn.ReLU(inplace))(data.graph, x)
        grads.append(torch.autograd.grad(sum(map(torch.sum, out.values())), layer.weight))
    torch.testing.assert_close(*grads)
