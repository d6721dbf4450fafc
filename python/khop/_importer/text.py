"""Reads text files: their first lines, and all their rows as a query."""

import contextlib
import csv
import glob
import gzip
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from khop._importer.database import literal
from khop._importer.layout import BLANKS, WORD, Layout

FORMATS = (
    "khop reads UTF-8 text (also as .gz), Parquet, Excel, Matrix Market, .npz and .mat matrices, "
    "GraphML, GML, Pajek, .adjlist, node-link JSON and OGB folders"
)
MOST_LINE_BYTES = 2_000_000
_PIECE = 1 << 18  # characters, so that no whole line within a piece is too long
_HEAD_LINES, _HEAD_CHARACTERS = 1000, 1 << 20
_MOST_PARSED_COLUMNS = 500  # DuckDB's parser sets 100 kB aside for each


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[str]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; {FORMATS}") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is not a whole gzip file: {error}") from error


def _pieces(path: Path) -> Iterator[str]:
    """Runs of whole lines, each of which ends in LF. Reading to the end checks a gzip's sum."""
    lines = 0
    with opened(path) as file:
        while piece := file.read(_PIECE) + file.readline(MOST_LINE_BYTES):
            if "\0" in piece:
                raise UnicodeError
            piece += "" if piece.endswith("\n") else "\n"
            lines += piece.count("\n")
            if len(piece[piece.rfind("\n", 0, -1) + 1 :].encode()) > MOST_LINE_BYTES:
                limit = f"{MOST_LINE_BYTES:,} bytes"
                raise ValueError(f"{path}: line {lines:,} is longer than the limit of {limit}")
            if " \n" in piece or "\t\n" in piece:
                piece = re.sub(r"(?m)^[ \t]+$", "", piece)
            yield piece


def head_lines(path: Path) -> list[str]:
    lines: list[str] = []
    for piece in _pieces(path):
        lines += re.findall(r".*\n", piece)
        if len(lines) >= _HEAD_LINES or (
            len(lines) > 5 and sum(map(len, lines)) > _HEAD_CHARACTERS
        ):
            break
    return lines[:_HEAD_LINES]


def all_lines(path: Path) -> list[str]:
    with opened(path) as file:
        return file.read().split("\n")


def copy_tidily(path: Path, copy: Path) -> None:
    """DuckDB would refuse mixed line ends, skip a gzip's checksum, and drop a long last line."""
    with copy.open("w", encoding="utf-8") as file:
        file.writelines(_pieces(path))


def count_short_rows(title: str, path: Path, layout: Layout) -> int:
    """It also checks the quotes, which DuckDB no longer does once it fills in rows."""
    if len(layout.separator) > 1 or layout.separator == BLANKS:
        return 0
    with opened(path) as file:
        rows = csv.reader(file, delimiter=layout.separator, skipinitialspace=True, strict=True)
        try:
            widths = Counter(map(len, itertools.islice(rows, layout.skip, None)))
        except csv.Error as error:
            raise ValueError(f"{title} has a stray quote by line {rows.line_num:,}") from error
    if max(widths, default=0) > layout.width:
        raise ValueError(f"{title} has a row of {max(widths)} values under {layout.width} names")
    return sum(count for width, count in widths.items() if 0 < width < layout.width)


def escaped(path: Path) -> str:
    return glob.escape(str(path.absolute()))  # DuckDB takes every name as a pattern


def rows_query(path: Path, layout: Layout, columns: list[int], packed: bool) -> str:
    """Selects these columns of a tidy copy; if `packed`, also the list `cells` of all columns."""
    reader = (
        f"read_csv({literal(escaped(path))}, auto_detect = false, header = false, "
        f"hive_partitioning = false, compression = 'none', skip = {layout.skip}"
    )
    by_line = layout.separator == BLANKS or layout.width > _MOST_PARSED_COLUMNS
    if by_line:
        source, every = _split_lines(reader, layout), "words"
        wanted = "true"
    else:  # strictly: in its lenient modes DuckDB loses the rows after an unclosed quote
        types = ", ".join(f"'w{i}': 'VARCHAR'" for i in range(layout.width))
        source = f"""{reader}, delim = '{layout.separator}', quote = '"', escape = '"', """
        source += "null_padding = true, parallel = false, " * layout.may_stop_short
        source += f"columns = {{{types}}})"
        every = f"[{', '.join(f'w{i}' for i in range(layout.width))}]"
        wanted = " OR ".join(f"trim(w{i}) <> ''" for i in range(layout.width))

    def cell(column: int) -> str:
        return trimmed(f"words[{column + 1}]" if by_line else f"w{column}")

    if layout.header and layout.width > 1:  # files joined end to end repeat their header
        named = [(i, name) for i, name in enumerate(layout.header) if name][:8]
        differs = " OR ".join(f"{cell(i)} IS DISTINCT FROM {literal(name)}" for i, name in named)
        wanted = f"({wanted}) AND ({differs})"
    cells = {column: cell(column) for column in columns}
    if layout.header and (last := len(layout.header) - 1) < layout.width - 1:
        items = f"[coalesce(word, '') FOR word IN {every}[{last + 1}:]]"
        rest = f"'[' || array_to_string({items}, ', ') || ']'"
        every = f"list_append({every}[:{last}], {rest})"
        cells |= {last: rest} if last in cells else {}
    selected = [f"{value} AS c{i}" for i, value in cells.items()] + [f"{every} AS cells"] * packed
    return f"SELECT {', '.join(selected)} FROM {source} WHERE {wanted}"


def trimmed(cell: str) -> str:
    return f"nullif(trim({cell}), '')"


def _split_lines(reader: str, layout: Layout) -> str:
    """Rows as the list `words`, for a separator that DuckDB lacks or more columns than it likes."""
    lines = f"{reader}, delim = '\x1f', quote = '', escape = '', strict_mode = false, "
    lines += "columns = {'line': 'VARCHAR'})"
    separator, mark = literal(layout.separator), re.escape(layout.separator)
    if layout.separator == BLANKS:
        plain, empty = r"regexp_extract_all(line, '[^ \t]+')", r"^\s*($|[#%]+(\s|$))"
        quoted = f"regexp_extract_all(line, {literal(WORD)})"
    else:
        plain, empty = f"string_split(line, {separator})", f"^( |{mark})*$"
        pattern = literal(f' *("(?:[^"]|"")*"|.*?) *{mark}')
        quoted = f"regexp_extract_all(line || {separator}, {pattern}, 1)"
    bare = r"""replace(regexp_replace(word, '^"(.*)"$', '\1'), '""', '"')"""
    bare = f"[{bare} FOR word IN {quoted}]"
    words = (
        f"""SELECT line, CASE WHEN contains(line, '"') THEN {bare} ELSE {plain} END AS words """
        f"FROM {lines} WHERE NOT regexp_matches(line, {literal(empty)})"
    )
    uneven = f"'a line does not have {layout.width} values like the others: ' || left(line, 80)"
    checked = f"CASE WHEN len(words) = {layout.width} THEN words ELSE error({uneven}) END"
    return f"(SELECT {checked} AS words FROM ({words}))"
