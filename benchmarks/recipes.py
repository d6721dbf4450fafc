"""Test accuracy on Cora and ACM at the best validation epoch, as a mean of five seeds.

The data is read from KHOP_TEST_DATA (default: ../shared/data).
"""

import os
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F

import khop

DATA = Path(os.environ.get("KHOP_TEST_DATA", Path(__file__).resolve().parents[2] / "shared/data"))
Parts = list[torch.Tensor]


def cora() -> tuple[khop.Dataset, Parts]:
    """Rows scaled to sum 1, and the standard split."""
    given = np.load(DATA / "cora.npz")
    x = scipy.sparse.csr_matrix(given["x"] / given["x"].sum(1, keepdims=True), dtype=np.float32)
    data = khop.Dataset(
        khop.Graph.from_edges(given["edge_index"]), {"x": x, "y": given["y"].astype(int)}
    )
    return data, [torch.arange(2708)[given[part]] for part in ("train", "val", "test")]


def acm() -> tuple[khop.Dataset, Parts]:
    """Binarised features, reverse relations, and a split on id modulo 10: 0-5, 6-7, 8-9."""
    folder = DATA / "acm"
    edges = {
        ("paper", "by", "author"): np.loadtxt(folder / "pa.txt", dtype=int).T,
        ("paper", "about", "subject"): np.loadtxt(folder / "ps.txt", dtype=int).T,
    }
    nodes = {
        name: {"x": (scipy.sparse.load_npz(folder / f"{name[0]}_feat.npz") > 0).astype(np.float32)}
        for name in ("paper", "author")
    }
    nodes["paper"]["y"] = np.load(folder / "labels.npy").astype(int)
    data = khop.Dataset(khop.add_reverse_relations(khop.Graph.from_edges(edges)), nodes)
    ids = torch.arange(4019)
    return data, [ids[(ids % 10 >= a) & (ids % 10 < b)] for a, b in ((0, 6), (6, 8), (8, 10))]


class Recipe(NamedTuple):
    load: Callable[[], tuple[khop.Dataset, Parts]]
    make: Callable[..., torch.nn.Module]
    fanouts: list[int]
    batch_size: int
    epochs: int
    lr: float
    weight_decay: float


ACM_INPUTS = {"paper": 1902, "author": 1902}
RECIPES = {
    "GCN": Recipe(cora, partial(khop.nn.GCN, 1433, 16, 7), [-1, -1], 140, 200, 0.01, 5e-4),
    "GAT": Recipe(cora, partial(khop.nn.GAT, 1433, 64, 7, heads=8), [-1, -1], 140, 200, 0.01, 5e-4),
    "MoNet": Recipe(cora, partial(khop.nn.MoNet, 1433, 16, 7), [-1, -1], 70, 100, 0.01, 5e-4),
    "R-GCN": Recipe(acm, partial(khop.nn.RGCN, ACM_INPUTS, 64, 3), [10, 10], 256, 20, 0.003, 5e-3),
    "R-GAT": Recipe(
        acm, partial(khop.nn.RGAT, ACM_INPUTS, 64, 3, heads=4), [10, 10], 256, 20, 0.003, 5e-3
    ),
}


def accuracy(recipe: Recipe, seed: int) -> float:
    torch.manual_seed(seed)
    data, (train, validation, test) = recipe.load()
    typed = data.graph.node_types is not None
    papers = (lambda by_type: by_type["paper"]) if typed else (lambda rows: rows)
    model = recipe.make(num_layers=2, dropout=0.5, **({"graph": data.graph} if typed else {}))
    optimizer = khop.nn.Adam(model.parameters(), lr=recipe.lr, weight_decay=recipe.weight_decay)
    seeds, y = {"paper": train} if typed else train, papers(data.nodes)["y"]
    loader = khop.NodeLoader(
        data, seeds, recipe.fanouts, batch_size=recipe.batch_size, shuffle=True
    )
    scores = []
    for _ in range(recipe.epochs):
        for batch in loader:
            optimizer.zero_grad()
            F.cross_entropy(papers(model(batch)), y[train[papers(batch.input_id)]]).backward()
            optimizer.step()
        right = (papers(khop.infer(model, data)).argmax(1) == y).float()
        scores.append((right[validation].mean().item(), right[test].mean().item()))
    return max(scores, key=lambda pair: pair[0])[1]


if __name__ == "__main__":
    for name in sys.argv[1:] or RECIPES:
        runs = [100 * accuracy(RECIPES[name], seed) for seed in range(5)]
        print(
            f"{name:6} {statistics.mean(runs):.1f}% (deviation {statistics.stdev(runs):.1f})",
            flush=True,
        )
