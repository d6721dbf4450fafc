"""A GraphSAGE step with memory for a quarter of the feature table, beside one with all of it.

khop reads past the page cache. Of the plain mapped file, all but the first quarter is dropped from
that cache after each batch's gather, which flatters it: within a batch it may keep everything.
"""

import mmap
import os
import resource
import tempfile
import threading

import numpy as np
import torch
import workload as w

import khop

STEPS = 40


class Forgetful:
    """A column in a plain mapped file."""

    def __init__(self, path: str, like: torch.Tensor) -> None:
        self.shape, self.dtype, self._file = like.shape, like.dtype, os.open(path, os.O_RDONLY)
        self._map = mmap.mmap(self._file, 0, access=mmap.ACCESS_READ)
        self._rows = np.ndarray(like.shape, np.float32, self._map, len(self._map) - like.nbytes)
        self._turn = threading.Lock()  # or two batches would share the pages that one has read

    def gather(self, ids: torch.Tensor) -> torch.Tensor:
        kept = len(self._map) // 4 // mmap.PAGESIZE * mmap.PAGESIZE
        with self._turn:
            rows = torch.from_numpy(self._rows.take(ids.numpy(), axis=0))
            self._map.madvise(mmap.MADV_DONTNEED, kept)
            os.posix_fadvise(self._file, kept, 0, os.POSIX_FADV_DONTNEED)
        return rows


def measure(title: str, graph: khop.Graph, x: object, given: w.Arrays) -> None:
    data = khop.Dataset(graph, {"x": x, "y": given["y"]})
    seeds = given["train"][: (STEPS + 3) * w.BATCH]
    loader = khop.NodeLoader(data, seeds, w.FANOUTS, batch_size=w.BATCH)
    model = khop.nn.GraphSAGE(given["x"].shape[1], w.HIDDEN, w.CLASSES)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    ms = w.ms_per_item(loader, w.training_step(model, model), STEPS)
    read = 512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before) / (STEPS + 3)
    print(f"| {title} | {ms:,.0f} | {read / 1e6:,.0f} | {read / ms / 1e6:.2f} |", flush=True)


def main() -> None:
    given = w.arrays(w.parser(__doc__).parse_args())
    graph, x = khop.Graph.from_csc(given["indptr"], given["indices"]), given["x"]
    print("| Features | Step, ms | MB read for a batch | GB/s |\n|---|---|---|---|")
    measure("In memory", graph, x, given)
    with tempfile.TemporaryDirectory(dir=".") as folder:  # the system's may be in memory
        np.save(path := f"{folder}/x.npy", x.numpy())
        os.sync()
        on_disk = khop.Features(np.load(path, mmap_mode="r"), "cpu", x.nbytes // 4, host="disk")
        measure('`host="disk"`', graph, on_disk, given)
        measure("A plain mapped file", graph, Forgetful(path, x), given)
    measure(
        "int8 in memory, which is a quarter", graph, khop.Features(x, "cpu", quantize="int8"), given
    )


if __name__ == "__main__":
    main()
