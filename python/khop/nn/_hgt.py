"""The heterogeneous graph transformer layer of Hu et al. (2020)."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F

from khop._base.arguments import as_int, as_list
from khop._data import gathered
from khop._graph import Graph, RelationKey, Schema, TypedBlock, bipartite_of
from khop.nn._layer import Layer, check_parameters, glorot
from khop.nn._linear import affine, dense, first_rows, linear_by_head
from khop.nn._relational import checked_relations, typed_inputs
from khop.ops._autograd import aggregate, edge_dot
from khop.ops._kernels import Source
from khop.ops._relations import joined, softmax_together


class HGTConv(Layer):
    """Attention over all of a node's edges, with projections for each node type and relation.

    It returns a dict with the node types of its relations. Where a type's rows have the width of
    the result, a learned gate mixes the two.

    Args:
        in_channels: The width of every node type's rows, or a dict of them.
        out_channels: The width of the result, which the heads share.
        relations: Those to pass messages over.
        heads: How many attend.

    Examples:
        >>> plays = ("user", "plays", "song")
        >>> graph = khop.Graph.from_edges({plays: [[0, 1, 1], [0, 0, 1]]})
        >>> x = {"user": torch.randn(2, 8), "song": torch.randn(2, 8)}
        >>> khop.nn.HGTConv(8, 4, [plays], heads=2)(graph, x)["song"].shape
        torch.Size([2, 4])
    """

    def __init__(
        self,
        in_channels: int | Mapping[str, int],
        out_channels: int,
        relations: Sequence[RelationKey],
        heads: int = 1,
    ) -> None:
        super().__init__()
        self.relations = checked_relations(as_list(relations, "relations", "triples"))
        self.types = list(Schema.of([], self.relations).types.keys)
        if not isinstance(in_channels, Mapping):
            in_channels = dict.fromkeys(self.types, in_channels)
        if in_channels.keys() != set(self.types):
            raise ValueError(f"in_channels must name the relations' node types, {self.types}")
        self.in_channels = {t: as_int(in_channels[t], "in_channels", least=1) for t in self.types}
        self.out_channels = width = as_int(out_channels, "out_channels", least=1)
        self.heads = as_int(heads, "heads", least=1)
        if width % heads:
            raise ValueError(f"out_channels is {width}, which {heads} heads cannot share equally")
        self.keys, self.queries, self.values = (
            torch.nn.ModuleList(torch.nn.Linear(n, width) for n in self.in_channels.values())
            for _ in range(3)
        )
        self.outputs = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in self.types)
        shape = len(self.relations), heads, width // heads, width // heads
        self.k_rel, self.v_rel = glorot(*shape), glorot(*shape)
        self.p_rel = torch.nn.Parameter(torch.ones(shape[:2]))
        self.skip = torch.nn.Parameter(torch.ones(len(self.types)))

    def forward(
        self, block: Graph | TypedBlock, x: Mapping[str, Source]
    ) -> dict[str, torch.Tensor]:
        """Gives the destinations' rows from the sources' rows, both as dicts by node type."""
        block = typed_inputs(self, block, x, self.relations)
        check_parameters(self, block)
        for t, width in self.in_channels.items():
            if x[t].shape[1:] != (width,):
                shapes = f"{list(x[t].shape)} instead of [n, {width}]"
                raise ValueError(f"HGTConv: x[{t!r}] has shape {shapes}")
        rows = {t: gathered(x[t]) for t in self.types}
        keys, values = (
            {
                t: affine(rows[t], layers[self.types.index(t)])
                for t in {r[0] for r in self.relations}
            }
            for layers in (self.keys, self.values)
        )
        out = {}
        for i, t in enumerate(self.types):
            own = first_rows(rows[t], block.num_dst_nodes[t])
            sums = self._attend(block, t, keys, affine(own, self.queries[i]), values)
            out[t] = affine(F.gelu(sums), self.outputs[i])
            if self.in_channels[t] == self.out_channels:
                gate = self.skip[i].sigmoid()
                out[t] = gate * out[t] + (1 - gate) * gathered(dense(own))
        return out

    def _attend(
        self,
        block: TypedBlock,
        node_type: str,
        keys: Mapping[str, torch.Tensor],
        queries: torch.Tensor,
        values: Mapping[str, torch.Tensor],
    ) -> torch.Tensor:
        """A relation's matrices act on the destinations' rows, which are far fewer."""
        into = {r: key for r, key in enumerate(self.relations) if key[2] == node_type}
        if not into:
            return torch.zeros_like(queries)
        scale, scores, messages = self.p_rel * self.k_rel.shape[-1] ** -0.5, {}, []
        for r, key in into.items():
            edges, turned = (
                bipartite_of(block[key]).adjacency,
                linear_by_head(queries, self.k_rel[r]),
            )
            scores[block[key]] = edge_dot(edges, keys[key[0]], turned, self.heads) * scale[r]
        for (r, key), shares in zip(into.items(), softmax_together(scores), strict=True):
            sums = aggregate(bipartite_of(block[key]).adjacency, values[key[0]], shares)
            messages.append(linear_by_head(sums, self.v_rel[r].mT))
        return joined(messages, "sum")
