"""A sheet of a workbook, as the text that it would be saved as."""

import csv
from pathlib import Path

from khop._base.arguments import shown
from khop._importer.files import reading
from khop._importer.notes import note, warn

EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SHEETS = {"edge": ("edge", "link"), "node": ("node", "vert")}
_EXACT = 1e15  # a spreadsheet keeps 15 digits


def write_sheet(path: Path, role: str, copy: Path) -> None:
    """Takes the sheet that is named after the role, such as "Edges", or else the first."""
    from python_calamine import CalamineWorkbook

    with reading(path, "a workbook"):
        book = CalamineWorkbook.from_path(path)
        sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names}
        filled = [name for name, sheet in sheets.items() if sheet.height] or book.sheet_names[:1]
        named = [name for name in filled if name.lower().startswith(_SHEETS.get(role, role))]
        chosen = (named or filled)[0]
        rows = sheets[chosen].to_python()
    if others := [name for name in filled if name != chosen]:
        said = f"{path}: the {role} table is the sheet {shown([chosen])}, not {shown(others)}"
        if len(named) == 1:
            note(said)
        else:
            warn(f"{said}; to choose, start the name of one sheet with {role!r}")
    with copy.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(map(_text, row) for row in rows)


def _text(cell: object) -> object:
    """Every number is a float there. One that may have lost digits is written so that it shows."""
    if isinstance(cell, float) and cell.is_integer():
        return int(cell) if abs(cell) < _EXACT else f"{cell:.15E}"
    return cell
