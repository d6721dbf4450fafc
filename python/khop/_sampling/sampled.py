"""A sampled neighbourhood, as users see it."""

import functools
from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

from khop._base import devices
from khop._base.arguments import ArrayLike, as_flag, as_int64, as_list
from khop._base.devices import Device
from khop._base.engine import CPU, C, context
from khop._base.sharing import TensorMap, map_tensors
from khop._graph import (
    Block,
    ByRelation,
    ByType,
    Graph,
    Structure,
    TypedBlock,
    as_pairs,
    structure_of,
)
from khop._sampling.hops import Hops
from khop._sampling.options import NO_IDS, Options, node_seeds

S = TypeVar("S", bound="Sample")


class Sample:
    """A sampled neighbourhood. For a typed graph each field is a dict by node type or relation.

    It is plain data: it pickles without its graph, and moves with `to`.

    Attributes:
        n_id: The seeds as given, then each hop's new nodes.
        edge_index: Each edge's source and destination, as rows of `n_id`.
        e_id: Each edge's position in the edge list that the graph was built from.
        batch: Each node's seed in a disjoint sample, or else None.
        batch_size: The number of seeds.
        num_sampled_nodes: The number of seeds, then of each hop's new nodes.
        num_sampled_edges: The number of edges drawn in each hop.
    """

    def __init__(self, hops: Hops) -> None:
        if not isinstance(hops, Hops):
            raise TypeError("make a sample with khop.sample or Sample.from_hops")
        self._hops, types, relations = hops, hops.schema.types, hops.schema.relations
        self.n_id = types.pack(hops.node_ids)
        self.edge_index = relations.pack(hops.pairs)
        self.e_id = relations.pack(hops.edge_ids)
        self.batch = None if hops.roots is None else types.pack(hops.roots)
        self.batch_size = types.pack([counts[0] for counts in hops.nodes_per_hop])
        self.num_sampled_nodes = types.pack([list(counts) for counts in hops.nodes_per_hop])
        self.num_sampled_edges = relations.pack([list(counts) for counts in hops.edges_per_hop])

    @staticmethod
    def from_hops(
        graph: Graph,
        seeds: ByType[ArrayLike],
        hops: Sequence[ByRelation[ArrayLike]],
        *,
        e_id: Sequence[ByRelation[ArrayLike]] | None = None,
        resample: bool = False,
    ) -> "Sample":
        """Makes a sample on the CPU from edges that you chose, and checks them.

        Args:
            graph: The graph whose nodes the edges join.
            seeds: As in `khop.sample`. Each copy of a repeated seed gets all edges into that node.
            hops: For each hop, the seeds' first, its sources and destinations as the graph numbers
                them, of shape [2, n]. For a typed graph, a dict by relation.
            e_id: The ids of those edges in the graph, arranged like `hops`. Without them the edges
                need not be the graph's, the sample's `e_id` is -1, and it has no edge columns.
            resample: By default a hop's edges point at the nodes that the hop before it added, and
                a layer takes every hop up to its own. With this they point at any earlier node,
                and a layer takes its own hop alone.

        Examples:
            >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
            >>> khop.Sample.from_hops(graph, [0], [[[2], [0]]], e_id=[[1]]).n_id
            tensor([0, 2])
        """
        whole = structure_of(graph, "Sample.from_hops").to(CPU)
        pairs = as_list(hops, "hops", "the edges of each hop")
        ids = [None] * len(pairs) if e_id is None else as_list(e_id, "e_id", "the ids of each hop")
        if len(ids) != len(pairs) or (e_id is not None and any(part is None for part in ids)):
            raise ValueError(f"e_id must have an entry for each of the {len(pairs)} hops")
        options = Options(resample=resample).native(whole, [-1] * len(pairs), timed=False)
        start = node_seeds(whole, seeds, None, draws=False)
        start.excluded = whole.hidden
        edges = [_given_edges(whole, hop, pairs[hop], ids[hop]) for hop in range(len(pairs))]
        drawn = C.sample_of_edges(context(), whole.native, options, start, edges)
        made = Hops.of(whole, options, start, drawn)
        made.has_edge_ids = e_id is not None
        return Sample(made)

    @cached_property
    def blocks(self) -> list[Block | TypedBlock]:
        """A `Block` for each layer, input layer first; a `TypedBlock` for a typed graph.

        A subgraph has just one, which serves every layer.
        """
        return self._hops.blocks

    def __getstate__(self) -> dict[str, object]:
        views = vars(self._hops).get("blocks")  # made again on first use
        return {name: v for name, v in vars(self).items() if name != "blocks" or v is not views}

    def to(self: S, device: Device, *, non_blocking: bool = False) -> S:
        """A copy with its tensors on `device`. Columns that are gathered later arrive there too."""
        target, early = devices.any_device(device), as_flag(non_blocking, "non_blocking")
        target = devices.usable_device(target) if target.type == "cuda" else target
        return mapped(self, lambda tensor: tensor.to(target, non_blocking=early))

    def pin_memory(self: S) -> S:
        """A copy in page-locked memory, from which `to(device, non_blocking=True)` never waits."""
        return mapped(self, lambda tensor: tensor.pin_memory())

    def _shapes(self) -> dict[str, object]:
        return {"n_id": self.n_id, "edge_index": self.edge_index}

    def __repr__(self) -> str:
        def shape(value: object) -> object:
            if isinstance(value, dict):
                return {key: shape(item) for key, item in value.items()}
            return list(value.shape) if hasattr(value, "shape") else type(value).__name__

        shapes = "".join(f", {name}={shape(value)}" for name, value in self._shapes().items())
        return f"{type(self).__name__}(batch_size={self.batch_size}{shapes})"


def mapped(sample: S, function: TensorMap) -> S:
    """A copy of a sample or batch, with `function` applied once to each of its tensors."""
    twin = object.__new__(type(sample))
    once = functools.cache(function)  # tensors hash by identity
    vars(twin).update(map_tensors(sample.__getstate__(), once))
    return twin


def hops_of(sample: Sample) -> Hops:
    return sample._hops  # noqa: SLF001 (the one way into a Sample)


def attributes_of(sample: Sample) -> dict[str, object]:
    """Those that a sampler has added to the fields."""
    attributes, made = dict(vars(sample)), Sample(hops_of(sample))
    for name in ("n_id", "edge_index", "e_id", "batch"):
        if map_tensors(attributes[name], id) != map_tensors(getattr(made, name), id):
            raise ValueError(f"sampler replaced its sample's {name}; use Sample.from_hops instead")
    return {name: v for name, v in attributes.items() if name not in (*vars(made), "blocks")}


def _given_edges(whole: Structure, hop: int, pairs: object, ids: object) -> list[C.GivenEdges]:
    relations, edges = whole.schema.relations, []
    names = f"hops[{hop}]", f"e_id[{hop}]"
    given = zip(relations.unpack(pairs, names[0]), relations.unpack(ids, names[1]), strict=True)
    for r, (value, e_id) in enumerate(given):
        absent = value is None and relations.typed
        ends = as_pairs([] if absent else value, relations.label(names[0], r)).long().contiguous()
        if ids is not None:
            label = relations.label(names[1], r)
            e_id = as_int64(NO_IDS if e_id is None else e_id, label, ends.shape[1], "edges")
        edges.append(C.GivenEdges(ends[0], ends[1], e_id))
    return edges
