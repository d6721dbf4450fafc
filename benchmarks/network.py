"""An epoch on two hosts that a link of 1 Gbit/s joins, with and without local seeds and int8.

The hosts are network namespaces, so this needs root and iproute2.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import numpy as np
import torch
import workload as w
from remote import write_partitions

import khop

STEPS = 12  # of each rank: the epoch is over this many batches of seeds
CASES = [("All seeds, float32", "plain", False), ("Local seeds, int8", "int8", True)]


@contextlib.contextmanager
def two_hosts() -> Iterator[list[str]]:
    def run(command: str) -> None:
        subprocess.run(command.split(), check=True)

    hosts = [f"khop{os.getpid()}-{n}" for n in (0, 1)]
    with contextlib.ExitStack() as made:
        for host in hosts:
            run(f"ip netns add {host}")
            made.callback(run, f"ip netns delete {host}")
        run(f"ip link add link0 netns {hosts[0]} type veth peer name link0 netns {hosts[1]}")
        for n, host in enumerate(hosts):
            run(f"ip -n {host} address add 10.77.0.{n + 1}/24 dev link0")
            run(f"ip -n {host} link set link0 up")
            run(f"ip -n {host} link set lo up")
            run(f"tc -n {host} qdisc add dev link0 root tbf rate 1gbit burst 1mb latency 50ms")
        yield hosts


def on_a_host(folder: str) -> None:
    khop.distributed.init(timeout=300)
    seeds = torch.from_numpy(np.load(f"{folder}/seeds.npy"))
    for title, name, is_local in CASES:
        data, seconds = khop.open(f"{folder}/{name}"), []
        options = {"batch_size": w.BATCH, "distributed": True, "local_seeds": is_local}
        loader = khop.NodeLoader(data, seeds, w.FANOUTS, shuffle=True, **options)
        model = khop.nn.GraphSAGE(data.nodes["x"].shape[1], w.HIDDEN, w.CLASSES)
        model = torch.nn.parallel.DistributedDataParallel(model)
        for use in (id, w.training_step(model, model)):
            torch.distributed.barrier()
            start = time.perf_counter()
            for batch in loader:
                use(batch)
            torch.distributed.barrier()
            seconds.append(time.perf_counter() - start)
        received = loader._source.connection.channel.bytes_received / len(seconds)
        if torch.distributed.get_rank() == 0:
            print(f"| {title} | {received / 1e6:,.0f} | {seconds[0]:.1f} | {seconds[1]:.1f} |")


def main() -> None:
    given = w.arrays(w.parser(__doc__).parse_args())
    with tempfile.TemporaryDirectory() as folder, two_hosts() as hosts:
        write_partitions(given, 2, folder, ["plain", "int8"])
        np.save(f"{folder}/seeds.npy", given["train"][: 2 * STEPS * w.BATCH].numpy())
        print("| Epoch | MB received | Loading, s | Training, s |\n|---|---|---|---|", flush=True)
        shared = os.environ | {"MASTER_ADDR": "10.77.0.1", "MASTER_PORT": "29500", "FOLDER": folder}
        shared |= {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "link0"}
        shared |= {"OMP_NUM_THREADS": str(max(torch.get_num_threads() // 2, 1))}
        ranks = [
            subprocess.Popen(
                ["ip", "netns", "exec", host, sys.executable, __file__],
                env=shared | {"RANK": str(n)},
            )
            for n, host in enumerate(hosts)
        ]
        if any([rank.wait() for rank in ranks]):  # noqa: C419 (waits for both)
            sys.exit("a rank failed")


if __name__ == "__main__":
    on_a_host(os.environ["FOLDER"]) if "RANK" in os.environ else main()
