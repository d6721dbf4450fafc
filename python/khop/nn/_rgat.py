"""The layer of the relational graph attention model."""

from collections.abc import Mapping
from typing import cast

import torch

from khop._data import gathered, readable
from khop._graph import RelationKey, TypedBlock, bipartite_of
from khop.nn._attend import Attention, Weights, fused_attention, with_first_rows
from khop.nn._gat import GATConv, scorer
from khop.nn._joined import Joined, Unprojected, can_join
from khop.nn._layer import Layer, check_parameters, is_private, rows_for
from khop.nn._linear import dropout, engine_multiplies, first_rows, linear, linear_by_run
from khop.nn._relational import HeteroConv, typed_inputs
from khop.ops._autograd import aggregate, edge_dot, softmax
from khop.ops._kernels import Maybe, Source

_EDGES_PER_CALL = 1000  # relations that are smaller on average go through the engine together


class RGATLayer(Layer):
    """Attention within each relation, summed, plus the node's own row."""

    def __init__(self, before: int, width: int, heads: int, relations: list[RelationKey]) -> None:
        super().__init__()
        self.attention = HeteroConv(
            {
                key: GATConv(before, width, heads, add_self_loops=False, bias=False)
                for key in relations
            }
        )
        self.root = torch.nn.Linear(before, width * heads)

    def joins(self) -> bool:
        """Whether no one would miss the calls of the relations' own layers, or has changed one."""
        parts = [*self.attention.layers]
        if not all(type(part) is GATConv and is_private(part) for part in parts):
            return False
        settings = {
            (p.heads, p.negative_slope, p.dropout * p.training, p.add_self_loops, p.bias, p.concat)
            for p in cast(list[GATConv], parts)
        }
        is_as_made = len(settings) == 1 and settings.pop()[3:] == (False, None, True)
        return is_as_made and is_private(self.attention) and self.attention.cross == "sum"

    def forward(self, block: TypedBlock, x: Mapping[str, Source]) -> dict[str, torch.Tensor]:
        if can_join(x) and self.joins():
            relations = self.attention.relations
            block = typed_inputs(self, block, x, relations)
            check_parameters(self, block)
            if self._fuses(block, x):
                return self._forward_fused(block, x)
            return self._forward_joined(Joined(block, relations, x))
        messages = self.attention(block, rows_for(self.attention, x))
        own = {t: first_rows(rows, block.num_dst_nodes[t]) for t, rows in x.items()}
        return {
            t: linear(own[t], self.root.weight) + self.root.bias + messages.get(t, 0) for t in own
        }

    def _fuses(self, block: TypedBlock, x: Mapping[str, Source]) -> bool:
        relations, first = self.attention.relations, cast(GATConv, self.attention.layers[0])
        if isinstance(x, Unprojected) and first.training and first.dropout > 0:
            return False  # the shares would no longer add up to one projection's bias
        edges = sum(block[key].num_edges for key in relations)
        is_large = edges >= _EDGES_PER_CALL * len(relations)
        return is_large and engine_multiplies(self.root.weight, *x.values())

    def _forward_fused(self, block: TypedBlock, x: Mapping[str, Source]) -> dict[str, torch.Tensor]:
        """Each relation adds its messages to the destinations' own results, in place."""

        def through(node_type: str, weight: torch.Tensor) -> tuple[torch.Tensor, Maybe]:
            return x.through(node_type, weight) if isinstance(x, Unprojected) else (weight, None)

        def affine(t: str, weight: torch.Tensor, bias: Maybe) -> torch.Tensor:
            weight, shift = through(t, weight)
            terms = [term for term in (bias, shift) if term is not None]
            return linear(own[t], weight).add_(sum(terms)) if terms else linear(own[t], weight)

        sources, own, out = {}, {}, {}
        for t, rows in x.items():
            sources[t], first = with_first_rows(readable(rows), block.num_dst_nodes[t])
            own[t] = gathered(first)
            out[t] = affine(t, self.root.weight, self.root.bias)
        parts = cast(list[GATConv], [*self.attention.layers])
        for key, part in zip(self.attention.relations, parts, strict=True):
            (s, _, d), edges = key, bipartite_of(block[key]).by_position
            how = Attention(edges, part.negative_slope, part.dropout if part.training else 0.0)
            scorers, shift = through(s, scorer(part.lin.weight, part.att_src))
            own_scores = affine(d, scorer(part.lin.weight, part.att_dst), shift)
            weights = Weights(scorers, own_scores, *through(s, part.lin.weight))
            out[d] = fused_attention(how, sources[s], weights, onto=out[d])
        return out

    def _forward_joined(self, joined: Joined) -> dict[str, torch.Tensor]:
        parts = cast(list[GATConv], [*self.attention.layers])
        first, weights = parts[0], torch.stack([part.lin.weight for part in parts])
        heads, by_head = first.heads, weights.unflatten(1, (first.heads, -1))

        def scores(vectors: list[torch.Tensor], of_destinations: bool) -> torch.Tensor:
            scorers = (torch.cat(vectors).unsqueeze(2) @ by_head).squeeze(2)
            scorers = joined.adapted(scorers, of_destinations).flatten(1)
            if of_destinations:
                return edge_dot(joined.lists_by_relation(), joined.own, scorers, heads)
            return edge_dot(joined.edges_by_relation(), joined.sources, scorers, heads)

        of_edges = scores([part.att_src for part in parts], of_destinations=False)
        of_lists = scores([part.att_dst for part in parts], of_destinations=True)
        shares = softmax(joined.lists, of_edges, None, of_lists, first.negative_slope)
        shares = dropout(shares, first.dropout if first.training else 0.0)
        sums = aggregate(joined.lists, joined.sources, shares, shared=True, wide=True)
        messages = linear_by_run(
            sums, joined.counts, joined.adapted(weights).unflatten(1, (heads, -1))
        )
        return joined.output(messages, self.root.weight, self.root.bias)
