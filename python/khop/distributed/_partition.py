"""Splits a dataset into parts: who owns each node, and which remote rows each part keeps."""

import os
from typing import Any

import numpy as np
import torch

from khop._base.arguments import (
    ArrayLike,
    as_bytes,
    as_choice,
    as_int,
    as_int64,
    as_path,
    as_random_seed,
)
from khop._base.engine import C, context
from khop._base.folders import check_replaceable, sole_writer
from khop._base.group import rank
from khop._data import (
    MAX_PARTS,
    PARTITIONS,
    Contents,
    Dataset,
    PartitionedDataset,
    Quantized,
    as_dataset,
    contents_of,
    labelled,
    table_of,
    write_partitions,
)
from khop._graph import ByType, Graph, Structure, structure_of
from khop._sampling import NO_IDS, Fanouts, Options, node_ids

METHODS = ("stream", "hash", "metis")


def partition(
    data: Dataset | Graph,
    parts: int,
    out: str | os.PathLike[str],
    *,
    method: str = "stream",
    assignment: ByType[ArrayLike] | None = None,
    seeds: ByType[ArrayLike] | None = None,
    fanouts: Fanouts = (15, 10),
    batch_size: int = 1024,
    cache: int | str = 0,
    random_seed: int | None = 0,
) -> dict[str, Any]:
    """Splits a dataset between machines, so that few edges run between them.

    Args:
        data: The dataset, or a graph without columns. It may be larger than memory, if mapped.
        parts: How many to make: one for each machine.
        out: The folder to write, which `khop.open` reads.
        method: "stream", "hash" or "metis", which needs the extra `khop[metis]`.
        assignment: Each node's part, in place of a method; a dict by node type if typed.
        seeds: The training seeds, which are balanced along with nodes and edges. By default the
            nodes that have a label in the column "y", or else all nodes.
        fanouts: How training will sample. With `seeds` and `batch_size`, it ranks rows for `cache`.
        batch_size: Training's seeds per batch.
        cache: How many bytes of other parts' node rows each part also stores, such as "4GB".
        random_seed: Fixes the parts. None takes one from torch's generator.

    Returns:
        A report of the cut, the balance, and each part's sizes.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.distributed.partition(graph, 2, "parts", assignment=[0, 1, 0, 0])["cut_edges"]
        2
    """
    contents = contents_of(as_dataset(data))
    graph, folder = structure_of(contents.graph, "partition"), as_path(out, "out")
    parts = as_int(parts, "parts", 1, MAX_PARTS)
    if as_choice(method, "method", METHODS) != "stream" and assignment is not None:
        raise ValueError(f'`assignment` takes the place of `method="{method}"`; give only one')
    budget, batch_size = as_bytes(cache, "cache"), as_int(batch_size, "batch_size", least=1)
    sampling = Options().native(graph, fanouts, timed=False)
    seed_ids = _default_seeds(contents) if seeds is None else node_ids(graph, seeds, "seeds")
    # The writer checks both too, but only after the long work.
    with sole_writer(folder):
        check_replaceable(folder, PARTITIONS)

    random_seed = as_random_seed(random_seed)
    if assignment is None:
        owners = assign(graph, parts, method, seed_ids, random_seed)
    else:
        method, owners = "assignment", _given_owners(graph, parts, assignment)
    report = {"method": method, **measure(graph, parts, seed_ids, owners)}

    cached, sizes = [[NO_IDS] * len(owners)] * parts, [0] * parts
    if budget:
        chances = C.access_probability(
            context(), graph.native, sampling, C.Seeds(seed_ids), batch_size
        )
        stored = [[table.stored() for table in own.values()] for own in contents.nodes]
        columns = [
            [table_of(x.codes if isinstance(x, Quantized) else x).native() for x in own]
            for own in stored
        ]
        cached, sizes = C.plan_part_caches(parts, owners, chances, columns, budget)
    report |= {"cached_rows": [sum(map(len, ids)) for ids in cached], "cached_bytes": sizes}
    write_partitions(folder, contents, parts, owners, cached.__getitem__, report)
    return report


def own_nodes(data: Dataset) -> ByType[torch.Tensor]:
    """The nodes that this rank owns, which `local_seeds=True` keeps it to; by type if typed.

    Every node is one rank's. Ranks that share a part divide its nodes.

    Args:
        data: Partitions, from `khop.open`.

    Returns:
        Their ids, in ascending order.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> report = khop.distributed.partition(graph, 2, "parts")
        >>> khop.distributed.own_nodes(khop.open("parts"))  # a lone process has all parts
        tensor([0, 1, 2, 3])
    """
    if not isinstance(as_dataset(data), PartitionedDataset):
        raise ValueError("data must be partitions, since no rank owns the nodes of a whole dataset")
    assert isinstance(data, PartitionedDataset)
    graph = contents_of(data).structure
    every = [torch.arange(count, device="cpu") for count in graph.node_counts]
    return graph.schema.types.pack(
        [ids[data.keepers(t, ids) == rank()] for t, ids in enumerate(every)]
    )


def assign(
    graph: Structure, parts: int, method: str, seeds: list[torch.Tensor], random_seed: int
) -> list[torch.Tensor]:
    """Each node's part, by type."""
    arguments = context(), graph.native, C.PartitionOptions(parts, seeds, random_seed)
    if method != "metis":
        return (C.assign_by_hash if method == "hash" else C.assign_by_streaming)(*arguments)
    try:
        import pymetis
    except ImportError as error:
        raise ValueError("METIS needs pymetis: pip install 'khop[metis]'") from error
    indptr, indices, weights = (array.numpy() for array in C.undirected_graph(*arguments))
    _, found = pymetis.part_graph(
        parts,
        pymetis.CSRAdjacency(indptr, indices),
        vweights=weights,
        options=pymetis.Options(seed=random_seed % 2**31),
    )
    # METIS has balanced the sum of nodes, edges and seeds, but not each of them.
    owners = torch.from_numpy(np.array(found, dtype=np.int32)).split(graph.node_counts)
    return C.rebalance(*arguments, owners)


def measure(
    graph: Structure, parts: int, seeds: list[torch.Tensor], owners: list[torch.Tensor]
) -> dict[str, object]:
    options = C.PartitionOptions(parts, seeds, 0)
    *sizes, cut = C.measure_parts(context(), graph.native, options, owners)
    held = dict(zip(("nodes", "edges", "seeds"), sizes, strict=True))
    return {
        "parts": parts,
        "cut_edges": cut,
        "cut": cut / max(sum(held["edges"]), 1),
        "balance": {name: max(n) * parts / sum(n) if any(n) else 1.0 for name, n in held.items()},
        **held,
    }


def _default_seeds(data: Contents) -> list[torch.Tensor]:
    seeds = [
        labelled(columns["y"]).nonzero().flatten() if "y" in columns else NO_IDS
        for columns in data.nodes
    ]
    if any(map(len, seeds)):
        return seeds
    return [torch.arange(count, device="cpu") for count in data.structure.node_counts]


def _given_owners(graph: Structure, parts: int, assignment: object) -> list[torch.Tensor]:
    types, owners = graph.schema.types, []
    for t, value in enumerate(types.unpack(assignment, "assignment")):
        name = types.label("assignment", t)
        if value is None:
            raise ValueError(f"{name} is missing, but every node needs a part")
        given = as_int64(value, name, graph.node_counts[t], "nodes")
        owners.append(C.checked_owners(context(), name, given, parts))
    return owners
