"""Models that learn a vector for each node: LightGCN (He et al., 2020), and plain embeddings."""

import torch

from khop import ops
from khop._base.devices import moved
from khop._data import Contents, Dataset, contents_of
from khop._graph import Graph
from khop._sampling import Sample, hops_of
from khop._training.goals import RankingGoal
from khop._training.models.model import Model
from khop._training.models.stacking import Stacking
from khop.nn._embedding import embedding
from khop.nn._stack import Activations, NodeIds


class Smoothing:
    """LightGCN's layers, which have no weights: sums over some links, taken both ways."""

    def __init__(self, triples: torch.Tensor, nodes: int, layers: int) -> None:
        pairs, self.layers = triples[0::2] if layers else triples[0::2, :0], layers
        self._graph = Graph.from_edges(torch.cat([pairs, pairs.flip(0)], dim=1), nodes)
        degrees: torch.Tensor = self._graph.in_degrees()  # type: ignore[assignment]
        self._scales = degrees.clamp(min=1).rsqrt()[:, None]

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        if self._scales.device != rows.device:
            self._graph, self._scales = self._graph.to(rows.device), self._scales.to(rows.device)
        total = rows
        for _ in range(self.layers):
            rows = ops.spmm(self._graph, rows * self._scales) * self._scales
            total = total + rows
        return total / (self.layers + 1)


class Vectors(Model):
    """It has a layer for each fan-out, over the whole graph. To `khop.infer` it has none."""

    def _build(self, data: Contents) -> None:
        assert isinstance(self.goal, RankingGoal)
        self.stacking, hidden = Stacking(data, self.goal), self.settings.hidden
        counts, self._depth = data.structure.node_counts, 0
        self.tables = torch.nn.ModuleDict(
            {str(t): embedding(counts[t], hidden) for t in self.stacking.types}
        )
        self._smoothing: Smoothing | None = None

    def smoothing(self, triples: torch.Tensor) -> Smoothing:
        return Smoothing(triples, self.stacking.count, len(self.fanouts))

    def rows(self, ids: torch.Tensor | None, smoothing: Smoothing | None = None) -> torch.Tensor:
        """Of these nodes of the stacking, or of all. By default messages pass on `data`."""
        tables = [table.get_parameter("weight") for table in self.tables.values()]
        device = tables[0].device
        if ids is not None and not self.fanouts:
            return self._looked_up(ids, device)
        if smoothing is None:
            self._smoothing = smoothing = self._smoothing or self.smoothing(self.stacking.triples())
        rows = smoothing(torch.cat([*tables]))
        return rows if ids is None else rows.index_select(0, moved(ids, device))

    def _looked_up(self, ids: torch.Tensor, device: torch.device) -> torch.Tensor:
        """With sparse gradients, so that a step's cost follows its batch."""
        spans, parts, places = self.stacking.spans, [], []
        for t, table in zip(spans, self.tables.values(), strict=True):
            places.append(((ids >= spans[t].start) & (ids < spans[t].stop)).nonzero()[:, 0])
            parts.append(table(moved(ids[places[-1]] - spans[t].start, device)))
        if len(parts) == 1:
            return torch.as_tensor(parts[0])
        return torch.cat(parts).index_select(0, moved(torch.cat(places).argsort(), device))

    def embed(self, prepared: Activations, n_id: NodeIds) -> Activations:
        types, spans = self._schema.types, self.stacking.spans
        ids = types.unpack(n_id, "n_id")
        rows = self.rows(torch.cat([ids[t].cpu() + spans[t].start for t in spans]))
        found = dict(zip(spans, rows.split([len(ids[t]) for t in spans]), strict=True))
        return {types.keys[t]: own for t, own in found.items()} if types.typed else found[0]

    def on_nodes(self, batch: Sample | Graph, x: Activations = None) -> Activations:
        if isinstance(batch, Graph):
            ids = [torch.arange(count) for count in contents_of(self.data).structure.node_counts]
        else:
            hops = hops_of(batch)
            ids = [own[: n[0]] for own, n in zip(hops.node_ids, hops.nodes_per_hop, strict=True)]
        return self.embed(None, self._schema.types.pack(ids))

    def _for_inference(self, data: Dataset) -> Dataset:
        given, own = contents_of(super()._for_inference(data)).structure, contents_of(self.data)
        relations = self.stacking.relations
        if any(
            given.fingerprint(r, False) != own.structure.fingerprint(r, False) for r in relations
        ):
            raise ValueError("the model was loaded for other links; pass `dataset` to khop.load")
        return data
