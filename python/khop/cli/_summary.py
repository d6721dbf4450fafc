"""What a dataset holds, from its manifest and labels alone."""

from typing import Any

from khop._base.arguments import shown
from khop._base.files import dtype_name
from khop._base.rows import is_sparse
from khop._data import EDGE_X, EDGE_Y, Dataset, Table, contents_of, labelled
from khop._graph import RelationKey


def contents(data: Dataset) -> dict[str, Any]:
    """The names of a plain graph's one node type and one relation are None."""
    held, imported = contents_of(data), data.metadata.get("import", {})
    graph, schema = held.structure, held.schema
    noted = {tuple(entry["key"]): entry for entry in imported.get("relations", [])}
    types = []
    for name, count, columns in zip(schema.types.keys, graph.node_counts, held.nodes, strict=True):
        record = imported.get("nodes", {}).get(name, {})
        types.append(
            {
                "name": name or None,
                "num_nodes": count,
                "columns": {key: _column(table) for key, table in columns.items()},
                "label": _label(record, columns.get("y")),
                "splits": record.get("splits", []),
            }
        )
    relations = [
        {
            "key": key if schema.typed else None,
            "num_edges": len(arrays["indices"]),
            "weighted": "weights" in arrays,
            "timed": "times" in arrays,
            "undirected": noted.get(key, {}).get("undirected", False),
            "reverse_of": noted.get(key, {}).get("reverse_of"),
            "columns": {name: _column(table) for name, table in columns.items()},
            "label": _label(noted.get(key, {}), columns.get(EDGE_Y)),
        }
        for key, arrays, columns in zip(
            schema.relations.keys, graph.edge_arrays, held.edges, strict=True
        )
    ]
    return {
        "num_nodes": sum(graph.node_counts),
        "num_edges": sum(graph.edge_counts),
        "node_types": types,
        "relations": relations,
        "time_unit": imported.get("time_unit"),
    }


def _label(record: dict[str, Any], y: Table | None) -> dict[str, object] | None:
    if y is None or not record.get("label"):
        return None
    return {**record["label"], "labelled": int(labelled(y).sum())}


def _describe_columns(x: dict[str, Any] | None, label: dict[str, Any] | None) -> list[str]:
    parts = []
    if x and len(x["shape"]) == 2:
        parts.append(f"{x['shape'][1]:,} {'sparse ' * x['sparse']}features")
    if label:
        classes = f": {shown(label['classes'])}" if "classes" in label else ""
        parts.append(f"{label['labelled']:,} labelled ({label['kind']}{classes})")
    return parts


def _column(table: Table) -> dict[str, object]:
    sparse = is_sparse(table.given)
    return {"shape": list(table.shape), "dtype": dtype_name(table.dtype), "sparse": sparse}


def relation_name(key: RelationKey | None) -> str:
    return "edges" if key is None else f"({', '.join(key)})"


def describe_contents(facts: dict[str, Any]) -> list[str]:
    """A line of totals, then a line for each node type and relation."""
    lines = [f"{facts['num_nodes']:,} nodes, {facts['num_edges']:,} edges"]
    for entry in facts["node_types"]:
        x = entry["columns"].get("x")
        parts = [f"{entry['num_nodes']:,}", *["no features"] * (not x)]
        parts += _describe_columns(x, entry["label"])
        if entry["splits"]:
            parts.append(f"splits {shown(entry['splits'])}")
        lines.append(f"  {entry['name'] or 'nodes'}: {', '.join(parts)}")
    for entry in facts["relations"]:
        marks = [mark for mark in ("undirected", "weighted", "timed") if entry[mark]]
        parts = [f"{entry['num_edges']:,}", *marks]
        parts += _describe_columns(entry["columns"].get(EDGE_X), entry["label"])
        lines.append(f"  {relation_name(entry['key'])}: {', '.join(parts)}")
    return lines
