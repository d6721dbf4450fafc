"""Times khop beside its peers on a real graph, cnr2000, at other widths and batch sizes."""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import systems
import torch
import workload as w

CORES = torch.get_num_threads()
# The stage, the width of the features, the seeds in a batch and the threads.
CASES = [("sample", 16, batch, CORES) for batch in (1, 1024, 8192)] + [("load", 128, 1024, CORES)]
CASES += itertools.product(("train", "gat", "spmm", "infer"), (16, 128, 1024), [1024], [CORES])
CASES += [("train", 128, 1024, 1)]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rng = np.random.default_rng(0)
    sources, destinations = w.shuffled_cnr2000(rng)
    nodes = max(sources.max(), destinations.max()) + 1
    with tempfile.TemporaryDirectory() as folder:
        arrays = {
            "indptr": np.concatenate([[0], np.bincount(destinations, minlength=nodes).cumsum()]),
            "indices": sources[np.lexsort((sources, destinations))],
            "y": rng.integers(w.CLASSES, size=nodes),
            "train": rng.permutation(nodes),
        }
        for name, array in arrays.items():
            np.save(Path(folder, name), array)
        for stage, width, batch, threads in CASES:
            np.save(Path(folder, "x"), rng.standard_normal((nodes, width), dtype=np.float32))
            flags = f"--graph={folder}", f"--batch={batch}", f"--threads={threads}"
            figures = systems.compare(stage, *flags)
            print(
                f"{stage:7}width {width:<5}batch {batch:<5}threads {threads}",
                f"khop {figures['khop'].ms:9.2f} ms",
                f"peer {systems.faster_peer(figures).ms:9.2f} ms",
                f"{systems.speed_up(figures):5.1f}x",
                sep="   ",
                flush=True,
            )


if __name__ == "__main__":
    main()
