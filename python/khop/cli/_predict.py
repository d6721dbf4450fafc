"""`khop predict`."""

from pathlib import Path
from typing import Annotated

import typer

from khop._gpu import usable_device
from khop._tables.output import check_output, write_table
from khop._training import predict as prediction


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
    columns = prediction.predict(run, dataset, usable_device(device))
    guarded = write_table(out, columns)
    print(f"Wrote {out}: {len(columns['prediction']):,} rows of {', '.join(columns)}")
    if guarded:
        print(
            f"{guarded:,} cells begin with an added apostrophe, so that a spreadsheet does not run "
            "them as formulas; a .parquet file holds them unchanged"
        )
