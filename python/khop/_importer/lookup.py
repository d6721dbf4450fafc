"""Finds a dataset's nodes by the original ids in a user's table."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from khop._importer.database import Array, Database, plain_errors, scratch_database
from khop._importer.table import Table

_JOIN_BYTES = 1 << 30  # DuckDB spills what does not fit


@contextlib.contextmanager
def lookup_database(subject: str) -> Iterator[Database]:
    with (
        tempfile.TemporaryDirectory() as folder,
        scratch_database(Path(folder), _JOIN_BYTES) as db,
        plain_errors(subject),
    ):
        yield db


def known_nodes(
    db: Database, ids: Array, table: Table, key: str, shown: list[int], rows: str = "true"
) -> str:
    """A table of `node` and `id`. Refuses any of the user's `rows` whose `key` is not an id."""
    frame = db.register({"node": np.arange(len(ids)), "id": ids})
    nodes = db.create(f"SELECT node, CAST(id AS VARCHAR) AS id FROM {frame}")
    absent = f"{rows} AND NOT EXISTS (SELECT 1 FROM {nodes} WHERE id = {key})"
    table.refuse(absent, shown, "an id that is not in the dataset", "use the imported ids")
    return nodes
