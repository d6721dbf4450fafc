"""The default model: layers that add to a node's row, each after a normalisation.

A layer treats the node's own row, its neighbours' and its number of neighbours as separate terms,
so it works whether or not linked nodes are alike.
"""

from collections.abc import Mapping

import torch
from torch.nn import LayerNorm, Linear, ModuleList

from khop import nn
from khop._data import Contents, Dataset, contents_of, gathered
from khop._graph import Adjacency, Block, Graph, Schema, TypedBlock, bipartite_of
from khop._sampling import Sample
from khop._training.goals import needs_vectors
from khop._training.models.ages import log_ages
from khop._training.models.edges import EdgeInputs, EdgeRows
from khop._training.models.model import Blocks, Model
from khop.nn._embedding import TypedInputs
from khop.nn._linear import add, affine, dropout
from khop.nn._rgat import RGATLayer
from khop.nn._stack import Activations, NodeIds, each
from khop.ops._autograd import aggregate, combine_ends, softmax

_HEADS = 4
_AGE_POWERS = (0.0, 0.5, 1.0, 2.0)  # one for each head
_DEGREE_SCALE = 4  # brings the logarithm of a degree near 1
_WHOLE_GRAPH_COPIES = 6  # rows of the hidden width that a layer holds for each node

Rows = dict[str, torch.Tensor]  # by node type, which on a plain graph is ""


class _EdgeConv(torch.nn.Module):
    """One relation's messages, each made of its source's row and its edge's own inputs.

    With `recency`, each head favours recent edges by a power of their age, before it has learned
    anything: a forecast seldom has the examples to find that out.
    """

    def __init__(self, width: int, edge_width: int, attends: bool, recency: bool) -> None:
        super().__init__()
        self._recency = recency
        self.edge = Linear(edge_width, width) if edge_width else None
        self.scores = Linear(width, _HEADS, bias=False) if attends else None
        self.out = Linear(width, width, bias=False)

    def forward(self, block: Block, sources: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
        edges = bipartite_of(block).adjacency
        messages = combine_ends(edges, sources, None)
        if self.edge is not None:
            messages = add(messages, affine(own, self.edge))
        messages = messages.relu()
        ids = edges.edge_ids
        ids = torch.arange(edges.num_edges, device=block.device) if ids is None else ids
        by_edge = Adjacency(edges.indptr, ids, edges.edge_ids, edges.num_edges)
        if self.scores is None:
            return affine(aggregate(by_edge, messages, mean=True), self.out)
        scores = affine(messages, self.scores)
        if self._recency:
            scores = scores - log_ages(own) * scores.new_tensor(_AGE_POWERS)
        shares = softmax(edges, scores)
        return affine(aggregate(by_edge, messages, shares), self.out)


class _Layer(torch.nn.Module):
    def __init__(
        self, schema: Schema, width: int, attends: bool, edge_widths: list[int], recency: bool
    ) -> None:
        super().__init__()
        self._schema, types, keys = schema, schema.types.keys, list(schema.relations.keys)
        self._incoming = [
            [r for r, ends in enumerate(schema.endpoints) if ends[1] == t]
            for t in range(len(types))
        ]
        self.norms = ModuleList(LayerNorm(width) for _ in types)
        self.degrees = ModuleList(Linear(max(len(own), 1), width) for own in self._incoming)
        self.outs = ModuleList(Linear(width, width) for _ in types)
        self.conv: torch.nn.Module
        self.roots = None  # where the convolution has no term for a node's own row
        if any(edge_widths):
            self.conv = ModuleList(_EdgeConv(width, own, attends, recency) for own in edge_widths)
        elif schema.typed and attends:
            self.conv = RGATLayer(width, width // _HEADS, _HEADS, keys)
        elif schema.typed:
            self.conv = nn.RGCNConv(width, width, keys)
        elif attends:
            self.conv = nn.GATConv(width, width // _HEADS, _HEADS, add_self_loops=False)
        else:
            self.conv = nn.SAGEConv(width, width)
        if isinstance(self.conv, ModuleList | nn.GATConv):
            self.roots = ModuleList(Linear(width, width, bias=False) for _ in types)

    def forward(self, block: Block | TypedBlock, x: Rows, edges: EdgeRows, drop: float) -> Rows:
        types = self._schema.types
        blocks = [block] if isinstance(block, Block) else [*block.values()]
        counts = types.unpack(block.num_dst_nodes, "the block")
        normal = {t: norm(x[t]) for t, norm in zip(types.keys, self.norms, strict=True)}
        out, messages = {}, self._messages(block, blocks, normal, edges)
        for t, (name, count) in enumerate(zip(types.keys, counts, strict=True)):
            degrees = [blocks[r].eligible_degrees()[:count] for r in self._incoming[t]]
            logs = torch.stack(degrees or [x[name].new_zeros(count)], dim=1).log1p()
            total = affine(logs.to(x[name].dtype) / _DEGREE_SCALE, self.degrees[t])
            if self.roots is not None:
                total = add(total, affine(normal[name][:count], self.roots[t]))
            total = add(total, messages[name]) if name in messages else total
            change = affine(dropout(total, drop, after_relu=True), self.outs[t])
            out[name] = add(x[name][:count], dropout(change, drop))
        return out

    def _messages(
        self, block: Block | TypedBlock, blocks: list[Block], x: Rows, edges: EdgeRows
    ) -> Rows:
        if not isinstance(self.conv, ModuleList):
            return self.conv(block, x) if self._schema.typed else {"": self.conv(block, x[""])}
        out: Rows = {}
        for r, (source, _, t) in enumerate(self._schema.relations.keys):
            found = self.conv[r](blocks[r], x[source], edges(r, blocks[r]))
            out[t] = add(out[t], found) if t in out else found
        return out


class Residual(Model):
    def _build(self, data: Contents) -> None:
        schema, hidden = data.schema, self.settings.hidden
        attends = self.settings.model == "attention"
        if attends and hidden % _HEADS:
            raise ValueError(f"`hidden` is {hidden}, which {_HEADS} heads cannot share equally")
        counts = dict(zip(schema.types.keys, data.structure.node_counts, strict=True))
        counts = {t: n for t, n in counts.items() if t in self._widths or needs_vectors(self.goal)}
        self.inputs = TypedInputs(self._widths, counts, hidden)
        self._edges = EdgeInputs(self.goal, self.trained, self._found, data)
        self._inferred = data  # whose edge columns `khop.infer` reads
        recency = self.settings.task == "examples"
        self.layers = ModuleList(
            _Layer(schema, hidden, attends, self._edges.widths, recency) for _ in range(self._depth)
        )
        self.norm, self.head = LayerNorm(hidden), Linear(hidden, self._out_width)

    @property
    def _drop(self) -> float:
        return self.settings.dropout if self.training else 0.0

    def _by_type(self, x: object) -> Rows:
        return dict(x) if isinstance(x, Mapping) else {"": x}  # type: ignore[dict-item]

    def embed(self, prepared: Activations, n_id: NodeIds) -> Activations:
        ids, rows = self._by_type(n_id), []
        found = self.inputs({} if prepared is None else self._by_type(prepared), ids)
        for t in self._schema.types.keys:
            if t in found:
                rows.append(dropout(found[t], self._drop, after_relu=t in self._widths))
            else:
                rows.append(self.head.weight.new_zeros(len(ids[t]), self.settings.hidden))
        return self._schema.types.pack(rows)

    def _layer(
        self, depth: int, block: Block | TypedBlock, x: Activations, edges: EdgeRows
    ) -> Activations:
        out = self.layers[depth](block, self._by_type(each(gathered, x)), edges, self._drop)
        if depth == self._depth - 1:
            out = {t: affine(self.norm(rows), self.head) for t, rows in out.items()}
        return self._schema.types.pack([*out.values()])

    def _step(self, depth: int, block: Block | TypedBlock, x: Activations) -> Activations:
        return self._layer(depth, block, x, self._edges.of_tables(self._inferred))

    def _step_bytes(self, depth: int, nodes: int, edges: int) -> float:
        hidden, per_edge = self.settings.hidden, 1 + _HEADS
        per_edge += (3 * hidden + 2 * sum(self._edges.widths)) * any(self._edges.widths)
        return 4 * (nodes * (_WHOLE_GRAPH_COPIES * hidden + self._out_width) + edges * per_edge)

    def _for_inference(self, data: Dataset) -> Dataset:
        data = super()._for_inference(data)
        self._inferred = contents_of(data)
        return data

    def follow(self, data: Contents) -> None:
        super().follow(data)
        self._inferred = data

    def pass_messages(self, batch: Sample | Graph, blocks: Blocks, x: Activations) -> Activations:
        edges = self._edges.of_batch(batch)
        for depth, block in enumerate(blocks):
            x = self._layer(depth, block, x, edges)
        return x
