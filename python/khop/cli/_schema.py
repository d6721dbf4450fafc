"""`khop schema`."""

from pathlib import Path
from typing import Annotated

import typer

from khop._base.arguments import as_bytes
from khop._importer import UNSURE, write_schema


def schema(
    source: Annotated[
        str,
        typer.Argument(help="A folder of tables, a SQLite or DuckDB file, or a PostgreSQL URL."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .toml file to write.")],
    memory: Annotated[
        str, typer.Option(metavar="SIZE", help="Memory for joining and sorting.")
    ] = "1GiB",
) -> None:
    """Find a database's keys, times and kinds of column, for `khop import --schema`."""
    text = write_schema(source, out, as_bytes(memory, "memory"))
    print(text)
    print(f"Wrote {out}, with {text.count(f'{UNSURE}:')} lines marked {UNSURE} for you to check")
