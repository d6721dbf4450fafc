"""DGL's layers for graphs with edge types."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import UnionType
from typing import TypeVar, cast

import torch

from khop._base.arguments import as_choice, as_flag, as_function, as_int, check_mapping, shown
from khop._graph import Bipartite, Block, Key, RelationKey, is_key
from khop.dgl._errors import DGLError
from khop.dgl._frame import rows_of
from khop.dgl._graph import DGLGraph, parts_of
from khop.dgl.nn import _layer
from khop.dgl.nn._layer import Activation
from khop.dgl.utils import expand_as_pair
from khop.nn._layer import check_module
from khop.nn._linear import linear_by_head
from khop.ops._relations import CROSS_REDUCERS, joined

_ByType = Mapping[str, torch.Tensor]
T = TypeVar("T")


class _TypedLinear(torch.nn.Module):
    """A matrix for each type: free, a mix of shared bases, or block-diagonal."""

    def __init__(
        self, before: int, after: int, types: int, regularizer: str | None, bases: int
    ) -> None:
        super().__init__()
        blocks = bases if regularizer == "bdd" else 1
        if before % blocks or after % blocks:
            raise DGLError(f"num_bases is {bases}, which must divide {before} and {after}")
        self.shape = types, blocks, before // blocks, after // blocks
        stored = (bases if regularizer == "basis" else types, before, after)
        flat = (types, before * after // blocks)
        self.W = torch.nn.Parameter(torch.empty(flat if regularizer == "bdd" else stored))
        mixes = regularizer == "basis"
        self.coeff = torch.nn.Parameter(torch.empty(types, bases)) if mixes else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.shape[2] ** -0.5
        torch.nn.init.uniform_(self.W, -bound, bound)
        if self.coeff is not None:
            torch.nn.init.xavier_uniform_(self.coeff, _layer.RELU_GAIN)

    def forward(self, rows: torch.Tensor, sizes: Sequence[int]) -> torch.Tensor:
        """`rows` are in order of type."""
        weights = self.W if self.coeff is None else torch.tensordot(self.coeff, self.W, 1)
        parts = zip(rows.split(list(sizes)), weights.view(self.shape).mT, strict=True)
        return torch.cat([linear_by_head(part, weight) for part, weight in parts])


class RelGraphConv(torch.nn.Module):
    """R-GCN's layer on a graph of one edge type, whose edges' kinds are given as numbers."""

    def __init__(
        self,
        in_feat: int,
        out_feat: int,
        num_rels: int,
        regularizer: str | None = None,
        num_bases: int | None = None,
        bias: bool = True,
        activation: Activation = None,
        self_loop: bool = True,
        dropout: float = 0.0,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        shape = as_int(in_feat, "in_feat", least=1), as_int(out_feat, "out_feat", least=1)
        self._width, self._kinds = in_feat, as_int(num_rels, "num_rels", least=1)
        if regularizer is not None:
            as_choice(regularizer, "regularizer", ("basis", "bdd"))
        given = regularizer and num_bases is not None
        bases = as_int(num_bases, "num_bases", 1) if given else num_rels
        self.linear_r = _TypedLinear(*shape, num_rels, regularizer, bases)
        bias, self_loop = as_flag(bias, "bias"), as_flag(self_loop, "self_loop")
        layer_norm = as_flag(layer_norm, "layer_norm")
        self.h_bias = torch.nn.Parameter(torch.zeros(out_feat)) if bias else None
        self.layer_norm_weight = torch.nn.LayerNorm(out_feat) if layer_norm else None
        self.loop_weight = torch.nn.Parameter(torch.empty(shape)) if self_loop else None
        if self.loop_weight is not None:
            torch.nn.init.xavier_uniform_(self.loop_weight, _layer.RELU_GAIN)
        self.activation = as_function(activation, "activation")
        self.dropout = _layer.dropout(dropout, "dropout")

    def forward(
        self,
        g: DGLGraph,
        feat: torch.Tensor,
        etypes: torch.Tensor,
        norm: torch.Tensor | None = None,
        *,
        presorted: bool = False,
    ) -> torch.Tensor:
        relation = _layer.relation_of(self, g)
        x, edges = _layer.source_rows(relation, feat, self._width), relation.bipartite.adjacency
        kinds = self._checked(relation.edge.checked("etypes", etypes))
        by_position = kinds if edges.edge_ids is None else kinds[edges.edge_ids]
        kinds, order = by_position.sort(stable=True)
        sizes = kinds.bincount(minlength=self._kinds).tolist()
        messages = self.linear_r(rows_of(x, edges.indices[order].long()), sizes)
        # Each edge's source is now its own message.
        positions = torch.arange(len(order), device=x.device)
        rows = torch.empty_like(order).index_copy_(0, order, positions)
        by_message = Bipartite(edges._replace(indices=rows, num_sources=len(rows)), False)
        scale = _layer.optional_field(relation, "norm", norm)
        out = _layer.reduced(Block(by_message), messages, "sum", scale)
        out = out if self.layer_norm_weight is None else self.layer_norm_weight(out)
        out = out if self.h_bias is None else out + self.h_bias
        if self.loop_weight is not None:
            own = _layer.both_ends(relation, feat, (self._width, self._width))[1]
            out = out + _layer.project(own, self.loop_weight.t())
        out = out if self.activation is None else self.activation(out)
        return cast(torch.Tensor, self.dropout(out))

    def _checked(self, etypes: torch.Tensor) -> torch.Tensor:
        if etypes.dim() != 1 or etypes.is_floating_point() or etypes.is_complex():
            raise TypeError(
                f"etypes must be a vector of integers, not {etypes.dtype} {etypes.shape}"
            )
        for kind in map(int, etypes.aminmax() if len(etypes) else ()):
            if not 0 <= kind < self._kinds:
                raise IndexError(f"etypes holds {kind}, but num_rels is {self._kinds}")
        return etypes.long()


class ModuleDict(torch.nn.ModuleDict):
    def __setitem__(self, key: str, module: torch.nn.Module) -> None:
        self._modules[key] = module  # torch's own refuses names such as "to"


class HeteroGraphConv(torch.nn.Module):
    """Applies a module to each edge type, and joins the results by destination type.

    Args:
        mods: A module for each edge type's name or triple.
        aggregate: "sum", "mean", "max", "min", "stack", or a function of the results and the type.
    """

    def __init__(
        self,
        mods: Mapping[Key, torch.nn.Module],
        aggregate: str | Callable[[list[torch.Tensor], str], torch.Tensor] = "sum",
    ) -> None:
        super().__init__()
        check_mapping(mods, "mods", "edge type")
        self.mods = ModuleDict()
        for key, module in mods.items():
            check_module(module, "mods")
            if not is_key(key) or "." in str(key):
                raise DGLError(f"mods has the key {key!r}, but takes edge types without a dot")
            self.mods[str(key)] = module
            if callable(allow := getattr(module, "set_allow_zero_in_degree", None)):
                allow(True)  # another edge type may reach the node
        if not callable(aggregate):
            as_choice(aggregate, "aggregate", CROSS_REDUCERS)
        self._join = aggregate

    def forward(
        self,
        g: DGLGraph,
        inputs: _ByType | tuple[_ByType, _ByType],
        mod_args: Mapping[Key, Sequence[object]] | None = None,
        mod_kwargs: Mapping[Key, Mapping[str, object]] | None = None,
    ) -> dict[str, torch.Tensor]:
        """`inputs` is a dict by node type, or a pair of them. An edge type without is left out."""
        parts = parts_of(g, "HeteroGraphConv")
        for given in inputs if type(inputs) is tuple else [inputs]:
            check_mapping(given, "HeteroGraphConv's inputs", "node type")
        sources, destinations = expand_as_pair(inputs, g)
        results: dict[str, list[torch.Tensor]] = {t: [] for t in parts.destinations}
        args = _by_relation(mod_args, "mod_args", parts.relations, list | tuple)
        kwargs = _by_relation(mod_kwargs, "mod_kwargs", parts.relations, Mapping)
        for key in parts.relations:
            source, name, destination = key
            if source not in sources or destination not in destinations:
                continue
            known = str(key) if str(key) in self.mods else name
            if known not in self.mods:
                raise DGLError(f"HeteroGraphConv has no module for the edge type {key}")
            pair = sources[source], destinations[destination]
            out = self.mods[known](g[key], pair, *args.get(key, ()), **kwargs.get(key, {}))
            results[destination].append(out)
        join, found = self._join, [(t, rows) for t, rows in results.items() if rows]
        return {t: join(rows, t) if callable(join) else joined(rows, join) for t, rows in found}


def _by_relation(
    given: Mapping[Key, T] | None, name: str, keys: Iterable[RelationKey], kind: type | UnionType
) -> dict[RelationKey, T]:
    """An edge type's entry is the one under its triple, or else under its name."""
    if given is None:
        return {}
    check_mapping(given, name, "edge type")
    entries: dict[object, T] = dict(given.items())
    for key, value in entries.items():
        if not isinstance(value, kind):
            wanted = "dict" if kind is Mapping else "tuple"
            raise TypeError(f"{name}[{key!r}] must be a {wanted}, not {value!r:.60}")
    chosen = {key: key if key in entries else key[1] for key in keys}
    if unused := entries.keys() - chosen.values():
        warnings.warn(f"no edge type of the graph uses {name} for {shown(unused)}", stacklevel=4)
    return {key: entries[entry] for key, entry in chosen.items() if entry in entries}
