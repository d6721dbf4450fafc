import pytest
import scipy.sparse
import torch

import khop
from support import random_graph, star


def plain_sage(model, batch, x):
    for depth, (conv, block) in enumerate(zip(model.convs, batch.blocks, strict=True)):
        x = x.relu() if depth else x
        sources, destinations = block.edge_index
        sums = x.new_zeros(block.num_dst_nodes, x.shape[1]).index_add(0, destinations, x[sources])
        x = conv.lin_l(sums / block.in_degrees().clamp(min=1).unsqueeze(1)) + conv.lin_r(
            x[: len(sums)]
        )
    return x


@pytest.mark.parametrize("form", ["gathered", "in its table", "sparse", "float16"])
def test_graphsage_matches_plain_torch_in_value_and_gradient(form):
    x = (torch.randn(6000, 70) * (torch.rand(6000, 70) < 0.2)).half().float()
    column = {"sparse": scipy.sparse.csr_matrix(x.numpy()), "float16": x.half()}.get(form, x)
    data = khop.Dataset(random_graph(6000, 40_000), {"x": column})
    fetch = None if form == "gathered" else []
    batch = next(iter(khop.NodeLoader(data, range(700), [5, 5, 5], batch_size=700, fetch=fetch)))
    model = khop.nn.GraphSAGE(70, 96, 7)
    ours = model(batch)
    plain = plain_sage(model, batch, x[batch.n_id])
    grads = [torch.autograd.grad(y.square().mean(), [*model.parameters()]) for y in (ours, plain)]
    torch.testing.assert_close(ours, plain, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(*grads, atol=1e-5, rtol=1e-3)
    assert bool(batch.nodes._gathered) == (form == "gathered")


def test_a_model_deeper_than_its_batch_is_refused():
    data = khop.Dataset(star(3), {"x": torch.ones(4, 2)})
    batch = next(iter(khop.NodeLoader(data, [0], [2], batch_size=1)))
    with pytest.raises(ValueError, match="2 layers, but the batch has 1 hops"):
        khop.nn.GraphSAGE(2, 4, 2, num_layers=2)(batch)


def test_a_model_reads_features_that_the_user_replaced():
    data = khop.Dataset(star(3), {"x": torch.ones(4, 2)})
    batch = next(iter(khop.NodeLoader(data, [0], [2], batch_size=1)))
    model = khop.nn.GraphSAGE(2, 4, 2, num_layers=1)
    batch.x = batch.x * 0
    torch.testing.assert_close(model(batch)[0], model.convs[0].lin_l.bias)
