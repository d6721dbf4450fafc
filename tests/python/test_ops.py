import itertools
from functools import partial

import pytest
import torch

import khop
from khop import ops
from support import star

EDGES = 2650


def uneven_graph(device="cpu"):
    """Empty rows and a hub, in no order."""
    destinations = torch.cat([torch.randint(20, (150,)), torch.full((EDGES - 150,), 7)])
    pairs = torch.stack([torch.randint(30, (EDGES,)), destinations])[:, torch.randperm(EDGES)]
    return pairs, khop.Graph.from_edges(pairs, 30).to(device)


def plain_reduce(messages, destinations, reduce):
    index = destinations.view(-1, *[1] * (messages.dim() - 1)).expand_as(messages)
    how = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    return messages.new_zeros(30, *messages.shape[1:]).scatter_reduce(
        0, index, messages, how, include_self=False
    )


def plain_combine(op, left, right):
    rank = max(left.dim(), right.dim())
    left, right = (x.view(*x.shape, *[1] * (rank - x.dim())) for x in (left, right))
    return (left * right).sum(-1) if op == "dot" else getattr(torch, op)(left, right)


def plain_softmax(scores, destinations):
    shifted = (scores - plain_reduce(scores, destinations, "max")[destinations]).exp()
    return shifted / plain_reduce(shifted, destinations, "sum")[destinations]


def assert_matches(ours, plain, shapes, device, dtype=torch.float64):
    """In value and gradient. The reference gets the same numbers as float64."""
    given = [(torch.rand(shape) + 0.5) * torch.randn(shape).sign() for shape in shapes]
    inputs = [x.to(device, dtype).requires_grad_() for x in given]
    exact = [x.detach().cpu().double().requires_grad_() for x in inputs]
    found, expected = ours(*inputs), plain(*exact)
    assert found.dtype == dtype
    grad = torch.randn(expected.shape).to(dtype)
    results = zip(
        (found, *torch.autograd.grad(found, inputs, grad.to(device))),
        (expected, *torch.autograd.grad(expected, exact, grad.double())),
        strict=True,
    )
    tolerance = {torch.float64: 1e-11, torch.float32: 2e-5}.get(dtype, 2 * torch.finfo(dtype).eps)
    for a, b in results:
        scale = max([1, *b.abs().flatten().sort().values[-1:].tolist()])
        torch.testing.assert_close(a.cpu().double(), b, atol=tolerance * scale, rtol=0)


ROWS = [((), ()), ((19,), ()), ((3, 5), (3,)), ((2, 9), (2, 9)), ((2, 3), (1, 3)), ((1, 5), (4, 1))]


@pytest.mark.memcheck
@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_spmm_matches_plain_torch_for_every_op_and_broadcast(kernel_device, reduce):
    pairs, graph = uneven_graph(kernel_device)
    for op, (row, edge) in itertools.product(["mul", "div", "add", "sub"], ROWS):
        assert_matches(
            lambda x, w, op=op: ops.spmm(graph, x, reduce, w, op=op),
            lambda x, w, op=op: plain_reduce(plain_combine(op, x[pairs[0]], w), pairs[1], reduce),
            [(30, *row), (EDGES, *edge)],
            kernel_device,
        )
    for width in (1, 5, 100, 300):
        assert_matches(
            lambda x: ops.spmm(graph, x, reduce),
            lambda x: plain_reduce(x[pairs[0]], pairs[1], reduce),
            [(30, width)],
            kernel_device,
        )
    assert_matches(
        lambda w: ops.spmm(graph, None, reduce, w),
        lambda w: plain_reduce(w, pairs[1], reduce),
        [(EDGES, 2, 3)],
        kernel_device,
    )


@pytest.mark.memcheck
@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "dot"])
def test_sddmm_matches_plain_torch_between_any_two_places(kernel_device, op):
    pairs, graph = uneven_graph(kernel_device)
    rows = {"src": pairs[0], "dst": pairs[1], "edge": torch.arange(EDGES)}
    for (a, b), (left, right) in itertools.product(
        itertools.product(rows, rows), ROWS[1:4:2] + ROWS[5:]
    ):
        assert_matches(
            lambda x, y, a=a, b=b: ops.sddmm(graph, x, y, op, left_at=a, right_at=b),
            lambda x, y, a=a, b=b: plain_combine(op, x[rows[a]], y[rows[b]]),
            [(EDGES if a == "edge" else 30, *left), (EDGES if b == "edge" else 30, *right)],
            kernel_device,
        )


def operator_cases(graph, pairs):
    """For each operator: khop's, a plain one, and the shapes of their inputs."""
    src, dst = pairs

    def attend(x, s, d):
        shares = plain_softmax(torch.nn.functional.leaky_relu(s[src] + d[dst], 0.2), dst)
        return plain_reduce(shares.unsqueeze(2) * x[src].view(EDGES, -1, x.shape[-1]), dst, "sum")

    def segments(x, w):
        return torch.cat([x[:4] @ w[0], x[4:] @ w[2]])

    return {
        "spmm": (
            lambda x, w: ops.spmm(graph, x, "mean", w),
            lambda x, w: plain_reduce(x[src] * w.unsqueeze(2), dst, "mean"),
            [(30, 2, 21), (EDGES, 2)],
        ),
        "spmm add": (
            lambda x, w: ops.spmm(graph, x, "mean", w, op="add"),
            lambda x, w: plain_reduce(x[src] + w, dst, "mean"),
            [(30, 5), (EDGES, 5)],
        ),
        "spmm max": (
            lambda x: ops.spmm(graph, x + torch.arange(0, 120, 4).to(x).unsqueeze(1), "max"),
            lambda x: plain_reduce((x + torch.arange(0, 120, 4).unsqueeze(1))[src], dst, "max"),
            [(30, 21)],
        ),
        "sddmm": (
            lambda x, y: ops.sddmm(graph, x, y, "div"),
            lambda x, y: x[src] / y[dst],
            [(30, 5)] * 2,
        ),
        "dot": (
            lambda x, y: ops.sddmm(graph, x, y),
            lambda x, y: (x[src] * y[dst]).sum(2),
            [(30, 2, 21)] * 2,
        ),
        "copy": (lambda x: ops.sddmm(graph, x, left_at="dst"), lambda x: x[dst], [(30, 3)]),
        "softmax": (
            lambda s: ops.edge_softmax(graph, s),
            lambda s: plain_softmax(s, dst),
            [(EDGES, 3)],
        ),
        "attention": (partial(ops.attention, graph), attend, [(30, 3, 7), (30, 3), (30, 3)]),
        "shared attention": (partial(ops.attention, graph), attend, [(30, 7), (30, 3), (30, 3)]),
        "segments": (
            lambda x, w: ops.segment_matmul(x, [4, 0, 5], w),
            segments,
            [(9, 3), (3, 3, 5)],
        ),
    }


@pytest.mark.memcheck
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_every_operator_matches_plain_torch_in_every_dtype(kernel_device, dtype):
    pairs, graph = uneven_graph(kernel_device)
    for case in operator_cases(graph, pairs).values():
        assert_matches(*case, kernel_device, dtype)


@pytest.mark.parametrize("name", list(operator_cases(None, (None, None))))
def test_every_operator_compiles_whole_and_runs_under_autocast(device, name):
    pairs, graph = uneven_graph(device)
    ours, plain, shapes = operator_cases(graph._structure.block, pairs)[name]
    assert_matches(torch.compile(ours, fullgraph=True, backend="aot_eager"), plain, shapes, device)
    inputs = [torch.rand(shape, device=device, requires_grad=True) for shape in shapes]
    with torch.autocast(device.type, torch.bfloat16):
        out = ours(*(x.bfloat16() if i == 0 else x for i, x in enumerate(inputs)))
    out.sum().backward()
    torch.testing.assert_close(out.float(), ours(*inputs), atol=0.03, rtol=0.03)
    assert all(x.grad.isfinite().all() for x in inputs)


@pytest.mark.parametrize("cross", ["sum", "mean", "max", "min", "stack"])
def test_relations_are_reduced_and_then_joined(device, cross):
    first, second, third = ("a", "r", "c"), ("b", "r", "c"), ("c", "r", "a")
    graph = khop.Graph.from_edges(
        {second: [[0], [0]], first: [[0, 1, 1], [0, 0, 1]], third: [[0], [0]]}
    )
    x = {"a": torch.tensor([1.0, 2.0], device=device), "b": torch.tensor([-5.0], device=device)}
    out = ops.typed_spmm(graph.to(device), x, cross=cross)
    expected = {
        "sum": [-2, 2],
        "mean": [-1, 1],
        "max": [3, 2],
        "min": [-5, 0],
        "stack": [[3, -5], [2, 0]],
    }
    assert {t: rows.tolist() for t, rows in out.items()} == {"c": expected[cross]}


def test_masked_scores_get_no_weight_even_where_they_fill_a_hubs_piece(kernel_device):
    scores = torch.full((5000,), -torch.inf, device=kernel_device)
    scores[[4500, 4501]] = -1e30
    shares = ops.edge_softmax(star(5000).to(kernel_device), scores)
    assert (shares[4500].item(), shares.sum().item()) == (0.5, 1)


def test_dividing_by_zero_where_no_edge_arrives_leaves_gradients_finite():
    x = torch.tensor([2.0, 0.0], requires_grad=True)
    ops.sddmm(star(1), torch.ones(2), x, "div").sum().backward()
    assert x.grad.tolist() == [-0.25, 0]


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_a_graph_without_edges_gives_zeros_and_zero_gradients(device, reduce):
    graph = khop.Graph.from_edges([], 3).to(device)
    x, w = (torch.ones(rows, 2, device=device, requires_grad=True) for rows in (3, 0))
    out = ops.spmm(graph, x, reduce, ops.edge_softmax(graph, ops.sddmm(graph, x, x, "mul") + w))
    out.sum().backward()
    assert out.tolist() == x.grad.tolist() == [[0, 0]] * 3


def test_gradients_on_a_block_pass_the_numerical_check():
    block = khop.sample(uneven_graph()[1], [7, 25, 3], [3, 2]).blocks[0]
    x = torch.randn(block.num_src_nodes, 3, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(block.num_edges, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x, w: khop.ops.spmm(block, x, "mean", w), (x, weight))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_4096_ones_sum_to_4096_in_16_bits(kernel_device, dtype):
    x = torch.ones(4097, 19, dtype=dtype, device=kernel_device)
    assert khop.ops.spmm(star(4096).to(kernel_device), x)[0].tolist() == [4096] * 19


def test_results_do_not_depend_on_the_thread_count(set_threads):
    graph, x, results = uneven_graph()[1], torch.randn(30, 600), []
    for threads in (1, 2, 5):
        set_threads(threads)
        results.append(
            ops.attention(graph, x, x[:, :2], x[:, 2:4]) + ops.spmm(graph, x, "max")[:, None]
        )
    assert all(torch.equal(results[0], other) for other in results)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((torch.ones(3, 2),), ValueError, "for 4 source nodes"),
        ((torch.ones(4, 2, dtype=torch.int64),), TypeError, "floating-point"),
        ((torch.ones(4, 2), "median"), ValueError, "reduce"),
        ((torch.ones(4, 2), "sum", torch.ones(4)), ValueError, "for 3 edges"),
        ((torch.ones(4, 2, device="meta"),), ValueError, "x is on meta, but the block is on cpu"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        khop.ops.spmm(star(3), *arguments)


def test_a_large_result_can_be_changed_in_place():
    nodes = torch.arange(40_000)
    graph = khop.Graph.from_edges(torch.stack([nodes, nodes]))
    x = torch.randn(len(nodes), 64, requires_grad=True)
    khop.ops.spmm(graph, x).mul_(3).relu_().sum().backward()
    assert torch.equal(x.grad, 3.0 * (x > 0))
