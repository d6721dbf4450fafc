"""Starts ranks on this machine."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
LOOPBACK = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def torchrun(port, *arguments, ranks=2):
    where = ["--master-addr", "127.0.0.1", "--master-port", port, "--nproc-per-node", ranks]
    return [sys.executable, "-m", "torch.distributed.run", *map(str, [*where, *arguments])]


def run_ranks(count, script, check, folder, port, awaited=None):
    """Each runs `check` of a script beside this file. The first `awaited` must succeed."""
    env = {**LOOPBACK, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": str(count)}
    command = [sys.executable, HERE / script, check, folder]
    ranks = [
        subprocess.Popen(command, env=LOOPBACK if count == 1 else {**env, "RANK": str(rank)})
        for rank in range(count)
    ]
    try:
        assert {rank.wait(400) for rank in ranks[:awaited]} == {0}
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()
