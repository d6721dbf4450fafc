"""Subgraphs of given nodes and edges, of clusters, of GraphSAINT's draws and around seeds."""

import copy
import itertools
import pickle

import pytest
import torch

import khop
from support import assert_frequencies, edges, fields, random_graph, typed_data

PAIRS = torch.randint(60, (2, 400), generator=torch.Generator().manual_seed(0))
DATA = khop.Dataset(
    khop.Graph.from_edges(PAIRS, 60), {"x": torch.randn(60, 4)}, {"e": torch.arange(400)}
)


def assert_induced(batch):
    nodes = batch.n_id.cpu()
    assert (
        sorted(batch.e_id.tolist()) == torch.isin(PAIRS, nodes).all(0).nonzero().flatten().tolist()
    )
    assert torch.equal(nodes[batch.edge_index.cpu()], PAIRS[:, batch.e_id.cpu()])


def test_the_subgraph_of_nodes_keeps_their_order_and_has_every_edge_among_them(place):
    nodes = torch.randperm(60)[:25]
    found = khop.subgraph(place(DATA.graph), nodes)
    assert found.n_id.tolist() == nodes.tolist()
    assert_induced(found)
    (block,) = found.blocks
    assert torch.equal(block.edge_index, found.edge_index)
    assert torch.equal(block.e_id, found.e_id)


def test_the_subgraph_of_edges_has_only_those(place):
    found = khop.subgraph(place(khop.Graph.from_edges(edges("7>2 2>7 7>2 5>1"))), edges=[3, 2, 3])
    assert fields(found) == ([1, 2, 5, 7], [[2, 3], [0, 1]], [3, 2])
    assert found.n_id.device.type == place(DATA.graph).device.type
    graph = typed_data().graph
    typed = khop.subgraph(graph, edges={("venue", "prints", "paper"): [0]})
    assert [len(typed.n_id[t]) for t in graph.node_types] == [0, 1, 1]


@pytest.mark.parametrize("kind", [khop.nn.GraphSAGE, khop.nn.GCN, khop.nn.GAT, khop.nn.MoNet])
def test_a_model_treats_a_subgraph_as_a_graph_of_its_own_at_any_depth(kind, device):
    model = kind(4, 6, 3, num_layers=4)
    options = {"batch_size": 5, "disjoint": True, "subgraph": True, "device": device}
    (batch,) = khop.NodeLoader(DATA, range(5), [3, 2], **options)
    alone = khop.Graph.from_edges(batch.edge_index, len(batch.n_id))
    found = copy.deepcopy(model).to(device)(batch)
    torch.testing.assert_close(found.cpu(), model(alone, batch.x.cpu())[:5])
    assert torch.equal(*batch.batch[batch.edge_index])
    assert pickle.loads(pickle.dumps(batch)).blocks[0].num_edges == len(batch.e_id)


def test_a_repeated_seed_with_a_self_loop_gets_the_same_result_twice():
    drawn = khop.sample(khop.Graph.from_edges(edges("0>0 1>0")), [0, 0], [-1], subgraph=True)
    out = khop.nn.GCN(2, 2, 2, 1)(drawn, torch.randn(2, 2)[drawn.n_id])
    torch.testing.assert_close(out[0], out[1])


@pytest.mark.parametrize("option", ["replace", "resample", "pad"])
def test_what_cannot_combine_with_a_subgraph_is_refused(option):
    with pytest.raises(ValueError, match="subgraph"):
        khop.NodeLoader(DATA, [0], [2], batch_size=1, subgraph=True, **{option: True})


def test_the_reverse_graph_samples_out_edges_under_their_own_ids_weights_and_times():
    graph = khop.Graph.from_edges(edges("0>1 0>2 3>0 0>3"), weight=[1, 0, 1, 1], time=[1, 1, 1, 9])
    drawn = khop.sample(graph.reverse(), [0], [-1], weighted=True, seed_time=[5])
    assert fields(drawn) == ([0, 1], [[1], [0]], [0])
    typed = khop.Graph.from_edges({("a", "r", "b"): [[2], [0]]}, {"c": 4}).reverse()
    assert (typed.relations, typed.num_nodes) == ([("b", "r", "a")], {"a": 3, "b": 1, "c": 4})


def test_an_epoch_of_clusters_has_every_seed_once(device):
    seeds, met = torch.randperm(60)[:30], []
    for batch in khop.ClusterLoader(
        DATA, seeds, clusters=6, batch_size=2, shuffle=True, device=device
    ):
        assert_induced(batch)
        assert torch.equal(batch.x.cpu(), DATA.nodes["x"][batch.n_id.cpu()])
        assert torch.equal(batch.seed_mask.cpu(), torch.isin(batch.n_id.cpu(), seeds))
        met += batch.input_id[batch.seed_mask].tolist()
        assert torch.equal(
            seeds[batch.input_id[batch.seed_mask].cpu()], batch.n_id[batch.seed_mask].cpu()
        )
    assert sorted(met) == list(range(30))


def test_clusters_follow_the_graphs_communities():
    clique = torch.cartesian_prod(torch.arange(8), torch.arange(8)).t()
    names = torch.randperm(40)
    graph = khop.Graph.from_edges(names[torch.cat([clique + 8 * i for i in range(5)], 1)])
    assert [len(batch.e_id) for batch in khop.ClusterLoader(graph, clusters=5)] == [64] * 5


def test_a_cluster_without_seeds_is_in_no_batch_and_the_others_pair_up_evenly():
    labels = torch.arange(60) // 12 * 7
    loader = khop.ClusterLoader(
        DATA, [0, 12, 30, 59], clusters=labels, batch_size=2, shuffle=True, random_seed=0
    )
    firsts = [tuple(labels[next(iter(loader)).n_id].unique().tolist()) for _ in range(300)]
    assert_frequencies(firsts, dict.fromkeys(itertools.combinations([0, 7, 14, 28], 2), 1 / 6))


def test_clusters_of_a_typed_graph_train_a_typed_model():
    data = typed_data()
    model = khop.nn.RGCN({"paper": 6}, 4, 2, graph=data.graph)
    (batch,) = khop.ClusterLoader(data, {"paper": range(40)}, clusters=1)
    expected = khop.infer(model, data)["paper"][batch.n_id["paper"]]
    torch.testing.assert_close(model(batch)["paper"], expected)
    assert not batch.seed_mask["author"].any()


SMALL = khop.Graph.from_edges(edges("0>1 0>2 1>2 2>0 0>0"), 4)
SAINT_ODDS = {
    "node": {(0,): 3 / 5, (1,): 1 / 5, (2,): 1 / 5},
    "edge": {(0,): 1 / 6, (0, 1): 1 / 3, (0, 2): 1 / 3, (1, 2): 1 / 6},
    "walk": {(0,): 1 / 16, (0, 1): 1 / 8, (0, 2): 1 / 4, (0, 1, 2): 5 / 16, (3,): 1 / 4},
}


@pytest.mark.parametrize("method", SAINT_ODDS)
def test_saint_draws_have_their_exact_odds(method):
    loader = khop.SaintLoader(SMALL, method=method, batch_size=1, steps=2000, random_seed=0)
    assert_frequencies((tuple(batch.n_id.tolist()) for batch in loader), SAINT_ODDS[method])


@pytest.mark.parametrize("method", SAINT_ODDS)
def test_saints_weights_undo_its_bias(method):
    seeds, losses, x = (
        torch.arange(0, 60, 2),
        torch.rand(60) * DATA.graph.out_degrees(),
        torch.rand(60),
    )
    options = {"batch_size": 25, "steps": 600, "coverage": 4000, "random_seed": 0}
    loss, sums, counts = 0, torch.zeros(60), torch.zeros(60)
    for batch in khop.SaintLoader(DATA, seeds, method=method, **options):
        loss += (losses[batch.n_id] * batch.node_norm).sum() / 600
        sums[batch.n_id] += khop.ops.spmm(batch.blocks[0], x[batch.n_id], "sum", batch.edge_norm)
        counts[batch.n_id] += 1
    assert_induced(batch)
    torch.testing.assert_close(loss, losses[seeds].mean(), rtol=0.03, atol=0)
    errors = (sums / counts / khop.ops.spmm(DATA.graph, x) - 1)[counts > 100]
    assert errors.abs().mean() < 0.05


LOADERS = {
    "clusters": lambda **more: khop.ClusterLoader(DATA, clusters=6, shuffle=True, **more),
    "saint": lambda **more: khop.SaintLoader(DATA, batch_size=4, steps=6, **more),
}


@pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
def test_batches_are_the_same_on_any_device_and_after_resuming(make, device, set_threads):
    set_threads(1)
    expected = [fields(batch) for batch in make(random_seed=2)]
    set_threads(3)
    first, second = make(random_seed=2, device=device), make(device=device)
    found = [fields(batch) for batch in itertools.islice(first, 2)]
    second.load_state_dict(first.state_dict())
    assert found + [fields(batch) for batch in second] == expected


@pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
def test_workers_make_the_same_batches(make):
    expected = [fields(batch) for batch in make(random_seed=2)]
    assert [fields(batch) for batch in make(random_seed=2, num_workers=2)] == expected


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: khop.SaintLoader(typed_data(), batch_size=2), "plain graph"),
        (lambda: khop.SaintLoader(DATA, batch_size=2, method="node", walk_length=3), "walk_length"),
        (
            lambda: khop.SaintLoader(random_graph(5, 0), batch_size=2, method="edge"),
            "nothing to draw",
        ),
        (
            lambda: khop.SaintLoader(khop.Dataset(SMALL, {"node_norm": [0] * 4}), batch_size=1),
            "already",
        ),
        (lambda: khop.ClusterLoader(DATA, [1, 1], clusters=2), "twice"),
        (lambda: khop.ClusterLoader(DATA, clusters=61), "at most 60"),
    ],
)
def test_a_loader_that_cannot_work_is_refused_when_it_is_made(call, words):
    with pytest.raises(ValueError, match=words):
        call()
