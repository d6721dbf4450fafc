"""The public call."""

import os
from typing import cast

import torch
from rich.console import Console
from rich.progress import Progress

from khop._base.arguments import ArrayLike, as_bytes, as_flag, as_path
from khop._base.engine import C
from khop._base.sharing import TensorMap
from khop._data import Dataset, PartialStructure, ServedDataset, as_dataset
from khop._graph import ByType, Graph, structure_of
from khop._inference.partitioned import PartitionedRun
from khop._inference.remote import ServedRun
from khop._inference.run import Limits, Run
from khop._sampling import node_seeds
from khop.nn._stack import Stack, inference_data, stages_of

_SUMMARY_BUDGET = 2**31


def infer(
    model: torch.nn.Module,
    data: Dataset | Graph,
    nodes: ByType[ArrayLike] | None = None,
    *,
    embeddings: bool = False,
    time: int | None = None,
    memory: int | str = "2GiB",
    spill: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> ByType[torch.Tensor]:
    """Runs a trained model on every node, using all neighbours instead of a sample.

    It works one layer at a time, so memory stays within `memory` however deep the model is.

    On partitions all ranks call this together. They share the work on all nodes, and each gets
    the rows that it asked for.

    Args:
        model: One of khop's models, or a `khop.nn.Sequential`. It runs where its parameters are.
        data: The dataset, whose column "x" is the input.
        nodes: Ids or a mask, if only some rows are wanted. Only their neighbourhoods are computed.
        embeddings: Return the input of the last layer instead of its output.
        time: Use only what came strictly before this time.
        memory: A budget for the process's own memory. Tables beyond it go to memory-mapped files.
        spill: The folder for those files, which have no names and vanish with their tensors.
        progress: Show a progress bar. By default, on a terminal.

    Returns:
        A CPU tensor of shape [nodes, out_channels]; for a typed graph, one for each node type.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> data = khop.Dataset(graph, {"x": torch.randn(4, 8)})
        >>> khop.infer(khop.nn.GraphSAGE(8, 16, 2), data).shape
        torch.Size([4, 2])
    """
    embeddings = as_flag(embeddings, "embeddings")
    limits = Limits(as_bytes(memory, "memory"), None if spill is None else as_path(spill, "spill"))
    shown = None if progress is None else as_flag(progress, "progress")
    return _infer(model, data, nodes, limits, embeddings, time, shown)


def infer_summary(
    model: torch.nn.Module, data: Dataset, summary: TensorMap, nodes: object = None
) -> ByType[torch.Tensor]:
    """`summary(infer(...))` for a function of each row, without ever holding all the output."""
    return _infer(model, data, nodes, Limits(_SUMMARY_BUDGET, None), summary=summary)


def _infer(
    model: torch.nn.Module,
    data: Dataset | Graph,
    nodes: object,
    limits: Limits,
    embeddings: bool = False,
    time: int | None = None,
    progress: bool | None = None,
    summary: TensorMap | None = None,
) -> ByType[torch.Tensor]:
    while not isinstance(model, Stack) and isinstance(model, torch.nn.Module):
        inner = dict(model.named_children())  # compiled, or in DDP, in any nesting
        if inner.keys() not in ({"_orig_mod"}, {"module"}):
            break
        (model,) = inner.values()
    if not isinstance(model, Stack):
        raise TypeError(
            f"infer cannot find the layers of {type(model).__name__}; "
            "build the model as a khop.nn.Sequential"
        )
    data = inference_data(model, as_dataset(data))
    depth = max(stages_of(model).depth - embeddings, 0)
    asked = (
        None if nodes is None else node_seeds(structure_of(data.graph), nodes, None, "nodes").ids
    )
    modes = {module: module.training for module in model.modules()}
    console = Console(stderr=True)
    shown = console.is_terminal if progress is None else progress
    C.release_pool()  # what training left idle must not count against the budget
    try:
        with torch.no_grad(), Progress(console=console, transient=True, disable=not shown) as bar:
            graph, kind = structure_of(data.graph), Run
            if isinstance(graph, PartialStructure):
                kind = ServedRun if isinstance(graph.home, ServedDataset) else PartitionedRun
            run = kind(model.eval(), data, time, limits, bar)
            tables = run.all_layers(depth, asked, summary)
    finally:
        for module, mode in modes.items():
            module.training = mode
        C.release_pool()
    return cast(ByType[torch.Tensor], run.as_given(tables))
