"""Writes a small synthetic graph as edges.csv and nodes.csv: synthetic_tables.py FOLDER

Nodes fall into communities. Most edges stay within one, and the features only hint at it, so a
model does well only by asking a node's neighbours.
"""

import argparse
from pathlib import Path

import numpy as np

NODES, EDGES, FEATURES = 5_000, 30_000, 8
COMMUNITIES = np.array(["amber", "cobalt", "jade", "ruby"])
WITHIN_COMMUNITY, UNLABELLED, NOISE = 0.8, 0.1, 2.0


def write_tables(folder: Path) -> None:
    random = np.random.default_rng(0)
    count = len(COMMUNITIES)
    ids = np.char.add("synthetic-", np.arange(NODES).astype(str))
    community = np.arange(NODES) % count

    sources, targets = random.integers(NODES, size=(2, EDGES))
    within = random.random(EDGES) < WITHIN_COMMUNITY
    targets = np.where(within, targets - targets % count + community[sources], targets)

    centres = random.normal(size=(count, FEATURES))
    features = centres[community] + NOISE * random.normal(size=(NODES, FEATURES))
    labels = np.where(random.random(NODES) < UNLABELLED, "", COMMUNITIES[community])

    folder.mkdir(parents=True, exist_ok=True)
    tables = {
        "edges.csv": (["source", "target"], [ids[sources], ids[targets]]),
        "nodes.csv": (
            ["id", "community", *(f"feature_{i}" for i in range(FEATURES))],
            [ids, labels, np.char.mod("%.3f", features)],
        ),
    }
    for name, (header, columns) in tables.items():
        rows = np.column_stack(columns)
        np.savetxt(folder / name, rows, "%s", ",", header=",".join(header), comments="")
    print(f"Wrote a synthetic graph of {NODES:,} nodes and {EDGES:,} edges to {folder}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write_tables(parser.parse_args().folder)
