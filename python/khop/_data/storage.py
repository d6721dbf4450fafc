"""The dataset folder, as docs/format.md describes it."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from khop._base.files import DTYPES, dtype_name, map_tensor, write_tensor
from khop._base.folders import replacing_folder
from khop._base.records import Format, Named, convert, explaining
from khop._base.rows import is_sparse, sparse_matrix
from khop._data.columns.given import as_table
from khop._data.columns.table import Table
from khop._data.contents import Contents
from khop._data.ids import OriginalIds
from khop._data.manifest import Array, Group, Manifest, SparseColumn, StoredRelation, StoredType
from khop._graph import PLAIN, RELATION_ARRAYS, Schema, Structure, graph_of

MANIFEST = "manifest.json"
_OWN_NAMES = r"manifest\.json|(nodes|edges)\d+-[\w-]+\.npy"
DATASET = Format("khop-dataset", 2, MANIFEST, "dataset", _OWN_NAMES)
_STRUCTURE_DTYPES = {
    **{name: [torch.int32] for name in ("indices", "owners", "rows")},
    "weights": [torch.float32, torch.float64],
}


def write(path: Path, contents: Contents) -> None:
    with replacing_folder(path, DATASET) as folder:
        DATASET.write(folder, write_arrays(folder, contents))


def write_arrays(folder: Path, contents: Contents) -> Manifest:
    """Returns the manifest that describes them."""
    graph, schema = contents.structure, contents.schema
    # First, so that metadata with which the folder would not open is refused at once.
    manifest = Manifest(schema.typed, [], [], json.loads(json.dumps(contents.metadata)))
    for t, (name, ids) in enumerate(zip(schema.types.keys, contents.ids, strict=True)):
        stored = None if ids is None else _write_array(folder, f"nodes{t}-ids", ids.stored)
        group = _write_group(folder, f"nodes{t}", graph.node_arrays[t], contents.nodes[t])
        manifest.node_types.append(StoredType(*group, name, graph.node_counts[t], stored))
    for r, key in enumerate(schema.relations.keys):
        group = _write_group(folder, f"edges{r}", graph.edge_arrays[r], contents.edges[r])
        manifest.relations.append(StoredRelation(*group, key))
    return manifest


def _write_array(folder: Path, stem: str, tensor: torch.Tensor) -> Array:
    write_tensor(folder / f"{stem}.npy", tensor)
    return Array(f"{stem}.npy", dtype_name(tensor.dtype), tuple(tensor.shape))


def _write_named(folder: Path, stem: str, **arrays: torch.Tensor) -> Named[Array]:
    return Named({name: _write_array(folder, f"{stem}-{name}", a) for name, a in arrays.items()})


def _write_group(
    folder: Path, stem: str, structure: dict[str, torch.Tensor], columns: dict[str, Table]
) -> tuple[Named[Array], dict[str, object]]:
    entries: dict[str, object] = {}
    for index, (name, table) in enumerate(columns.items()):  # a user's name is never a file name
        x, own = table.host_rows(), f"{stem}-column{index}"
        if is_sparse(x):
            parts = {"indptr": x.crow_indices(), "indices": x.col_indices(), "values": x.values()}
            entries[name] = SparseColumn(_write_named(folder, own, **parts), x.shape[1])
        else:
            entries[name] = _write_array(folder, own, x)
    return _write_named(folder, stem, **structure), entries


def read(folder: Path, kind: Format = DATASET, expected: Mapping[str, object] = {}) -> Contents:
    """A dataset, or a partition whose manifest must hold the entries `expected`."""
    with explaining(folder, MANIFEST):
        manifest = convert(kind.load(folder, expected), Manifest, MANIFEST)
        types, relations = manifest.node_types, manifest.relations
        return Contents(
            graph_of(_read_graph(folder, manifest, of_part=kind is not DATASET)),
            [_read_columns(folder, entry) for entry in types],
            [_read_columns(folder, entry) for entry in relations],
            [_read_ids(folder, entry) for entry in types],
            manifest.metadata,
        )


def _read_graph(folder: Path, manifest: Manifest, of_part: bool) -> Structure:
    types, relations = manifest.node_types, manifest.relations
    names, keys = tuple(entry.name for entry in types), tuple(entry.key for entry in relations)
    schema = Schema.of(names, keys) if manifest.typed else PLAIN
    if (schema.types.keys, schema.relations.keys) != (names, keys) or len(set(keys)) < len(keys):
        raise ValueError("its node types and relations do not match, or are out of order")
    of_types = ["owners", "rows"] * of_part, ["times"]
    of_relations = ["indptr", "indices", *["global_ids"] * of_part], [*RELATION_ARRAYS, "weights"]
    graph = Structure.adopt(
        schema,
        [entry.count for entry in types],
        [_read_structure(folder, entry, entry.name, *of_types) for entry in types],
        [_read_structure(folder, entry, entry.key, *of_relations) for entry in relations],
    )
    for arrays, edges in zip(graph.edge_arrays, graph.edge_counts, strict=True):
        if len(arrays.get("weights", ())) != len(arrays.get("cumulative_weights", ())):
            raise ValueError(f"the weights of a relation do not match its {edges} edges")
    return graph


def _read_array(folder: Path, entry: Array, vector_of: Sequence[torch.dtype] = ()) -> torch.Tensor:
    name, dtype = entry.file, DTYPES.get(entry.dtype)
    if dtype is None:
        raise ValueError(f"{name} is said to hold {entry.dtype!r}, which is no dtype of khop's")
    if Path(name).name != name or not os.path.isfile(folder / name):
        raise ValueError(f"the file {name!r} is missing from the dataset's folder")
    if vector_of and (len(entry.shape) != 1 or dtype not in vector_of):
        raise ValueError(f"{name} must be a vector of {dtype_name(vector_of[0])}")
    return map_tensor(folder / name, dtype, entry.shape)


def _read_structure(
    folder: Path, group: Group, owner: object, needed: list[str], optional: list[str]
) -> dict[str, torch.Tensor]:
    # Ignoring a misspelt name would drop an array, and so change the graph.
    if unknown := group.structure.keys() - {*needed, *optional}:
        raise ValueError(f"{MANIFEST} gives {owner!r} the unknown array {min(unknown)!r}")
    return {
        name: _read_array(folder, group.structure[name], _STRUCTURE_DTYPES.get(name, [torch.int64]))
        for name in dict.fromkeys([*group.structure, *needed])
    }


def _read_ids(folder: Path, entry: StoredType) -> OriginalIds | None:
    if entry.ids is None:
        return None
    stored = _read_array(folder, entry.ids, [torch.int64, torch.uint8])
    if stored.dtype == torch.int64 and len(stored) != entry.count:
        raise ValueError(f"{entry.ids.file} has {len(stored)} ids for {entry.count} nodes")
    return OriginalIds(stored, entry.count)


def _read_columns(folder: Path, group: Group) -> dict[str, Table]:
    tables = {}
    for name, entry in group.columns.items():
        place = f"{MANIFEST}: the column {name!r}"
        if isinstance(entry, dict) and "csr" in entry:
            rows = _read_sparse(folder, convert(entry, SparseColumn, place))
        else:
            rows = _read_array(folder, convert(entry, Array, place))
        tables[name] = as_table(rows, repr(name))
    return tables


def _read_sparse(folder: Path, column: SparseColumn) -> torch.Tensor:
    parts = column.csr
    indptr, indices = (_read_array(folder, parts[n], [torch.int64]) for n in ("indptr", "indices"))
    values = _read_array(folder, parts["values"])
    if len(indptr) == 0 or values.shape != indices.shape:
        raise ValueError(f"{parts['values'].file} does not fit the rest of its sparse column")
    return sparse_matrix(indptr, indices, values, column.width)
