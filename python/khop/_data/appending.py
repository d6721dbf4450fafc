"""Adds rows to a stored dataset, all or nothing.

Rows go to the ends of their files, where no reader looks until a new manifest counts them. That
manifest takes the old one's place in one step, once the rows are on disk. Edges are kept as a list
beside the structure until there are enough of them to be worth writing the dataset anew.
"""

import contextlib
import os
from pathlib import Path
from typing import Any, NamedTuple

import torch

from khop._base import checksums
from khop._base.files import DTYPES, bytes_of, dtype_name, write_tensor
from khop._base.folders import sync
from khop._base.records import Named, convert, explaining, naming
from khop._data import storage
from khop._data.dataset import contents_of, open_whole
from khop._data.ids import IdArray, OriginalIds
from khop._data.manifest import Array, Group, Manifest, SparseColumn
from khop._data.partitions.store import PARTITIONS
from khop._data.storage import DATASET, MANIFEST
from khop._graph import Edges, appended

_LISTED_SHARE, _LEAST_FOLDED = 1 / 8, 1000  # later edges: of the structure's, and in number


class NewNodes(NamedTuple):
    ids: IdArray  # if the type has none, the next numbers
    time: torch.Tensor | None
    columns: dict[str, torch.Tensor]  # every one that the type has: dense rows, or codes


class NewEdges(NamedTuple):
    edges: Edges
    columns: dict[str, torch.Tensor]


class Increment(NamedTuple):
    """By node type and by relation, for those that gain something."""

    nodes: dict[int, NewNodes]
    edges: dict[int, NewEdges]
    metadata: dict[str, Any]


class Store:
    """A dataset's folder, and its `contents`. Hold `sole_writer(path)` while appending."""

    def __init__(self, path: Path) -> None:
        if (path / PARTITIONS.file).exists():
            raise ValueError(f"{path} holds partitions; use the dataset that they were cut from")
        self.path, self._manifest = path, b""
        DATASET.load(path)  # says what is wrong if it is no dataset
        self.refresh()

    def refresh(self) -> bool:
        """Opens the dataset again if another writer has changed it, and says whether one had."""
        manifest = (self.path / MANIFEST).read_bytes()
        if has_changed := manifest != self._manifest:
            self.contents, self._manifest = contents_of(open_whole(self.path)), manifest
        return has_changed

    def append(self, increment: Increment) -> None:
        old = self.contents
        nodes = [increment.nodes.get(t) for t in range(len(old.nodes))]
        counts = [
            n + len(new.ids if new else ())
            for n, new in zip(old.structure.node_counts, nodes, strict=True)
        ]
        edges = {r: new.edges for r, new in increment.edges.items()}
        graph = appended(old.graph, edges, counts, [new.time if new else None for new in nodes])
        draft = _Draft(self.path)
        draft.add(increment)
        self._manifest = b""  # so that whatever stops this leads to a refresh
        manifest = draft.commit()
        grown, reader = old.with_graph(graph), storage.Reader(self.path, draft.manifest)
        ids = list(old.ids)
        for t in increment.nodes:
            entry = draft.manifest.node_types[t]
            grown.nodes[t], ids[t] = reader.columns(entry, are_checked=True), reader.ids(entry)
        for r in increment.edges:
            grown.edges[r] = reader.columns(draft.manifest.relations[r], are_checked=True)
        self.contents = grown._replace(ids=ids, metadata=increment.metadata)
        self._manifest = manifest

    def wants_folding(self) -> bool:
        relations = convert(DATASET.load(self.path), Manifest, MANIFEST).relations
        built = sum(entry.structure["indices"].shape[0] for entry in relations)
        later = sum(self.contents.structure.edge_counts) - built
        return later > max(built * _LISTED_SHARE, _LEAST_FOLDED)

    def fold(self) -> None:
        """Writes the dataset anew, with all its edges in the structure."""
        DATASET.verify(self.path)  # or damage would get a good checksum
        storage.write(self.path, self.contents)
        self.refresh()


class _Draft:
    """The next manifest, and the rows that it counts."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._tails = folder, dict[str, torch.Tensor]()
        with explaining(folder, MANIFEST):
            entries = DATASET.load(folder)
            self.manifest = convert(entries, Manifest, MANIFEST)
            self._sums = convert(entries.get("checksums", {}), dict[str, str], MANIFEST)
            stored = (folder / MANIFEST).read_bytes()
            if "crc32" in entries and checksums.sealed(stored) != stored:
                raise checksums.mismatch(MANIFEST)
        files = {*self._sums} or {
            path.name for path in folder.glob("*.npy") if DATASET.owns(path.name)
        }
        if any(
            (folder / name).is_symlink() or (folder / name).stat().st_nlink > 1 for name in files
        ):
            raise ValueError(
                f"{folder} shares its files with another folder; append to a full copy"
            )
        if not self.manifest.lengths:  # from now on a reader passes over an unfinished append
            self._sums = self._sums or {n: checksums.of_file(folder / n) for n in sorted(files)}
            self.manifest.lengths = {name: (folder / name).stat().st_size for name in self._sums}
            self._publish()

    def add(self, increment: Increment) -> None:
        self.manifest.metadata = increment.metadata
        for t, nodes in increment.nodes.items():
            entry = self.manifest.node_types[t]
            entry.added = (entry.added or 0) + len(nodes.ids)
            if entry.ids is not None:
                ids = OriginalIds.of(nodes.ids, "ids", len(nodes.ids)).stored
                if ids.dtype == torch.uint8:
                    ids = torch.cat([ids.new_tensor([ord("\n")]), ids])
                self._extend(entry.ids, ids)
            if nodes.time is not None:
                self._extend(entry.structure["times"], nodes.time)
            self._add_columns(entry, nodes.columns)
        for r, ((pairs, weight, time), columns) in increment.edges.items():
            relation = self.manifest.relations[r]
            relation.added = later = relation.added or Named()
            weight = None if weight is None else weight.double()
            for name, rows in (
                ("pairs", pairs.t().flatten().int()),
                ("times", time),
                ("weights", weight),
            ):
                if rows is not None:
                    later[name] = later.get(name) or self._new_file(
                        f"edges{r}-added-{name}.npy", rows
                    )
                    self._extend(later[name], rows)
            self._add_columns(relation, columns)

    def _add_columns(self, group: Group, columns: dict[str, torch.Tensor]) -> None:
        for name in group.columns:
            entry, rows = storage.column_entry(group, name), columns[name]
            if not isinstance(entry, SparseColumn):
                self._extend(entry if isinstance(entry, Array) else entry.int8, rows)
                continue
            places, parts = rows.nonzero(), entry.csr
            self._extend(
                parts["indptr"], rows.count_nonzero(1).cumsum(0) + parts["indices"].shape[0]
            )
            self._extend(parts["indices"], places[:, 1])
            self._extend(parts["values"], rows[places[:, 0], places[:, 1]])

    def _new_file(self, name: str, like: torch.Tensor) -> Array:
        assert self.manifest.lengths
        write_tensor(path := self._folder / name, like[:0])
        self._sums[name], self.manifest.lengths[name] = checksums.of_file(path), path.stat().st_size
        sync(self._folder)
        return Array(name, dtype_name(like.dtype), (0,))

    def _extend(self, entry: Array, rows: torch.Tensor) -> None:
        assert (rows.dtype, rows.shape[1:]) == (DTYPES[entry.dtype], entry.shape[1:]), entry.file
        entry.shape = (entry.shape[0] + len(rows), *entry.shape[1:])
        self._tails |= {entry.file: rows} if rows.numel() else {}

    def commit(self) -> bytes:
        """Returns the manifest."""
        assert self.manifest.lengths
        lengths = dict(self.manifest.lengths)
        try:
            for name, rows in self._tails.items():
                with naming(self._folder / name), (self._folder / name).open("r+b") as file:
                    file.truncate(file.seek(lengths[name]))
                    self.manifest.lengths[name] += file.write(data := bytes_of(rows))
                    file.flush()
                    os.fsync(file.fileno())
                self._sums[name] = checksums.continued(self._sums[name], data)
        except OSError:
            for name in self._tails:  # gives the space back
                with contextlib.suppress(OSError):
                    os.truncate(self._folder / name, lengths[name])
            raise
        return self._publish()

    def _publish(self) -> bytes:
        text, draft = DATASET.text(self.manifest, self._sums), self._folder / "manifest.partial"
        with naming(self._folder / MANIFEST):
            draft.write_bytes(text)
        sync(draft)
        draft.replace(self._folder / MANIFEST)
        sync(self._folder)
        return text
