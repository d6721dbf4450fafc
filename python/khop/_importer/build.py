"""Carries out an import: tables to arrays in a scratch folder, and those to a dataset."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from khop._base.arguments import shown
from khop._base.devices import host_by_default
from khop._base.folders import check_replaceable, scratch_folder
from khop._data import DATASET, ColumnLike, Dataset, import_record
from khop._graph import Graph, Key, RelationKey
from khop._importer import graphs
from khop._importer.columns import node_columns
from khop._importer.database import Array, Database, scratch_database
from khop._importer.edges import EdgeTable, Relation
from khop._importer.files import extension, files_of, is_path
from khop._importer.nodes import NodeType
from khop._importer.notes import note, warn
from khop._importer.spec import EdgeSpec, NodeSpec, Rules, Spec
from khop._importer.times import common_unit, times_of


class _Nodes(NamedTuple):
    size: int
    ids: Array
    time: torch.Tensor | None
    columns: dict[str, ColumnLike]


@host_by_default()
def build(path: Path, spec: Spec, rules: Rules, memory: int) -> None:
    check_replaceable(path, DATASET)
    inputs = [file for own in spec.nodes.values() for file in (own.file, *own.arrays().values())]
    for file in filter(is_path, [edges.file for edges in spec.edges] + inputs):
        if Path(file).resolve().is_relative_to(path.resolve()):
            raise ValueError(f"{file} is inside {path}, which the import replaces; move it out")

    def every(records: Mapping[Key, object], field: str) -> Any:
        found = {key: getattr(record, field) for key, record in records.items()}
        return next(iter(found.values())) if "" in spec.nodes else found

    with scratch_folder(path.resolve(), "import") as folder:
        with scratch_database(folder, memory) as db:  # closed before the graph needs the memory
            nodes, relations, record = _read(db, spec, rules)
        if rules.quantizes and not any("x" in own.columns for own in nodes.values()):
            raise ValueError("`quantize` is for the nodes' features, but there are none")
        graph = Graph.from_edges(
            every(relations, "pairs"),
            every(nodes, "size"),
            weight=every(relations, "weight"),
            time=every(relations, "time"),
            node_time=every(nodes, "time"),
        )
        edges = every(relations, "columns")
        relations.clear()  # unmaps the edge lists
        metadata = {"import": record}  # other keys stay free for users
        has_dates = record["time_unit"] or "date" in import_record(metadata).encodings()
        if rules.time_format is not None and not has_dates:
            warn("`time_format` is not used without `time` or `node_time`")
        data = Dataset(
            graph, every(nodes, "columns"), edges, ids=every(nodes, "ids"), metadata=metadata
        )
        data.save(path)


def _read_graph_file(db: Database, edges: EdgeSpec, nodes: NodeSpec) -> None:
    """Puts the tables that a file in a graph's own format holds in the place of that file."""
    if not is_path(edges.file) or extension(Path(edges.file)) not in graphs.KINDS:
        return
    file, *more = files_of(os.fspath(edges.file))
    if more:
        raise ValueError(f"{edges.file} matches many files, but each holds a graph; name one")
    edges.file, own_nodes = graphs.read_graph(db, file)
    by_row = nodes.arrays() and extension(file) != ".adjlist"  # whose nodes are sorted
    if nodes.file is None and edges.source_type == edges.target_type:
        nodes.file = own_nodes
        if by_row:
            warn(f"{file}: an array's rows are taken to be in the order of its nodes, not by id")
    elif attributes := (own_nodes.layout.header or [])[1:]:
        note(f"{file}: its nodes' attributes are not used: {shown(attributes)}")


def _read(
    db: Database, spec: Spec, rules: Rules
) -> tuple[dict[str, _Nodes], dict[RelationKey, Relation], dict[str, object]]:
    for edges in spec.edges:
        _read_graph_file(db, edges, spec.nodes[edges.source_type])
    types = {name: NodeType(db, name, own, rules) for name, own in spec.nodes.items()}
    tables = [EdgeTable(db, own, rules) for own in spec.edges]
    for table in tables:
        table.offer_ids(types)
    for own in types.values():
        own.number()
    if not any(own.count for own in types.values()):
        raise ValueError(f"{tables[0].table.title} has no edges, and there are no nodes")

    timed = {name: own.column("time") for name, own in types.items() if own.spec.time is not None}
    times = {name: times_of(*column, rules.time_format) for name, column in timed.items()}
    unit = common_unit([*times.values(), *(t.times for t in tables if t.times)])

    nodes, records = {}, {}
    for name, own in types.items():
        time = None
        if unit and name in timed:
            (source, column), stamp = timed[name], times[name].in_unit(unit)
            source.refuse(f"{stamp} IS NULL", [column], "no time", "give every node a time")
            time = db.vector(source.sql, [stamp], torch.int64)
        columns, records[name] = node_columns(own)
        if name in timed:
            records[name]["time"] = timed[name][0].names[timed[name][1]]
        nodes[name] = _Nodes(own.count, own.ids(), time, columns)

    relations: dict[RelationKey, Relation] = {}
    for table in tables:
        for relation in table.relations(types, unit):
            if relations.setdefault(relation.key, relation) is not relation:
                raise ValueError(f"the relation {relation.key} is defined twice; rename one")
    noted = ("key", "undirected", "reverse_of")
    described = [
        {field: getattr(own, field) for field in noted} | own.record for own in relations.values()
    ]
    record = {"nodes": records, "relations": described, "time_unit": unit}
    return (
        nodes,
        relations,
        record | {"time_format": rules.time_format, "fill_missing": rules.fill_missing},
    )
