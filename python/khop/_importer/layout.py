"""Works out from a text file's first lines how its rows are split and where they start.

DuckDB can guess this too, but it settles doubtful cases silently, at the price of a row.
"""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from khop._base.arguments import shown

BLANKS = " "  # as a separator: any run of spaces and tabs
WORD = r'"[^"]*"|[^ \t]+'
MOST_COLUMNS = 50_000
_MOST_TITLE_ROWS = 20
_LIST_NAME = re.compile(r"list|feat|emb|vec|attr|values", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[.,]?\d[-+\d.,:/ TZeE]*")  # dates too

Row = list[str]
IsHeader = Callable[[Row], bool]


@dataclass
class Layout:
    separator: str
    skip: int  # the rows above the data, header included
    width: int
    header: Row | None = None  # if it is shorter than the rows, its last name is for the rest
    titles: list[str] = field(default_factory=list)
    is_rdf: bool = False  # N-Triples: subject, predicate, object and a full stop
    may_stop_short: bool = False
    promised: int | None = None  # how many edges a comment says that there are
    # What a matrix or a graph's own format declares.
    ids: tuple[range, range] | None = None  # of its rows and of its columns
    entries: int | None = None
    symmetric: bool = False


def layout_of(
    path: str, lines: list[str], header: bool | None, is_header: IsHeader, separator: str = ""
) -> Layout:
    """`is_header` recognises a row by the column names that the caller expects."""
    if lines[0].lower().startswith("%%matrixmarket"):
        return _matrix_market(path, lines)
    if any(line.count(mark) >= MOST_COLUMNS for line in lines for mark in "\t;|,"):
        raise ValueError(f"{path} has a line of more cells than the limit of {MOST_COLUMNS:,}")
    csv.field_size_limit(max(csv.field_size_limit(), *map(len, lines)))
    try:
        separator, rows = (separator, _cells(lines, separator)) if separator else _split(lines)
    except csv.Error as error:
        raise ValueError(f"{path} has a quote that is never closed ({error})") from error
    layout = _arranged(path, separator, rows, header, is_header)
    if layout.width > MOST_COLUMNS:
        raise ValueError(f"{path} has {layout.width:,} columns; the limit is {MOST_COLUMNS:,}")
    if said := re.search(r"(?m)^#.*\bEdges: (\d{1,18})\b", "".join(lines[: layout.skip])):
        layout.promised = int(said[1])
    return layout


def _arranged(
    path: str, separator: str, rows: list[Row], header: bool | None, is_header: IsHeader
) -> Layout:
    filled = [i for i, row in enumerate(rows) if any(row)]
    body = [i for i in filled if not _is_comment(rows[i])]
    if not filled:
        raise ValueError(f"{path} is empty")

    if not header and body and all(rows[i][3:] == ["."] for i in body):
        return Layout(separator, body[0], 4, is_rdf=True)
    if header is not False:
        for i in filled:
            names = _uncommented(rows[i])
            if i > (body or filled)[:_MOST_TITLE_ROWS][-1] or (i in body and _is_data(rows[i])):
                break
            fits = i in body or (body and len(names) == len(rows[body[-1]]))
            after = next((rows[n] for n in body if n > i), [])
            listed = i in body and _ends_in_list(names, after, is_header)
            if fits and (listed or is_header(names)):
                titles = [separator.join(rows[t]) for t in body if t < i]
                separator = separator if len(names) > 1 else ","
                return Layout(separator, i + 1, len(after if listed else names), names, titles)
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


def _ends_in_list(names: Row, row: Row, is_header: IsHeader) -> bool:
    """Whether the last of too few names stands for the rest of a row, as in JODIE's files."""
    if not (1 < len(names) < len(row) and all(names) and _is_data(row[len(names) - 1 :])):
        return False
    if any(map(_NUMBER.fullmatch, names)) or not all(row[len(names) :]):
        return False
    # One name too few may also mean row names, or a decimal comma without quotes.
    is_named = " " not in names[-1] and _LIST_NAME.search(names[-1])
    return bool(is_named and len(names) > 2) or (is_header(names) and len(row) > len(names) + 1)


def _cells(lines: list[str], separator: str) -> list[Row]:
    single = separator if len(separator) == 1 else "\x1e"
    marked = (line.replace(separator, single) for line in lines)
    reader = csv.reader(marked, delimiter=single, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in reader]


def _split(lines: list[str]) -> tuple[str, list[Row]]:
    """The separator that gives the most rows the same number of cells, and those rows."""
    words = [[word.strip('"') for word in re.findall(WORD, line.strip())] for line in lines]
    best, best_share = None, 0.49
    # "Gene::7 Gene::9" has two ids, but "7::9::2024-01-01 09:30" has three cells.
    width, share = _usual_width(words)
    spaced = [row for row in words if len(row) > 1 and not _is_comment(row)]
    in_ids = (
        width > 1
        and share == 1
        and any("::" in "".join(r[1:]) or r[0].count("::") < 2 for r in spaced)
    )
    # In a tie, commas are decimal marks or part of the text.
    for separator in [*"\t;|,", *["::"] * (not in_ids)]:
        if any(separator in line for line in lines):
            rows = _cells(lines, separator)
            cells, rows_share = _usual_width(rows)
            if cells > 1 and rows_share > best_share:
                best, best_share = (separator, rows), rows_share
    if best is None:
        return BLANKS, words
    numbers = all(_is_data(row) for row in words if row and not _is_comment(row))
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


def _has_header(path: str, first: Row, below: list[Row]) -> bool:
    if any(_NUMBER.fullmatch(cell) for cell in first):
        return False
    if below and any(any(column) and _is_data(list(column)) for column in zip(*below, strict=True)):
        return True
    if (set(first) - {""}) & set(itertools.chain(*below)):
        return False
    raise ValueError(
        f"{path}: cannot tell whether the first row, {shown(first)}, names the columns; "
        "pass `header=True` or `header=False`"
    )


def _matrix_market(path: str, lines: list[str]) -> Layout:
    kind = lines[0].lower().split()[1:]
    if not re.fullmatch(
        "matrix coordinate (pattern|integer|real) (general|symmetric)", " ".join(kind)
    ):
        raise ValueError(
            f"{path} is a Matrix Market {' '.join(kind)!r:.60}, but edges need a coordinate matrix "
            "that is pattern, integer or real, and general or symmetric"
        )
    at = next((i for i, line in enumerate(lines) if line.strip()[:1] not in ("", "%")), 0)
    if not re.fullmatch(r"\s*\d{1,18}\s+\d{1,18}\s+\d{1,18}\s*", lines[at]):
        raise ValueError(f"{path} lacks the line with its numbers of rows, columns and entries")
    rows, columns, entries = map(int, lines[at].split())
    names = ["row", "column", "value"][: 2 if kind[2] == "pattern" else 3]
    ids, symmetric = (range(1, rows + 1), range(1, columns + 1)), kind[3] == "symmetric"
    return Layout(BLANKS, at + 1, len(names), names, ids=ids, entries=entries, symmetric=symmetric)
