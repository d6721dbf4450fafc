"""Describes a folder of the Open Graph Benchmark's node or link tasks as an import."""

import csv
import re
from pathlib import Path

import numpy as np

from khop._base.arguments import shown
from khop._graph import RelationKey
from khop._importer.database import Array
from khop._importer.files import Converted, check_fetched, reading
from khop._importer.layout import Layout
from khop._importer.notes import note, warn
from khop._importer.spec import EdgeSpec, NodeSpec, Spec
from khop._importer.text import all_lines

# These store one direction of each edge, which only OGB's own code records.
_UNDIRECTED = re.compile(r"(ogb[nl][-_])?(products|proteins|ppa|ppassoc|collab|ddi)([-_]\w+)?")
_THEIR_SPLITS = {"sales_ranking", "species", "throughput", "target"}
_DIRECTED = re.compile(r"(ogb[nl][-_])?(arxiv|papers100m|mag|citation|wikikg|biokg).*")
_EDGE_FILES = {"edge_weight": "weight", "edge_year": "time", "edge_reltype": "relation"}
_PLAIN: RelationKey = ("", "", "")


class _Raw:
    """The folder `raw`, as text files or as archives of arrays. It notes what has been taken."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.unused = {str(p.relative_to(folder)) for p in folder.rglob("*.*") if p.is_file()}

    def file(self, *parts: str) -> Path | None:
        path = self.folder.joinpath(*parts)
        self.unused.discard(str(path.relative_to(self.folder)))
        return path if path.exists() else None

    def rows(self, *parts: str) -> list[list[str]]:
        check_fetched(path := self.file(*parts) or self.folder.joinpath(*parts))
        return list(filter(None, csv.reader(all_lines(path))))

    def arrays(self, name: str) -> dict[str, Array]:
        if (path := self.file(name)) is None:
            return {}
        check_fetched(path)
        with reading(path, "an archive of arrays"), np.load(path) as archive:
            return dict(archive)

    def single(self, counts: object) -> int:
        """The only graph's entry in a list with one for each graph."""
        with reading(self.folder, "an OGB folder"):
            numbers = np.asarray(counts).astype(np.int64).ravel()
        if len(numbers) != 1:
            raise ValueError(f"{self.folder} holds {len(numbers):,} graphs, but khop imports one")
        return int(numbers[0])


def ogb_spec(folder: Path, undirected: bool) -> Spec:
    raw = _Raw(folder / "raw")
    if "edge.csv.gz" in raw.unused or (raw.folder / "relations").is_dir():
        spec = _of_text(raw)
    elif raw.unused & {"data.npz", "edge_index_dict.npz"}:
        spec = _of_arrays(raw)
    else:
        raise ValueError(
            f"{raw.folder} has none of edge.csv.gz, relations, data.npz and edge_index_dict.npz"
        )
    splits = sorted(path for path in folder.glob("split/*") if path.is_dir())
    for name, nodes in spec.nodes.items():
        own = {split.name: split / name for split in splits}
        has_labels = nodes.label is not None
        nodes.split_files = {
            n: p for n, p in own.items() if has_labels and (p / "train.csv.gz").exists()
        }
    taken = {name for nodes in spec.nodes.values() for name in nodes.split_files}
    unused = sorted(raw.unused) + [
        f"split/{path.name}" for path in splits if path.name not in taken
    ]
    if unused := [
        name for name in unused if not re.search("has-label|triplet-type|num.edge", name)
    ]:
        note(f"{folder}: not used: {shown(unused)}")
    name = folder.resolve().name.lower()
    is_known = _UNDIRECTED.fullmatch(name) or _THEIR_SPLITS & {path.name for path in splits}
    if is_known and "" in spec.nodes:
        note(f"{folder} stores one direction of each edge, so the other is added")
    elif not undirected and not _DIRECTED.fullmatch(name):
        warn(
            f"{folder}: OGB stores one direction of an undirected edge; "
            "`undirected=True` adds the other"
        )
    if undirected or (is_known and "" in spec.nodes):
        spec.edges = [edges.both_ways() for edges in spec.edges]
    if any(edges.relation is not None for edges in spec.edges):
        spec.nodes = {"node": spec.nodes[""]}
    return spec


def _of_text(raw: _Raw) -> Spec:
    if "edge.csv.gz" in raw.unused:
        keys, counts = [_PLAIN], {"": raw.single(raw.rows("num-node-list.csv.gz"))}
    else:
        with reading(raw.folder, "an OGB folder"):
            keys = [(a, name, b) for a, name, b in raw.rows("triplet-type-list.csv.gz")]
            counts = {
                t: raw.single(n) for t, *n in zip(*raw.rows("num-node-dict.csv.gz"), strict=True)
            }
    spec = Spec({}, [])
    for name, count in counts.items():
        of_features, of_labels = (("node-feat", name), ("node-label", name)) if name else ((), ())
        spec.nodes[name] = NodeSpec(
            count=count,
            features=raw.file(*of_features, "node-feat.csv.gz"),
            label=raw.file(*of_labels, "node-label.csv.gz"),
            time=raw.file(*of_features, "node_year.csv.gz"),
        )
    for key in keys:
        spec.edges.append(_text_edges(raw, key))
    return spec


def _text_edges(raw: _Raw, key: RelationKey) -> EdgeSpec:
    own = ("relations", "___".join(key)) if key != _PLAIN else ()
    check_fetched(file := raw.file(*own, "edge.csv.gz") or raw.folder.joinpath(*own, "edge.csv.gz"))
    sizes = *own, "num-edge-list.csv.gz"
    count = raw.single(raw.rows(*sizes)) if raw.file(*sizes) else None
    files = {name: raw.file(*own, f"{name}.csv.gz") for name in _EDGE_FILES}
    if own:  # there it only numbers the folder's relation
        del files["edge_reltype"]
    if more := {name: _numbers(path) for name, path in files.items() if path}:
        return _edges(str(file), key, _numbers(file, np.int64).T, more, count)
    table = Converted(str(file), file, Layout(",", 0, 2, entries=count))
    return EdgeSpec(table, key[0], key[2], key[1], header=False, source=1, target=2)


def _of_arrays(raw: _Raw) -> Spec:
    labels = raw.arrays("node-label.npz")
    if whole := raw.arrays("data.npz"):
        with reading(raw.folder / "data.npz", "a graph of OGB's"):
            counts, pairs = {"": whole.pop("num_nodes_list")}, {"": whole.pop("edge_index")}
        raw.unused |= whole.keys() - {"node_feat", "node_year", *_EDGE_FILES}
        labels = {"": labels["node_label"]} if "node_label" in labels else {}
        by_key = {name: {"": array} for name, array in whole.items()}
    else:
        counts, pairs = raw.arrays("num_nodes_dict.npz"), raw.arrays("edge_index_dict.npz")
        wanted = ("node_feat", "node_year", "edge_weight", "edge_year")
        by_key = {name: raw.arrays(f"{name}.npz") for name in wanted}
    spec = Spec({}, [])
    for name, count in counts.items():
        features, time = (by_key.get(kind, {}).get(name) for kind in ("node_feat", "node_year"))
        spec.nodes[name] = NodeSpec(
            count=raw.single(count), features=features, label=labels.get(name), time=time
        )
    for joined, ends in pairs.items():
        source, name, target = (*joined.split("___"), "", "")[:3]
        if not {source, target} <= spec.nodes.keys():
            raise ValueError(
                f"{raw.folder} gives no number of nodes for the ends of {joined!r:.60}"
            )
        more = {
            kind: by_key[kind][joined] for kind in _EDGE_FILES if joined in by_key.get(kind, {})
        }
        spec.edges.append(_edges(str(raw.folder), (source, name, target), ends, more, None))
    return spec


def _numbers(path: Path, dtype: type = np.float64) -> Array:
    with reading(path, "a table of numbers"):
        return np.loadtxt(path, dtype, delimiter=",", ndmin=2)


def _edges(
    title: str, key: RelationKey, pairs: Array, more: dict[str, Array], count: int | None
) -> EdgeSpec:
    """`more` has a value for each edge, by OGB's name for it."""
    if pairs.ndim != 2 or len(pairs) != 2 or any(a.size != pairs.shape[1] for a in more.values()):
        raise ValueError(f"{title} needs two ends for each edge, and one of each of {shown(more)}")
    columns = {"source": pairs[0], "target": pairs[1]}
    for name, values in more.items():
        is_whole = np.array_equal(values, np.rint(values))
        columns[_EDGE_FILES[name]] = values.ravel().astype(np.int64 if is_whole else np.float64)
    rows = {name: np.ascontiguousarray(column) for name, column in columns.items()}
    relation, weight, time = (
        name if name in rows else None for name in ("relation", "weight", "time")
    )
    source, target = ("node", "node") if relation else (key[0], key[2])
    table = Converted(title, rows, Layout("", 0, len(rows), entries=count))
    return EdgeSpec(table, source, target, key[1], None, "source", "target", relation, weight, time)
