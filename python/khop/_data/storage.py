"""The dataset folder, as docs/format.md describes it."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from khop._base import forms
from khop._base.files import DTYPES, dtype_name, map_tensor, replacing_folder, write_tensor
from khop._base.rows import is_sparse, sparse_matrix
from khop._data.columns.given import as_table
from khop._data.columns.table import Table
from khop._data.contents import Contents
from khop._data.ids import OriginalIds
from khop._data.manifest import METADATA, manifest_form
from khop._graph import PLAIN, Schema, Structure, graph_of

FORMAT = "khop-dataset"
VERSION = 1  # of datasets, partitions and checkpoints
MANIFEST = "manifest.json"

_OWN_NAMES = r"manifest\.json|(nodes|edges)\d+-[\w-]+\.npy"
_STRUCTURE_DTYPES = {
    **{name: [torch.int32] for name in ("indices", "owners", "rows")},
    "weights": [torch.float32, torch.float64],
}


class UnreadableError(ValueError):
    """Its message names the folder."""


def has_format(description: Path, name: str) -> bool:
    """Whether a JSON file says that it is of this format."""
    try:
        return bool(json.loads(description.read_bytes())["format"] == name)
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return False


def is_dataset(folder: Path) -> bool:
    return has_format(folder / MANIFEST, FORMAT)


def write(path: Path, contents: Contents) -> None:
    with replacing_folder(path, "dataset", is_dataset, _OWN_NAMES) as folder:
        write_files(folder, contents, {"format": FORMAT, "version": VERSION})


def write_files(folder: Path, contents: Contents, header: dict[str, Any]) -> None:
    graph, schema = contents.structure, contents.schema
    metadata = json.loads(json.dumps(contents.metadata))
    forms.check(metadata, METADATA, "metadata")  # or the folder would not open
    types = []
    for t, name in enumerate(schema.types.keys):
        ids, stem = contents.ids[t], f"nodes{t}"
        types.append(
            {
                "name": name,
                "count": graph.node_counts[t],
                "ids": ids and _write_array(folder, f"{stem}-ids", ids.stored),
                **_write_group(folder, stem, graph.node_arrays[t], contents.nodes[t]),
            }
        )
    relations = [
        {
            "key": key,
            **_write_group(folder, f"edges{r}", graph.edge_arrays[r], contents.edges[r]),
        }
        for r, key in enumerate(schema.relations.keys)
    ]
    manifest = {
        **header,
        "typed": schema.typed,
        "node_types": types,
        "relations": relations,
        "metadata": metadata,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def _write_array(folder: Path, stem: str, tensor: torch.Tensor) -> dict[str, Any]:
    write_tensor(folder / f"{stem}.npy", tensor)
    return {"file": f"{stem}.npy", "dtype": dtype_name(tensor.dtype), "shape": list(tensor.shape)}


def _write_arrays(folder: Path, stem: str, arrays: dict[str, torch.Tensor]) -> dict[str, Any]:
    return {name: _write_array(folder, f"{stem}-{name}", array) for name, array in arrays.items()}


def _write_group(
    folder: Path, stem: str, structure: dict[str, torch.Tensor], columns: dict[str, Table]
) -> dict[str, Any]:
    entries = {}
    for index, (name, table) in enumerate(columns.items()):  # a user's name is never a file name
        column = table.host_rows()
        if is_sparse(column):
            parts = {
                "indptr": column.crow_indices(),
                "indices": column.col_indices(),
                "values": column.values(),
            }
            csr = _write_arrays(folder, f"{stem}-column{index}", parts)
            entries[name] = {"csr": csr, "width": column.shape[1]}
        else:
            entries[name] = _write_array(folder, f"{stem}-column{index}", column)
    return {"structure": _write_arrays(folder, stem, structure), "columns": entries}


@contextlib.contextmanager
def explaining(path: Path, description: str) -> Iterator[None]:
    """Turns whatever a damaged folder causes into one error that names it."""
    try:
        yield
    except UnreadableError:
        raise
    except KeyError as error:
        raise UnreadableError(
            f"cannot open {path}: {description} lacks the entry {error}"
        ) from error
    except (
        ValueError,
        IndexError,
        TypeError,
        AttributeError,
        RuntimeError,
        OverflowError,
    ) as error:
        raise UnreadableError(f"cannot open {path}: {error}") from error


def read_description(file: Path, header: dict[str, Any], form: dict[str, Any]) -> dict[str, Any]:
    """A JSON file that has the entries of `header`, a version that this khop reads, and `form`."""
    found: dict[str, Any] = forms.parse(file.read_bytes(), file.name)
    forms.check(found, {"version": forms.COUNT[1:]}, file.name)
    for key, value in header.items():
        if found[key] != value:
            raise ValueError(f"its {key} is {found[key]!r}, not {value!r}")
    if found["version"] > VERSION:
        raise ValueError(
            f"it has format version {found['version']}, but this khop reads up to {VERSION}; "
            "upgrade khop"
        )
    forms.check(found, form, file.name)
    return found


def read(path: Path, header: dict[str, Any]) -> Contents:
    """`header` has the entries that the manifest must hold."""
    if not (path / MANIFEST).is_file():
        reason = f"it has no {MANIFEST}" if path.exists() else "it does not exist"
        raise FileNotFoundError(f"{path} is not a khop dataset: {reason}")
    with explaining(path, MANIFEST):
        form = manifest_form(of_part="part" in header)
        return _read(path, read_description(path / MANIFEST, header, form))


def _read(folder: Path, manifest: dict[str, Any]) -> Contents:
    types, relations = manifest["node_types"], manifest["relations"]
    names = tuple(entry["name"] for entry in types)
    keys = tuple(tuple(entry["key"]) for entry in relations)
    schema = Schema.of(names, keys) if manifest["typed"] else PLAIN
    if (schema.types.keys, schema.relations.keys) != (names, keys) or len(set(keys)) < len(keys):
        raise ValueError("its node types and relations do not match, or are out of order")
    counts = [entry["count"] for entry in types]
    graph = Structure.adopt(
        schema,
        counts,
        [_read_structure(folder, entry["structure"]) for entry in types],
        [_read_structure(folder, entry["structure"]) for entry in relations],
    )
    for arrays, edges in zip(graph.edge_arrays, graph.edge_counts, strict=True):
        if len(arrays.get("weights", ())) != len(arrays.get("cumulative_weights", ())):
            raise ValueError(f"the weights of a relation do not match its {edges} edges")
    return Contents(
        graph_of(graph),
        [_read_columns(folder, entry["columns"]) for entry in types],
        [_read_columns(folder, entry["columns"]) for entry in relations],
        [_read_ids(folder, entry["ids"], entry["count"]) for entry in types],
        manifest["metadata"],
    )


def _read_array(folder: Path, entry: dict[str, Any]) -> torch.Tensor:
    name, dtype = entry["file"], DTYPES.get(entry["dtype"])
    if dtype is None:
        raise ValueError(f"{name} is said to hold {entry['dtype']!r}, which is no dtype of khop's")
    if Path(name).name != name or not os.path.isfile(folder / name):
        raise ValueError(f"the file {name!r} is missing from the dataset's folder")
    return map_tensor(folder / name, dtype, tuple(entry["shape"]))


def _read_vector(folder: Path, entry: dict[str, Any], dtypes: list[torch.dtype]) -> torch.Tensor:
    array = _read_array(folder, entry)
    if array.dim() != 1 or array.dtype not in dtypes:
        raise ValueError(f"{entry['file']} must be a vector of {dtype_name(dtypes[0])}")
    return array


def _read_structure(folder: Path, entries: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {
        name: _read_vector(folder, entry, _STRUCTURE_DTYPES.get(name, [torch.int64]))
        for name, entry in entries.items()
    }


def _read_ids(folder: Path, entry: dict[str, Any] | None, count: int) -> OriginalIds | None:
    if entry is None:
        return None
    stored = _read_vector(folder, entry, [torch.int64, torch.uint8])
    if stored.dtype == torch.int64 and len(stored) != count:
        raise ValueError(f"{entry['file']} has {len(stored)} ids for {count} nodes")
    return OriginalIds(stored, count)


def _read_columns(folder: Path, entries: dict[str, Any]) -> dict[str, Table]:
    return {
        name: as_table((_read_sparse if "csr" in entry else _read_array)(folder, entry), repr(name))
        for name, entry in entries.items()
    }


def _read_sparse(folder: Path, entry: dict[str, Any]) -> torch.Tensor:
    parts = entry["csr"]
    indptr, indices = (_read_vector(folder, parts[n], [torch.int64]) for n in ("indptr", "indices"))
    values = _read_array(folder, parts["values"])
    if len(indptr) == 0 or values.shape != indices.shape:
        raise ValueError(f"{parts['values']['file']} does not fit the rest of its sparse column")
    return sparse_matrix(indptr, indices, values, entry["width"])
