"""Costs that must follow the batch or the input: each at its usual size, and at ten times that."""

import argparse
import logging
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

import khop


def batch_ms(loader: Iterable[object], use: Callable[..., object] = id) -> float:
    """The second pass, since the first builds what is kept."""
    for _ in range(2):
        start = time.perf_counter()
        count = sum(1 for _ in map(use, loader))
    return 1e3 * (time.perf_counter() - start) / count


def self_loops(nodes: int, _: Path) -> float:
    pairs = torch.cat([torch.randint(nodes, (2, 2 * nodes)), torch.arange(nodes).expand(2, -1)], 1)
    data = khop.Dataset(khop.Graph.from_edges(pairs, nodes), {"x": torch.ones(nodes, 4)})
    loader = khop.LinkLoader(data, pairs[:, : 512 * 100], [5], batch_size=512)
    return batch_ms(loader, khop.nn.GCN(4, 4, 4, 1))


def hub(degree: int, _: Path, weighted: bool = False, others: int = 1) -> float:
    """The hub is an end of every target. Without other nodes, it is linked to nearly all."""
    spokes = torch.stack([torch.zeros(degree, dtype=torch.int64), torch.arange(1, degree + 1)])
    pairs, nodes = torch.cat([spokes, spokes.flip(0)], 1), (1 + others) * degree + 2
    graph = khop.Graph.from_edges(pairs, nodes, weight=torch.rand(2 * degree))
    targets = spokes[:, torch.randint(degree, (32 * 500,))]
    return batch_ms(khop.LinkLoader(graph, targets, [10, 5], batch_size=32, weighted=weighted))


def relations(count: int, _: Path) -> float:
    pairs = {("node", str(r), "node"): torch.randint(100, (2, 50)) for r in range(count)}
    graph, start = khop.Graph.from_edges(pairs, {"node": 100}), time.perf_counter()
    khop.LinkLoader(graph, pairs, [5], batch_size=512)
    return 1e3 * (time.perf_counter() - start)


def columns(count: int, folder: Path, gaps: bool = False) -> float:
    x = np.random.default_rng(0).random((500, count))
    x[x < 0.1 * gaps] = np.nan
    header = ",".join(["id", *(f"f{i}" for i in range(count))])
    rows, forms = np.column_stack([np.arange(500), x]), ["%d"] + ["%.4f"] * count
    np.savetxt(folder / "nodes.csv", rows, forms, ",", header=header, comments="")
    (edges := folder / "edges.csv").write_text("source,target\n0,1\n")
    khop.import_tables(folder / "data", edges)  # loads DuckDB
    start = time.perf_counter()
    khop.import_tables(folder / "data", edges, nodes=folder / "nodes.csv", fill_missing=gaps)
    return 1e3 * (time.perf_counter() - start)


def classes(count: int, folder: Path, nodes: int = 50_000) -> float:
    """The process's peak, torch included."""
    for name, size in (("few", 10), ("many", nodes)):
        graph = khop.Graph.from_edges(torch.randint(size, (2, 2 * size)), size)
        y = count - 1 - torch.arange(size) % 2
        khop.Dataset(graph, {"x": torch.randn(size, 4), "y": y}).save(folder / name)
    khop.fit(folder / "few", folder / "run", hidden=16, epochs=1)
    khop.predict(folder / "run", dataset=folder / "many")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def refusal(size: int, folder: Path) -> float:
    with (folder / "line.csv").open("w") as file:
        file.writelines("," * 10**6 for _ in range(size // 10**6))
    for _ in range(2):  # the first loads DuckDB
        start = time.perf_counter()
        try:
            khop.import_tables(folder / "data", file.name)
        except ValueError:
            spent = time.perf_counter() - start
    return 1e3 * spent


CASES: dict[str, tuple[str, int, Callable[[int, Path], float]]] = {
    "self-loops": ("ms a batch of 512 links with GCN, by nodes", 10**6, self_loops),
    "hub": ("ms a batch of 32 links, by degree", 10**5, hub),
    "weighted-hub": ("the same, drawn by weight", 10**5, partial(hub, weighted=True)),
    "full-hub": ("the same, with one node left as a negative", 10**5, partial(hub, others=0)),
    "relations": ("ms to make a LinkLoader, by relations", 100, relations),
    "columns": ("ms to import 500 rows, by columns", 1000, columns),
    "gaps": ("the same, with a tenth missing", 1000, partial(columns, gaps=True)),
    "classes": ("peak MB to predict 50,000 nodes, by classes", 10**4, classes),
    "line": ("ms to refuse one line, by bytes", 10**8, refusal),
}


def measure(name: str, size: int) -> float:
    torch.manual_seed(0)
    logging.getLogger("khop").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        return CASES[name][2](size, Path(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    for name in parser.parse_args().cases:
        what, size, _ = CASES[name]
        costs = []
        for times in (1, 10):  # each in a process of its own
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                costs.append(process.submit(measure, name, size * times).result())
        ratio = costs[1] / costs[0]
        print(f"{name:<13}{size:>12,}{costs[0]:>10.2f}{costs[1]:>10.2f}{ratio:>7.2f}x  {what}")


if __name__ == "__main__":
    main()
