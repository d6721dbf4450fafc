"""Times khop on a GPU beside plain PyTorch and the measured copy rates. Prints table rows."""

import importlib.util
import math
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace

import torch
import torch.nn.functional as F
import workload as w

import khop
from khop._base.engine import C

GPU = torch.device("cuda:0")


def seconds(work: Callable[[], object], repeats: int = 10) -> float:
    work()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def plain_seconds(work: Callable[[], object], repeats: int = 10) -> float:
    """With the plain form of khop's kernels."""
    C.set_gpu_kernels("plain")
    taken = seconds(work, repeats)
    C.set_gpu_kernels("warp")
    return taken


def row(job: str, ours: float, baseline: str, theirs: float, unit: str) -> None:
    print(
        f"| {job} | {ours:.3g} {unit} | {baseline}: {theirs:.3g} | {ours / theirs:.2f} |",
        flush=True,
    )


def torch_batches(on_gpu: w.Arrays, fetch: bool) -> Iterator[SimpleNamespace]:
    """Sampling in torch operations. It draws with replacement, which is the easier job."""
    indptr, indices = on_gpu["indptr"], on_gpu["indices"]
    for seeds in on_gpu["train"].split(w.BATCH):
        rows = torch.full((len(indptr) - 1,), -1, device=GPU)
        rows[seeds] = torch.arange(len(seeds), device=GPU)
        nodes, edges, total = [seeds], [], len(seeds)
        for fanout in w.FANOUTS:
            frontier = nodes[-1]
            frontier = frontier[indptr[frontier + 1] > indptr[frontier]]
            starts, degrees = (
                indptr[frontier, None],
                indptr[frontier + 1, None] - indptr[frontier, None],
            )
            draws = torch.randint(2**62, (len(frontier), fanout), device=GPU) % degrees
            sources = indices[starts + draws].flatten()
            nodes.append(sources[rows[sources] < 0].unique())
            rows[nodes[-1]] = torch.arange(total, total + len(nodes[-1]), device=GPU)
            total += len(nodes[-1])
            edges.append(torch.stack([rows[sources], rows[frontier].repeat_interleave(fanout)]))
        n_id = torch.cat(nodes)
        yield SimpleNamespace(
            edge_index=torch.cat(edges, dim=1),
            nodes_per_hop=[len(hop) for hop in nodes],
            edges_per_hop=[hop.shape[1] for hop in edges],
            x=on_gpu["x"][n_id] if fetch else None,
            y=on_gpu["y"][seeds],
        )


def sampling(graph: khop.Graph, given: w.Arrays, on_gpu: w.Arrays) -> None:
    def rate(batches: Callable[[], object], timer: Callable[..., float] = seconds) -> float:
        edges = sum(batch.edge_index.shape[1] for batch in batches())
        return edges / timer(lambda: [None for _ in batches()], 2) / 1e9

    def batches(placed: khop.Graph, **options: object) -> Callable[[], object]:
        options |= {"batch_size": w.BATCH, "device": GPU}
        return khop.NodeLoader(placed, given["train"], w.FANOUTS, **options).__iter__

    in_torch, unit = rate(lambda: torch_batches(on_gpu, fetch=False)), "G edges/s"
    for name, placed in (("GPU", graph.to(GPU)), ("pinned", graph.pin())):
        job, ours = f"sample from {name} memory", rate(batches(placed))
        row(job, ours, "torch", in_torch, unit)
        row(job, ours, "plain kernels", rate(batches(placed), plain_seconds), unit)
        row(f"{job}, mixed", rate(batches(placed, mixed=True)), "GPU alone", ours, unit)


def gathering(x: torch.Tensor, x_on_gpu: torch.Tensor) -> None:
    ids = torch.randint(len(x), (len(x),), device=GPU)
    out, locked = torch.empty_like(x_on_gpu), x.pin_memory()

    def rate(work: Callable[[], object]) -> float:
        return x.nbytes / seconds(work) / 1e9

    cached, zero_copy = khop.Features(x, GPU, x.nbytes), khop.Features(x, GPU, host="pinned")
    ours = rate(lambda: cached[ids])
    row("gather", ours, "device copy", rate(lambda: out.copy_(x_on_gpu)), "GB/s")
    row("gather", ours, "index_select", rate(lambda: x_on_gpu.index_select(0, ids)), "GB/s")
    row(
        "gather", ours, "plain kernels", x.nbytes / plain_seconds(lambda: cached[ids]) / 1e9, "GB/s"
    )
    link = rate(lambda: out.copy_(locked, non_blocking=True))
    row("zero-copy gather", rate(lambda: zero_copy[ids]), "host-to-device copy", link, "GB/s")


def aggregating(graph: khop.Graph, on_gpu: w.Arrays) -> None:
    ones = torch.ones(graph.num_edges, device=GPU)
    matrix = torch.sparse_csr_tensor(
        on_gpu["indptr"], on_gpu["indices"], ones, [graph.num_nodes] * 2
    )
    placed, x = graph.to(GPU), on_gpu["x"]
    ours, theirs = (
        seconds(lambda: khop.ops.spmm(placed, x)),
        seconds(lambda: torch.sparse.mm(matrix, x)),
    )
    row("whole-graph spmm", ours * 1e3, "torch.sparse.mm", theirs * 1e3, "ms")
    scores = torch.rand(graph.num_edges, 4, device=GPU)
    for job, work in {
        "spmm": lambda: khop.ops.spmm(placed, x),
        "max": lambda: khop.ops.spmm(placed, x, "max"),
        "sddmm": lambda: khop.ops.sddmm(placed, x, x),
        "softmax": lambda: khop.ops.edge_softmax(placed, scores),
    }.items():
        row(
            f"whole-graph {job}",
            seconds(work, 3) * 1e3,
            "plain kernels",
            plain_seconds(work, 3) * 1e3,
            "ms",
        )


def pyg_epoch_seconds(on_gpu: w.Arrays, width: int) -> float:
    if importlib.util.find_spec("torch_geometric") is None:
        return math.nan
    importlib.import_module("khop.pyg")  # lets PyG load under a torch without TorchScript
    from torch_geometric.nn import GraphSAGE

    peer = GraphSAGE(width, w.HIDDEN, len(w.FANOUTS), w.CLASSES).to(GPU)

    def predict(batch: SimpleNamespace) -> torch.Tensor:
        return peer(
            batch.x,
            batch.edge_index,
            num_sampled_nodes_per_hop=batch.nodes_per_hop,
            num_sampled_edges_per_hop=batch.edges_per_hop,
        )[: len(batch.y)]

    step = w.training_step(peer, predict)
    return seconds(lambda: [step(batch) for batch in torch_batches(on_gpu, fetch=True)], 1)


def training(graph: khop.Graph, given: w.Arrays, on_gpu: w.Arrays) -> None:
    data, width = khop.Dataset(graph, {"x": given["x"], "y": given["y"]}), given["x"].shape[1]
    options = {"batch_size": w.BATCH, "device": GPU, "fetch": ["y"]}
    loader = khop.NodeLoader(data, given["train"], w.FANOUTS, **options)
    padded = khop.NodeLoader(data, given["train"], w.FANOUTS, pad=True, **options)
    model = khop.nn.GraphSAGE(width, w.HIDDEN, w.CLASSES).to(GPU)
    step = w.training_step(model, model)
    ours = seconds(lambda: [step(batch) for batch in loader], 2)
    theirs = pyg_epoch_seconds(on_gpu, width)
    row("GraphSAGE epoch", ours, "torch sampler with PyG's layers", theirs, "s")

    optimizer = torch.optim.Adam(model.parameters(), capturable=True)

    @khop.capture
    def replayed(batch: khop.Batch) -> None:
        optimizer.zero_grad()
        losses = F.cross_entropy(model(batch), batch.y[: batch.batch_size], reduction="none")
        ((losses * batch.seed_mask).sum() / batch.seed_mask.sum()).backward()
        optimizer.step()

    row(
        "GraphSAGE epoch, captured",
        seconds(lambda: [*map(replayed, padded)], 3),
        "eager",
        ours,
        "s",
    )
    row("exact inference", seconds(lambda: khop.infer(model, data), 1), "an epoch", ours, "s")


def main() -> None:
    given = w.arrays(w.parser(__doc__).parse_args())
    graph = khop.Graph.from_csc(given["indptr"], given["indices"])
    on_gpu = {name: array.to(GPU) for name, array in given.items()}
    sampling(graph, given, on_gpu)
    gathering(given["x"], on_gpu["x"])
    aggregating(graph, on_gpu)
    training(graph, given, on_gpu)


if __name__ == "__main__":
    main()
