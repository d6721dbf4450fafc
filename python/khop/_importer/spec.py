"""What an import is asked to do, and the TOML schema that says it for a typed graph."""

import difflib
import glob
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import msgspec

from khop._base.arguments import as_choice, as_int, shown
from khop._graph import MAX_NODES

T = TypeVar("T")
DROPPABLE = ("dangling", "incomplete", "repeated-ids", "repeated-edges", "self-loops")
LABEL_KINDS = ("class", "multi-label", "number")
FEATURE_KINDS = ("number", "category", "date", "text", "vector")
Column = str | int  # a name, or a number from 1


@dataclass(frozen=True)
class Rules:
    """How to read every table, and what to do about untidy rows."""

    drop: frozenset[str]
    add_nodes: bool
    fill_missing: bool
    time_format: str | None
    text_model: str | None = None
    quantizes: bool = False


@dataclass
class NodeSpec:
    """One node type. `features`, and a `label` that is not a column, go by row number."""

    file: object = None
    header: bool | None = None
    id: Column | None = None
    count: int | None = None
    label: object = None
    label_kind: str | None = None
    features: object = None
    feature_columns: list[Column] | None = None
    time: object = None
    split_files: dict[str, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.label_kind is not None:
            as_choice(self.label_kind, "`label_kind`", LABEL_KINDS)
        if self.count is not None:
            as_int(self.count, "count", most=MAX_NODES)

    def arrays(self) -> dict[str, object]:
        """What goes by row number."""
        given = {"label": self.label, "time": self.time}
        found = {role: rows for role, rows in given.items() if not isinstance(rows, Column | None)}
        return found if self.features is None else {"features": self.features, **found}


@dataclass
class EdgeSpec:
    """One edge table: a relation called `name`, or one for each value of the column `relation`."""

    file: object
    source_type: str = ""
    target_type: str = ""
    name: str = ""
    header: bool | None = None
    source: Column | None = None
    target: Column | None = None
    relation: Column | None = None
    weight: Column | None = None
    time: Column | None = None
    undirected: bool = False
    reverse: bool = False
    label: Column | None = None
    label_kind: str | None = None
    feature_columns: list[Column] | None = None

    def __post_init__(self) -> None:
        if self.label_kind is not None:
            as_choice(self.label_kind, "`label_kind`", LABEL_KINDS)

    def both_ways(self) -> "EdgeSpec":
        """With reversed edges in the same relation, or where it cannot hold them, in new ones."""
        within = self.relation is None and self.source_type == self.target_type
        return replace(self, undirected=within, reverse=not within)


@dataclass
class Spec:
    """A plain graph has one node type and one relation, whose names are empty."""

    nodes: dict[str, NodeSpec]
    edges: list[EdgeSpec]


def without_kind(name: str) -> tuple[str, str | None]:
    """Splits a name like "notes:text"."""
    bare, _, kind = name.rpartition(":")
    return (bare, kind) if bare and kind in FEATURE_KINDS else (name, None)


def read_schema(path: Path, of_database: Callable[[dict[str, object], Path], T]) -> Spec | T:
    """`of_database` takes a schema that describes a database, and the schema's folder."""
    try:
        document = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
        is_database = "tables" in document or "source" in document
        return of_database(document, path.parent) if is_database else _schema(document, path.parent)
    except (ValueError, msgspec.DecodeError) as error:
        raise ValueError(f"{path}: {error}") from error
    except RecursionError as error:
        raise ValueError(f"{path}: its lists or tables are nested too deeply") from error


def _schema(document: dict[str, object], folder: Path) -> Spec:
    nodes, edges = document.pop("nodes", {}), document.pop("edges", None)
    if document or not (isinstance(nodes, dict) and isinstance(edges, list) and edges):
        found = f"; found the key {next(iter(document))!r}" if document else ""
        raise ValueError(f"a schema has [nodes.TYPE] tables and at least one [[edges]]{found}")
    if "" in nodes:
        raise ValueError("a node type's name cannot be empty")
    spec = Spec({}, [])
    for name, entry in nodes.items():
        spec.nodes[name] = NodeSpec(**_entry(entry, f"[nodes.{name}]", NodeSpec, folder))
    for number, entry in enumerate(edges, 1):
        where = f"[[edges]] number {number}"
        values = _entry(entry, where, EdgeSpec, folder)
        for key in ("file", "source_type", "target_type"):
            if not values.get(key):
                raise ValueError(f"{where} needs {key!r}")
        if bool(values.get("name")) == bool(values.get("relation")):
            raise ValueError(f"{where} needs either a 'name' or a 'relation' column")
        for name in sorted({values["source_type"], values["target_type"]} - nodes.keys()):
            raise ValueError(f"{where} names the node type {name!r}; add a [nodes.{name}] table")
        spec.edges.append(EdgeSpec(**values))
    return spec


def _entry(entry: object, where: str, kind: type, folder: Path) -> dict[str, Any]:
    """The keys are the fields of `kind`. One that takes any object holds a file or column here."""
    if not isinstance(entry, dict):
        raise ValueError(f"{where} must be a table of keys")
    types = {key: hint for key, hint in get_type_hints(kind).items() if key != "split_files"}
    for key, value in entry.items():
        if key not in types:
            near = shown(difflib.get_close_matches(key, types, n=10, cutoff=0))
            raise ValueError(f"{where} has the unknown key {key!r:.60}; the nearest are {near}")
        any_form = types[key] is object
        is_file = key in ("file", "features") or (any_form and is_npy(value))
        try:
            msgspec.convert(value, str if is_file else Column if any_form else types[key])
        except msgspec.ValidationError as error:
            reason = str(error).replace(" | null", "")  # which TOML does not have
            raise ValueError(f"{where}: {key} cannot be {value!r:.60}. {reason}") from None
        if is_file:
            if not value or "\0" in value:
                raise ValueError(f"{where}: {key} must name a file, not {value!r}")
            exists = os.path.exists(folder / value)
            is_pattern = key == "file" and not exists and glob.has_magic(value)
            entry[key] = Path(glob.escape(str(folder)) if is_pattern else folder, value)
    return entry


def is_npy(value: object) -> bool:
    return isinstance(value, str) and value.lower().endswith(".npy")
