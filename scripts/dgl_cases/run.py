"""The graphs and rows that the cases share."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

NODES = {"user": 14, "item": 11, "tag": 5}
RELATIONS = [
    ("user", "rates", "item"),
    ("item", "rated_by", "user"),
    ("user", "follows", "user"),
    ("tag", "marks", "item"),
]
EDGES = 30  # of each relation: few enough to leave some nodes without
REDUCERS = ("sum", "mean", "max", "min")
Case = tuple[str, Callable[["Run"], Any]]


def generator(name: Any) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(str(name).encode()))


def ends(key: tuple[str, str, str]) -> tuple[torch.Tensor, ...]:
    return tuple(
        torch.tensor(generator((key, i)).integers(NODES[key[i]], size=EDGES)) for i in (0, 2)
    )


class Run:
    """One case under one library. It keeps the leaves whose gradients are compared."""

    def __init__(self, dgl: Any, state: dict[str, torch.Tensor] | None) -> None:
        self.dgl, self.fn, self.state, self.leaves = dgl, dgl.function, state, {}

    def graph(self, kind: str) -> Any:
        """A graph or block that is "plain", "typed", or a "bipartite" relation of the typed one."""
        dgl, shape = self.dgl, kind.split()[0]
        if shape == "plain":
            g, seeds = dgl.graph(ends(RELATIONS[2]), num_nodes=14), torch.tensor([9, 2, 5, 0, 13])
        else:
            g = dgl.heterograph({key: ends(key) for key in RELATIONS}, NODES)
            seeds = {"item": torch.tensor([7, 0, 3, 9]), "user": torch.tensor([4, 11, 1])}
        if kind.endswith("block"):
            sampler = dgl.dataloading.MultiLayerFullNeighborSampler(1)
            (g,) = next(iter(dgl.dataloading.DataLoader(g, seeds, sampler, batch_size=99)))[2]
        return g["rates"] if shape == "bipartite" else g

    def ids(self, g: Any, place: str, key: Any = None) -> torch.Tensor:
        """The graph's ids of the sources ("u"), destinations ("v") or edges ("e")."""
        view = {"u": g.srcnodes, "v": g.dstnodes, "e": g.edges}[place]
        if g.is_block:
            return view[key].data["_ID"]
        return view("eid", etype=key) if place == "e" else view(key)

    def rows(
        self, g: Any, place: str, *shape: int, key: Any = None, name: str = ""
    ) -> torch.Tensor:
        name = f"{name or place} {key}"
        if name not in self.leaves:
            size = (EDGES, *shape)  # away from zero, so that a quotient is well conditioned
            values = generator(name).uniform(0.5, 1.5, size) * generator(size).choice([-1, 1], size)
            self.leaves[name] = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        return self.leaves[name][self.ids(g, place, key)]

    def by_id(self, g: Any, place: str, values: torch.Tensor, key: Any = None) -> torch.Tensor:
        return values[self.ids(g, place, key).argsort()]

    def loaded(self, layer: torch.nn.Module) -> torch.nn.Module:
        if self.state is None:
            with torch.no_grad():  # biases start at zero, which would hide a misplaced one
                for parameter in layer.parameters():
                    parameter += 0.1 * torch.randn_like(parameter)
            self.state = layer.state_dict()
        layer.load_state_dict(self.state)
        self.leaves.update(layer.named_parameters())
        return layer


def fill(run: Run, g: Any, shapes: dict[str, tuple[int, ...]]) -> None:
    for place, shape in shapes.items():
        view = {"u": g.srcnodes, "v": g.dstnodes, "e": g.edges}[place]
        for key in {"u": g.srctypes, "v": g.dsttypes, "e": g.canonical_etypes}[place]:
            view[key].data[place] = run.rows(g, place, *shape, key=key)
