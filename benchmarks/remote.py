"""Bytes that a rank receives for each batch, on four partitions, without and with a row cache."""

import itertools
import os
import socket
import tempfile

import torch
import workload as w

import khop

PARTS, BATCHES = 4, 5


def measure(rank: int, port: int, folders: dict[str, str], seeds: torch.Tensor) -> None:
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), RANK=str(rank))
    os.environ.update(WORLD_SIZE=str(PARTS))
    khop.distributed.init(timeout=300)
    for (name, folder), fetch in itertools.product(folders.items(), ([], ["x", "y"])):
        options = {"batch_size": w.BATCH, "random_seed": 0, "distributed": True, "fetch": fetch}
        loader = khop.NodeLoader(khop.open(folder), seeds, w.FANOUTS, **options)
        nodes = sum(len(batch.n_id) for batch in loader)
        totals = torch.tensor([loader._source.connection.channel.bytes_received, nodes])
        torch.distributed.all_reduce(totals)
        received, nodes = (totals / (PARTS * BATCHES)).tolist()
        if rank == 0:
            what = "sample and rows" if fetch else "sample alone"
            print(f"cache {name:>6}, {what:15}: {received / 1e6:6.1f} MB for {nodes:,.0f} nodes")


def main() -> None:
    given = w.arrays(w.parser(__doc__).parse_args())
    graph = khop.Graph.from_csc(given["indptr"], given["indices"])
    data = khop.Dataset(graph, {"x": given["x"], "y": given["y"]})
    with tempfile.TemporaryDirectory() as scratch:
        folders = {}
        for share in (0, 10):
            folders[f"{share}%"] = folder = f"{scratch}/{share}"
            cache = given["x"].nbytes * share // 100
            khop.distributed.partition(
                data, PARTS, folder, seeds=given["train"], fanouts=w.FANOUTS, cache=cache
            )
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]
        seeds = given["train"][: PARTS * BATCHES * w.BATCH].clone()
        torch.multiprocessing.spawn(measure, (port, folders, seeds), nprocs=PARTS)


if __name__ == "__main__":
    main()
