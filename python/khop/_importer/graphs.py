"""Files that hold a whole graph, which NetworkX reads, as an edge table and a node table."""

import csv
import itertools
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from khop._importer.database import Database
from khop._importer.files import Converted, extension, reading
from khop._importer.layout import Layout
from khop._importer.notes import note
from khop._importer.text import all_lines, opened

KINDS = {
    ".graphml": "GraphML",
    ".gml": "GML",
    ".net": "a Pajek network",
    ".paj": "a Pajek network",
    ".adjlist": "an adjacency list",
    ".json": "node-link JSON",
}
_PAJEK_SECTIONS = [[], ["*arcs"], ["*edges"], ["*matrix"]]
Attributes = Mapping[object, object]


def read_graph(db: Database, path: Path) -> tuple[Converted, Converted]:
    """The edges and the nodes, each with a column for every attribute."""
    with reading(path, KINDS[extension(path)]):
        graph = _parsed(path)
    edges = _table(db, path, ["source", "target"], graph.edges(data=True), graph.graph, "edge")
    edges.layout.symmetric = not graph.is_directed()
    if edges.layout.symmetric:
        note(f"{path} is read as undirected, so each edge runs both ways")
    return edges, _table(db, path, ["id"], graph.nodes(data=True), graph.graph, "node")


def _parsed(path: Path) -> Any:  # NetworkX has no types
    import networkx  # slow to load

    kind = extension(path)
    if kind == ".graphml":
        return networkx.read_graphml(path)
    if kind == ".adjlist":
        listed = networkx.parse_adjlist(filter(None, map(str.strip, all_lines(path))))
        graph = networkx.Graph()  # with its nodes sorted, as those of an edge table are
        graph.add_nodes_from(sorted(listed, key=int if all(map(str.isdecimal, listed)) else str))
        graph.add_edges_from(listed.edges)
        return graph
    if kind == ".gml":  # a label is the node's name, if each has one of its own
        graph = networkx.parse_gml(all_lines(path), label=None)
        names = networkx.get_node_attributes(graph, "label")
        if len(set(map(str, names.values()))) < len(graph):
            return graph
        for _, attributes in graph.nodes(data=True):
            del attributes["label"]
        return networkx.relabel_nodes(graph, names)
    if kind == ".json":
        with opened(path) as file:
            data = json.load(file)
        graph = networkx.node_link_graph(data, edges="links" if "links" in data else "edges")
        if len(graph) != len(data["nodes"]):
            raise ValueError("its links name ids that its nodes lack, or two nodes share an id")
        return graph
    return _pajek(_one_pajek_section(all_lines(path)))


def _pajek(lines: list[str]) -> Any:
    import networkx

    graph = networkx.parse_pajek(lines)
    nodes = [attributes for _, attributes in graph.nodes(data=True)]
    declared = f"*vertices {len(graph)}" in (" ".join(line.lower().split()[:2]) for line in lines)
    if not (declared and all("id" in attributes for attributes in nodes)):
        raise ValueError("each of its vertices needs a line, and a label of its own")
    is_drawn = any(attributes.get(axis) for attributes in nodes for axis in "xy")
    for attributes, name in itertools.product(nodes, ["id"] if is_drawn else ["id", "x", "y"]):
        attributes.pop(name, None)
    return graph


def _one_pajek_section(lines: list[str]) -> list[str]:
    """NetworkX would read a second list of edges as more of the first, with its direction."""
    lines = [line for line in map(str.strip, lines) if line and not line.startswith("%")]
    followed = zip(lines, [*lines[1:], "*"], strict=True)
    kept = [a for a, b in followed if not (re.match(r"(?i)\*(arcs|edges)", a) and b[0] == "*")]
    sections = [line.split()[0].lower() for line in kept if line.startswith("*")]
    if [s for s in sections if s not in ("*network", "*vertices")] not in _PAJEK_SECTIONS:
        raise ValueError("khop reads one section of *Arcs, *Edges or *Matrix")
    return kept


def _table(
    db: Database,
    path: Path,
    keys: list[str],
    items: Iterable[tuple[Any, ...]],
    about: Mapping[str, Attributes],
    noun: str,
) -> Converted:
    defaults = about.get(f"{noun}_default", {})  # GraphML's
    rows = [(item[:-1], {**defaults, **item[-1]}) for item in items]
    names = list(dict.fromkeys(name for _, attributes in rows for name in attributes))
    header = keys + [f"{noun}_{name}" if name in keys else str(name) for name in names]
    copy = db.scratch_file()
    with copy.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([*ids, *map(attributes.get, names)] for ids, attributes in rows)
    return Converted(str(path), copy, Layout(",", 0, len(header), header))
