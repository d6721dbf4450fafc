"""PyG's other loaders. scripts/compare-pyg holds them against PyG's own."""

import pytest
import torch

from support import assert_frequencies, edges

pyg = pytest.importorskip("khop.pyg")
PAIRS = torch.randint(40, (2, 200), generator=torch.Generator().manual_seed(0))


def plain(pairs=PAIRS, nodes=40):
    from torch_geometric.data import Data

    ids = torch.arange(nodes)
    return Data(
        x=ids.float().unsqueeze(1), y=-ids, edge_index=pairs, tag=torch.arange(pairs.shape[1])
    )


def assert_induced(batch):
    nodes = batch.x.cpu().flatten().long()
    assert (
        sorted(batch.tag.tolist()) == torch.isin(PAIRS, nodes).all(0).nonzero().flatten().tolist()
    )
    assert torch.equal(nodes[batch.edge_index.cpu()], PAIRS[:, batch.tag.cpu()])


@pytest.mark.parametrize("order", [{"shuffle": True}, {"sampler": [4, 0, 2, 1, 3]}])
def test_clusters_cover_the_graph_and_keep_the_edges_between_those_of_a_batch(order, device):
    clusters = pyg.ClusterData(plain(), 5)
    batches = list(pyg.ClusterLoader(clusters, batch_size=2, device=device, **order))
    for batch in [*batches, clusters[3]]:
        assert_induced(batch)
    assert [len(clusters.cluster[batch.n_id.cpu()].unique()) for batch in batches] == [2, 2, 1]
    assert sorted(torch.cat([batch.n_id for batch in batches]).tolist()) == list(range(40))
    assert len(list(clusters)) == 5


def test_saint_walks_follow_out_edges_and_have_pygs_weights():
    data = plain(edges("0>1 0>2 1>2"), 3)
    loader = pyg.GraphSAINTRandomWalkSampler(data, 1, 1, num_steps=900, sample_coverage=3000)
    odds = {(0, 1): 1 / 6, (0, 2): 1 / 6, (1, 2): 1 / 3, (2,): 1 / 3}
    assert_frequencies((tuple(batch.n_id.tolist()) for batch in loader), odds)
    torch.testing.assert_close(loader.node_norm, 1 / torch.tensor([1, 1.5, 2.5]), rtol=0.06, atol=0)
    torch.testing.assert_close(loader.edge_norm, torch.tensor([2, 2, 1.5]), rtol=0.06, atol=0)


@pytest.mark.parametrize("kind", [pyg.GraphSAINTNodeSampler, pyg.GraphSAINTEdgeSampler])
def test_saint_batches_are_induced_and_carry_their_weights(kind, device):
    loader = kind(plain(), batch_size=8, num_steps=3, sample_coverage=5, device=device)
    assert len(loader) == len(list(loader)) == 3
    for batch in loader:
        assert_induced(batch)
        assert torch.equal(batch.edge_norm.cpu(), loader.edge_norm[batch.tag.cpu()])
        assert torch.equal(batch.node_norm.cpu(), loader.node_norm[batch.n_id.cpu()])


@pytest.mark.parametrize("replace", [False, True])
def test_shadow_gives_each_seed_a_graph_of_its_own(replace, device):
    loader = pyg.ShaDowKHopSampler(plain(), 2, 3, [9, 2, 30], replace, batch_size=3, device=device)
    (batch,) = (batch.cpu() for batch in loader)
    assert batch.y.tolist() == [-9, -2, -30]
    assert batch.x[batch.root_n_id].flatten().tolist() == [9, 2, 30]
    assert torch.equal(batch.batch, torch.repeat_interleave(batch.ptr.diff()))
    del batch.y, batch.root_n_id, batch.ptr
    for root in range(3):
        assert_induced(batch.subgraph(batch.batch == root))


def test_hgt_draws_by_the_square_of_the_votes(device):
    from torch_geometric.data import HeteroData

    data = HeteroData(paper={"num_nodes": 2}, author={"num_nodes": 3})
    data["author", "wrote", "paper"].edge_index = edges("0>0 1>0 0>1 1>1 2>1")
    seeds, times = ("paper", torch.tensor([0, 1])), 1500 if device.type == "cpu" else 150
    loader = pyg.HGTLoader(data, [1], seeds, batch_sampler=[[0, 1]] * times, device=device)
    batches = list(loader)
    # The votes are 1/2 + 1/3 twice, and 1/3.
    odds = {0: 25 / 54, 1: 25 / 54, 2: 4 / 54}
    assert_frequencies((batch["author"].n_id.item() for batch in batches), odds)
    for batch in batches[:20]:
        assert batch["paper"].batch_size == 2
        assert batch["wrote"].num_edges == 1 + (batch["author"].n_id.item() < 2)


def test_zipped_loaders_take_the_same_positions():
    loaders = [pyg.NeighborLoader(plain(), [2], torch.arange(a, b)) for a, b in ((0, 7), (20, 40))]
    pairs = list(pyg.ZipLoader(loaders, batch_size=3, shuffle=True))
    assert sorted(torch.cat([left.input_id for left, _ in pairs]).tolist()) == list(range(7))
    for left, right in pairs:
        assert torch.equal(left.n_id[: left.batch_size] + 20, right.n_id[: right.batch_size])
