"""Writes a table of results as CSV or Parquet."""

import contextlib
from pathlib import Path

from khop._base.folders import scratch_folder, sync
from khop._importer.database import Array, connect, identifier, literal, plain_errors

# A spreadsheet runs a cell that starts like this as a formula, unless it is just a number.
_FORMULA = r"regexp_matches({0}, '^[-=+@\t\r]') AND NOT regexp_full_match({0}, '-\d+(\.\d+)?')"


def check_output(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise ValueError(f"{path} must end in .csv or .parquet")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder")


def write_table(path: Path, columns: dict[str, Array]) -> int:
    """Replaces the file in one step. Returns how many cells got an apostrophe to stay text."""
    check_output(path)
    is_csv = path.suffix.lower() == ".csv"
    path = path.resolve()
    guarded, cells = 0, []
    with scratch_folder(path, "partial") as folder, plain_errors(str(path)):
        for stale in path.parent.glob(".partial-" + "[0-9a-f]" * 32):  # the first release's drafts
            stale.unlink(missing_ok=True)
        draft = folder / "table"
        with contextlib.closing(connect()) as connection:
            connection.register("results", {f"c{i}": a for i, a in enumerate(columns.values())})
            for i, (name, array) in enumerate(columns.items()):
                cell = f"CAST(c{i} AS VARCHAR)" if array.dtype == object else f"c{i}"
                if is_csv and array.dtype == object:
                    formula = _FORMULA.format(cell)
                    query = f"SELECT count(*) FROM results WHERE {formula}"
                    guarded += connection.execute(query).fetchall()[0][0]
                    cell = f"CASE WHEN {formula} THEN '''' || {cell} ELSE {cell} END"
                name = "'" * (is_csv and name.startswith(tuple("-=+@\t\r"))) + name
                cells.append(f"{cell} AS {identifier(name)}")
            form = "FORMAT CSV, HEADER" if is_csv else "FORMAT PARQUET"
            connection.execute(
                f"COPY (SELECT {', '.join(cells)} FROM results) TO {literal(str(draft))} ({form})"
            )
        sync(draft)
        draft.replace(path)
    return guarded
