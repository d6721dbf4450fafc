"""`khop predict`."""

from pathlib import Path
from typing import Annotated

import typer

from khop._tables.output import check_output, write_table
from khop._training import predict as prediction
from khop.cli._ranks import joined_ranks
from khop.distributed._group import rank


def predict(
    run: Annotated[Path, typer.Argument(help="A folder that `khop train` wrote.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .csv or .parquet file to write.")],
    dataset: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="A dataset other than the one that was trained on."),
    ] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
) -> None:
    """Predict a class for every node, by its original id."""
    check_output(out)
    with joined_ranks(device) as own_device:
        columns, first = prediction.predict(run, dataset, own_device), rank() == 0
    if not first:
        return
    guarded = write_table(out, columns)
    print(f"Wrote {out}: {len(columns['prediction']):,} rows of {', '.join(columns)}")
    if guarded:
        print(
            f"{guarded:,} cells begin with an added apostrophe, so that a spreadsheet does not run "
            "them as formulas; a .parquet file holds them unchanged"
        )
