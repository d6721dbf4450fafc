"""Works out from a text file's first lines how its rows are split and where they start.

DuckDB can guess this too, but it settles doubtful cases silently, at the price of a row.
"""

import csv
import gzip
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

BLANKS = " "  # as a separator: any run of spaces and tabs
WORD = r'"[^"]*"|[^ \t]+'
_HEAD_LINES = 1000
_MOST_TITLE_ROWS = 20
_NUMBER = re.compile(r"[-+]?[.,]?\d[-+\d.,:/ TZeE]*")  # dates too

Row = list[str]
IsHeader = Callable[[Row], bool]


@dataclass
class Layout:
    separator: str
    skip: int  # the rows above the data, header included
    width: int
    header: Row | None = None
    titles: list[str] = field(default_factory=list)
    # What a Matrix Market file declares.
    shape: tuple[int, int] | None = None
    entries: int | None = None
    symmetric: bool = False


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def layout_of(path: Path, header: bool | None, is_header: IsHeader) -> Layout:
    """`is_header` recognises a row by the column names that the caller expects."""
    lines = read_lines(path, _HEAD_LINES)
    if lines and lines[0].lower().startswith("%%matrixmarket"):
        return _matrix_market(path, lines)
    try:
        separator, rows = _split(lines)
    except csv.Error as error:
        raise ValueError(f"{path} has a quote that is never closed ({error})") from error
    filled = [i for i, row in enumerate(rows) if any(row)]
    body = [i for i in filled if not _is_comment(rows[i])]
    if not filled:
        raise ValueError(f"{path} is empty")

    if header is not False:
        for i in filled:
            names = _uncommented(rows[i])
            if i > (body or filled)[:_MOST_TITLE_ROWS][-1] or (i in body and _is_data(rows[i])):
                break
            fits = i in body or (body and len(names) == len(rows[body[-1]]))
            if fits and is_header(names):
                titles = [separator.join(rows[t]) for t in body if t < i]
                separator = separator if len(names) > 1 else ","
                return Layout(separator, i + 1, len(names), names, titles)
    if not body:
        raise ValueError(f"{path} holds only comments")

    width = Counter(len(rows[i]) for i in body).most_common(1)[0][0]
    start = next((i for i in body if not _is_title(rows[i], width)), body[0])
    titles = [separator.join(rows[t]) for t in body if t < start]
    below = [rows[i] for i in body if i > start and len(rows[i]) == width]
    if header is None:
        header = _has_header(path, rows[start], below)
    if header:
        return Layout(separator, start + 1, len(rows[start]), rows[start], titles)
    # "#python #rust" among text ids is a row and not a comment, and so is "#N/A,2" anywhere.
    text_ids = not any(_NUMBER.fullmatch(row[0]) for row in below)
    while start and len(above := rows[start - 1]) == width and re.match(r"[#%]\w", above[0]):
        if not (
            text_ids or above[0].startswith("#N/A") or (separator != BLANKS and _is_data(above[1:]))
        ):
            break
        start -= 1
    return Layout(separator, start, width, None, titles)


def read_lines(path: Path, most: int | None = None) -> list[str]:
    try:
        with (gzip.open if is_gzip(path) else open)(path, "rt", encoding="utf-8-sig") as file:
            lines = list(itertools.islice(file, most))
        if any("\0" in line for line in lines):
            raise UnicodeError
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is not a whole gzip file: {error}") from error
    return lines


def _split(lines: list[str]) -> tuple[str, list[Row]]:
    """The separator that gives the most rows the same number of cells, and those rows."""
    words = [[word.strip('"') for word in re.findall(WORD, line.strip())] for line in lines]
    best, best_share = None, 0.49
    for separator in "\t;|,":  # in a tie, commas are decimal marks or part of the text
        if any(separator in line for line in lines):
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            rows = [[cell.strip() for cell in row] for row in reader]
            width, share = _usual_width(rows)
            if width > 1 and share > best_share:
                best, best_share = (separator, rows), share
    if best is None:
        return BLANKS, words
    numbers = all(_is_data(row) for row in words if row and not _is_comment(row))
    width, share = _usual_width(words)
    plain = not any(re.search("[-:/]", word) for word in words[-1])  # a date may hold a space
    if best[0] == "\t" and numbers and plain and share == 1 and width > _usual_width(best[1])[0]:
        return BLANKS, words  # tabs and spaces together, as KONECT has them
    return best


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    widths = Counter(len(row) for row in rows if any(row) and not _is_comment(row))
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
    return width, count / max(widths.total(), 1)


def _is_comment(row: Row) -> bool:
    return row[0].startswith(("#", "%"))


def _uncommented(row: Row) -> Row:
    """A header may be written as a comment: "# FromNodeId ToNodeId"."""
    if not _is_comment(row):
        return row
    first = row[0].lstrip("#% ")
    return [first, *row[1:]] if first else row[1:]


def _is_data(row: Row) -> bool:
    return all(_NUMBER.fullmatch(cell) for cell in row if cell)


def _is_title(row: Row, width: int) -> bool:
    filled = sum(map(bool, row))
    if _is_data(row) or width == 1:
        return False
    # One name short of the rows is a header over row names, which must not pass for a title.
    return filled == 1 or len(row) not in (width, width - 1)


def _has_header(path: Path, first: Row, below: list[Row]) -> bool:
    if any(_NUMBER.fullmatch(cell) for cell in first):
        return False
    if below and any(any(column) and _is_data(list(column)) for column in zip(*below, strict=True)):
        return True
    if (set(first) - {""}) & set(itertools.chain(*below)):
        return False
    raise ValueError(
        f"{path}: cannot tell whether the first row, {first}, names the columns; "
        "pass `header=True` or `header=False`"
    )


def _matrix_market(path: Path, lines: list[str]) -> Layout:
    kind = lines[0].lower().split()[1:]
    if not re.fullmatch(
        "matrix coordinate (pattern|integer|real) (general|symmetric)", " ".join(kind)
    ):
        raise ValueError(
            f"{path} is a Matrix Market {' '.join(kind)!r}, but edges need a coordinate matrix "
            "that is pattern, integer or real, and general or symmetric"
        )
    at = next((i for i, line in enumerate(lines) if line.strip()[:1] not in ("", "%")), 0)
    if not re.fullmatch(r"\s*\d+\s+\d+\s+\d+\s*", lines[at]):
        raise ValueError(f"{path} lacks the line with its numbers of rows, columns and entries")
    rows, columns, entries = map(int, lines[at].split())
    names = ["row", "column", "value"][: 2 if kind[2] == "pattern" else 3]
    symmetric = kind[3] == "symmetric"
    return Layout(BLANKS, at + 1, len(names), names, [], (rows, columns), entries, symmetric)
