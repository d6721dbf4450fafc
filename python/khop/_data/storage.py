"""The dataset folder, as docs/format.md describes it."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from msgspec import Struct

from khop._base.files import DTYPES, dtype_name, map_tensor, write_tensor
from khop._base.folders import replacing_folder
from khop._base.records import Format, Named, convert, explaining
from khop._base.rows import is_sparse, sparse_matrix
from khop._data.columns.features import stored_table
from khop._data.columns.given import as_table
from khop._data.columns.quantized import Quantized
from khop._data.columns.table import Table
from khop._data.columns.tensors import table_of
from khop._data.contents import Contents
from khop._data.ids import OriginalIds
from khop._data.manifest import (
    Array,
    Group,
    Manifest,
    QuantizedColumn,
    SparseColumn,
    StoredRelation,
    StoredType,
)
from khop._graph import PLAIN, RELATION_ARRAYS, Edges, Graph, Schema, Structure, appended, graph_of

MANIFEST = "manifest.json"
_OWN_NAMES = r"manifest\.(json|partial)|(nodes|edges)\d+-[\w-]+\.npy"
DATASET = Format("khop-dataset", 3, MANIFEST, "dataset", _OWN_NAMES)
_STRUCTURE_DTYPES = {
    **{name: [torch.int32] for name in ("indices", "owners", "rows", "pairs")},
    "weights": [torch.float32, torch.float64],
}


def write(path: Path, contents: Contents) -> None:
    with replacing_folder(path, DATASET) as folder:
        DATASET.write(folder, write_arrays(folder, contents))


class Chosen(NamedTuple):
    """The rows of the columns to write, by node type and by relation."""

    nodes: Sequence[torch.Tensor | None]
    edges: Sequence[torch.Tensor | None]


def write_arrays(folder: Path, contents: Contents, chosen: Chosen | None = None) -> Manifest:
    """Returns the manifest that describes them."""
    graph, schema = contents.structure, contents.schema
    chosen = chosen or Chosen([None] * len(contents.nodes), [None] * len(contents.edges))
    # First, so that metadata with which the folder would not open is refused at once.
    manifest = Manifest(schema.typed, [], [], json.loads(json.dumps(contents.metadata)))
    for t, (name, ids) in enumerate(zip(schema.types.keys, contents.ids, strict=True)):
        stored = None if ids is None else _write_array(folder, f"nodes{t}-ids", ids.in_one_piece())
        group = _write_group(
            folder, f"nodes{t}", graph.node_arrays[t], contents.nodes[t], chosen.nodes[t]
        )
        manifest.node_types.append(StoredType(*group, name, graph.node_counts[t], stored))
    for r, key in enumerate(schema.relations.keys):
        group = _write_group(
            folder, f"edges{r}", graph.edge_arrays[r], contents.edges[r], chosen.edges[r]
        )
        manifest.relations.append(StoredRelation(*group, key))
    return manifest


def _write_array(
    folder: Path, stem: str, tensor: torch.Tensor, rows: torch.Tensor | None = None
) -> Array:
    shape = write_tensor(folder / f"{stem}.npy", tensor, rows)
    return Array(f"{stem}.npy", dtype_name(tensor.dtype), tuple(shape))


def _write_group(
    folder: Path,
    stem: str,
    structure: dict[str, torch.Tensor],
    columns: dict[str, Table],
    rows: torch.Tensor | None,
) -> tuple[Named[Array], dict[str, object]]:
    entries: dict[str, object] = {}
    for index, (name, table) in enumerate(columns.items()):  # a user's name is never a file name
        x, own = table.stored(), f"{stem}-column{index}"
        if isinstance(x, Quantized):
            scales = _write_array(folder, f"{own}-scales", x.scales)
            entries[name] = QuantizedColumn(_write_array(folder, own, x.codes, rows), scales)
        elif is_sparse(x):
            x = x if rows is None else table.gather(rows)
            parts = {"indptr": x.crow_indices(), "indices": x.col_indices(), "values": x.values()}
            arrays = {part: _write_array(folder, f"{own}-{part}", a) for part, a in parts.items()}
            entries[name] = SparseColumn(Named(arrays), x.shape[1])
        else:
            entries[name] = _write_array(folder, own, x if rows is None else x.cpu(), rows)
    arrays = {  # the weights go by edge id, as a column does
        name: _write_array(folder, f"{stem}-{name}", array, rows if name == "weights" else None)
        for name, array in structure.items()
    }
    return Named(arrays), entries


def read(folder: Path, kind: Format = DATASET, expected: Mapping[str, object] = {}) -> Contents:
    """A dataset, or a partition whose manifest must hold the entries `expected`."""
    while True:
        before = _identity(folder)
        try:
            with explaining(folder, MANIFEST):
                manifest = convert(kind.load(folder, expected), Manifest, MANIFEST)
                contents = Reader(folder, manifest).contents(of_part=kind is not DATASET)
            if _identity(folder) == before:
                return contents
        except ValueError:
            if _identity(folder) == before:  # or else a writer has swapped the folder meanwhile
                raise


def _identity(folder: Path) -> int | None:
    return folder.stat().st_ino if folder.exists() else None


class Reader:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest

    def contents(self, of_part: bool) -> Contents:
        types, relations = self._manifest.node_types, self._manifest.relations
        return Contents(
            self._graph(of_part),
            [self.columns(entry) for entry in types],
            [self.columns(entry) for entry in relations],
            [self.ids(entry) for entry in types],
            self._manifest.metadata,
        )

    def _graph(self, of_part: bool) -> Graph:
        types, relations = self._manifest.node_types, self._manifest.relations
        names, keys = tuple(entry.name for entry in types), tuple(entry.key for entry in relations)
        schema = Schema.of(names, keys) if self._manifest.typed else PLAIN
        if (schema.types.keys, schema.relations.keys) != (names, keys) or len(set(keys)) < len(
            keys
        ):
            raise ValueError("its node types and relations do not match, or are out of order")
        of_types = ["owners", "rows"] * of_part, ["times"]
        of_relations = (
            ["indptr", "indices", *["global_ids"] * of_part],
            [*RELATION_ARRAYS, "weights"],
        )
        nodes = [self._named(entry.structure, entry.name, *of_types) for entry in types]
        later_times: list[torch.Tensor | None] = [None] * len(types)
        for t, (entry, arrays) in enumerate(zip(types, nodes, strict=True)):
            if entry.added and "times" in arrays:
                arrays["times"], later_times[t] = arrays["times"].tensor_split([entry.count])
        edges = [self._named(entry.structure, entry.key, *of_relations) for entry in relations]
        graph = Structure.adopt(schema, [entry.count for entry in types], nodes, edges)
        for arrays, count in zip(graph.edge_arrays, graph.edge_counts, strict=True):
            if len(arrays.get("weights", ())) != len(arrays.get("cumulative_weights", ())):
                raise ValueError(f"the weights of a relation do not match its {count} edges")
        if not any([entry.added for entry in types] + [entry.added for entry in relations]):
            return graph_of(graph)
        later = {r: self._later_edges(entry) for r, entry in enumerate(relations) if entry.added}
        counts = [entry.count + (entry.added or 0) for entry in types]
        return appended(graph_of(graph), later, counts, later_times)

    def _later_edges(self, entry: StoredRelation) -> Edges:
        arrays = self._named(entry.added or Named(), entry.key, ["pairs"], ["times", "weights"])
        return Edges(arrays["pairs"].view(-1, 2).t(), arrays.get("weights"), arrays.get("times"))

    def _array(self, entry: Array, vector_of: Sequence[torch.dtype] = ()) -> torch.Tensor:
        name, dtype = entry.file, DTYPES.get(entry.dtype)
        if dtype is None:
            raise ValueError(f"{name} is said to hold {entry.dtype!r}, which is no dtype of khop's")
        if Path(name).name != name or not os.path.isfile(self._folder / name):
            raise ValueError(f"the file {name!r} is missing from the dataset's folder")
        if vector_of and (len(entry.shape) != 1 or dtype not in vector_of):
            raise ValueError(f"{name} must be a vector of {dtype_name(vector_of[0])}")
        return map_tensor(self._folder / name, dtype, entry.shape, bool(self._manifest.lengths))

    def _named(
        self, arrays: Named[Array], owner: object, needed: list[str], optional: list[str]
    ) -> dict[str, torch.Tensor]:
        # Ignoring a misspelt name would drop an array, and so change the graph.
        if unknown := arrays.keys() - {*needed, *optional}:
            raise ValueError(f"{MANIFEST} gives {owner!r} the unknown array {min(unknown)!r}")
        return {
            name: self._array(arrays[name], _STRUCTURE_DTYPES.get(name, [torch.int64]))
            for name in dict.fromkeys([*arrays, *needed])
        }

    def ids(self, entry: StoredType) -> OriginalIds | None:
        if entry.ids is None:
            return None
        stored = self._array(entry.ids, [torch.int64, torch.uint8])
        count = entry.count + (entry.added or 0)
        if stored.dtype == torch.int64 and len(stored) != count:
            raise ValueError(f"{entry.ids.file} has {len(stored)} ids for {count} nodes")
        return OriginalIds(stored, count)

    def columns(self, group: Group, are_checked: bool = False) -> dict[str, Table]:
        tables: dict[str, Table] = {}
        for name in group.columns:
            entry = column_entry(group, name)
            if isinstance(entry, QuantizedColumn):
                tables[name] = stored_table(self._quantized(entry))
                continue
            rows = self._array(entry) if isinstance(entry, Array) else self._sparse(entry)
            tables[name] = table_of(rows) if are_checked else as_table(rows, repr(name))
        return tables

    def _quantized(self, column: QuantizedColumn) -> Quantized:
        codes, scales = self._array(column.int8), self._array(column.scales)
        fits = (codes.dtype, scales.dtype, codes.dim()) == (torch.int8, torch.float32, 2)
        if not (fits and scales.shape == (2, codes.shape[1]) and scales.isfinite().all()):
            raise ValueError(f"{column.scales.file} does not fit the codes of its column")
        return Quantized(codes, scales)

    def _sparse(self, column: SparseColumn) -> torch.Tensor:
        parts = column.csr
        indptr, indices = (self._array(parts[n], [torch.int64]) for n in ("indptr", "indices"))
        values = self._array(parts["values"])
        if len(indptr) == 0 or values.shape != indices.shape:
            raise ValueError(f"{parts['values'].file} does not fit the rest of its sparse column")
        return sparse_matrix(indptr, indices, values, column.width)


def column_entry(group: Group, name: str) -> Array | SparseColumn | QuantizedColumn:
    """It takes the place of the plain entry in `group`."""
    entry: Any = group.columns[name]
    if not isinstance(entry, Struct):
        keys = entry if isinstance(entry, dict) else ()
        kind = SparseColumn if "csr" in keys else QuantizedColumn if "int8" in keys else Array
        group.columns[name] = entry = convert(entry, kind, f"{MANIFEST}: the column {name!r}")
    return cast(Array | SparseColumn | QuantizedColumn, entry)
