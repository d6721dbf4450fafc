"""Carries out an import: tables to arrays in a scratch folder, and those to a dataset."""

from pathlib import Path
from typing import Any, NamedTuple

import torch

from khop._base.files import check_replaceable, scratch_folder
from khop._data import Dataset, is_dataset
from khop._graph import Graph
from khop._importer import values
from khop._importer.columns import node_columns
from khop._importer.database import Database, scratch_database
from khop._importer.edges import EdgeTable, Relation
from khop._importer.nodes import NodeType
from khop._importer.spec import Rules, Spec
from khop._importer.table import is_path


class _Nodes(NamedTuple):
    count_: int
    ids: Any
    time: torch.Tensor | None
    columns: dict[str, Any]


def build(path: Path, spec: Spec, rules: Rules, memory: int) -> None:
    check_replaceable(path, "dataset", is_dataset)
    _check_inputs_survive(path, spec)
    with scratch_folder(path.resolve(), "import") as folder:
        with scratch_database(folder, memory) as db:  # closed before the graph needs the memory
            nodes, relations, metadata = _read(db, spec, rules)

        def by_type(field: str) -> Any:
            found = {name: getattr(own, field) for name, own in nodes.items()}
            return found if spec.typed else found[""]

        def by_relation(field: str) -> Any:
            found = {own.key: getattr(own, field) for own in relations}
            return found if spec.typed else found["", "", ""]

        graph = Graph.from_edges(
            by_relation("pairs"),
            by_type("count_"),
            weight=by_relation("weight"),
            time=by_relation("time"),
            node_time=by_type("time"),
        )
        relations.clear()  # unmaps the edge lists
        Dataset(graph, by_type("columns"), ids=by_type("ids"), metadata=metadata).save(path)


def _check_inputs_survive(path: Path, spec: Spec) -> None:
    inputs = [edges.file for edges in spec.edges]
    for own in spec.nodes.values():
        inputs += [
            own.file,
            *(v for v in (own.features, own.label, own.time) if isinstance(v, Path)),
        ]
    for file in filter(is_path, inputs):
        if Path(file).resolve().is_relative_to(path.resolve()):
            raise ValueError(f"{file} is inside {path}, which the import replaces; move it out")


def _read(
    db: Database, spec: Spec, rules: Rules
) -> tuple[dict[str, _Nodes], list[Relation], dict[str, Any]]:
    types = {name: NodeType(db, name, own, rules) for name, own in spec.nodes.items()}
    tables = [EdgeTable(db, own, rules) for own in spec.edges]
    for table in tables:
        table.offer_ids(types)
    for own in types.values():
        own.number()
    if not any(own.count for own in types.values()):
        raise ValueError(f"{tables[0].table.title} has no edges, and there are no nodes")

    timed = {name: own.column("time") for name, own in types.items() if own.spec.time is not None}
    times = {name: values.times(*column, rules.time_format) for name, column in timed.items()}
    unit = values.common_unit([*times.values(), *(t.times for t in tables if t.times)])

    nodes, records = {}, {}
    for name, own in types.items():
        time = None
        if unit and name in timed:
            (source, column), stamp = timed[name], times[name].in_unit(unit)
            source.refuse(f"{stamp} IS NULL", [column], "no time", "give every node a time")
            time = db.vector(source.sql, [stamp], torch.int64)
        columns, records[name] = node_columns(own)
        nodes[name] = _Nodes(own.count, own.ids(), time, columns)

    relations, described = [], {}
    for table in tables:
        for relation in table.relations(types, unit):
            if relation.key in described:
                raise ValueError(f"the relation {relation.key} is defined twice; rename one")
            relations.append(relation)
            described[relation.key] = {
                "key": relation.key,
                "undirected": table.undirected,
                "reverse_of": relation.reverse_of,
            }
    metadata = {"nodes": records, "relations": list(described.values()), "time_unit": unit}
    return nodes, relations, {"import": metadata}  # other keys stay free for users
