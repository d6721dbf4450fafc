"""Describes a folder of the Open Graph Benchmark's node tasks as an import."""

import csv
from pathlib import Path

from khop._importer.layout import read_lines
from khop._importer.spec import EdgeSpec, NodeSpec, Spec


def ogb_spec(folder: Path, undirected: bool) -> Spec:
    raw = folder / "raw"
    splits = sorted(path for path in folder.glob("split/*") if path.is_dir())
    if (raw / "edge.csv.gz").exists():
        counts = _rows(raw / "num-node-list.csv.gz")
        if len(counts) != 1:
            raise ValueError(f"{folder} holds {len(counts):,} graphs, but a node task has one")
        nodes = _nodes(counts[0][0], raw, raw, {path.name: path for path in splits})
        return Spec({"": nodes}, [_edges(raw, "", "", "", undirected)])
    if not (raw / "triplet-type-list.csv.gz").exists():
        raise ValueError(
            f"{raw} has neither edge.csv.gz nor triplet-type-list.csv.gz; "
            "only OGB's folders of CSV files can be imported"
        )
    types = {
        name: _nodes(
            count,
            raw / "node-feat" / name,
            raw / "node-label" / name,
            {path.name: path / name for path in splits if (path / name).is_dir()},
        )
        for name, count in zip(*_rows(raw / "num-node-dict.csv.gz"), strict=True)
    }
    edges = [
        _edges(raw / "relations" / f"{a}___{name}___{b}", a, name, b, undirected)
        for a, name, b in _rows(raw / "triplet-type-list.csv.gz")
    ]
    return Spec(types, edges)


def _rows(path: Path) -> list[list[str]]:
    return list(filter(None, csv.reader(read_lines(path))))


def _nodes(count: str, features: Path, labels: Path, splits: dict[str, Path]) -> NodeSpec:
    def present(path: Path) -> Path | None:
        return path if path.exists() else None

    return NodeSpec(
        count=int(count),
        features=present(features / "node-feat.csv.gz"),
        label=present(labels / "node-label.csv.gz"),
        time=present(features / "node_year.csv.gz"),
        split_files=splits,
    )


def _edges(folder: Path, source: str, name: str, target: str, undirected: bool) -> EdgeSpec:
    spec = EdgeSpec(folder / "edge.csv.gz", source, target, name, header=False, source=1, target=2)
    return spec.both_ways() if undirected else spec
