"""Trains PyG's own GraphSAGE through khop.pyg on Cora and ACM, and reports the test accuracy.

The data is read from KHOP_TEST_DATA (default ../shared/data).
"""

import argparse
import os
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch

from khop.pyg import NeighborLoader  # before PyG: see docs/pyg.md

# isort: split
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GraphSAGE, to_hetero
from torch_geometric.transforms import ToUndirected


class Job(NamedTuple):
    data: Any
    splits: list[Any]  # the input nodes for training, validation and testing
    hidden: int
    weight_decay: float
    batch_size: int
    epochs: int
    reference: float  # with PyG's or DGL's own loader, in per cent


def cora(folder: Path) -> Job:
    arrays = {name: torch.from_numpy(a) for name, a in np.load(folder / "cora.npz").items()}
    x = arrays["x"].float()
    data = Data(x / x.sum(1, keepdim=True), arrays["edge_index"].long(), y=arrays["y"].long())
    return Job(data, [arrays[name] for name in ("train", "val", "test")], 16, 5e-4, 70, 100, 80.0)


def acm(folder: Path) -> Job:
    folder, data = folder / "acm", HeteroData()
    for name in ("paper", "author"):
        matrix = scipy.sparse.load_npz(folder / f"{name[0]}_feat.npz")
        data[name].x = torch.from_numpy((matrix > 0).toarray()).float()
    data["subject"].x = torch.eye(60)
    data["paper"].y = torch.from_numpy(np.load(folder / "labels.npy")).long()
    for name in ("author", "subject"):
        pairs = np.loadtxt(folder / f"p{name[0]}.txt", dtype=np.int64)
        data["paper", "has", name].edge_index = torch.from_numpy(pairs).t()
    digit = torch.arange(data["paper"].num_nodes) % 10
    masks = digit < 6, (digit >= 6) & (digit < 8), digit >= 8
    return Job(ToUndirected()(data), [("paper", mask) for mask in masks], 64, 0, 256, 10, 93.2)


def predict(model: torch.nn.Module, batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """The seeds' logits and labels."""
    if isinstance(batch, HeteroData):
        logits, seeds = model(batch.x_dict, batch.edge_index_dict)["paper"], batch["paper"]
    else:
        logits, seeds = model(batch.x, batch.edge_index), batch
    return logits[: seeds.batch_size], seeds.y[: seeds.batch_size]


@torch.no_grad()
def accuracy(model: torch.nn.Module, loader: NeighborLoader) -> float:
    model.eval()
    results = (predict(model, batch) for batch in loader)
    return 100 * float(torch.cat([logits.argmax(1) == y for logits, y in results]).float().mean())


def run(job: Job, seed: int) -> float:
    """The test accuracy at the best validation epoch."""
    torch.manual_seed(seed)
    train = NeighborLoader(
        job.data, [10, 10], job.splits[0], batch_size=job.batch_size, shuffle=True
    )
    val, test = (NeighborLoader(job.data, [10, 10], s, batch_size=1024) for s in job.splits[1:])
    typed = isinstance(job.data, HeteroData)
    classes = int((job.data["paper"] if typed else job.data).y.max()) + 1
    model = GraphSAGE(-1, job.hidden, 2, classes, dropout=0.5)
    if typed:
        model = to_hetero(model, job.data.metadata())
    with torch.no_grad():  # the first batch sets the input widths
        predict(model, next(iter(train)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=job.weight_decay)
    best, result = -1.0, 0.0
    for _ in range(job.epochs):
        model.train()
        for batch in train:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(*predict(model, batch)).backward()
            optimizer.step()
        if (score := accuracy(model, val)) > best:
            best, result = score, accuracy(model, test)
    return result


def main() -> None:
    jobs = {"cora": cora, "acm": acm}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=jobs)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("KHOP_TEST_DATA", default))
    if not folder.is_dir():
        parser.error(f"no public data at {folder}; set KHOP_TEST_DATA")
    for name in [arguments.only] if arguments.only else jobs:
        job = jobs[name](folder)
        scores = [run(job, seed) for seed in range(arguments.seeds)]
        each = ", ".join(f"{score:.1f}" for score in scores)
        mean = statistics.mean(scores)
        print(f"{name}: {mean:.1f}% ({each}); reference {job.reference}%", flush=True)


if __name__ == "__main__":
    main()
