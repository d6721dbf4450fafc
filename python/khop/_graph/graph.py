"""The graph: immutable structure, with the weights and times that sampling uses."""

import torch

from khop._base import devices
from khop._base.arguments import ArrayLike
from khop._base.devices import Device
from khop._base.engine import C, context
from khop._graph import build, grown
from khop._graph.schema import ByRelation, ByType, RelationKey
from khop._graph.structure import Structure


class Graph:
    """Nodes and the edges between them, stored so that neighbours can be sampled quickly.

    A plain graph has one kind of node and of edge. A typed one has node types, and relations
    that are named (source type, relation, destination type).

    Build it with `from_edges` or `from_csc`. It owns copies of what it was given.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> graph.in_degrees()
        tensor([2, 1, 0, 1])
    """

    _structure: Structure

    def __init__(self) -> None:
        raise TypeError("build a graph with Graph.from_edges or Graph.from_csc")

    @classmethod
    def from_edges(
        cls,
        edge_index: ByRelation[ArrayLike],
        num_nodes: ByType[int] | None = None,
        *,
        weight: ByRelation[ArrayLike] | None = None,
        time: ByRelation[ArrayLike] | None = None,
        node_time: ByType[ArrayLike] | None = None,
    ) -> "Graph":
        """Builds a graph from a list of edges.

        For a typed graph, `edge_index`, `weight` and `time` are dicts by (source type, relation,
        destination type), and `num_nodes` and `node_time` by node type.

        Args:
            edge_index: Integers of shape [2, n]. Edge i runs from `edge_index[0, i]` to
                `edge_index[1, i]`, and has the id i.
            num_nodes: By default, one more than the largest id.
            weight: [n] numbers that are not negative, for weighted sampling.
            time: [n] integers, for sampling by time.
            node_time: [num_nodes] integers: when each node came to be.

        Examples:
            >>> khop.Graph.from_edges([[0, 1], [1, 2]], time=[10, 20]).num_nodes
            3
        """
        return graph_of(build.from_edges(edge_index, num_nodes, weight, time, node_time), cls)

    @classmethod
    def from_csc(
        cls,
        indptr: ByRelation[ArrayLike],
        indices: ByRelation[ArrayLike],
        num_nodes: ByType[int] | None = None,
        *,
        weight: ByRelation[ArrayLike] | None = None,
        time: ByRelation[ArrayLike] | None = None,
        node_time: ByType[ArrayLike] | None = None,
    ) -> "Graph":
        """Builds a graph from edges that are grouped by destination already, which is quicker.

        Typed graphs take dicts, and the other arguments are as in `from_edges`.

        Args:
            indptr: [destinations + 1]. Node v's edges run from `indptr[v]` to `indptr[v + 1]`.
            indices: [n]: each edge's source. An edge's id is its position here.

        Examples:
            >>> khop.Graph.from_csc([0, 2, 2, 3], [1, 2, 0]).in_degrees()
            tensor([2, 0, 1])
        """
        return graph_of(build.from_csc(indptr, indices, num_nodes, weight, time, node_time), cls)

    def append(
        self,
        edge_index: ByRelation[ArrayLike],
        num_nodes: ByType[int] | None = None,
        *,
        weight: ByRelation[ArrayLike] | None = None,
        time: ByRelation[ArrayLike] | None = None,
        node_time: ByType[ArrayLike] | None = None,
    ) -> "Graph":
        """A graph with more edges or nodes, at a cost that follows the new edges.

        This graph stays as it is, and other threads may go on sampling it. The result is on the
        same device, and gives the same samples as a graph built from all the edges at once.

        Args:
            edge_index: The new edges, of shape [2, n], which take the next ids. For a typed graph
                this and the other arguments are dicts, of what grows.
            num_nodes: How many nodes there are afterwards. By default, as many as the edges or
                `node_time` need.
            weight: The new edges' weights, if the graph has weights.
            time: Their times, if it has times. They need not be the latest.
            node_time: The new nodes' times, if its nodes have times; or those of all nodes.

        Examples:
            >>> graph = khop.Graph.from_edges([[0], [1]])
            >>> graph.append([[2], [1]]), graph
            (Graph(num_nodes=3, num_edges=2), Graph(num_nodes=2, num_edges=1))
        """
        whole = structure_of(self, "append")
        return graph_of(
            grown.append(whole, edge_index, num_nodes, weight, time, node_time), type(self)
        )

    def to(self, device: Device) -> "Graph":
        """The graph in the memory of `device`, where it is then sampled."""
        moved = self._structure.to(devices.usable_device(device))
        return self if moved is self._structure else graph_of(moved, type(self))

    def pin(self) -> "Graph":
        """The graph in page-locked host memory, which any GPU samples in place.

        The memory is locked on first use, so this does not start CUDA.
        """
        return graph_of(self._structure.to(torch.device("cuda"), pinned=True), type(self))

    def reverse(self) -> "Graph":
        """A new graph whose edges point the other way, to sample or walk along out-edges.

        An edge keeps its id, weight and time, so the same edge columns fit both graphs. The
        relation (a, r, b) becomes (b, r, a).
        """
        return graph_of(build.reverse(structure_of(self, "reverse")), type(self))

    @property
    def device(self) -> torch.device:
        """Where samples are made. For a pinned graph it is "cuda", meaning the current GPU."""
        return self._structure.device

    @property
    def node_types(self) -> list[str] | None:
        """The node types in sorted order, or None for a plain graph."""
        types = self._structure.schema.types
        return list(types.keys) if types.typed else None

    @property
    def relations(self) -> list[RelationKey] | None:
        """The relations in sorted order, or None for a plain graph."""
        relations = self._structure.schema.relations
        return list(relations.keys) if relations.typed else None

    @property
    def num_nodes(self) -> ByType[int]:
        """A number, or a dict by node type."""
        return self._structure.schema.types.pack(self._structure.node_counts)

    @property
    def num_edges(self) -> ByRelation[int]:
        """A number, or a dict by relation."""
        return self._structure.schema.relations.pack(self._structure.edge_counts)

    @property
    def nbytes(self) -> int:
        """The size of all the graph's arrays."""
        groups = [*self._structure.node_arrays, *self._structure.edge_arrays]
        return sum(array.nbytes for arrays in groups for array in arrays.values())

    def in_degrees(self) -> ByRelation[torch.Tensor]:
        """How many edges point at each node: a tensor, or a dict by relation."""
        whole = structure_of(self, "in_degrees")
        return whole.schema.relations.pack([a["indptr"].diff() for a in whole.edge_arrays])

    def out_degrees(self) -> ByRelation[torch.Tensor]:
        """How many edges leave each node: a tensor, or a dict by relation."""
        whole = structure_of(self, "out_degrees")
        degrees = [C.out_degrees(context(), whole.native, r) for r in range(len(whole.edge_arrays))]
        return whole.schema.relations.pack(degrees)

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"


def graph_of(structure: Structure, kind: type[Graph] = Graph) -> Graph:
    graph = object.__new__(kind)
    vars(graph).update(_structure=structure)
    return graph


def structure_of(graph: object, use: str | None = None) -> Structure:
    """What is inside a user's graph. With `use`, the graph must have all its edges."""
    if not isinstance(graph, Graph):
        raise TypeError(f"graph must be a khop.Graph, not {type(graph).__name__}")
    structure = graph._structure  # noqa: SLF001 (the one way into a Graph)
    if use is not None:
        structure.require_whole(use)
    return structure
