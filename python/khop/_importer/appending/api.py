"""`khop.append_tables`, and the same for a process that appends again and again."""

import os
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from khop._base.arguments import as_path
from khop._base.devices import host_by_default
from khop._base.folders import sole_writer
from khop._data import Contents, Dataset, Increment, Store, dataset_of
from khop._importer.appending.index import IdIndex
from khop._importer.appending.reading import Reading
from khop._importer.database import plain_errors, scratch_database
from khop._importer.notes import warn
from khop._importer.times import Clock, clock_of

_MEMORY = 1 << 30  # DuckDB spills what does not fit


class Indexes:
    """The ids of each node type, indexed on first use."""

    def __init__(self, data: Contents) -> None:
        self._data, self._made, self._lock = data, dict[int, IdIndex](), threading.Lock()

    def __call__(self, t: int) -> IdIndex:
        if t not in self._made:
            with self._lock:
                self._made.setdefault(t, IdIndex(self._data.original_ids(t)))
        return self._made[t]

    def add(self, increment: Increment) -> None:
        for t, nodes in increment.nodes.items():
            self(t).add(nodes.ids)


class Appender:
    """A stored dataset, for one thread at a time to append to."""

    def __init__(self, path: Path) -> None:
        self.path, self._store = path, Store(path)
        self._start()

    def _start(self) -> None:
        self.indexes = Indexes(self.contents)
        self._clock: Clock | None = None

    @property
    def contents(self) -> Contents:
        return self._store.contents

    def refresh(self) -> None:
        if self._store.refresh():
            self._start()

    @host_by_default()
    def append(
        self, nodes: Sequence[object], edges: Sequence[object]
    ) -> tuple[Contents, Increment]:
        """Returns what the dataset held before, which another writer may have changed."""
        if not (nodes or edges):
            raise ValueError("there is nothing to append; pass `edges` or `nodes`")
        with sole_writer(self.path):
            self.refresh()
            before = self.contents
            if self._clock is None and before.structure.has("times"):
                self._clock = clock_of(before)
            with (
                tempfile.TemporaryDirectory() as folder,
                scratch_database(Path(folder), _MEMORY) as db,
                plain_errors("the append failed"),
            ):
                increment = Reading(db, before, self.indexes, self._clock).increment(nodes, edges)
            if increment.nodes or increment.edges:
                self._store.append(increment)
                self.indexes.add(increment)
                self._clock = self._clock and self._clock.after(increment)
                self._fold()
            return before, increment

    def _fold(self) -> None:
        """The rows are safe already, so a failure only puts it off."""
        try:
            if self._store.wants_folding():
                self._store.fold()
        except (OSError, MemoryError, ValueError) as error:
            warn(f"the rows were appended, but the dataset could not be written anew: {error}")


def append_tables(
    path: str | os.PathLike[str], edges: object = None, *, nodes: object = None
) -> Dataset:
    """Adds rows to a stored dataset, as `khop append` does.

    The tables have the columns of those that were imported, and name nodes by their original ids.
    Either all their rows are stored or none is, even if the process is killed.

    Args:
        path: The dataset's folder.
        edges: A file, glob pattern or data frame of new edges, or a list of such tables.
        nodes: Likewise, of new nodes, or of new rows of a database.

    Returns:
        The dataset with the new rows, opened.

    Examples:
        >>> links = pandas.DataFrame({"source": ["ann", "bob"], "target": ["bob", "cy"]})
        >>> data = khop.import_tables("friends", links)
        >>> more = pandas.DataFrame({"source": ["cy"], "target": ["ann"]})
        >>> khop.append_tables("friends", more).graph.num_edges
        3
    """
    appender = Appender(as_path(path, "path"))
    appender.append(tables_of(nodes), tables_of(edges))
    return dataset_of(appender.contents)


def tables_of(given: object) -> list[object]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
