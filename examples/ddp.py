"""Data-parallel GraphSAGE. The same training runs in one process and in each of these ways:

python examples/ddp.py --spawn 2
torchrun --nproc-per-node 2 examples/ddp.py [--device cuda --policy shard]
torchrun --nnodes 2 ... examples/ddp.py --dataset FOLDER   # a dataset, or its partitions
"""

import argparse
import os
import socket

import synthetic
import torch
import torch.distributed as dist
import torch.nn.functional as F

import khop


def train(data: khop.Dataset | None, options: argparse.Namespace) -> None:
    device = khop.distributed.init(options.device)
    data = data or khop.open(options.dataset)
    if options.policy:
        x = khop.Features(data.nodes["x"], device, options.cache, policy=options.policy)
        data = khop.Dataset(data.graph, {**data.nodes, "x": x})
    seeds, test = torch.arange(data.graph.num_nodes).tensor_split([data.graph.num_nodes * 3 // 4])
    common = {"batch_size": 128, "device": device, "distributed": True}
    loader = khop.NodeLoader(data, seeds, [10, 5], shuffle=True, **common)
    network = khop.nn.GraphSAGE(data.nodes["x"].shape[1], 64, options.classes, num_layers=2)
    model = torch.nn.parallel.DistributedDataParallel(network.to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(3):
        for batch in loader:
            optimizer.zero_grad()
            losses = F.cross_entropy(model(batch), batch.y[: batch.batch_size], reduction="none")
            (losses * batch.seed_mask).mean().backward()
            optimizer.step()

    right = torch.zeros((), device=device)
    with torch.no_grad():
        for batch in khop.NodeLoader(data, test, [-1, -1], **common):
            hits = network(batch).argmax(1) == batch.y[: batch.batch_size]
            right += hits[batch.seed_mask].sum()
    dist.all_reduce(right)
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks: accuracy {right / len(test):.3f}")
    dist.destroy_process_group()


def spawned(rank: int, port: int, data: khop.Dataset | None, options: argparse.Namespace) -> None:
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), WORLD_SIZE=str(options.spawn))
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    train(data, options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", help="with the columns x and y; by default a synthetic one")
    parser.add_argument("--classes", type=int, default=4)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--policy", choices=["replicate", "shard"])
    parser.add_argument("--cache", default="100kB")
    parser.add_argument("--spawn", type=int, help="start this many processes")
    chosen = parser.parse_args()
    torch.manual_seed(0)
    generated = None if chosen.dataset else synthetic.plain()
    if chosen.spawn:
        with socket.create_server(("127.0.0.1", 0)) as unused:
            free_port = unused.getsockname()[1]
        torch.multiprocessing.spawn(spawned, (free_port, generated, chosen), nprocs=chosen.spawn)
    else:
        train(generated, chosen)
