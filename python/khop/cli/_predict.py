"""`khop predict`."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from khop._base.group import rank
from khop._importer import check_output, write_table
from khop._training import predict as predict_run
from khop.cli._ranks import joined_ranks


def predict(
    run: Annotated[Path, typer.Argument(help="A folder that `khop train` wrote.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .csv or .parquet file to write.")],
    dataset: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="A dataset other than the one that was trained on."),
    ] = None,
    embeddings: Annotated[
        bool, typer.Option("--embeddings", help="A vector for each node.")
    ] = False,
    pairs: Annotated[
        str | None, typer.Option(metavar="FILE", help="Score these source, target and time rows.")
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(metavar="K", help="Each node's best new links; 10 by default.")
    ] = None,
    nodes: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Only these ids, or sources; with a relation if several."
        ),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="What moved each node's score most.")
    ] = False,
    examples: Annotated[
        str | None, typer.Option(metavar="FILE", help="Rows of an id and a time, as in training.")
    ] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
) -> None:
    """Predict labels or links, by the original ids."""
    check_output(out)
    with joined_ranks(device) as own_device:
        columns = predict_run(
            run,
            dataset=dataset,
            embeddings=embeddings,
            pairs=pairs,
            top_k=top_k,
            nodes=nodes,
            explain=explain,
            examples=examples,
            device=own_device,
        )
        first = rank() == 0
    if not first:
        return
    guarded = write_table(out, columns)
    names = textwrap.shorten(", ".join(columns), 80, placeholder=" ...")
    print(f"Wrote {out}: {len(next(iter(columns.values()))):,} rows of {names}")
    if guarded:
        print(
            f"{guarded:,} cells begin with an added apostrophe, so that a spreadsheet does not run "
            "them as formulas; a .parquet file holds them unchanged"
        )
