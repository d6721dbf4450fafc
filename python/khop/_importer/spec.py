"""What an import is asked to do, and the TOML schema that says it for a typed graph."""

import glob
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from khop._base.arguments import as_choice, as_int
from khop._graph import MAX_NODES

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

DROPPABLE = ("dangling", "incomplete", "repeated-ids", "repeated-edges", "self-loops")
LABEL_KINDS = ("class", "multi-label", "number")


@dataclass(frozen=True)
class Rules:
    """What to do about untidy rows, in every table."""

    drop: frozenset[str]
    add_nodes: bool
    fill_missing: bool
    time_format: str | None


@dataclass
class NodeSpec:
    """One node type. `features`, and a `label` that is not a column, go by row number."""

    file: Any = None
    header: bool | None = None
    id: str | None = None
    count: int | None = None
    label: Any = None
    label_kind: str | None = None
    features: Any = None
    feature_columns: list[str] | None = None
    time: Any = None
    split_files: dict[str, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.label_kind is not None:
            as_choice(self.label_kind, "`label_kind`", LABEL_KINDS)
        if self.count is not None:
            as_int(self.count, "count", most=MAX_NODES)


@dataclass
class EdgeSpec:
    """One edge table: a relation called `name`, or one for each value of the column `relation`."""

    file: Any
    source_type: str = ""
    target_type: str = ""
    name: str = ""
    header: bool | None = None
    source: str | None = None
    target: str | None = None
    relation: str | None = None
    weight: str | None = None
    time: str | None = None
    undirected: bool = False
    reverse: bool = False


@dataclass
class Spec:
    """A plain graph has one node type and one relation, whose names are empty."""

    nodes: dict[str, NodeSpec]
    edges: list[EdgeSpec]

    @property
    def typed(self) -> bool:
        return "" not in self.nodes


_COLUMN = (str, int)
_NODE_KEYS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("file", "features", "label_kind"), (str,)),
    **dict.fromkeys(("id", "label", "time"), _COLUMN),
    "header": (bool,),
    "count": (int,),
    "feature_columns": (list,),
}
_EDGE_KEYS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("file", "source_type", "target_type", "name"), (str,)),
    **dict.fromkeys(("source", "target", "relation", "weight", "time"), _COLUMN),
    **dict.fromkeys(("header", "undirected", "reverse"), (bool,)),
}
_TOML_NAMES = {str: "text", int: "an integer", bool: "true or false", list: "a list"}


def read_schema(path: Path) -> Spec:
    try:
        return _schema(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    except RecursionError as error:
        raise ValueError(f"{path}: its lists or tables are nested too deeply") from error


def _schema(document: dict[str, Any], folder: Path) -> Spec:
    node_entries, edge_entries = document.pop("nodes", {}), document.pop("edges", None)
    shaped = isinstance(node_entries, dict) and isinstance(edge_entries, list) and edge_entries
    if document or not shaped:
        found = f"; found the key {next(iter(document))!r}" if document else ""
        raise ValueError(f"a schema has [nodes.TYPE] tables and at least one [[edges]]{found}")
    nodes = {
        name: NodeSpec(**_entry(entry, f"[nodes.{name}]", _NODE_KEYS, folder))
        for name, entry in node_entries.items()
    }
    edges = []
    for number, entry in enumerate(edge_entries, 1):
        where = f"[[edges]] number {number}"
        values = _entry(entry, where, _EDGE_KEYS, folder)
        for key in ("file", "source_type", "target_type"):
            if not values.get(key):
                raise ValueError(f"{where} needs {key!r}")
        spec = EdgeSpec(**values)
        if bool(spec.name) == bool(spec.relation):
            raise ValueError(f"{where} needs either a 'name' or a 'relation' column")
        for name in sorted({spec.source_type, spec.target_type} - nodes.keys()):
            raise ValueError(f"{where} names the node type {name!r}; add a [nodes.{name}] table")
        edges.append(spec)
    if "" in nodes:
        raise ValueError("a node type's name cannot be empty")
    return Spec(nodes, edges)


def _entry(
    entry: Any, where: str, keys: dict[str, tuple[type, ...]], folder: Path
) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise ValueError(f"{where} must be a table of keys")
    values: dict[str, Any] = {}
    for key, value in entry.items():
        if key not in keys:
            raise ValueError(f"{where} has the unknown key {key!r}; it takes {', '.join(keys)}")
        if type(value) not in keys[key]:
            raise ValueError(f"{where}: {key} must be {_TOML_NAMES[keys[key][0]]}, not {value!r}")
        if isinstance(value, list) and not {*map(type, value)} <= {*_COLUMN}:
            raise ValueError(f"{where}: {key} must list names or numbers, not {value!r}")
        values[key] = str(value) if keys[key] is _COLUMN else value
        if key in ("file", "features") or (key in ("label", "time") and is_array_file(value)):
            if not value or "\0" in value:
                raise ValueError(f"{where}: {key} must name a file, not {value!r}")
            exists = os.path.exists(folder / value)
            is_pattern = key == "file" and not exists and glob.has_magic(value)
            values[key] = Path(glob.escape(str(folder)) if is_pattern else folder, value)
    return values


def is_array_file(value: Any) -> bool:
    return isinstance(value, str) and value.lower().endswith(".npy")
