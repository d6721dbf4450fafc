"""Models as stacks of steps, which both a batch and `khop.infer` can run."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import torch

from khop._base.arguments import check_mapping, is_dense
from khop._base.rows import is_sparse
from khop._data import Dataset, Rows, gathered
from khop._graph import Block, ByType, Graph, TypedBlock, structure_of
from khop._loader import Batch
from khop._sampling import Sample, hops_of
from khop.nn._layer import Layer, check_module, rows_for
from khop.nn._linear import first_rows
from khop.ops._kernels import Source

T = TypeVar("T")
Activations: TypeAlias = ByType[Source] | None  # a row for each node, between two layers
NodeIds: TypeAlias = ByType[torch.Tensor] | None


def each(function: Callable[..., T], x: object, *more: Any) -> ByType[T] | None:
    """Applies a function to rows, or to each node type's."""
    if isinstance(x, Mapping):
        return {t: function(rows, *(other[t] for other in more)) for t, rows in x.items()}
    return None if x is None else function(x, *more)


class Stages(NamedTuple):
    """A model taken apart, so that it can be run one layer at a time."""

    depth: int
    encodes: bool  # whether `encode` computes anything
    encode: Callable[[Activations, NodeIds], Activations]  # treats each node alone
    step: Callable[[int, Block | TypedBlock, Activations], Activations]  # passes messages once
    step_bytes: Callable[[int, int, int], float]  # by depth, nodes and edges


class Stack(torch.nn.Module):
    """A subclass gives the parts that `Stages` lists."""

    _depth: int
    _encodes = False

    def _encode(self, x: Activations, n_id: NodeIds) -> Activations:
        return x

    def _encode_for_batch(self, x: Activations, n_id: NodeIds) -> Activations:
        """As `_encode`, but only the first step sees the result, so it may leave work to that."""
        return self._encode(x, n_id)

    def _step(self, depth: int, block: Block | TypedBlock, x: Activations) -> Activations:
        raise NotImplementedError

    def _step_bytes(self, depth: int, nodes: int, edges: int) -> float:
        """The most memory that a step without gradients takes on a whole graph, if known."""
        return math.inf

    def _for_inference(self, data: Dataset) -> Dataset:
        """The dataset that the steps must run on, given the user's."""
        return data

    def _stages(self) -> Stages:
        return Stages(self._depth, self._encodes, self._encode, self._step, self._step_bytes)

    def forward(self, batch: Sample | Graph, x: Activations = None) -> Activations:
        """One row for each seed of a sample or batch, or each node of a graph; by type if typed.

        `x` has the input rows. For a batch it defaults to the column "x".
        """
        unpack = self._unpack
        if torch.compiler.is_compiling():  # as a decorator, this would double the time to import
            unpack = torch.compiler.disable(unpack)
        blocks, x, n_id = unpack(batch, x)
        x = self._encode_for_batch(x, n_id)
        for depth, block in enumerate(blocks):
            x = self._step(depth, block, x)
        is_subgraph = isinstance(batch, Sample) and hops_of(batch).is_subgraph
        return each(first_rows, x, cast(Sample, batch).batch_size) if is_subgraph else x

    def _unpack(
        self, batch: Sample | Graph, x: Activations
    ) -> tuple[list[Block | TypedBlock], Activations, NodeIds]:
        if isinstance(batch, Graph):
            whole = structure_of(batch).block
            self._check_given(x, whole)
            n_id = each(lambda n: torch.arange(n, device=whole.device), batch.num_nodes)
            return [whole] * self._depth, x, n_id
        if not isinstance(batch, Sample):
            raise TypeError(f"a model takes a sample, batch or graph, not {type(batch).__name__}")
        blocks = batch.blocks * (self._depth if hops_of(batch).is_subgraph else 1)
        if len(blocks) < self._depth:
            raise ValueError(
                f"the model has {self._depth} layers, but the batch has {len(blocks)} hops; "
                "give one fan-out per layer"
            )
        blocks = blocks[-self._depth :]
        self._check_given(x, blocks[0])
        counts = blocks[0].num_src_nodes
        if (graph := hops_of(batch).graph) is not None:
            each(self._check_selected, x, batch.n_id, graph.schema.types.pack(graph.node_counts))
        x = batch.nodes.lazily("x") if x is None and isinstance(batch, Batch) else x
        if x is None and not self._encodes:
            raise ValueError("the model needs x: pass it, or give the dataset a node column 'x'")
        n_id = each(lambda ids, count: ids[:count], batch.n_id, counts)
        return blocks, each(first_rows, x, counts), n_id

    def _check_selected(self, rows: Source, n_id: torch.Tensor, nodes: int) -> None:
        """The whole graph's rows would pass for a sample's, and give other nodes' results."""
        if rows.shape[0] == nodes > len(n_id):
            raise ValueError(
                f"{type(self).__name__}: x has a row for each of the graph's {nodes} nodes, but "
                f"the sample has {len(n_id)}; pass x[sample.n_id]"
            )

    def _check_given(self, x: Any, block: Block | TypedBlock) -> None:
        """Modules of the user's own, such as an embedding, may come first and take any dtype."""
        name, counts = type(self).__name__, block.num_src_nodes
        if x is None:
            return
        if isinstance(counts, Mapping):
            check_mapping(x, f"{name}: x", "node type")
            for t in x.keys() - counts.keys():
                raise ValueError(f"{name}: x names {t!r}, but the node types are {list(counts)}")
        given = [(x[t], counts[t]) for t in x] if isinstance(counts, Mapping) else [(x, counts)]
        for rows, count in given:
            if not (isinstance(rows, Rows) or is_dense(rows) or is_sparse(rows)):
                raise TypeError(f"{name}: x must hold dense or CSR tensors, not {rows!r:.60}")
            if not rows.shape or rows.shape[0] < count or rows.device != block.device:
                raise ValueError(
                    f"{name}: x has shape {list(rows.shape)} on {rows.device}, "
                    f"for {count} nodes on {block.device}"
                )


def stages_of(model: Stack) -> Stages:
    return model._stages()  # noqa: SLF001 (the one way into a model)


def inference_data(model: Stack, data: Dataset) -> Dataset:
    return model._for_inference(data)  # noqa: SLF001


class Sequential(Stack):
    """A model from layers and from ordinary modules, such as ReLU, that treat each row alone.

    On a typed graph an ordinary module is applied to every node type.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> layers = khop.nn.GCNConv(8, 16), torch.nn.ReLU(), khop.nn.SAGEConv(16, 2)
        >>> khop.nn.Sequential(*layers)(graph, torch.randn(4, 8)).shape
        torch.Size([4, 2])
    """

    def __init__(self, *modules: torch.nn.Module) -> None:
        super().__init__()
        for module in modules:
            check_module(module, "Sequential's modules")
        self.parts = torch.nn.ModuleList(modules)
        layers = [index for index, module in enumerate(modules) if isinstance(module, Layer)]
        if not layers:
            raise ValueError("Sequential needs at least one khop.nn.Layer")
        self._bounds = [*layers, len(modules)]
        self._depth, self._encodes = len(layers), layers[0] > 0

    def _row_wise(self, first: int, last: int, x: Activations) -> Activations:
        for index in range(first, last):
            x = each(self.parts[index], each(gathered, x))
        return x

    def _encode(self, x: Activations, n_id: NodeIds) -> Activations:
        return self._row_wise(0, self._bounds[0], x)

    def _step(self, depth: int, block: Block | TypedBlock, x: Activations) -> Activations:
        first, last = self._bounds[depth : depth + 2]
        layer = self.parts[first]
        return self._row_wise(first + 1, last, layer(block, rows_for(layer, x)))
