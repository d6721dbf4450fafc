"""How much memory a training step takes."""

import itertools
import warnings

import torch

from khop._base.devices import size_text
from khop._base.engine import C
from khop._base.rows import is_sparse
from khop._data import Contents
from khop._graph import Structure, add_reverse_relations, structure_of
from khop._sampling import Hops, hops_of, sample
from khop._training import defaults
from khop._training.goals import Goal, needs_vectors
from khop._training.settings import NEGATIVES, RESIDUAL, VECTORS, Settings

_COPIES = 5  # a weight, its gradient, Adam's two moments, and the best epoch's
_MOST_REVERSED = 10**7  # edges; for more, an estimate is not worth building the reverses


def _weight_bytes(
    data: Contents, graph: Structure, settings: Settings, outputs: int, has_vectors: bool = True
) -> int:
    """About what one copy of the model's weights takes, with messages passed on `graph`."""
    hidden, total, first = settings.hidden, 0, settings.hidden
    if settings.model in VECTORS:
        return 4 * hidden * sum(graph.node_counts)
    is_residual = settings.model in RESIDUAL
    for columns, count in zip(data.nodes, graph.node_counts, strict=True):
        if "x" in columns and not (graph.schema.typed or is_residual):
            first = columns["x"].shape[-1]
        else:
            total += hidden * (columns["x"].shape[-1] if "x" in columns else count * has_vectors)
    widths = [first, *[hidden] * (len(settings.fanouts) - (not is_residual)), outputs]
    matrices = len(graph.edge_arrays) + (settings.model not in ("gcn", "gat"))
    total += matrices * sum(a * b for a, b in itertools.pairwise(widths))
    return 4 * total


def check_model_fits(
    data: Contents, graph: Structure, settings: Settings, goal: Goal, device: torch.device
) -> None:
    """The system would promise the memory, and kill the process once it was used."""
    outputs, has_vectors = goal.out_channels, settings.model not in RESIDUAL or needs_vectors(goal)
    size, limit = _weight_bytes(data, graph, settings, outputs, has_vectors), C.memory_limit()
    size *= _COPIES - 1 if device.type == "cpu" else 1  # a learned table's gradient is sparse
    if size > limit:
        raise MemoryError(
            f"a model of {settings.hidden:,} hidden and {outputs:,} output channels would take "
            f"{size_text(size)}, but the process's limit is {size_text(limit)}; lower `hidden`"
        )


def _outputs(data: Contents) -> int:
    """How wide the labels' rows are to a model; 0 if there are none."""
    for y in (columns["y"].host_rows() for columns in data.nodes if "y" in columns):
        is_class = y.shape[1:].numel() == 1 and not (y.is_floating_point() or is_sparse(y))
        return max(int(y.long().max()) + 1 if is_class and len(y) else y.shape[1:].numel(), 1)
    return 0


def step_bytes(data: Contents) -> int:
    """An estimate for the default settings, from one real sample."""
    settings, labelled = defaults.choose({}, data), ["y" in columns for columns in data.nodes]
    if settings.model in VECTORS:
        return _vector_bytes(data, settings)
    on_links = not any(labelled)
    graph = data.graph
    if on_links and data.schema.typed and sum(data.structure.edge_counts) <= _MOST_REVERSED:
        graph = add_reverse_relations(graph)
    whole = structure_of(graph)
    size = 3 * settings.batch_size // min(len(labelled), 2) if on_links else settings.batch_size
    seeds = [
        torch.arange(0, count, max(count // size, 1))[: size * (has_labels or on_links)]
        for count, has_labels in zip(whole.node_counts, labelled, strict=True)
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about missing reverse relations
        drawn = sample(graph, data.schema.types.pack(seeds), settings.fanouts, random_seed=0)
    outputs = _outputs(data) or settings.hidden
    weights = _COPIES * _weight_bytes(data, whole, settings, outputs)
    return weights + _batch_bytes(data, hops_of(drawn), settings.hidden, outputs)


def _vector_bytes(data: Contents, settings: Settings) -> int:
    """The tables, the scores of a batch, and the links, which a run keeps in several orders."""
    table = _weight_bytes(data, data.structure, settings, settings.hidden)
    scores = 4 * 4 * 2 * settings.batch_size * NEGATIVES
    return (
        (_COPIES + 3 * len(settings.fanouts)) * table
        + scores
        + 300 * sum(data.structure.edge_counts)
    )


def _batch_bytes(data: Contents, hops: Hops, hidden: int, outputs: int) -> int:
    reached = [list(itertools.accumulate(counts)) for counts in hops.nodes_per_hop]
    expanded = [sum(reached[t][:-1]) for _, t in hops.schema.endpoints]
    # An id for each node, three for each edge, and where each list starts; threads work ahead.
    ids = sum(map(len, hops.node_ids)) + 3 * sum(map(len, hops.edge_ids)) + sum(expanded)
    total = 8 * ids * (2 * torch.get_num_threads() + 1)
    for columns, counts in zip(data.nodes, reached, strict=True):
        total += 4 * 4 * (counts[-1] * hidden + counts[0] * outputs)  # rows and their gradients
        if (x := columns.get("x")) is not None and not is_sparse(x.given):
            total += 4 * counts[-1] * x.shape[-1]
    if not hops.schema.typed:
        return total
    # A typed layer keeps a sum and a message for each list that has edges, and their gradients.
    lists = sum(int(offsets.diff().count_nonzero()) for offsets in hops.offsets)
    return total + 4 * 4 * hidden * lists
