"""What the tests of the import share."""

import gzip
from pathlib import Path

import khop

PATH = [(1, 2), (2, 3), (3, 1)]


def write(name, content):
    data = content.encode() if isinstance(content, str) else content
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return name


def load(edges="1,2\n2,3\n3,1\n", nodes=None, **options):
    return khop.import_tables(
        "data", write("e.csv", edges), nodes=nodes and write("n.csv", nodes), **options
    )


def edges_of(data, key=None):
    """The edges by original id, in order of edge id."""
    arrays = data.graph._structure.edge_arrays[data.graph.relations.index(key) if key else 0]
    sources, targets = (data.ids[key[0]], data.ids[key[2]]) if key else (data.ids, data.ids)
    pairs = sources[arrays["indices"].numpy()], targets.repeat(arrays["indptr"].diff().numpy())
    order = arrays["edge_ids"].argsort().numpy() if "edge_ids" in arrays else slice(None)
    return list(zip(*(ends[order].tolist() for ends in pairs), strict=True))


def times_of(data, relation=0):
    return sorted(data.graph._structure.edge_arrays[relation]["times"].tolist())
