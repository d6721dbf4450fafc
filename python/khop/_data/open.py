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
    """Maps a saved dataset into memory, after checking its structure.

    Of a folder that `khop partition` wrote, only this rank's partitions are read. Without a process
    group, that is all of them.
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
