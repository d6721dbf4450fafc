import copy
from functools import partial

import pytest
import scipy.sparse
import torch

import khop
from khop import nn
from support import edges, random_graph, star, typed_data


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
    assert isinstance(batch.nodes.lazily("x"), torch.Tensor) == (form == "gathered")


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


PLAIN_MODELS = [nn.GraphSAGE, nn.GCN, nn.MoNet, partial(nn.GAT, heads=2)]


@pytest.mark.parametrize("make", PLAIN_MODELS)
@pytest.mark.parametrize("resample", [False, True])
def test_full_neighbour_batches_equal_the_whole_graph(device, make, resample):
    pairs = torch.cat([torch.randint(55, (2, 150)), edges("3>3 3>3 9>9")], dim=1)
    graph, x, model = (
        khop.Graph.from_edges(pairs, 60),
        torch.randn(60, 5),
        make(5, 8, 3, 2).to(device),
    )
    seeds = [3, 59, 3, 9, 20]
    data = khop.Dataset(graph, {"x": x})
    (batch,) = khop.NodeLoader(
        data, seeds, [-1, -1], batch_size=5, resample=resample, device=device
    )
    whole = model(graph.to(device), x.to(device))
    torch.testing.assert_close(model(batch), whole[seeds], atol=1e-5, rtol=0)


def test_a_sampled_gcn_sum_is_scaled_by_eligible_over_drawn():
    conv = nn.GCNConv(1, 1)
    torch.nn.init.ones_(conv.lin.weight)
    block = khop.sample(star(8), [0], [2]).blocks[0]
    assert conv(block, torch.ones(3, 1)).item() == pytest.approx(8 / 3 + 1 / 9)


def test_normalising_sees_nothing_of_the_future():
    model, outputs = nn.GCN(1, 4, 2, num_layers=2), []
    for text, times in (("1>0 2>1", [1, 2]), ("1>0 2>1 0>2 1>2 2>0", [1, 2, 7, 8, 9])):
        data = khop.Dataset(khop.Graph.from_edges(edges(text), time=times), {"x": torch.ones(3, 1)})
        outputs += map(model, khop.NodeLoader(data, [0], [-1, -1], batch_size=1, seed_time=[5]))
    assert torch.equal(*outputs)


@pytest.mark.parametrize("make", PLAIN_MODELS)
@pytest.mark.slow
def test_sparse_large_autocast_and_compiled_runs_agree(device, make):
    x = torch.randn(4000, 80) * (torch.rand(4000, 80) < 0.2)
    graph, model, results = random_graph(4000, 30_000), make(80, 96, 5, 2).to(device), []
    for column, run in (
        (x.double(), copy.deepcopy(model).double()),
        (x, model),
        (x.to_sparse_csr(), model),
    ):
        data = khop.Dataset(graph, {"x": column})
        options = {"batch_size": 2000, "random_seed": 0, "fetch": [], "device": device}
        (batch,) = khop.NodeLoader(data, range(2000), [4, 4], **options)
        out = run(batch)
        results.append([out, *torch.autograd.grad(out.square().mean(), [*run.parameters()])])
    for found in results[1:]:
        torch.testing.assert_close(found, results[0], atol=1e-5, rtol=1e-3, check_dtype=False)
    (batch,) = khop.NodeLoader(khop.Dataset(graph, {"x": x}), range(2000), [4, 4], **options)
    torch.testing.assert_close(torch.compile(model, backend="aot_eager")(batch), results[1][0])
    with torch.autocast(device.type, torch.bfloat16):
        out = model(batch)
    out.sum().backward()
    torch.testing.assert_close(out.float(), results[1][0], atol=0.03, rtol=0.03)


@pytest.mark.parametrize("make", [nn.RGCN, partial(nn.RGAT, heads=2)])
def test_a_typed_batch_of_two_isolated_seeds_gives_two_rows(device, make):
    data = typed_data()
    model = make({"paper": 6}, 8, 3, 2, graph=data.graph).to(device)
    (batch,) = khop.NodeLoader(data, {"paper": [38, 39]}, [3, 3], batch_size=2, device=device)
    assert {t: len(rows) for t, rows in model(batch).items()} == {
        "author": 0,
        "paper": 2,
        "venue": 0,
    }


def test_an_embedding_table_on_another_device_is_named():
    data = typed_data()
    model = nn.RGCN({"paper": 6}, 8, 3, 1, graph=data.graph)
    model.inputs.encoders[0].to("meta")
    with pytest.raises(ValueError, match="'author' are on meta, but the batch is on cpu"):
        model(next(iter(khop.NodeLoader(data, {"paper": [0]}, [3], batch_size=1))))


def test_adam_moves_only_the_batchs_rows_and_moves_them_as_torch_does():
    table = torch.nn.Embedding(5, 3, sparse=True)
    dense, before = torch.nn.Parameter(table.weight[[1, 3]].clone()), table.weight.clone()
    optimizers = (
        nn.Adam(table.parameters(), weight_decay=0.1),
        torch.optim.Adam([dense], weight_decay=0.1),
    )
    for _ in range(4):
        for optimizer, rows in zip(
            optimizers, (table(torch.tensor([1, 3, 1])), dense[[0, 1, 0]]), strict=True
        ):
            optimizer.zero_grad()
            rows.sin().sum().backward()
            optimizer.step()
    torch.testing.assert_close(table.weight[[1, 3]], dense)
    assert torch.equal(table.weight[::2], before[::2])
