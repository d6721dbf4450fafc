"""Operators over many relations."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from khop._base.arguments import as_choice, as_int, as_integers, check_mapping, is_dense
from khop._base.rows import FLOATS
from khop._graph import Block, Graph, RelationKey, TypedBlock, bipartite_of
from khop.ops._attention import edge_softmax
from khop.ops._checks import as_typed_block, check_operand
from khop.ops._sddmm import sddmm
from khop.ops._spmm import spmm

CROSS_REDUCERS = ("sum", "mean", "max", "min", "stack")


def segment_matmul(
    x: torch.Tensor, sizes: Sequence[int] | torch.Tensor, weight: torch.Tensor
) -> torch.Tensor:
    """Multiplies each run of rows by a matrix of its own, such as one for each relation.

    Args:
        x: [rows, in].
        sizes: How many rows each run has. They add up to `rows`.
        weight: [runs, in, out].

    Returns:
        [rows, out].

    Examples:
        >>> weight = torch.tensor([[[5.0]], [[7.0]]])
        >>> khop.ops.segment_matmul(torch.ones(3, 1), [2, 1], weight)[:, 0]
        tensor([5., 5., 7.])
    """
    if isinstance(sizes, (list, tuple)):  # which torch.compile can follow
        counts = [as_int(size, "segment_matmul: an item of sizes") for size in sizes]
    else:
        counts = as_integers(sizes, "segment_matmul: sizes").tolist()
    for name, given in (("x", x), ("weight", weight)):
        if not is_dense(given) or given.dtype not in FLOATS:
            raise TypeError(f"segment_matmul: {name} must be a dense floating-point tensor")
    if x.device != weight.device:
        raise ValueError(f"segment_matmul: x is on {x.device}, but weight is on {weight.device}")
    if x.dim() != 2 or weight.dim() != 3 or weight.shape[:2] != (len(counts), x.shape[1]):
        raise ValueError(
            f"segment_matmul: x has shape {list(x.shape)} and weight {list(weight.shape)}, "
            f"but {len(counts)} segments need [rows, in] and [{len(counts)}, in, out]"
        )
    if not counts or min(counts) < 0 or sum(counts) != len(x):
        raise ValueError(f"segment_matmul: sizes must be counts that sum to the {len(x)} rows of x")
    pairs = zip(x.split(counts), weight.to(x.dtype), strict=True)
    return torch.cat([rows @ matrix for rows, matrix in pairs])


def joined(parts: Sequence[torch.Tensor], cross: str, which: str = "to be joined") -> torch.Tensor:
    if len({part.shape for part in parts}) > 1:
        shapes = [list(part.shape) for part in parts]
        raise ValueError(f"the relations {which} give rows of shapes {shapes}")
    if cross == "stack":
        return torch.stack(list(parts), dim=1)
    if cross == "sum" and parts[0].itemsize > 2:
        return functools.reduce(torch.add, parts)
    reduced = getattr(torch.stack(list(parts)), cross)(0)
    out: torch.Tensor = reduced.values if cross in ("max", "min") else reduced
    return out


def across_relations(
    results: Iterable[tuple[RelationKey, torch.Tensor]], cross: str
) -> dict[str, torch.Tensor]:
    """Joins the relations' results by destination type."""
    groups: dict[str, list[torch.Tensor]] = {}
    for key, rows in results:
        groups.setdefault(key[2], []).append(rows)
    return {t: joined(parts, cross, f"into {t!r}") for t, parts in groups.items()}


def typed_spmm(
    graph_or_block: Graph | TypedBlock,
    x: Mapping[Any, torch.Tensor],
    reduce: str = "sum",
    weight: Mapping[RelationKey, torch.Tensor] | None = None,
    *,
    op: str = "mul",
    cross: str = "sum",
) -> dict[str, torch.Tensor]:
    """`spmm` on each relation, then `cross` over the relations that share a destination type.

    Args:
        graph_or_block: A typed graph or block.
        x: Source rows by node type or by relation. A relation that has neither is left out.
        reduce: As in `spmm`.
        weight: By relation, for those that have one.
        op: As in `spmm`.
        cross: "sum", "mean", "max", "min", or "stack" along dimension 1 in order of relation.

    Returns:
        The destinations' rows, by node type.

    Examples:
        >>> plays = ("user", "plays", "song")
        >>> graph = khop.Graph.from_edges({plays: [[0, 1, 1], [0, 0, 1]]})
        >>> khop.ops.typed_spmm(graph, {"user": torch.tensor([[1.0], [2.0]])})["song"].tolist()
        [[3.0], [2.0]]
    """
    block = as_typed_block(graph_or_block, "typed_spmm")
    as_choice(cross, "typed_spmm: cross", CROSS_REDUCERS)
    weights = {} if weight is None else weight
    check_mapping(x, "typed_spmm: x", "node type or relation")
    check_mapping(weights, "typed_spmm: weight", "relation")
    for what, keys in (("x", x.keys() - block.num_src_nodes.keys()), ("weight", weights.keys())):
        for key in keys - block.keys():
            raise ValueError(
                f"typed_spmm: the graph has no node type or relation {key!r}, which {what} names"
            )
    results = []
    for key, edges in block.items():
        name = key if key in x else key[0]
        if name in x:
            check_operand("typed_spmm", f"x[{name!r}]", x[name], bipartite_of(edges), "src")
            results.append((key, spmm(edges, x[name], reduce, weights.get(key), op=op)))
    return across_relations(results, cross)


def softmax_together(scores: Mapping[Block, torch.Tensor]) -> list[torch.Tensor]:
    """The softmax over all edges into a node, of relations that share their destinations."""
    if len(scores) == 1:
        return [edge_softmax(block, values) for block, values in scores.items()]

    def largest_in(block: Block, values: torch.Tensor) -> torch.Tensor:
        empty = (block.in_degrees() == 0).view(-1, *[1] * (values.dim() - 1))
        return spmm(block, None, "max", values.detach()).masked_fill(empty, -math.inf)

    largest = joined([largest_in(*pair) for pair in scores.items()], "max")
    powers = {b: sddmm(b, s, largest, "sub", left_at="edge").exp() for b, s in scores.items()}
    sums = joined([spmm(block, None, "sum", values) for block, values in powers.items()], "sum")
    return [sddmm(block, values, sums, "div", left_at="edge") for block, values in powers.items()]
