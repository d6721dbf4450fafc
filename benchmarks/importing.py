"""Imports the graph's edges from Parquet under a memory cap: a tenth of them, and then all."""

import resource
import subprocess
import sys
import tempfile
import time

import duckdb
import numpy as np
import workload as w

CAP = 4 << 30  # RLIMIT_DATA: it counts private memory as it is mapped, used or not


def write_edges(path: str, given: w.Arrays, step: int) -> int:
    """By source, so that the importer has to sort them."""
    sources = np.repeat(np.arange(len(given["indptr"]) - 1), np.diff(given["indptr"]))
    edges = {"source": sources[::step].copy(), "target": given["indices"].numpy()[::step].copy()}
    with duckdb.connect() as connection:
        connection.register("edges", edges)
        connection.table("edges").write_parquet(path)
    return len(edges["source"])


def main() -> None:
    given = w.arrays(w.parser(__doc__).parse_args())
    for step in (10, 1):
        with tempfile.TemporaryDirectory() as folder:
            count = write_edges(f"{folder}/edges.parquet", given, step)
            command = [
                "-m",
                "khop.cli",
                "import",
                f"{folder}/data",
                "--edges",
                f"{folder}/edges.parquet",
            ]
            start = time.perf_counter()
            child = subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL)
            resource.prlimit(child.pid, resource.RLIMIT_DATA, (CAP, CAP))
            peak = 0
            while child.poll() is None:
                with open(f"/proc/{child.pid}/status") as status:
                    peak = max(
                        [peak, *(int(row.split()[1]) for row in status if row.startswith("VmHWM"))]
                    )
                time.sleep(0.05)
            if child.returncode:
                sys.exit(f"importing {count:,} edges failed")
            seconds = time.perf_counter() - start
            print(
                f"{count:>12,} edges: {seconds:6.1f} s, peak resident {peak / 2**20:.2f} GiB",
                flush=True,
            )


if __name__ == "__main__":
    main()
