import pytest
import torch

import khop
from support import star


def uneven_graph():
    """Empty rows and a hub, in no order."""
    destinations = torch.cat([torch.randint(20, (150,)), torch.full((4500,), 7)])
    pairs = torch.stack([torch.randint(30, (4650,)), destinations])[:, torch.randperm(4650)]
    return pairs, khop.Graph.from_edges(pairs, 30)


def plain_spmm(pairs, x, reduce, weight, rows):
    messages = x[pairs[0]] if weight is None else x[pairs[0]] * weight.unsqueeze(1)
    sums = x.new_zeros(rows, x.shape[1]).index_add(0, pairs[1], messages)
    return (
        sums / pairs[1].bincount(minlength=rows).clamp(min=1).unsqueeze(1)
        if reduce == "mean"
        else sums
    )


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.memcheck
def test_values_and_gradients_match_plain_torch(kernel_device, reduce, weighted):
    pairs, graph = uneven_graph()
    for width in (1, 5, 100, 300):
        x = torch.randn(30, width, dtype=torch.float64, device=kernel_device, requires_grad=True)
        weight = (
            torch.randn(4650, dtype=x.dtype, device=x.device).requires_grad_() if weighted else None
        )
        ours = khop.ops.spmm(graph.to(kernel_device), x, reduce, weight)
        plain = plain_spmm(pairs.to(kernel_device), x, reduce, weight, 30)
        inputs, grad = [x, weight][: 1 + weighted], torch.randn_like(plain)
        torch.testing.assert_close(ours, plain)
        torch.testing.assert_close(*(torch.autograd.grad(y, inputs, grad) for y in (ours, plain)))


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
        results.append(khop.ops.spmm(graph, x))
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
