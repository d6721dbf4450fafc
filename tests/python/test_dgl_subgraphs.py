"""DGL's batches, subgraphs, walks and samplers of a program's own, on hand-worked cases.

scripts/compare-dgl holds these and the layers against DGL itself.
"""

import networkx
import pytest
import scipy.sparse
import torch

import khop
import khop.dgl as dgl
from khop.dgl import dataloading
from support import assert_frequencies


def diamond(device="cpu"):
    g = dgl.graph(([0, 0, 1, 2, 3], [1, 2, 3, 3, 0]))
    g.ndata["h"], g.edata["w"] = (
        torch.tensor([[1.0], [2], [3], [4]]),
        torch.tensor([1.0, 3, 1, 1, 1]),
    )
    return g.to(device)


def listed(g):
    return torch.stack(g.edges()).tolist()


def test_a_batch_is_read_out_by_graph_and_comes_apart_again(device):
    graphs = [diamond(device), dgl.graph(([], []), device=device), diamond(device).subgraph([3, 0])]
    joined = dgl.batch(graphs, ["h"], ["w"])
    assert listed(joined) == [[0, 0, 1, 2, 3, 4], [1, 2, 3, 3, 0, 5]]
    assert (joined.batch_size, joined.batch_num_edges().tolist()) == (3, [5, 0, 1])
    assert dgl.mean_nodes(joined, "h").flatten().tolist() == [2.5, 0, 2.5]
    assert dgl.nn.MaxPooling()(joined, joined.ndata["h"]).flatten().tolist() == [4, 0, 4]
    assert dgl.sum_edges(joined, "w", "w").tolist() == [13, 0, 1]
    assert dgl.broadcast_nodes(joined, torch.arange(3, device=device)).tolist() == [
        0,
        0,
        0,
        0,
        2,
        2,
    ]
    assert [*map(listed, dgl.unbatch(joined))] == [*map(listed, graphs)]
    joined.remove_edges([0, 5])
    assert joined.batch_num_edges().tolist() == [4, 0, 0]


def test_the_graph_loader_joins_graphs_wherever_they_stand_in_an_item():
    items = [({"g": diamond()}, label) for label in range(5)]
    (first, labels), (_, last) = dataloading.GraphDataLoader(items, batch_size=4)
    assert (first["g"].batch_size, labels.tolist(), last.tolist()) == (4, [0, 1, 2, 3], [4])


def test_subgraphs_and_blocks_say_which_nodes_and_edges_they_have(device):
    g = diamond(device)
    part = g.edge_subgraph([4, 2])
    assert (part.ndata["h"].flatten().tolist(), part.edata[dgl.EID].tolist()) == ([4, 2, 1], [4, 2])
    block = dgl.to_block(g.in_subgraph([3, 1]), [3, 1])
    assert (block.srcdata[dgl.NID].tolist(), listed(block)) == (
        [3, 1, 2, 0],
        [[1, 2, 3], [0, 0, 1]],
    )
    assert g.edge_ids([3, 0], [0, 2]).tolist() == [4, 1]
    assert g.has_edges_between(0, [0, 1, 3]).tolist() == [False, True, False]
    with pytest.raises(dgl.DGLError, match="every edge's destination"):
        dgl.to_block(g, [3])


def test_a_graph_grows_in_place_and_an_older_loader_says_so():
    g = diamond()
    loader = dataloading.DataLoader(g, [0], dataloading.NeighborSampler([1]))
    g.add_edges(0, [4, 5], {"new": torch.ones(2)})
    assert (g.ndata["h"][3:].tolist(), g.edata["new"].tolist()) == (
        [[4], [0], [0]],
        [0] * 5 + [1, 1],
    )
    with pytest.raises(dgl.DGLError, match="make a new DataLoader"):
        iter(loader)


def test_walks_follow_out_edges_by_weight_and_stop_by_chance():
    walks, ids, types = dgl.sampling.random_walk(
        diamond(),
        [0] * 4000,
        length=2,
        prob="w",
        restart_prob=torch.tensor([0, 0.5]),
        return_eids=True,
    )
    odds = {
        (0, 1, 3, 0, 2): 1 / 8,
        (0, 1, -1, 0, -1): 1 / 8,
        (0, 2, 3, 1, 3): 3 / 8,
        (0, 2, -1, 1, -1): 3 / 8,
    }
    assert_frequencies(map(tuple, torch.cat([walks, ids], 1).tolist()), odds)
    assert types.tolist() == [0, 0, 0]


def test_out_edges_are_sampled_by_weight_and_a_changed_weight_counts():
    g = diamond()
    drawn = dgl.sampling.sample_neighbors(g, [0], 4000, "out", "w", replace=True)
    assert_frequencies(map(tuple, zip(*listed(drawn), strict=True)), {(0, 1): 0.25, (0, 2): 0.75})
    g.edata["w"][1] = 0
    assert g.sample_neighbors([0], -1, "out", "w").edata[dgl.EID].tolist() == [0]


def test_global_negatives_are_uniform_over_the_pairs_without_an_edge():
    drawn = dgl.sampling.global_uniform_negative_sampling(diamond(), 3000, replace=True)
    free = [(0, 3), (1, 0), (1, 2), (2, 0), (2, 1), (3, 1), (3, 2)]
    assert_frequencies(map(tuple, torch.stack(drawn, 1).tolist()), dict.fromkeys(free, 1 / 7))
    assert (
        sorted(map(tuple, torch.stack(diamond().global_uniform_negative_sampling(99), 1).tolist()))
        == free
    )


class Everything(dataloading.BlockSampler):
    def sample_blocks(self, g, seed_nodes, exclude_eids=None):
        frontier = g.sample_neighbors(seed_nodes, -1, exclude_edges=exclude_eids)
        block = dgl.to_block(frontier, seed_nodes)
        block.edata[dgl.EID] = frontier.edata[dgl.EID]
        return block.srcdata[dgl.NID], seed_nodes, [block]


def test_a_block_sampler_of_a_programs_own_gives_what_the_built_in_one_does(device):
    layer, results = dgl.nn.SAGEConv(1, 2, "mean").to(device), []
    for sampler in (Everything(), dataloading.NeighborSampler([-1])):
        loader = dataloading.DataLoader(diamond(), [3, 0, 2], sampler, device, batch_size=2)
        results.append([layer(block, block.srcdata["h"]) for _, _, (block,) in loader])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("exclude", ["self", lambda ids: ids])
def test_edge_prediction_takes_samplers_and_negatives_of_a_programs_own(exclude):
    def backwards(g, ids):
        return g.find_edges(ids)[::-1]

    sampler = dataloading.as_edge_prediction_sampler(
        Everything(), exclude, negative_sampler=backwards
    )
    ((_, pairs, negatives, (block,)),) = dataloading.DataLoader(diamond(), [2], sampler)
    assert (pairs.ndata[dgl.NID].tolist(), listed(pairs), listed(negatives)) == (
        [1, 3],
        [[0], [1]],
        [[1], [0]],
    )
    assert sorted(block.edata[dgl.EID].tolist()) == [0, 3]


def test_the_subgraph_samplers_run_in_a_loader():
    g = diamond()
    parts = dataloading.DataLoader(g, torch.arange(2), dataloading.ClusterGCNSampler(g, 2))
    assert sorted(torch.cat([part.ndata[dgl.NID] for part in parts]).tolist()) == [0, 1, 2, 3]
    ((inputs, seeds, part),) = dataloading.DataLoader(
        g, [1], dataloading.ShaDowKHopSampler([-1, -1])
    )
    assert (inputs.tolist(), seeds.tolist()) == ([1, 0, 3], [1])
    assert sorted(part.edata[dgl.EID].tolist()) == [0, 2, 4]


def test_graphs_come_from_scipy_and_networkx_and_go_back():
    matrix = scipy.sparse.csr_matrix([[0, 2.0], [3.0, 0]])
    g = dgl.from_scipy(matrix, "w")
    assert (listed(g), g.edata["w"].tolist()) == ([[0, 1], [1, 0]], [2, 3])
    assert listed(dgl.from_networkx(networkx.Graph([("b", "a")]))) == [[1, 0], [0, 1]]
    back = dgl.from_networkx(diamond().to_networkx(["h"], ["w"]), ["h"], ["w"], "id")
    assert listed(back) == listed(diamond())
    assert torch.equal(back.edata["w"], diamond().edata["w"])


def test_layers_are_found_by_their_submodule_paths():
    from khop.dgl.nn.pytorch.conv import GINConv
    from khop.dgl.nn.pytorch.glob import SumPooling

    g = diamond()
    assert SumPooling()(g, GINConv(init_eps=1)(g, g.ndata["h"])).item() == 2 * 10 + 11


def test_the_layers_of_several_steps_equal_dense_matrix_powers(device):
    g, x = dgl.to_bidirected(dgl.graph(([0, 0, 1, 3], [1, 2, 2, 2]))), torch.randn(4, 3)
    scale = g.in_degrees().rsqrt()
    step = g.adj_external().to_dense() * scale * scale.unsqueeze(1)
    simple, tag, cheb = (
        dgl.nn.SGConv(3, 2, 2),
        dgl.nn.TAGConv(3, 2, 1),
        dgl.nn.ChebConv(3, 2, 3, None),
    )
    cases = [
        (dgl.nn.APPNPConv(1, 0.25), (), 0.75 * step @ x + 0.25 * x),
        (simple, (), simple.fc(step @ step @ x)),
        (tag, (), tag.lin(torch.cat([x, step @ x], 1))),
        (cheb, ([2.0],), cheb.linear(torch.cat([x, -step @ x, 2 * step @ step @ x - x], 1))),
    ]
    for layer, more, expected in cases:
        torch.testing.assert_close(
            layer.to(device)(g.to(device), x.to(device), *more).cpu(), expected
        )


def test_shadow_keeps_the_node_types_of_one_edge_types_view_apart():
    g = dgl.heterograph({("user", "rates", "item"): ([2], [0]), ("a", "b", "c"): ([0], [0])})
    inputs, _, _ = dataloading.ShaDowKHopSampler([2]).sample(g["rates"], {"item": [0]})
    assert {t: ids.tolist() for t, ids in inputs.items()} == {"item": [0], "user": [2]}


def test_changing_a_subgraphs_ids_in_place_leaves_its_fields_alone():
    part = diamond().subgraph([0, 1])
    part.ndata[dgl.NID] += 2
    assert part.ndata["h"].tolist() == [[1], [2]]


def test_each_copy_of_a_node_draws_for_itself():
    drawn = diamond().sample_neighbors([3] * 1000, 1)
    assert_frequencies(drawn.edata[dgl.EID].tolist(), {2: 0.5, 3: 0.5})


def test_a_walk_sampler_follows_its_graphs_changes():
    g = diamond()
    sampler = dgl.sampling.RandomWalkNeighborSampler(g, 1, 0, 50, 5)
    g.remove_edges([0])
    assert listed(sampler([0])) == [[2], [0]]


def test_a_weight_that_khops_adam_has_changed_counts():
    g, weight = diamond(), torch.nn.Parameter(torch.tensor([0.0, 1, 1, 1, 1]))
    g.edata["w"], weight.grad = weight, torch.tensor([-1.0, 0, 0, 0, 0])
    assert g.sample_neighbors([1], -1, prob="w").num_edges() == 0
    khop.nn.Adam([weight]).step()
    assert g.sample_neighbors([1], -1, prob="w").num_edges() == 1


def test_workers_draw_differently_after_a_seed(monkeypatch):
    def walks(_):
        return dgl.sampling.random_walk(g, [0] * 60, length=1)[0].tolist()

    g = diamond()
    monkeypatch.setattr("khop.dgl._seeds._generator", None)
    dgl.seed(0)
    options = {"num_workers": 2, "multiprocessing_context": "fork"}
    first, second = torch.utils.data.DataLoader([0, 1], collate_fn=walks, **options)
    assert first != second
