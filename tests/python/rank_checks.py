"""What each rank checks. test_distributed.py starts the ranks: rank_checks.py CHECK FOLDER."""

import functools
import itertools
import os
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
import torch.distributed as dist

import khop
from khop._data.partitions import store
from reference import random_case
from support import fields, random_graph, typed_data


def partitioned(data, parts, folder, seed=0):
    """At random, with some rows cached. Every rank must pass the same data."""
    if dist.get_rank() == 0:
        rng, counts = torch.Generator().manual_seed(seed), data.graph._structure.node_counts
        owners = [torch.randint(parts, (n,), generator=rng) for n in counts]
        store.write_partitions(
            folder,
            data._contents(),
            parts,
            owners,
            lambda part: [torch.arange(min(n, part)) for n in counts],
            {},
        )
    dist.barrier()
    opened = khop.open(folder)
    dist.barrier()
    return opened


def everything(batch):
    def plain(value):
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return None if value is None else value.cpu().to_dense().tolist()

    blocks = [
        b for layer in batch.blocks for b in (layer.values() if hasattr(layer, "keys") else [layer])
    ]
    return (
        fields(batch),
        [plain(value) for value in (batch.batch, batch.input_id, getattr(batch, "pairs", None))],
        [plain(dict(columns)) for columns in (batch.nodes, batch.edges)],
        [
            plain(block._edges.eligible_degrees(loopless))
            for block in blocks
            for loopless in (False, True)
        ],
    )


def same_bits(folder, device="cpu"):
    """Random options on 1 to 4 partitions; the last type has no columns."""
    for seed in range(40 if dist.get_world_size() == 1 and device == "cpu" else 12):
        case = random_case(seed + 100 * dist.get_world_size())
        torch.manual_seed(seed)
        nodes = {
            t: {"x": torch.randn(n, 3), "s": scipy.sparse.random(n, 9, 0.2, random_state=0)}
            for t, n in list(case.counts.items())[:2]
        }
        for own, n in zip(nodes.values(), case.counts.values(), strict=False):
            own["codes"] = khop.Features(torch.randn(n, 5), "cpu", quantize="int8")
        columns = {key: {"w": torch.randn(len(pairs))} for key, pairs in case.edges.items()}
        whole = khop.Dataset(case.graph(), case.given(nodes), case.given(columns))
        parts = partitioned(whole, 1 + seed % 4, folder / f"{seed}", seed)
        options = {
            "batch_size": 1 + seed % 3,
            "random_seed": seed,
            "shuffle": True,
            "distributed": True,
        }
        options |= case.arguments()
        makers = [functools.partial(khop.NodeLoader, **options)]
        pairs = {
            key: list(zip(*found[:5], strict=True)) for key, found in case.edges.items() if found
        }
        if pairs:
            links = {**options, "pairs": case.given(pairs), "negatives": 2, "inclusive": False}
            del links["seeds"]
            if case.seed_time:
                links["seed_time"] = case.given({key: [6] * 5 for key in pairs})
            makers.append(functools.partial(khop.LinkLoader, **links))
        for make in makers:
            found = make(parts, device=device)
            assert [*map(everything, found)] == [*map(everything, make(whole))], seed


def even_steps(folder):
    torch.manual_seed(dist.get_rank())
    graph = random_graph(5000, 20_000)
    loader = khop.NodeLoader(
        graph, range(4097), [2], batch_size=1024, shuffle=True, distributed=True
    )
    batches, seen = list(loader), torch.zeros(4097)
    assert len(batches) == len(loader) == -(-5 // dist.get_world_size())
    for batch in batches:
        seen[batch.input_id[batch.seed_mask]] += 1
    dist.all_reduce(seen)
    assert seen.tolist() == [1] * 4097
    alone = khop.NodeLoader(
        graph,
        range(4097),
        [2],
        batch_size=1024,
        shuffle=True,
        random_seed=loader.state_dict()["random_seed"],
    )
    assert fields(list(alone)[dist.get_rank()]) == fields(batches[0])

    def own(graph, seeds, random_seed):
        return khop.sample(graph, seeds, [2], random_seed=random_seed)

    options = {
        "batch_size": 1024,
        "shuffle": True,
        "random_seed": alone.state_dict()["random_seed"],
    }
    shared = khop.NodeLoader(graph, range(4097), sampler=own, distributed=True, **options)
    assert [*map(fields, shared)] == [*map(fields, batches)]


def local_seeds(folder):
    """Most seeds are one part's, so the others must wait for it."""
    graph, options = random_graph(), {"batch_size": 8, "shuffle": True, "distributed": True}
    data = partitioned(khop.Dataset(graph, {"x": torch.arange(300)}), 2, folder / "local")
    own, seen = khop.distributed.own_nodes(data), torch.zeros(300)
    seen[own] = 1
    dist.all_reduce(seen)
    assert seen.tolist() == [1] * 300
    owners = data.owners[0]
    seeds = torch.cat([(owners == 0).nonzero()[:, 0], (owners == 1).nonzero()[:2, 0]])
    for given, expected in ((seeds, seeds), (own[:20], None)):
        loader = khop.NodeLoader(data, given, [3], local_seeds=True, random_seed=0, **options)
        for _ in range(2):
            batches, seen = list(loader), torch.zeros(300)
            steps = torch.tensor([len(batches), -len(loader)])
            dist.all_reduce(steps, dist.ReduceOp.MAX)
            assert steps.sum() == 0
            for batch in batches:
                assert torch.equal(batch.x, batch.n_id)
                ids = batch.n_id[: batch.batch_size][batch.seed_mask]
                assert torch.equal(ids, given[batch.input_id[batch.seed_mask]])
                seen[ids] += 1
            assert torch.equal(seen.nonzero()[:, 0], given[torch.isin(given, own)].sort().values)
            dist.all_reduce(seen)
            assert seen.max() == 1
            assert expected is None or seen.sum() == len(expected)
    with pytest.raises(ValueError, match="local_seeds=True` needs partitions"):
        khop.NodeLoader(graph, seeds, [3], local_seeds=True, **options)


def sharded_embedding(folder):
    """It goes on from what one rank has saved, and learns as one table would on all ids."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    table = khop.nn.ShardedEmbedding(11, 3, lr=0.1)
    table.load(Path(__file__).parent / "format3/embedding")
    stored = torch.from_numpy(np.load(Path(__file__).parent / "format3/embedding/rows.npy"))
    whole = torch.nn.Embedding.from_pretrained(stored[:, 0].clone(), freeze=False, sparse=True)
    optimizer = khop.nn.Adam(whole.parameters(), lr=0.1)
    state = {"exp_avg": stored[:, 1].clone(), "exp_avg_sq": stored[:, 2].clone()}
    optimizer.state[whole.weight] = state | {"step": torch.tensor(1.0)}
    torch.manual_seed(0)
    for step in range(4):
        ids = [torch.randint(11, (3 * ((other + step) % 3),)) for other in range(ranks)]
        (table(ids[rank]) - 1).square().sum().backward()
        table.step()
        optimizer.zero_grad()
        ((whole(torch.cat(ids)) - 1).square().sum() / ranks).backward()
        optimizer.step()
        table.save(folder / "embedding")
        table = khop.nn.ShardedEmbedding(11, 3, lr=0.1, random_seed=step)
        table.load(folder / "embedding")
    torch.testing.assert_close(table(torch.arange(11)), whole.weight)
    with pytest.raises((ValueError, OSError), match="embedding"):
        khop.nn.ShardedEmbedding(12, 3).load(folder / "embedding")


def inference(folder):
    torch.manual_seed(0)
    typed, plain = typed_data(), khop.Dataset(random_graph(), {"x": torch.randn(300, 6)})
    cases = [
        (typed, khop.nn.RGAT({"paper": 6}, 8, 3, 2, graph=typed.graph), {"time": 6}),
        (plain, khop.nn.GCN(6, 8, 3, 2), {"memory": "400kB"}),
        (plain, khop.nn.MoNet(6, 8, 3, 2), {"nodes": [7] * dist.get_rank()}),
    ]
    for index, (data, model, options) in enumerate(cases):
        parts = partitioned(data, 2 + index, folder / f"infer{index}")
        torch.testing.assert_close(
            khop.infer(model, parts, **options), khop.infer(model, data, **options)
        )


def small_loader(folder, **options):
    data = partitioned(khop.Dataset(random_graph(), {"x": torch.arange(300)}), 2, folder / "small")
    return data, khop.NodeLoader(data, range(300), [3], batch_size=4, distributed=True, **options)


def breaks_and_refusals(folder):
    data, loader = small_loader(folder, fetch=[])
    for stop in (1, 2 + 3 * dist.get_rank(), 0):
        assert len(list(itertools.islice(loader, stop))) == stop
    assert data.nodes["x"][[dist.get_rank(), 299]].tolist() == [dist.get_rank(), 299]
    assert data.graph.num_edges == 3000
    with pytest.raises(ValueError, match="add 'x' to fetch"):
        next(iter(loader)).nodes["x"]
    with pytest.raises(ValueError, match="needs the whole graph"):
        khop.sample(data.graph, [0], [1])


def lost_peer(folder, how):
    _, loader = small_loader(folder)
    batches = iter(loader)
    next(batches)
    if dist.get_rank() == 1:
        os.kill(os.getpid(), how)
    with pytest.raises(
        ConnectionError, match="rank 0 was waiting for .*(batch|hop|degrees|column).* rank 1 died"
    ):
        list(batches)


def healthy(folder):
    for check in (
        same_bits,
        even_steps,
        local_seeds,
        sharded_embedding,
        inference,
        breaks_and_refusals,
    ):
        check(folder)
    dist.barrier()


def on_a_gpu(folder):
    same_bits(folder, "cuda:0")
    rows = [khop.nn.ShardedEmbedding(11, 3, device=device) for device in ("cpu", "cuda:0")]
    for table in rows:
        table(torch.tensor([dist.get_rank(), 7, 7], device="cuda:0")).sum().backward()
        table.step()
    torch.testing.assert_close(*(table(torch.arange(11)) for table in rows))
    dist.barrier()


def killed(folder):
    lost_peer(folder, signal.SIGKILL)


def frozen(folder):
    lost_peer(folder, signal.SIGSTOP)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    khop.distributed.init()
    if sys.argv[1] == "frozen":
        khop.distributed.init(timeout=5)  # only now, so that a slow start is no failure
    globals()[sys.argv[1]](Path(sys.argv[2]))
