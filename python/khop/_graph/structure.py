"""What a graph is inside khop: the engine's arrays, listed by node type and by relation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch

from khop._base import devices
from khop._base.engine import CPU, C, context
from khop._base.sharing import portable
from khop._graph.block import Adjacency, Bipartite, Block, TypedBlock
from khop._graph.schema import Schema

RELATION_ARRAYS = ("indptr", "indices", "edge_ids", "times", "cumulative_weights", "zeros_before")
Arrays = dict[str, torch.Tensor]


class Edges(NamedTuple):
    """A relation as a user would give it, in order of edge id."""

    pairs: torch.Tensor
    weight: torch.Tensor | None
    time: torch.Tensor | None

    def select(self, ids: torch.Tensor) -> "Edges":
        weight, time = (None if values is None else values[ids] for values in self[1:])
        return Edges(self.pairs[:, ids], weight, time)


@dataclass(eq=False, repr=False)
class Structure:
    """A graph on a GPU keeps its host arrays, which checks, saving and link sampling read."""

    schema: Schema
    native: C.Graph
    node_arrays: list[Arrays]
    edge_arrays: list[Arrays]  # "weights" are the user's, in order of edge id
    device: torch.device = CPU
    pinned: bool = False
    # By relation, or empty: the positions of the edges that no sample of this graph may hold.
    hidden: list[torch.Tensor] = field(default_factory=list)
    _gpu_arrays: list[Arrays] = field(default_factory=list)
    _residents: dict[torch.device, C.ResidentGraph] = field(default_factory=dict)
    _loops: dict[tuple[int, torch.device], C.SelfLoops] = field(default_factory=dict)
    _prints: dict[tuple[int, bool], int] = field(default_factory=dict)

    @staticmethod
    def adopt(
        schema: Schema, counts: list[int], node_arrays: list[Arrays], edge_arrays: list[Arrays]
    ) -> "Structure":
        """A graph on the arrays of an earlier one, which are checked and used in place."""
        native = C.Graph.adopt(context(), *_native_parts(schema, counts, node_arrays, edge_arrays))
        return Structure(schema, native, node_arrays, edge_arrays)

    def __reduce__(self) -> tuple[object, ...]:
        self.require_whole("pickling a graph")
        arrays = portable((self.node_counts, self.node_arrays, self.edge_arrays))
        return _restore, (self.device, self.pinned, self.schema, *arrays)

    @cached_property
    def types(self) -> list[C.NodeType]:
        return self.native.types

    @property
    def node_counts(self) -> list[int]:
        return [node_type.count for node_type in self.types]

    @property
    def edge_counts(self) -> list[int]:
        return [len(arrays["indices"]) for arrays in self.edge_arrays]

    def has(self, array: str, relation: int | None = None) -> bool:
        """Whether that relation, or else any node type or relation, has "times" or "weights"."""
        if relation is not None:
            return array in self.edge_arrays[relation]
        return any(array in arrays for arrays in [*self.node_arrays, *self.edge_arrays])

    def require_whole(self, use: str) -> None:
        """Raises for the graph of a partitioned dataset."""

    def edges(self, relation: int) -> Edges:
        pairs, time = C.list_edges(context(), self.native, relation, None)
        arrays = self.edge_arrays[relation]
        return Edges(pairs.view(2, -1), arrays.get("weights"), time if "times" in arrays else None)

    def positions_of(self, relation: int, ids: torch.Tensor) -> torch.Tensor:
        return self.native.positions_of(context(), relation, ids)

    def ids_at(self, positions: Sequence[torch.Tensor]) -> dict[int, torch.Tensor]:
        """What `positions_of` was given, for each relation that has any: sorted edge ids."""
        found = {r: self._ids_at(r, own) for r, own in enumerate(positions) if len(own)}
        return {r: ids.sort().values for r, ids in found.items()}

    def _ids_at(self, relation: int, positions: torch.Tensor) -> torch.Tensor:
        ids = self.edge_arrays[relation].get("edge_ids")
        return positions if ids is None else ids[positions]

    def fingerprint(self, relation: int, reverse: bool) -> int:
        if (key := (relation, reverse)) not in self._prints:
            self._prints[key] = C.pair_fingerprint(context(), self.native, relation, reverse)
        return self._prints[key]

    def in_degrees(self, node_type: int, nodes: torch.Tensor) -> torch.Tensor:
        """How many edges of any relation point at some nodes. A grown graph is not folded."""
        none, options = nodes[:0], C.SampleOptions([[]] * len(self.schema.relations), [], None)
        asked, total = (options, C.Seeds([]), nodes, none, C.SelfLoops(none, none)), nodes * 0
        for r, (_, t) in enumerate(self.schema.endpoints):
            total += C.eligible_degrees(context(), self.native, r, *asked) if t == node_type else 0
        return total

    def times(self) -> list[torch.Tensor]:
        """Those of nodes and edges, in no order. The first and the last are among them."""
        return [
            arrays["times"] for arrays in self.node_arrays + self.edge_arrays if "times" in arrays
        ]

    def out_degrees(self, node_type: int) -> torch.Tensor:
        """How many edges of any relation leave each node."""
        degrees = torch.zeros(self.node_counts[node_type], dtype=torch.int64, device="cpu")
        for relation, (source, _) in enumerate(self.schema.endpoints):
            if source == node_type:
                degrees += C.out_degrees(context(), self.native, relation)
        return degrees

    def self_loops(self, relation: int, device: torch.device) -> C.SelfLoops:
        if (relation, device) not in self._loops:
            found = self._loops.get((relation, CPU))
            found = found or C.loops_by_node(context(), self.native, relation)
            there = C.SelfLoops(found.indptr.to(device), found.positions.to(device))
            self._loops[relation, device] = there
        return self._loops[relation, device]

    def to(self, device: torch.device, pinned: bool = False) -> "Structure":
        if (device, pinned) == (self.device, self.pinned):
            return self
        self.require_whole("moving a graph")
        parts = self.schema, self.native, self.node_arrays, self.edge_arrays
        if device == CPU or pinned:
            return Structure(*parts, device, pinned, self.hidden)
        groups = [
            {name: array for name, array in arrays.items() if name != "weights"}
            for arrays in (*self.node_arrays, *self.edge_arrays)
        ]
        size = sum(array.nbytes for arrays in groups for array in arrays.values())
        if size > (free := devices.free_bytes(device)):
            raise MemoryError(
                f"the graph takes {devices.size_text(size)}, but {device} has "
                f"{devices.size_text(free)} free; use graph.pin() to sample it from host memory"
            )
        moved = [{name: array.to(device) for name, array in arrays.items()} for arrays in groups]
        nodes, edges = moved[: len(self.types)], moved[len(self.types) :]
        there = C.ResidentGraph(
            self.native, *_native_parts(self.schema, self.node_counts, nodes, edges)
        )
        return Structure(*parts, device, False, self.hidden, edges, {device: there})

    def resident(self, device: torch.device) -> C.ResidentGraph:
        """The graph as that GPU reads it."""
        if device not in self._residents:
            if not self.pinned:
                raise ValueError(f"the graph is on {self.device}, but is used on {device}")
            self._residents[device] = C.pin(context(device), self.native)
        return self._residents[device]

    def lists_on(
        self, device: torch.device, options: C.SampleOptions | None = None
    ) -> C.ResidentGraph:
        """As `resident`, but only for drawing neighbours, which a grown graph does unfolded."""
        return self.resident(device)

    def gpus(self) -> list[torch.device]:
        """Those that have read the graph."""
        return list(self._residents)

    @cached_property
    def block(self) -> Block | TypedBlock:
        """The whole graph as a block, in which every node is a source and a destination."""
        self.require_whole("passing messages over a graph")
        counts, blocks = self.node_counts, []
        groups = self._gpu_arrays or self.edge_arrays
        for arrays, (src, dst) in zip(groups, self.schema.endpoints, strict=True):
            indices, ids = arrays["indices"].detach(), arrays.get("edge_ids")
            edges = Adjacency(arrays["indptr"], indices, ids, counts[src])
            blocks.append(
                Block(Bipartite(edges.make_lasting() if src == dst else edges, src == dst))
            )
        return TypedBlock(self.schema, blocks, counts, counts) if self.schema.typed else blocks[0]


def native_types(schema: Schema, counts: list[int]) -> list[C.NodeType]:
    return [C.NodeType(name, count) for name, count in zip(schema.types.keys, counts, strict=True)]


def _native_parts(
    schema: Schema, counts: list[int], node_arrays: list[Arrays], edge_arrays: list[Arrays]
) -> tuple[list[C.NodeType], list[C.Relation]]:
    types = native_types(schema, counts)
    for node_type, arrays in zip(types, node_arrays, strict=True):
        if "times" in arrays:
            node_type.times = arrays["times"]
    relations = zip(schema.endpoints, edge_arrays, strict=True)
    return types, [C.Relation(*ends, arrays) for ends, arrays in relations]


def _restore(device: torch.device, pinned: bool, *parts: Any) -> Structure:
    return Structure.adopt(*parts).to(device if pinned else devices.usable_device(device), pinned)
