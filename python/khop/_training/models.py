"""The models that the command line offers, and how they take a dataset's features."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from khop import nn
from khop._convert import as_choice
from khop._dataset import Dataset
from khop._graph import Graph
from khop._training.settings import Settings
from khop._training.task import node_record
from khop.nn._embedding import embedding
from khop.nn._linear import gathered
from khop.nn._stack import Stack

Inputs = dict[str, list[dict[str, Any]]]  # by node type: the parts of a feature row

_HEADS = 4
_PLAIN: dict[str, Callable[..., Stack]] = {
    "sage": nn.GraphSAGE,
    "gcn": nn.GCN,
    "gat": partial(nn.GAT, heads=_HEADS),
    "monet": nn.MoNet,
}
_TYPED: dict[str, Callable[..., Stack]] = {"rgcn": nn.RGCN, "rgat": partial(nn.RGAT, heads=_HEADS)}
MODELS = [*_PLAIN, *_TYPED]


def model_name(asked: str | None, graph: Graph) -> str:
    suited = list(_TYPED if graph._schema.typed else _PLAIN)
    if asked is not None and as_choice(asked, "--model", MODELS) not in suited:
        kind = "typed" if graph._schema.typed else "plain"
        raise ValueError(f"the graph is {kind}, so --model must be one of {', '.join(suited)}")
    return asked or suited[0]


def describe_inputs(data: Dataset) -> Inputs:
    """Without features, each node is its own category."""
    inputs: Inputs = {}
    for t, name in enumerate(data.graph._schema.types.keys):
        x, ids = data._node_columns[t].get("x"), data._ids[t]
        if x is None:
            digest = ids and hashlib.sha256(ids.stored.numpy().data).hexdigest()
            count = data.graph._node_counts[t]
            inputs[name] = [{"encoding": "identity", "width": count, "ids": digest}]
        elif len(x.shape) != 2 or not x.dtype.is_floating_point:
            raise ValueError(f"x is {x.dtype} of shape {list(x.shape)}, not a matrix of floats")
        else:
            array = [{"encoding": "array", "width": x.shape[1]}]
            inputs[name] = node_record(data, name).get("features") or array
    return inputs


def _per_column(parts: list[dict[str, Any]], key: str, default: float) -> torch.Tensor:
    widths = torch.tensor([part["width"] for part in parts])
    return torch.tensor([part.get(key) or default for part in parts]).repeat_interleave(widths)


class Model(Stack):
    """A network behind the standardising of a table's numeric columns, whose units are arbitrary.

    Features that came as an array are left alone, and are read straight from their table.
    """

    def __init__(self, settings: Settings, inputs: Inputs, graph: Graph, out_channels: int) -> None:
        super().__init__()
        name = model_name(settings.model, graph)
        widths = {
            t: sum(part["width"] for part in parts)
            for t, parts in inputs.items()
            if parts[0]["encoding"] != "identity"
        }
        shape = (settings.hidden, out_channels, len(settings.fanouts))
        self.embedding = None
        if name in _TYPED:
            self.network = _TYPED[name](widths, *shape, graph=graph, dropout=settings.dropout)
        else:
            self.embedding = None if widths else embedding(graph.num_nodes, settings.hidden)
            self.network = _PLAIN[name](
                widths.get("", settings.hidden), *shape, dropout=settings.dropout
            )
        self._scales = {
            t: (_per_column(parts, "mean", 0.0), _per_column(parts, "std", 1.0))
            for t, parts in inputs.items()
            if any("mean" in part for part in parts)
        }
        self._depth = self.network._depth
        self._encodes = self.network._encodes or bool(self._scales) or self.embedding is not None

    def _standardised(self, node_type: str, x: Any) -> Any:
        if node_type not in self._scales:
            return x
        mean, deviation = (values.to(x.device) for values in self._scales[node_type])
        return (gathered(x).to_dense() - mean) / deviation

    def _encode(self, x: Any, n_id: Any) -> Any:
        if self.embedding is not None:
            return self.embedding(n_id)
        if isinstance(x, dict):
            return self.network._encode({t: self._standardised(t, r) for t, r in x.items()}, n_id)
        return self._standardised("", x)

    def _step(self, depth: int, block: Any, x: Any) -> Any:
        return self.network._step(depth, block, x)
