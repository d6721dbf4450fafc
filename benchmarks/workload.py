"""The job that the benchmarks time, and how they time it. It imports no graph library."""

import argparse
import itertools
import json
import os
import resource
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

FANOUTS, BATCH, HIDDEN, CLASSES = [15, 10, 5], 1024, 256, 47
NODES = 2_450_000
NAMES = ("indptr", "indices", "x", "y", "train")
COMMUNITY, INSIDE = 5000, 0.85  # its nodes, and the share of their edges that stay in it
HEADS, SEED_TIME = 4, 800
WALKS, WALK_LENGTH, RETURN, IN_OUT = 50_000, 40, 0.5, 2.0  # node2vec's p and q come last
TYPED_FANOUTS, TYPED_BATCH, TYPED_WIDTH = [10, 5, 5], 512, 256
DATA = Path(
    os.environ.get("KHOP_TEST_DATA", Path(__file__).resolve().parents[2] / "shared" / "data")
)
Arrays = dict[str, torch.Tensor]


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--graph", type=Path, help=f"a folder with {', '.join(NAMES)} as .npy")
    arguments.add_argument("--scale", type=float, default=1.0, help="of the generated graph")
    return arguments


def stage_parser(description: str | None) -> argparse.ArgumentParser:
    arguments = parser(description)
    arguments.add_argument("stage")
    arguments.add_argument("--batch", type=int, default=BATCH, help="seeds in a batch")
    arguments.add_argument("--threads", type=int, default=torch.get_num_threads())
    return arguments


def batches(count: int, options: argparse.Namespace) -> int:
    """How many to time, if `count` are enough at the usual size."""
    return max(count, count * min(BATCH // options.batch, 30))


def arrays(options: argparse.Namespace) -> Arrays:
    if options.graph:
        return {name: torch.from_numpy(np.load(options.graph / f"{name}.npy")) for name in NAMES}
    nodes, rng = int(NODES * options.scale), np.random.default_rng(0)
    indptr, indices = community_csc(rng, nodes, 50)
    made = {
        "indptr": indptr,
        "indices": indices,
        "x": rng.standard_normal((nodes, 100), dtype=np.float32),
        "y": rng.integers(CLASSES, size=nodes),
        "train": rng.permutation(np.argsort(-np.diff(indptr))[: nodes * 8 // 100]),
    }
    return {name: torch.from_numpy(array) for name, array in made.items()}


def shuffled_cnr2000(rng: np.random.Generator) -> Any:
    """The edges of a web crawl, whose own order of ids would give its locality away."""
    edges = np.load(DATA / "cnr2000.npz")["edge_index"]
    return rng.permutation(edges.max() + 1)[edges]


def random_degrees(rng: np.random.Generator, nodes: int, mean: float) -> Any:
    return np.ceil(rng.lognormal(np.log(mean) - 0.6, 1.1, nodes)).astype(np.int64)


def community_csc(rng: np.random.Generator, nodes: int, degree: float) -> Any:
    """Skewed: a node is a source as often as a destination. Ids do not give communities away."""
    degrees, order = random_degrees(rng, nodes, degree), rng.permutation(nodes)
    indptr = np.concatenate([[0], degrees.cumsum()])
    ends = np.repeat(order.astype(np.int32), degrees[order])  # community after community
    indices, done = np.empty(len(ends), dtype=np.int64), 0
    for members in np.split(order, range(COMMUNITY, nodes, COMMUNITY)):
        own = degrees[members]
        count = own.sum()
        near, far = done + rng.integers(count, size=count), rng.integers(len(ends), size=count)
        positions = np.repeat(indptr[members] - (own.cumsum() - own), own) + np.arange(count)
        indices[positions] = ends[np.where(rng.random(count) < INSIDE, near, far)]
        done += count
    return indptr, indices


def edge_weights(given: Arrays) -> torch.Tensor:
    return 0.01 + torch.rand(len(given["indices"]), generator=torch.Generator().manual_seed(1))


def edge_times(given: Arrays) -> torch.Tensor:
    """They rise from 0 to 999 along every list."""
    indptr = given["indptr"].numpy()
    times = np.arange(indptr[-1])
    times -= np.repeat(indptr[:-1], np.diff(indptr))
    times *= 1000
    times //= np.repeat(np.diff(indptr), np.diff(indptr))
    return torch.from_numpy(times)


def some_edges(given: Arrays) -> torch.Tensor:
    """[2, n]: the targets of link prediction."""
    generator = torch.Generator().manual_seed(2)
    positions = torch.randint(len(given["indices"]), (100 * BATCH,), generator=generator)
    destinations = torch.bucketize(positions, given["indptr"][1:].long(), right=True)
    return torch.stack([given["indices"][positions].long(), destinations])


def typed_arrays(scale: float) -> tuple[dict[Any, torch.Tensor], Arrays, torch.Tensor]:
    """Edges by relation, features by type and papers' labels, after the smallest IGBH graph."""
    rng, pairs = np.random.default_rng(0), {}
    sizes = {"paper": 100_000, "author": 357_000, "institute": 15_000, "field": 84_000}
    counts = {name: int(size * scale) + 1 for name, size in sizes.items()}
    for source, name, destination, degree in [
        ("paper", "cites", "paper", 8.5),
        ("author", "writes", "paper", 4.2),
        ("field", "covers", "paper", 6.7),
        ("author", "joins", "institute", 21),
    ]:
        ends = np.repeat(
            range(counts[destination]), random_degrees(rng, counts[destination], degree)
        )
        edges = torch.from_numpy(np.stack([rng.integers(counts[source], size=len(ends)), ends]))
        pairs[source, name, destination] = edges
        if source != destination:
            pairs[destination, f"rev_{name}", source] = edges.flip(0)
    x = {
        name: torch.from_numpy(rng.standard_normal((count, TYPED_WIDTH), dtype=np.float32))
        for name, count in counts.items()
    }
    return pairs, x, torch.from_numpy(rng.integers(CLASSES, size=counts["paper"]))


def ms_of(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - start)


def ms_per_item(items: Iterable[Any], use: Callable[[Any], Any], count: int) -> float:
    """Wall time for each of up to `count` items, waiting included, after three to warm up."""
    stamps = []
    for item in itertools.islice(items, count + 3):
        use(item)
        stamps.append(time.perf_counter())
    return 1e3 * (stamps[-1] - stamps[2]) / (len(stamps) - 3)


def training_step(
    model: torch.nn.Module,
    predict: Callable[[Any], torch.Tensor],
    labels: Callable[[Any], torch.Tensor] = lambda batch: batch.y,
) -> Callable[[Any], None]:
    optimizer = torch.optim.Adam(model.parameters())

    def step(batch: Any) -> None:
        optimizer.zero_grad()
        scores = predict(batch).float()
        torch.nn.functional.cross_entropy(scores, labels(batch)[: len(scores)]).backward()
        optimizer.step()

    return step


def in_bfloat16(predict: Callable[[Any], torch.Tensor]) -> Callable[[Any], torch.Tensor]:
    return torch.autocast("cpu", torch.bfloat16)(predict)


def run_stage(description: str | None, stages: Mapping[str, Callable[..., Any]]) -> None:
    """Runs the stage that the command line names, and prints its figures as JSON.

    A stage returns its milliseconds, alone or with a function that measures its limit.
    """
    options = stage_parser(description).parse_args()
    torch.set_num_threads(options.threads)
    result = stages[options.stage](options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    ms, limit = result if isinstance(result, tuple) else (result, lambda: None)
    print(json.dumps({"ms": ms, "gib": peak, "limit": limit()}))
