"""The folder of a partitioned dataset, as docs/format.md describes it."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import torch
from msgspec import Meta, Struct, to_builtins

from khop._base.folders import replacing_folder
from khop._base.records import Count, Format, convert, explaining
from khop._data import storage
from khop._data.contents import Contents
from khop._data.partitions.part import part_contents

_OWN_NAMES = r"partitions\.json|part\d+"
PARTITIONS = Format("khop-partitions", 3, "partitions.json", "partition folder", _OWN_NAMES)
PART = replace(storage.DATASET, name="khop-partition", version=PARTITIONS.version)
MAX_PARTS = 2**16


class Index(Struct):
    """What partitions.json says, and each part's manifest repeats."""

    parts: Annotated[int, Meta(ge=1, le=MAX_PARTS)]
    id: str
    num_edges: list[Count]
    fingerprints: list[Annotated[list[str], Meta(min_length=2, max_length=2)]]


def write_partitions(
    path: Path,
    data: Contents,
    parts: int,
    owners: list[torch.Tensor],
    cached: Callable[[int], list[torch.Tensor]],
    report: Mapping[str, object],
) -> None:
    """`owners` has each node's part, by type. `cached(part)` gives the remote nodes that it keeps.

    What stays in memory follows the nodes, and not the edges or the rows.
    """
    owners = [owner.to(torch.int32).contiguous() for owner in owners]
    graph = data.structure
    prints = [
        [str(graph.fingerprint(r, reverse)) for reverse in (False, True)]
        for r in range(len(graph.edge_counts))
    ]
    index = Index(parts, uuid.uuid4().hex, graph.edge_counts, prints)
    with replacing_folder(path, PARTITIONS) as folder:
        for part in range(parts):
            (own := folder / f"part{part}").mkdir()
            manifest = storage.write_arrays(
                own, *part_contents(data, part, owners, cached(part), own)
            )
            PART.write(own, manifest, {**to_builtins(index), "part": part})
        PARTITIONS.write(folder, index, {"report": report})


def read_index(path: Path) -> Index:
    with explaining(path, PARTITIONS.file):
        return convert(PARTITIONS.load(path), Index, PARTITIONS.file)


def read_part(path: Path, index: Index, part: int) -> Contents:
    return storage.read(path / f"part{part}", PART, {"part": part, **to_builtins(index)})


def verify_partitions(path: Path) -> int:
    """As `Format.verify`, for the index and every part."""
    files = PARTITIONS.verify(path)
    return files + sum(PART.verify(path / f"part{n}") for n in range(read_index(path).parts))
