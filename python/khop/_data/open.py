"""Opening and verifying either kind of stored dataset."""

import os
from pathlib import Path

from khop._base.arguments import as_path
from khop._base.records import explaining
from khop._data import storage
from khop._data.dataset import Dataset, open_whole
from khop._data.partitions import store
from khop._data.partitions.dataset import PartitionedDataset


def open_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Opens a stored dataset. Its files are mapped into memory, and read as they are needed.

    Args:
        path: A folder that `khop import` or `Dataset.save` wrote. Of one that `khop partition`
            wrote, only this rank's partitions are read; without a process group, that is all.

    Returns:
        The dataset, whose structure has been checked.

    Examples:
        >>> khop.Dataset(khop.Graph.from_edges([[0], [1]])).save("tiny")
        >>> khop.open("tiny").graph.num_nodes
        2
    """
    folder = as_path(path, "path")
    with explaining(folder, storage.MANIFEST):
        if not (folder / store.PARTITIONS.file).exists():
            return open_whole(folder)
        return PartitionedDataset(folder)


def verify_stored(folder: Path) -> int:
    """Checks a dataset, its partitions or one part against its checksums, as `Format.verify`."""
    if (folder / store.PARTITIONS.file).exists():
        return store.verify_partitions(folder)
    return (store.PART if store.PART.describes(folder) else storage.DATASET).verify(folder)
