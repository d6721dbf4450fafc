"""Exact inference for a few nodes at a time, which keeps each layer's rows for the next request.

Level 0 is the encoded input, level l the output of layer l, and the last level is the summary that
predictions are made from. A row is computed from all of its node's neighbours one level down, so
while it is valid those are too. An append therefore drops the rows that it touches, and goes on
upwards only from those that were valid.
"""

import contextlib
import itertools
from collections.abc import Iterator

import torch

from khop._base.engine import C
from khop._base.growing import Growing
from khop._base.sharing import TensorMap
from khop._data import Increment, Rows, contents_of, gathered, table_of
from khop._graph import Edges, Graph, appended, edges_of, structure_of
from khop._sampling import NO_IDS, Hops, NeighbourSampler, Options, Sample
from khop._training import Opened
from khop.nn._stack import stages_of
from khop.ops._kernels import Source

PIECE = 40_000  # edges that one step takes, unless a single node has more
GPU_FROM = 20_000  # edges of a piece, below which moving it costs more than the GPU saves
_NODES_AT_ONCE = 1 << 14  # that filling looks at
_BY_SOURCE_DEGREES = ("gcn", "monet")  # whose messages depend on their sources' degrees


def around(
    graph: Graph, t: int, nodes: torch.Tensor, hops: int = 1, disjoint: bool = False
) -> Hops:
    """All neighbours of some nodes of one type."""
    whole = structure_of(graph)
    seeds = C.Seeds([nodes if u == t else NO_IDS for u in range(len(whole.types))])
    options = Options(disjoint=disjoint).native(whole, [-1] * hops, timed=False)
    return NeighbourSampler(options).draw(graph, seeds)


class _Shelf:
    """The rows of one node type at one level."""

    def __init__(self, count: int) -> None:
        self.valid = Growing(torch.zeros(count, dtype=torch.bool))
        self._slots = Growing(torch.full([count], -1, dtype=torch.int32))
        self._rows: Growing | None = None
        self.count = 0  # of the valid ones

    @property
    def bytes(self) -> int:
        return 0 if self._rows is None else self._rows.rows.nbytes

    def missing(self, nodes: torch.Tensor) -> torch.Tensor:
        return nodes[~self.valid.rows[nodes]]

    def get(self, nodes: torch.Tensor) -> Rows | None:
        """None if the model has no rows for this type."""
        return self._rows and Rows(table_of(self._rows.rows), self._slots.rows[nodes].long())

    def copied(self, nodes: torch.Tensor) -> torch.Tensor:
        assert self._rows is not None
        return self._rows.rows.index_select(0, self._slots.rows.index_select(0, nodes))

    def put(self, nodes: torch.Tensor, rows: torch.Tensor | None) -> None:
        self.valid.rows[nodes] = True
        self.count += len(nodes)
        if rows is not None:
            held, slots = self._rows or Growing(rows[:0]), self._slots.rows[nodes].long()
            is_new = slots < 0
            self._rows = held.extended(rows[is_new])
            self._rows.rows[slots[~is_new]] = rows[~is_new]
            self._slots.rows[nodes[is_new]] = torch.arange(
                len(held.rows), len(self._rows.rows), dtype=torch.int32
            )

    def drop(self, nodes: torch.Tensor) -> torch.Tensor:
        """Returns those that were valid."""
        nodes = nodes[self.valid.rows[nodes]].unique()
        self.valid.rows[nodes] = False
        self.count -= len(nodes)
        return nodes

    def grow(self, count: int) -> None:
        more = count - len(self.valid.rows)
        self.valid = self.valid.extended(torch.zeros(more, dtype=torch.bool))
        self._slots = self._slots.extended(torch.full([more], -1, dtype=torch.int32))


class Kept:
    """`models` has the run on the CPU, and then perhaps on a GPU."""

    def __init__(
        self, models: list[Opened], summary: TensorMap, budget: int, may_grow: bool
    ) -> None:
        self._models, self._summary, self._budget = models, summary, budget
        self._stages = [stages_of(own.model) for own in models]
        self._depth, self._types = self._stages[0].depth, models[0].types
        self._turned = self._turned_graph() if may_grow else None
        nodes, width = sum(structure_of(self._graph).node_counts), models[0].setup.settings.hidden
        self._fits = nodes * width * 4 * self._depth <= budget
        self._filling: Iterator[None] | None = None
        self._clear()

    @property
    def _graph(self) -> Graph:
        return self._models[0].model.data.graph

    def _clear(self) -> None:
        counts = structure_of(self._graph).node_counts
        self._shelves = [[*map(_Shelf, counts)] for _ in range(self._depth + 1)]

    @property
    def bytes(self) -> int:
        return sum(shelf.bytes for level in self._shelves for shelf in level)

    def tidy(self) -> None:
        if self.bytes > self._budget:
            self._fits, self._filling = False, None
            self._clear()

    def fill(self, t: int) -> bool:
        """Computes a piece of the missing rows, if all fit, and says whether any were missing.

        A row costs far less in a full piece than among the few that one request needs.
        """
        if self._fits:
            self._filling = self._filling or self._missing_rows(t)
            # A row that cannot be computed gives its error to the request that needs it.
            with contextlib.suppress(StopIteration, ValueError, MemoryError, RuntimeError):
                next(self._filling)
                return True
        return False

    def _missing_rows(self, asked: int) -> Iterator[None]:
        for level, shelves in enumerate(self._shelves):
            for t in [asked] if level == self._depth else range(len(shelves)):
                if level or self._stages[0].encodes:
                    for nodes in (~shelves[t].valid.rows).nonzero()[:, 0].split(_NODES_AT_ONCE):
                        yield from self.compute(t, nodes, level)

    def has(self, t: int, nodes: torch.Tensor) -> bool:
        """In NumPy, whose calls cost less than torch's, since every request comes here."""
        return bool(self._shelves[-1][t].valid.rows.numpy()[nodes.numpy()].all())

    def summaries(self, t: int, nodes: torch.Tensor) -> torch.Tensor:
        """Once `compute` has run for them."""
        return self._shelves[-1][t].copied(nodes)

    def costs(self, t: int, nodes: torch.Tensor) -> torch.Tensor:
        """The edges of two hops that are not kept, and a guess at the hops beyond."""
        graph, costs = structure_of(self._graph), torch.zeros(len(nodes))
        places = (~self._shelves[-1][t].valid.rows[nodes]).nonzero()[:, 0]
        if not len(places):
            return costs
        costs[places] = 1.0 + graph.in_degrees(t, nodes[places])
        places = places[costs[places] <= PIECE]
        if self._depth > 1 and costs[places].sum() <= 10 * PIECE:
            usual = sum(graph.edge_counts) / max(sum(graph.node_counts), 1)
            shares = (
                sum(s.count for s in level) / sum(graph.node_counts)
                for level in self._shelves[1:-2]
            )
            deeper = torch.tensor([1 + usual * (1 - share) for share in shares]).prod()
            hops = around(self._graph, t, nodes[places], disjoint=True)
            for u, (ids, roots) in enumerate(zip(hops.node_ids, hops.roots or (), strict=True)):
                unknown = graph.in_degrees(u, ids) * ~self._shelves[-2][u].valid.rows[ids]
                costs.index_add_(0, places[roots], unknown * deeper)
        return costs

    def compute(self, t: int, nodes: torch.Tensor, level: int | None = None) -> Iterator[None]:
        """Pauses after each piece."""
        level = self._depth if level is None else level
        shelf, graph = self._shelves[level][t], structure_of(self._graph)
        if (level == 0 and not self._stages[0].encodes) or not len(missing := shelf.missing(nodes)):
            return
        missing = missing.unique()
        sizes = 1 + graph.in_degrees(t, missing) if level else torch.full_like(missing, 4)
        counts = (sizes.cumsum(0) // PIECE).unique_consecutive(return_counts=True)[1]
        for piece in missing.split(counts.tolist()):
            if not len(piece := shelf.missing(piece)):  # another job has had a turn
                continue
            hops = around(self._graph, t, piece, min(level, 1))
            for u, ids in enumerate(hops.node_ids if level else ()):
                yield from self.compute(u, ids, level - 1)
            rows, is_missing = self._rows(t, hops, level), ~shelf.valid.rows[piece]
            shelf.put(piece[is_missing], None if rows is None else rows[is_missing])
            yield

    def _rows(self, t: int, hops: Hops, level: int) -> torch.Tensor | None:
        is_large = sum(map(len, hops.edge_ids)) >= GPU_FROM
        stages, device = self._stages[-is_large], self._models[-is_large].setup.device
        x: list[Source | None]
        if level > 1 or (level == 1 and stages.encodes):
            x = [
                shelf.get(ids)
                for shelf, ids in zip(self._shelves[level - 1], hops.node_ids, strict=True)
            ]
        else:
            tables = [columns.get("x") for columns in contents_of(self._models[0].model.data).nodes]
            x = [
                None if table is None else Rows(table, ids)
                for table, ids in zip(tables, hops.node_ids, strict=True)
            ]
        drawn = Sample(hops)
        if device.type != "cpu":
            drawn, x = (
                drawn.to(device),
                [None if own is None else gathered(own).to(device) for own in x],
            )
        given = {key: own for key, own in zip(self._types.keys, x, strict=True) if own is not None}
        inputs = given if self._types.typed else x[0]
        out = (
            stages.step(level - 1, drawn.blocks[0], inputs)
            if level
            else stages.encode(inputs, drawn.n_id)
        )
        if (rows := self._types.unpack(out, "the output")[t]) is None:
            return None
        rows = gathered(rows).to_dense()[: hops.nodes_per_hop[t][0]]
        return (self._summary(rows) if level == self._depth else rows).cpu()

    def _turned_graph(self) -> Graph:
        """The edges the other way round, to find whom a node's row has reached."""
        graph = structure_of(self._graph)
        types, keys = graph.schema.types, graph.schema.relations.keys
        pairs = {key[::-1]: edges_of(self._graph, r).pairs.flip(0) for r, key in enumerate(keys)}
        return Graph.from_edges(
            pairs if types.typed else pairs[keys[0]], types.pack(graph.node_counts)
        )

    def follow(self, increment: Increment) -> None:
        """Call it once the models have followed."""
        assert self._turned is not None
        graph, self._filling = structure_of(self._graph), None
        keys, touched = (
            structure_of(self._turned).schema.relations.keys,
            [NO_IDS] * len(self._types),
        )
        turned = {}
        for r, ((pairs, *_), _) in increment.edges.items():
            turned[keys.index(graph.schema.relations.keys[r][::-1])] = Edges(
                pairs.flip(0), None, None
            )
            t = graph.schema.endpoints[r][1]
            touched[t] = torch.cat([touched[t], pairs[1]])
        self._turned = appended(self._turned, turned, graph.node_counts, [None] * len(touched))
        for level, t in itertools.product(self._shelves, range(len(touched))):
            level[t].grow(graph.node_counts[t])
        if self._models[0].setup.settings.model in _BY_SOURCE_DEGREES:
            touched = self._reached(touched)
        dropped = [NO_IDS] * len(touched)
        for level in self._shelves[1:]:
            both = zip(level, touched, self._reached(dropped), strict=True)
            dropped = [shelf.drop(torch.cat(ids)) for shelf, *ids in both]

    def _reached(self, nodes: list[torch.Tensor]) -> list[torch.Tensor]:
        """The nodes and all that they point at."""
        assert self._turned is not None
        found = [
            around(self._turned, t, ids.unique()).node_ids
            for t, ids in enumerate(nodes)
            if len(ids)
        ]
        return [torch.cat(ids) for ids in zip(nodes, *found, strict=True)]
