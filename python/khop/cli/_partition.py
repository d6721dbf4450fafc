"""`khop partition`."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer

from khop import _dataset, distributed
from khop._tables.database import literal, literals, plain_errors, scratch_database
from khop._tables.table import Table
from khop._tables.values import id_integer, id_text
from khop._training.settings import Settings
from khop._training.splits import split_nodes
from khop.distributed._partition import METHODS, labelled

_JOIN_BYTES = 1 << 30  # DuckDB spills what does not fit


def partition(
    dataset: Annotated[Path, typer.Argument(help="The dataset to split.")],
    parts: Annotated[int, typer.Option(metavar="N", help="One for each machine.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The folder to write.")],
    method: Annotated[str, typer.Option(help=f"One of: {', '.join(METHODS)}.")] = METHODS[0],
    assignment: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Your own table of id and part; if typed, type first."),
    ] = None,
    cache: Annotated[
        str, typer.Option(metavar="SIZE", help="Remote rows that each part keeps, such as 4GB.")
    ] = "0",
    fanouts: Annotated[
        str, typer.Option(metavar="N,...", help="Training's fan-outs, which rank rows to cache.")
    ] = ",".join(map(str, Settings.fanouts)),
    split: Annotated[
        str | None,
        typer.Option(metavar="COL", help="Balance its train nodes, not all labelled nodes."),
    ] = None,
) -> None:
    """Split a dataset between machines."""
    try:
        hops = tuple(map(int, fanouts.split(",")))
    except ValueError:
        raise ValueError(f"--fanouts is {fanouts!r}, but must be integers like 15,10") from None
    if parts < 1:
        raise ValueError(f"--parts is {parts}, but must be at least 1")
    data = _dataset.open(dataset)
    report = distributed.partition(
        data,
        parts,
        out,
        method=method,
        assignment=None if assignment is None else _read_assignment(assignment, data, parts),
        seeds=None if split is None else _train_nodes(data, split),
        fanouts=hops,
        batch_size=Settings.batch_size,
        cache=cache,
    )
    print(f"Wrote {out}: {parts} part{'s' * (parts > 1)}, by {report['method']}")
    names = ("nodes", "edges", "seeds", "cached_rows")
    print("part" + "".join(f"{name.replace('_', ' '):>15}" for name in names))
    for part in range(parts):
        print(f"{part:>4}" + "".join(f"{report[name][part]:>15,}" for name in names))
    print(f"Cut: {report['cut_edges']:,} of {sum(report['edges']):,} edges ({report['cut']:.1%})")
    balance = ", ".join(f"{name} {ratio:.3f}" for name, ratio in report["balance"].items())
    print(f"Balance (largest part over the mean): {balance}")


def _train_nodes(data: _dataset.Dataset, split: str) -> Any:
    if not any("y" in columns for columns in data._node_columns):
        raise ValueError("--split needs labels, but the dataset has none; import it with --label")
    settings = Settings(split=split)
    return data.graph._schema.types.pack(
        [
            split_nodes(columns, labelled(columns["y"]), settings)["train"]
            if "y" in columns
            else None
            for columns in data._node_columns
        ]
    )


def _read_assignment(file: str, data: _dataset.Dataset, parts: int) -> Any:
    """Each node's part, from a table that names every node once by its original id."""
    types = data.graph._schema.types
    with (
        tempfile.TemporaryDirectory() as folder,
        scratch_database(Path(folder), _JOIN_BYTES) as db,
        plain_errors(file),
    ):
        table = Table(db, file, "assignment", None, lambda row: row[-1].lower().startswith("part"))
        columns = _columns(table, types.typed)
        table.load(columns)
        key, part = id_text(table, columns[-2]), id_integer(table, columns[-1])
        table.refuse(
            f"NOT coalesce({part} BETWEEN 0 AND {parts - 1}, false)",
            columns,
            "no valid part",
            f"parts are 0 to {parts - 1}",
        )
        kind = id_text(table, columns[0]) if types.typed else literal(types.keys[0])
        table.refuse(
            f"NOT coalesce({kind} IN ({literals(types.keys)}), false)",
            columns,
            "an unknown node type",
            f"the dataset has {', '.join(types.keys)}",
        )
        firsts = f"SELECT min(rowid) FROM {table.sql} GROUP BY {kind}, {key}"
        table.refuse(f"rowid NOT IN ({firsts})", columns, "a repeated id", "name each node once")

        owners = []
        for name, ids, count in zip(types.keys, data._ids, data.graph._node_counts, strict=True):
            numbers = np.arange(count)
            frame = db.register({"node": numbers, "id": numbers if ids is None else ids.array})
            nodes = db.create(f"SELECT node, CAST(id AS VARCHAR) AS id FROM {frame}")
            own = f"{kind} = {literal(name)}"
            table.refuse(
                f"{own} AND NOT EXISTS (SELECT 1 FROM {nodes} WHERE id = {key})",
                columns,
                "an id that is not in the dataset",
                "use the ids that were imported",
            )
            joined = f"{nodes} LEFT JOIN {table.sql} ON id = {key} AND {own}"
            missing, first = db.row(
                f"SELECT count(*), arg_min(id, node) FROM {joined} WHERE {part} IS NULL"
            )
            if missing:
                raise ValueError(
                    f"{file} gives no part to {missing:,} of the {count:,} "
                    f"{name + ' ' if name else ''}nodes, such as {first!r}"
                )
            owners.append(torch.tensor(db.arrays(f"SELECT {part} FROM {joined} ORDER BY node")[0]))
    return types.pack(owners)


def _columns(table: Table, typed: bool) -> list[int]:
    """Where the type (if any), the id and the part are: by name, or else in that order."""
    wanted: dict[str, tuple[str, ...]] = {"type": ("type", "nodetype")} if typed else {}
    wanted |= {"id": ("id", "node", "nodeid"), "part": ("part", "partition")}
    named = [table.conventional(names) for names in wanted.values()]
    free = [i for i in range(len(table.names)) if i not in named and not table.is_index(i)]
    if None in named and len(free) != named.count(None):
        raise ValueError(
            f"{table.title} has the columns {table.names}, but needs {', '.join(wanted)}"
        )
    return [free.pop(0) if column is None else column for column in named]
