"""Times a training step written for DGL's DataLoader, on khop.dgl and on DGL itself.

The two runs differ only in the module that `dgl` names. Each has a process of its own.
"""

import argparse
import importlib
import itertools
import os
import subprocess
import sys
from typing import Any

import systems
import torch
import workload as w


def step_ms(dgl: Any, given: w.Arrays) -> float:
    g = dgl.graph(("csc", (given["indptr"], given["indices"], torch.tensor([], dtype=torch.int64))))
    g.ndata["feat"], g.ndata["label"] = given["x"], given["y"]
    sampler = dgl.dataloading.NeighborSampler(
        w.FANOUTS[::-1], prefetch_node_feats=["feat"], prefetch_labels=["label"]
    )
    loader = dgl.dataloading.DataLoader(g, given["train"], sampler, batch_size=w.BATCH)
    sizes = [given["x"].shape[1], w.HIDDEN, w.HIDDEN, w.CLASSES]
    layers = torch.nn.ModuleList(
        dgl.nn.SAGEConv(a, b, "mean") for a, b in itertools.pairwise(sizes)
    )
    optimizer = torch.optim.Adam(layers.parameters(), lr=3e-3)

    def step(batch: Any) -> None:
        _, _, blocks = batch
        h = blocks[0].srcdata["feat"]
        for depth, (layer, block) in enumerate(zip(layers, blocks, strict=True)):
            h = layer(block, h.relu() if depth else h)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(h, blocks[-1].dstdata["label"]).backward()
        optimizer.step()

    return w.ms_per_item(loader, step, 15)


def main() -> None:
    parser = w.parser(__doc__)
    parser.add_argument("--module", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.module:
        print(step_ms(importlib.import_module(options.module), w.arrays(options)))
        return

    def measure(python: str, module: str, settings: dict[str, str]) -> float:
        command = [python, __file__, *sys.argv[1:], "--module", module]
        run = subprocess.run(command, env=os.environ | settings, check=True, stdout=subprocess.PIPE)
        return float(run.stdout.split()[-1])

    for name, settings in (("default allocator", {}), ("tuned allocator", systems.TUNED_ALLOCATOR)):
        ours = measure(sys.executable, "khop.dgl", settings)
        theirs = measure(str(systems.python_of("dgl")), "dgl", settings | {"DGLBACKEND": "pytorch"})
        print(f"{name:18} khop.dgl {ours:5.0f} ms   DGL {theirs:5.0f} ms   {theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
