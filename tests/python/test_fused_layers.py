"""float32 layers on the CPU take fused operators. They must equal the general ones in float64."""

import copy

import pytest
import torch

import khop
from khop import nn
from khop.nn import _attend
from khop.nn._linear import linear_by_run
from support import random_graph, typed_data


@pytest.fixture
def calls(monkeypatch):
    """The fused attention calls that were made."""
    made, apply = [], _attend._Attend.apply
    monkeypatch.setattr(_attend._Attend, "apply", lambda *a: made.append(a) or apply(*a))
    return made


def results(module, run, inputs, dtype):
    """The output, its gradients by both routes, and theirs."""
    module = copy.deepcopy(module).to(dtype)
    inputs = [x.detach().to(dtype).requires_grad_() for x in inputs]
    out, leaves = run(module, *inputs), [*inputs, *module.parameters()]

    def gradients(value, **options):
        options |= {"retain_graph": True, "materialize_grads": True}
        return [g.to_dense() for g in torch.autograd.grad(value, leaves, **options)]

    loss = out.sin().sum()
    first = gradients(loss, create_graph=True)
    second = gradients(sum(g.square().sum() for g in first))
    return [t.detach().double() for t in (out, *gradients(loss), *first, *second)]


def assert_equals_float64(module, run, *inputs):
    for weight in module.parameters():
        torch.nn.init.uniform_(weight, -0.3, 0.3)
    narrow, wide = (results(module, run, inputs, t) for t in (torch.float32, torch.float64))
    for found, expected in zip(narrow, wide, strict=True):
        torch.testing.assert_close(found, expected, rtol=0, atol=2e-4 * (1 + expected.abs().max()))


@pytest.mark.parametrize(
    ("width", "out", "options"),
    [
        (1, 1, {}),
        (5, 9, {"heads": 3, "add_self_loops": False}),
        (19, 70, {"heads": 5, "negative_slope": -0.5, "bias": False}),
        (100, 64, {"heads": 4, "concat": False, "add_self_loops": False}),
    ],
)
@pytest.mark.parametrize("level", khop._C.simd_levels())
def test_fused_attention_on_a_block(level, width, out, options, calls):
    before = khop._C.simd_level()
    khop._C.set_simd_level(level)
    try:
        (block,) = khop.sample(random_graph(3000, 7000), range(230), [4]).blocks
        x = torch.randn(block.num_src_nodes, width)
        assert_equals_float64(nn.GATConv(width, out, **options), lambda f, x: f(block, x), x)
    finally:
        khop._C.set_simd_level(before)
    assert len(calls) == 1


def test_fused_attention_between_two_types_and_without_edges(calls):
    for pairs in (torch.randint(7, (2, 20)), torch.zeros(2, 0, dtype=torch.int64)):
        graph = khop.Graph.from_edges({("a", "r", "b"): pairs}, {"a": 30, "b": 9})
        layer = nn.HeteroConv({("a", "r", "b"): nn.GATConv((4, 6), 5, 2, add_self_loops=False)})
        rows = torch.randn(30, 4), torch.randn(9, 6)
        assert_equals_float64(layer, lambda f, a, b, g=graph: f(g, {"a": a, "b": b})["b"], *rows)
    assert len(calls) == 2


def test_a_gat_that_reads_its_table_gives_the_same_bits_on_any_thread_count(set_threads, calls):
    data = khop.Dataset(random_graph(20000, 90000), {"x": torch.randn(20000, 7)})
    (batch,) = khop.NodeLoader(data, range(2500), [3, 3], batch_size=2500, fetch=[])
    model, found = nn.GAT(7, 16, 16, 2, heads=2), []
    for threads in (1, 3):
        set_threads(threads)
        out = model(batch)
        found.append([out, torch.autograd.grad(out.sum(), model.convs[0].bias)])
    assert len(calls) == 4
    torch.testing.assert_close(*found, rtol=0, atol=0)
    wide = copy.deepcopy(model).double()(batch, batch.x.double())
    torch.testing.assert_close(out, wide.float())


def test_dropped_attention_weights_are_the_same_in_both_passes(calls):
    graph, layer = random_graph(40, 100), nn.GATConv(3, 4, 2, dropout=0.5)
    x = torch.randn(40, 3, requires_grad=True)
    out = layer(graph, x)
    assert not torch.allclose(out, layer.eval()(graph, x))
    by_route = [
        torch.autograd.grad(out.sin().sum(), [x, *layer.parameters()], None, True, in_steps)
        for in_steps in (False, True)
    ]
    torch.testing.assert_close(*by_route)
    with torch.no_grad():
        mean = sum(layer.train()(graph, x) for _ in range(400)) / 400
        assert (mean - layer.eval()(graph, x)).abs().mean() < 0.03
    assert calls


@pytest.mark.parametrize("unprojected", [False, True])
def test_rgat_adds_each_relation_in_place(unprojected, calls, monkeypatch):
    monkeypatch.setattr("khop.nn._rgat._EDGES_PER_CALL", 0)
    graph, widths = typed_data().graph, {"paper": 6, "author": 3, "venue": 9}
    sample = khop.sample(graph, {"paper": range(20, 40)}, [3, 2])
    model = nn.RGAT(widths, 8, 3, 2, graph=graph, heads=2)
    model._relations = 0 if unprojected else 10**6
    x = [torch.randn(len(sample.n_id[t]), width) for t, width in widths.items()]
    assert_equals_float64(
        model, lambda f, *x: f(sample, dict(zip(widths, x, strict=True)))["paper"], *x
    )
    assert len(calls) == 8
    assert {given[2].shape[1] for given in calls[:4]} == ({6, 3, 9} if unprojected else {8})


def large_batch():
    data = khop.Dataset(random_graph(30000, 90000), {"x": torch.randn(30000, 20)})
    return next(iter(khop.NodeLoader(data, range(4000), [3, 3], batch_size=4000, fetch=[])))


def test_relus_mask_inside_the_first_layers_product():
    batch, model, found = large_batch(), nn.GraphSAGE(20, 64, 5, 2), []
    for x in (None, batch.x.clone().requires_grad_()):
        found.append(torch.autograd.grad(model(batch, x).sin().mean(), [*model.parameters()]))
    torch.testing.assert_close(*found)


def test_autocast_rounds_float32_features_as_it_reads_them():
    batch, model = large_batch(), nn.GraphSAGE(20, 64, 5, 2)
    exact = model(batch)
    with torch.autocast("cpu", torch.bfloat16):
        from_table, from_tensor = model(batch), model(batch, batch.x)
    assert from_table.dtype == torch.bfloat16
    assert torch.equal(from_table, from_tensor)
    torch.testing.assert_close(from_table.float(), exact, rtol=0, atol=0.02)
    weights = [*model.parameters()]
    grads = [torch.autograd.grad(out.float().sin().mean(), weights) for out in (from_table, exact)]
    torch.testing.assert_close(*grads, rtol=0.05, atol=2e-3)


@pytest.mark.parametrize("turned", [False, True])
def test_many_short_runs_are_multiplied_as_one_by_one(turned):
    sizes = [0, 3, 2100, 1, 0, 97, 8, 5, 40, 0]
    x, weight = torch.randn(sum(sizes), 2 * 7), torch.randn(len(sizes), 2, 19, 7)
    given = x.requires_grad_(), (weight.mT.contiguous().mT if turned else weight).requires_grad_()
    found = linear_by_run(given[0], sizes, given[1])
    runs = zip(given[0].unflatten(1, (2, 7)).split(sizes), given[1], strict=True)
    expected = torch.cat([torch.einsum("nhi,hoi->nho", *run).flatten(1) for run in runs])
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(y, given, expected.sin()) for y in (found, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-3)
