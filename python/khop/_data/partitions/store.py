"""The folder of a partitioned dataset, as docs/format.md describes it."""

import json
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from khop._base.files import replacing_folder
from khop._base.forms import COUNT
from khop._data import storage
from khop._data.contents import Contents
from khop._data.partitions.part import part_contents

FORMAT, PART_FORMAT = "khop-partitions", "khop-partition"
INDEX = "partitions.json"
MAX_PARTS = 2**16
_REPEATED_IN_PARTS = {
    "parts": range(1, MAX_PARTS + 1),
    "id": str,
    "num_edges": [COUNT],
    "fingerprints": [[str, str]],
}


def is_partitioned(folder: Path) -> bool:
    return storage.has_format(folder / INDEX, FORMAT)


def write_partitions(
    path: Path,
    data: Contents,
    parts: int,
    owners: list[torch.Tensor],
    cached: Callable[[int], list[torch.Tensor]],
    report: dict[str, Any],
) -> None:
    """`owners` has each node's part, by type. `cached(part)` gives the remote nodes that it keeps.

    One part is in memory at a time.
    """
    owners = [owner.to(torch.int32).contiguous() for owner in owners]
    index: dict[str, Any] = {
        "format": FORMAT,
        "version": storage.VERSION,
        "parts": parts,
        "id": uuid.uuid4().hex,
    }
    index["num_edges"] = counts = data.structure.edge_counts
    index["fingerprints"] = [
        [str(data.structure.fingerprint(r, reverse)) for reverse in (False, True)]
        for r in range(len(counts))
    ]
    with replacing_folder(
        path, "partition folder", is_partitioned, r"partitions\.json|part\d+"
    ) as folder:
        for part in range(parts):
            contents = part_contents(data, part, owners, cached(part))
            (folder / f"part{part}").mkdir()
            header = {**index, "format": PART_FORMAT, "part": part}
            storage.write_files(folder / f"part{part}", contents, header)
        (folder / INDEX).write_text(json.dumps({**index, "report": report}, indent=1) + "\n")


def read_index(path: Path) -> dict[str, Any]:
    with storage.explaining(path, INDEX):
        index = storage.read_description(path / INDEX, {"format": FORMAT}, _REPEATED_IN_PARTS)
        return {key: index[key] for key in _REPEATED_IN_PARTS}


def read_part(path: Path, index: dict[str, Any], part: int) -> Contents:
    return storage.read(path / f"part{part}", {"format": PART_FORMAT, "part": part, **index})
