"""Bytes that a rank receives for each batch, on four partitions."""

import os
import socket
import tempfile

import torch
import workload as w

import khop

PARTS, BATCHES = 4, 5
# The title, the folder, the columns, and whether seeds are local.
CASES = [
    ("The sample alone", "plain", [], False),
    ("With its rows", "plain", ["x", "y"], False),
    ("A tenth of the table cached on each part", "cached", ["x", "y"], False),
    ("int8", "int8", ["x", "y"], False),
    ("Local seeds", "plain", ["x", "y"], True),
    ("Local seeds and int8", "int8", ["x", "y"], True),
]


def measure(rank: int, port: int, folder: str, train: torch.Tensor) -> None:
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), RANK=str(rank))
    os.environ.update(WORLD_SIZE=str(PARTS))
    khop.distributed.init(timeout=300)
    for title, name, fetch, is_local in CASES:
        data, seeds = khop.open(f"{folder}/{name}"), train[: PARTS * BATCHES * w.BATCH]
        if is_local:
            seeds = train[torch.isin(train, khop.distributed.own_nodes(data))][: BATCHES * w.BATCH]
        options = {"batch_size": w.BATCH, "random_seed": 0, "distributed": True, "fetch": fetch}
        loader = khop.NodeLoader(data, seeds, w.FANOUTS, local_seeds=is_local, **options)
        nodes = sum(len(batch.n_id) for batch in loader)
        totals = torch.tensor([loader._source.connection.channel.bytes_received, nodes])
        torch.distributed.all_reduce(totals)
        received, nodes = (totals / (PARTS * len(loader))).tolist()
        if rank == 0:
            print(f"| {title} | {received / 1e6:.1f} | {nodes:,.0f} |", flush=True)


def write_partitions(given: w.Arrays, parts: int, folder: str, names: list[str]) -> None:
    graph, x = khop.Graph.from_csc(given["indptr"], given["indices"]), given["x"]
    for name in names:
        stored = khop.Features(x, "cpu", quantize="int8") if name == "int8" else x
        data, cache = khop.Dataset(graph, {"x": stored, "y": given["y"]}), x.nbytes // 10
        options = {
            "seeds": given["train"],
            "fanouts": w.FANOUTS,
            "cache": cache * (name == "cached"),
        }
        khop.distributed.partition(data, parts, f"{folder}/{name}", **options)


def main() -> None:
    given = w.arrays(w.parser(__doc__).parse_args())
    with tempfile.TemporaryDirectory() as folder:
        write_partitions(given, PARTS, folder, ["plain", "cached", "int8"])
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]
        print("| Batch | MB | Nodes |\n|---|---|---|", flush=True)
        torch.multiprocessing.spawn(measure, (port, folder, given["train"].long()), nprocs=PARTS)


if __name__ == "__main__":
    main()
