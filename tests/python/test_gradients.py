"""Derivatives beyond the first are right, or are refused. None is silently zero."""

import pytest
import torch
import torch.autograd.forward_ad as forward_mode
import torch.nn.functional as F

import khop
import khop.dgl as dgl
from khop import nn, ops
from support import edges, random_graph, typed_data

PAIRS = edges("1>0 2>0 0>1 3>1 3>1 1>2 2>2 4>3")  # nothing points at 4
N, E = 5, PAIRS.shape[1]
REDUCERS, BINARY = ("sum", "mean", "max", "min"), ("mul", "div", "add", "sub")
CASES = {
    **{
        f"spmm {reduce} {op}": (
            lambda g, x, w, reduce=reduce, op=op: ops.spmm(g, x, reduce, w, op=op),
            [(N, 2, 2), (E, 2)],
        )
        for reduce in REDUCERS
        for op in BINARY
    },
    **{f"copy {r}": (lambda g, x, r=r: ops.spmm(g, x, r), [(N, 2)]) for r in REDUCERS},
    **{f"edges {r}": (lambda g, w, r=r: ops.spmm(g, None, r, w), [(E, 2)]) for r in REDUCERS},
    **{
        f"sddmm {op}": (lambda g, x, y, op=op: ops.sddmm(g, x, y, op), [(N, 2, 2)] * 2)
        for op in (*BINARY, "dot")
    },
    "a weight for each column": (lambda g, x, w: ops.spmm(g, x, "mean", w), [(N, 3), (E, 3)]),
    "sddmm at edges": (lambda g, x, w: ops.sddmm(g, x, w, right_at="edge"), [(N, 2), (E, 2)]),
    "softmax": (ops.edge_softmax, [(E, 2)]),
    "attention": (
        lambda g, x, s, d: ops.attention(g, x, s - 1, d - 1),
        [(N, 2, 3), (N, 2), (N, 2)],
    ),
    "shared attention": (
        lambda g, x, s, d: ops.attention(g, x, s - 2, d),
        [(N, 3), (N, 2), (N, 2)],
    ),
    "segments": (lambda _, x, w: ops.segment_matmul(x, [2, 3], w), [(N, 2), (2, 2, 3)]),
}


def case(name, device="cpu"):
    operator, shapes = CASES[name]
    graph = khop.Graph.from_edges(PAIRS).to(device)
    inputs = [(0.5 + torch.rand(shape).double()).to(device) for shape in shapes]
    return (lambda *given: operator(graph, *given)), inputs


@pytest.mark.parametrize("name", CASES)
def test_second_derivatives_pass_the_numerical_check(name, device):
    function, inputs = case(name, device)
    inputs = [x.requires_grad_() for x in inputs]
    assert torch.autograd.gradgradcheck(function, inputs, nondet_tol=1e-12)
    plain, again = (
        torch.autograd.grad(function(*inputs).square().sum(), inputs, create_graph=keep)
        for keep in (False, True)
    )
    torch.testing.assert_close(again, plain)


@pytest.mark.parametrize("name", ["spmm mean mul", "sddmm div", "shared attention"])
def test_third_derivatives_do_too(name):
    function, inputs = case(name)

    def gradient(*given):
        return torch.autograd.grad(function(*given).square().sum(), given, create_graph=True)

    assert torch.autograd.gradgradcheck(gradient, [x.requires_grad_() for x in inputs])


def test_a_force_field_trains_its_edge_weight():
    g = dgl.graph(([0], [1]))
    g.ndata["x"] = x = torch.tensor([2.0, 0.0], requires_grad=True)
    g.edata["w"] = w = torch.tensor([3.0], requires_grad=True)
    g.update_all(dgl.function.u_mul_e("x", "w", "m"), dgl.function.sum("m", "h"))
    energy = g.ndata["h"].sum()
    (force,) = torch.autograd.grad(energy, x, create_graph=True)
    (energy + force.square().sum()).backward()
    assert w.grad.tolist() == [8]


def penalty_gradients(function, x, parameters):
    (slope,) = torch.autograd.grad(function(x).tanh().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), [x, *parameters])


@pytest.mark.parametrize("nodes", [30, 9000])  # the larger takes the paths with pooled memory
def test_a_gradient_penalty_through_graphsage_equals_plain_torchs(nodes):
    pairs = torch.randint(nodes, (2, 4 * nodes))
    graph, model = khop.Graph.from_edges(pairs, nodes), nn.GraphSAGE(16, 32, 16, 3).double()

    def plain(x):
        for depth, conv in enumerate(model.convs):
            sums = torch.zeros_like(x).index_add(0, pairs[1], x[pairs[0]])
            x = conv.lin_l(sums / graph.in_degrees().clamp(min=1).unsqueeze(1)) + conv.lin_r(x)
            x = F.relu(x) if depth < 2 else x
        return x

    x = torch.randn(nodes, 16, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(
        penalty_gradients(lambda rows: model(graph, rows), x, model.parameters()),
        penalty_gradients(plain, x, model.parameters()),
    )


MODELS = {
    "gcn": lambda: nn.GCN(3, 4, 2, 2),
    "gat": lambda: nn.GAT(3, 8, 2, 2, heads=2),
    "monet": lambda: nn.MoNet(3, 4, 2, 2),
    "max": lambda: nn.Sequential(nn.SAGEConv(3, 2, aggr="max")),
}


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_models_pass_the_numerical_check(name, pooled, monkeypatch):
    if pooled:
        monkeypatch.setattr("khop.nn._linear.POOLED_BYTES", 0)
    graph, model = khop.Graph.from_edges(PAIRS), MODELS[name]().double()
    names, values = zip(*model.named_parameters(), strict=True)

    def run(x, *weights):
        return torch.func.functional_call(model, dict(zip(names, weights, strict=True)), (graph, x))

    x = torch.randn(N, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(run, (x, *values), fast_mode=True)


@pytest.mark.parametrize("kind", ["gat", "monet", "rgat"])
def test_meta_learning_is_the_same_whether_or_not_rows_are_gathered(kind):
    data, seeds = khop.Dataset(random_graph(), {"x": torch.randn(300, 3)}), [0, 1]
    if kind == "rgat":
        data, seeds = typed_data(), {"paper": seeds}
    model = MODELS[kind]() if kind in MODELS else nn.RGAT({"paper": 6}, 4, 2, 2, graph=data.graph)
    weight, found = next(model.convs[0].parameters()), []
    for fetch in (["x"], []):
        (batch,) = khop.NodeLoader(data, seeds, [-1, -1], batch_size=2, fetch=fetch)
        out = model(batch)
        loss = (out["paper"] if kind == "rgat" else out).square().sum()
        steps = torch.autograd.grad(
            loss, [*model.convs.parameters()], None, True, True, allow_unused=True
        )
        found += torch.autograd.grad(sum(s.square().sum() for s in steps if s is not None), weight)
    torch.testing.assert_close(*found)


def by_forward_mode(function, inputs, tangents):
    with forward_mode.dual_level():
        return forward_mode.unpack_dual(function(*map(forward_mode.make_dual, inputs, tangents)))[1]


def by_torch_func(function, inputs, tangents):
    return torch.func.jvp(function, tuple(inputs), tuple(tangents))[1]


@pytest.mark.parametrize("derivative", [by_forward_mode, by_torch_func])
@pytest.mark.parametrize("name", CASES)
def test_forward_mode_is_right_or_refused(name, derivative):
    function, inputs = case(name)
    tangents = [torch.randn_like(x) for x in inputs]
    expected = torch.autograd.functional.jvp(function, tuple(inputs), tuple(tangents))[1]
    try:
        found = derivative(function, inputs, tangents)
    except (NotImplementedError, RuntimeError, TypeError):
        return
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_second_derivative_of_compiled_code_is_right_or_refused(backend):
    function, (x, w) = case("spmm sum mul")
    x, w = x.requires_grad_(), w.requires_grad_()
    expected = penalty_gradients(lambda rows: function(rows, w), x, [w])
    compiled = torch.compile(function, backend=backend)
    try:
        found = penalty_gradients(lambda rows: compiled(rows, w), x, [w])
    except RuntimeError:
        return
    torch.testing.assert_close(found, expected)


def test_a_column_keeps_its_tangent_or_is_refused():
    x, tangent = torch.randn(N, 2), torch.randn(N, 2)
    graph = khop.Graph.from_edges(PAIRS)
    with forward_mode.dual_level():
        dual = forward_mode.make_dual(x, tangent)
        (batch,) = khop.NodeLoader(khop.Dataset(graph, {"x": dual}), [0], [-1], batch_size=1)
        assert torch.equal(forward_mode.unpack_dual(batch.x).tangent, tangent[batch.n_id])
        with pytest.raises(ValueError, match="detach"):
            khop.Features(dual, "cpu")
    with pytest.raises(ValueError, match="no gradient can reach it"):
        khop.Dataset(graph, {"x": x.to_sparse().requires_grad_()})
