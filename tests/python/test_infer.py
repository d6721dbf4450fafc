from functools import partial

import pytest
import torch

import khop
from khop import nn
from support import random_graph, typed_data


def mixed(before, hidden, after, _):
    return nn.Sequential(
        torch.nn.Linear(before, hidden),
        nn.GCNConv(hidden, hidden),
        torch.nn.BatchNorm1d(hidden),
        torch.nn.Dropout(0.5),
        nn.SAGEConv(hidden, after, aggr="max"),
        torch.nn.Softmax(dim=1),
    )


MODELS = [partial(nn.GraphSAGE, dropout=0.5), nn.GCN, nn.MoNet, partial(nn.GAT, heads=2), mixed]


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize("memory", ["1GiB", "30kB"])
def test_inference_equals_the_whole_graphs_forward_pass(device, make, memory, tmp_path):
    graph, x, model = random_graph(300, 700), torch.randn(300, 6), make(6, 16, 3, 2)
    expected = model.eval()(graph, x).detach()
    infer = partial(
        khop.infer,
        model.train().to(device),
        khop.Dataset(graph, {"x": x}),
        memory=memory,
        spill=tmp_path,
    )
    torch.testing.assert_close(infer(), expected)
    torch.testing.assert_close(infer([7, 299, 7, 0]), expected[[7, 299, 7, 0]])
    assert infer([]).shape == (0, 3)
    assert model.training
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("make", MODELS[:2] + MODELS[3:4])
@pytest.mark.parametrize("widths", [(6, 16, 3), (16, 6, 9)])
def test_layers_that_fit_the_budget_take_the_whole_graph_at_once(make, widths, monkeypatch):
    graph, x, model = random_graph(300, 700), torch.randn(300, widths[0]), make(*widths, 3).eval()
    expected, before = model(graph, x).detach(), x.clone()
    monkeypatch.setattr("khop._inference.run.sample", None)
    torch.testing.assert_close(khop.infer(model, khop.Dataset(graph, {"x": x})), expected)
    assert torch.equal(x, before)


def test_tables_beyond_the_budget_are_mapped_from_the_spill_folder(tmp_path):
    data = khop.Dataset(random_graph(), {"x": torch.randn(300, 6)})
    out = khop.infer(nn.GCN(6, 8, 64, 1), data, memory="100kB", spill=tmp_path)
    with open("/proc/self/maps") as maps:
        assert any(
            line.startswith(f"{out.data_ptr():x}-") and str(tmp_path) in line for line in maps
        )


def test_embeddings_are_the_last_layers_input_and_sparse_features_work():
    graph, x, model = random_graph(), torch.randn(300, 6).relu(), nn.GCN(6, 8, 3, 2)
    found = khop.infer(model, khop.Dataset(graph, {"x": x.to_sparse_csr()}), embeddings=True)
    torch.testing.assert_close(found, model.convs[0](graph, x).relu())


def test_a_few_nodes_read_only_their_neighbourhood():
    table = khop.Features(torch.randn(300, 6), "cpu")
    graph = khop.Graph.from_edges(torch.stack([torch.arange(1, 300), torch.arange(299)]))
    khop.infer(nn.GraphSAGE(6, 8, 3, 2), khop.Dataset(graph, {"x": table}), [100])
    assert 0 < table._tiers.hits.sum() < 10


@pytest.mark.parametrize("make", [nn.RGCN, partial(nn.RGAT, heads=2)])
def test_typed_inference_equals_the_forward_pass_and_respects_a_cut_off(device, make):
    data = typed_data()
    model = make({"paper": 6}, 8, 3, 2, graph=data.graph)
    expected = model(data.graph, {"paper": data.nodes["paper"]["x"]})
    (past,) = khop.NodeLoader(
        data, {"paper": range(40)}, [-1, -1], batch_size=40, seed_time={"paper": [5] * 40}
    )
    earlier = model(past)["paper"]
    infer = partial(khop.infer, model.to(device), data, memory="20kB")
    torch.testing.assert_close(infer(), expected)
    some = infer({"author": [3, 1]})
    torch.testing.assert_close(some["author"], expected["author"][[3, 1]])
    assert len(some["paper"]) == 0
    torch.testing.assert_close(infer(time=5)["paper"], earlier)
    assert not torch.allclose(earlier, expected["paper"])


def test_a_model_with_its_own_forward_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match="khop.nn.Sequential"):
        khop.infer(torch.nn.Linear(2, 2), random_graph())


@pytest.mark.slow
def test_a_compiled_model_inside_ddp_or_around_it_is_inferred_as_the_model():
    data, model = khop.Dataset(random_graph(), {"x": torch.randn(300, 3)}), khop.nn.GCN(3, 4, 2, 2)
    khop.distributed.init()
    try:
        ddp = torch.nn.parallel.DistributedDataParallel
        for wrapped in (torch.compile(ddp(model)), ddp(torch.compile(model))):
            assert torch.equal(khop.infer(wrapped, data), khop.infer(model, data))
    finally:
        torch.distributed.destroy_process_group()
