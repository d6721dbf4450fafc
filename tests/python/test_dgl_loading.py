"""khop.dgl's samplers and loader."""

import pickle

import pytest
import torch

import khop.dgl as dgl
from khop.dgl.dataloading import (
    DataLoader,
    MultiLayerFullNeighborSampler,
    NeighborSampler,
    as_edge_prediction_sampler,
    negative_sampler,
)
from support import assert_frequencies, run_python


def complete(nodes=12):
    ids = torch.arange(nodes)
    g = dgl.graph((ids.repeat(nodes), ids.repeat_interleave(nodes)))
    g.ndata["feat"], g.edata["w"] = 10.0 * ids, torch.arange(nodes * nodes) + 0.5
    return g


def shop():
    rates = torch.tensor([0, 0, 1, 2]), torch.tensor([0, 1, 1, 1])
    return dgl.heterograph({("user", "rates", "item"): rates, ("item", "by", "user"): rates[::-1]})


def edge_ids(block, etype=None):
    return sorted(block.edges[etype].data[dgl.EID].tolist())


@pytest.mark.parametrize("prefetch", [[], ["feat"]])
def test_blocks_chain_and_hold_their_fields(prefetch, device):
    g, sampler = complete(), NeighborSampler([2, 3], prefetch_node_feats=prefetch)
    loader = DataLoader(g, torch.tensor([5, 1, 7]), sampler, device, batch_size=2, num_workers=3)
    assert [seeds.tolist() for _, seeds, _ in loader] == [[5, 1], [7]]
    for inputs, seeds, (first, last) in loader:
        assert torch.equal(inputs, first.srcdata[dgl.NID])
        assert torch.equal(first.dstdata[dgl.NID], last.srcdata[dgl.NID])
        assert torch.equal(last.dstdata[dgl.NID], seeds)
        for block, fanout in ((first, 2), (last, 3)):
            (u, v), ids = block.edges(), block.edata[dgl.EID]
            assert block.in_degrees().tolist() == [fanout] * block.num_dst_nodes()
            assert torch.equal(block.srcdata[dgl.NID][u] + 12 * block.dstdata[dgl.NID][v], ids)
            assert torch.equal(block.srcdata["feat"], 10.0 * block.srcdata[dgl.NID])
            assert torch.equal(block.edata["w"], ids + 0.5)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_uva_and_a_graph_on_the_gpu_give_the_cpus_batches():
    def draws(g, **options):
        torch.manual_seed(0)
        sampler = NeighborSampler([2, 3], prefetch_node_feats=["feat"])
        loader = DataLoader(g, torch.arange(12), sampler, batch_size=5, **options)
        return [(edge_ids(b[0]), b[0].srcdata["feat"].tolist()) for *_, b in loader]

    assert draws(complete(), device="cuda", use_uva=True) == draws(complete())
    assert draws(complete().to("cuda"), device="cpu") == draws(complete())


def test_each_layer_draws_afresh():
    sampler, g = NeighborSampler([1, 1]), complete(3)
    loader = DataLoader(g, torch.zeros(900).long(), sampler)
    pairs = [tuple(block.edata[dgl.EID][0].item() for block in blocks) for *_, blocks in loader]
    assert_frequencies(pairs, {(a, b): 1 / 9 for a in range(3) for b in range(3)})


def test_prob_mask_and_replace():
    g = complete(3)
    g.edata["p"] = torch.tensor([0.0, 1, 3] * 3)
    g.edata["open"] = g.edata["p"] > 0
    (block,) = NeighborSampler([4000], prob="p", replace=True).sample(g, [0])[2]
    assert_frequencies(edge_ids(block), {1: 0.25, 2: 0.75})
    assert edge_ids(NeighborSampler([3], mask="open").sample(g, [0])[2][0]) == [1, 2]


def test_a_pass_sees_fields_and_weights_that_changed_since_the_last():
    g = complete(3)
    g.edata["p"] = torch.tensor([0.0, 1, 0] * 3)
    loader = DataLoader(g, [0], NeighborSampler([1], prob="p", prefetch_node_feats=["feat"]))
    assert next(iter(loader))[2][0].srcdata["feat"].tolist() == [0, 10]
    g.ndata["feat"] = -g.ndata["feat"]
    g.edata["p"][:3] = torch.tensor([0.0, 0, 1])
    assert next(iter(loader))[2][0].srcdata["feat"].tolist() == [0, -20]


def test_a_learned_field_gets_its_gradient():
    g = complete(3)
    g.ndata["own"] = table = torch.nn.Parameter(torch.zeros(3, 2))
    sampler = NeighborSampler([0], prefetch_node_feats=["own"])
    next(iter(DataLoader(g, [2], sampler)))[2][0].srcdata["own"].sum().backward()
    assert table.grad.tolist() == [[0, 0], [0, 0], [1, 1]]


def test_typed_blocks_take_a_fanout_for_each_edge_type(device):
    sampler = NeighborSampler([{"rates": 0, "by": -1}, {("user", "rates", "item"): -1, "by": 0}])
    inputs, seeds, (first, last) = next(iter(DataLoader(shop(), {"item": [1]}, sampler, device)))
    assert {t: ids.tolist() for t, ids in inputs.items()} == {"item": [1, 0], "user": [0, 1, 2]}
    assert {t: ids.tolist() for t, ids in seeds.items()} == {"item": [1]}
    assert [edge_ids(b, e) for b in (first, last) for e in ("rates", "by")] == [
        [],
        [0, 1, 2, 3],
        [1, 2, 3],
        [],
    ]


@pytest.mark.parametrize(
    ("exclude", "left"), [(None, [0, 1, 2, 3]), ("self", [1, 2, 3]), ("reverse_id", [1, 3])]
)
def test_exclusion_goes_by_edge_id(exclude, left, device):
    g = dgl.graph(([0, 0, 1, 1], [1, 1, 0, 0]))  # two edges each way
    sampler = as_edge_prediction_sampler(
        NeighborSampler([-1, -1]), exclude, torch.tensor([2, 3, 0, 1])
    )
    *_, blocks = next(iter(DataLoader(g, [0], sampler, device)))
    assert [edge_ids(block) for block in blocks] == [left, left]


def test_exclusion_reaches_the_reverse_type():
    sampler = as_edge_prediction_sampler(
        NeighborSampler([-1]), "reverse_types", reverse_etypes={"rates": "by"}
    )
    _, pairs, (block,) = next(iter(DataLoader(shop(), {"rates": [1]}, sampler)))
    assert (edge_ids(pairs, "rates"), edge_ids(pairs, "by")) == ([1], [])
    assert (edge_ids(block, "rates"), edge_ids(block, "by")) == ([2, 3], [0])


def test_pair_graphs_hold_the_edges_and_uniform_negatives(device):
    g, drawn = complete(4), []
    sampler = as_edge_prediction_sampler(
        NeighborSampler([1]), negative_sampler=negative_sampler.Uniform(50)
    )
    loader = DataLoader(g, torch.arange(16), sampler, device, batch_size=5, shuffle=True)
    for _, positive, negative, blocks in loader:
        nodes, ids = positive.ndata[dgl.NID], positive.edata[dgl.EID]
        assert torch.equal(nodes, blocks[-1].dstdata[dgl.NID])
        (u, v), (sources, others) = positive.edges(), negative.edges()
        assert torch.equal(nodes[u] + 4 * nodes[v], ids)
        assert torch.equal(positive.edata["w"], ids + 0.5)
        assert torch.equal(sources, u.repeat_interleave(50))
        negative.apply_edges(dgl.function.u_sub_v("feat", "feat", "gap"))
        assert torch.equal(negative.edata["gap"], 10.0 * (nodes[sources] - nodes[others]))
        drawn += nodes[others].tolist()
    assert_frequencies(drawn, dict.fromkeys(range(4), 0.25))


def test_dgls_seed_fixes_the_draws_and_a_loader_pickles(monkeypatch):
    monkeypatch.setattr(dgl._seeds, "_generator", None)

    def loader(seed):
        dgl.seed(seed)
        sampler = as_edge_prediction_sampler(NeighborSampler([2]), "self")
        return DataLoader(complete(), torch.arange(50), sampler, batch_size=10, shuffle=True)

    def draws(batches):
        return [edge_ids(blocks[0]) for *_, blocks in batches]

    assert draws(loader(1)) == draws(pickle.loads(pickle.dumps(loader(1)))) != draws(loader(2))


@pytest.mark.slow
def test_ddp_ranks_split_the_seeds(tmp_path):
    result = run_python(f"""
        import os, torch, khop.dgl as dgl
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        rank = int(os.fork() == 0)
        meeting = "file://{tmp_path}/meet"
        torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
        torch.manual_seed(rank)
        g, sampler = dgl.graph(([0], [11])), dgl.dataloading.NeighborSampler([1])
        options = dict(use_ddp=True, batch_size=3, shuffle=True)
        loader = dgl.dataloading.DataLoader(g, range(12), sampler, **options)
        seen = [None, None]
        torch.distributed.all_gather_object(seen, [v for _, ids, _ in loader for v in ids.tolist()])
        if rank == 0:
            print(len(loader), sorted(seen[0] + seen[1]), flush=True)
        torch.distributed.barrier()
        os._exit(0)
    """)
    assert result.stdout == f"2 {list(range(12))}\n", result.stderr


def links(ids, **options):
    return DataLoader(complete(), ids, as_edge_prediction_sampler(NeighborSampler([1]), **options))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: NeighborSampler([1], edge_dir="out"), NotImplementedError, "edge_dir"),
        (lambda: DataLoader(complete(), [0], object()), TypeError, "method `sample`"),
        (
            lambda: DataLoader(complete(), [0], NeighborSampler([1]), sampler=[0]),
            NotImplementedError,
            "'sampler'",
        ),
        (lambda: dgl.dataloading.SpotTarget, AttributeError, "does not offer"),
        (lambda: DataLoader(complete(), [12], NeighborSampler([1])), IndexError, "12"),
        (
            lambda: DataLoader(shop(), [0], MultiLayerFullNeighborSampler(1)),
            dgl.DGLError,
            "dict by type",
        ),
        (
            lambda: DataLoader(complete(), [0], NeighborSampler([1], prob="p")),
            dgl.DGLError,
            "no such edge field",
        ),
        (
            lambda: DataLoader(complete(), [0], NeighborSampler([1]), use_uva=True),
            dgl.DGLError,
            "use_uva",
        ),
        (
            lambda: NeighborSampler([{"by": 1}]).sample(shop(), {"user": [0]}),
            dgl.DGLError,
            "no entry for",
        ),
        (lambda: links([144]), IndexError, "144"),
        (lambda: links([0], exclude="reverse_id"), dgl.DGLError, "reverse_eids"),
        (
            lambda: links([0], exclude="reverse_id", reverse_eids=[-1] * 144),
            IndexError,
            "reverse_eids",
        ),
    ],
)
def test_what_is_wrong_or_not_offered_says_so(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("prefetch", [[], ["feat"]])
def test_a_programs_own_modules_and_functions_get_ordinary_tensors(prefetch):
    g, seen = complete(3), []

    def message(edges):
        seen.extend([edges.src["feat"], edges.dst["feat"], edges.data["w"]])
        return {"m": edges.src["feat"]}

    def reduce(nodes):
        seen.extend([nodes.data["feat"], nodes.mailbox["m"]])
        return {"total": nodes.mailbox["m"].sum(1)}

    class Own(torch.nn.Module):
        def forward(self, block, pair):
            seen.extend([*pair, *block.srcdata.values(), *block.edata.values()])
            block.update_all(message, reduce)
            return block.dstdata["total"]

    *_, (block,) = next(
        iter(DataLoader(g, [0], NeighborSampler([-1], prefetch_node_feats=prefetch)))
    )
    out = dgl.nn.HeteroGraphConv({"_E": Own()})(block, {"_N": block.srcdata["feat"]})
    assert out["_N"].tolist() == [30]
    assert {type(value) for value in seen} == {torch.Tensor}
