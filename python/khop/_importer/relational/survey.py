"""`khop schema`: looks at a database, and writes what it finds as a schema with reasons."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from khop._base.arguments import shown
from khop._base.folders import scratch_folder, sync
from khop._data import ForeignKey
from khop._importer.database import scratch_database
from khop._importer.relational import keys, kinds
from khop._importer.relational.keys import Choice
from khop._importer.relational.postgres import is_url, without_password
from khop._importer.relational.rows import key_text, load_tidily
from khop._importer.relational.source import Source
from khop._importer.relational.sources import open_source
from khop._importer.splits import part_of
from khop._importer.table import Table

UNSURE = "UNSURE"
_HEAD = f"""\
# Each row becomes a node, and each foreign key a pair of relations. Check the lines marked
# {UNSURE}. A column is a number, category, date, text or vector, or is commented out and not used.
"""


@dataclass
class _Findings:
    table: Table
    key: list[int]
    key_choice: Choice
    links: list[tuple[ForeignKey, Choice]] = field(default_factory=list)
    columns: dict[int, kinds.Kind] = field(default_factory=dict)
    time: int | None = None
    time_choice: Choice | None = None
    time_of_day: int | None = None

    @property
    def time_format(self) -> str | None:
        own = [self.columns[self.time]] if self.time is not None else self.columns.values()
        return next((kind.time_format for kind in own if kind.time_format), None)

    @property
    def is_timed(self) -> bool:
        return self.time is not None or any(key.gives_time for key, _ in self.links)


def write_schema(source: str, out: Path, memory: int) -> str:
    """Returns the text that it wrote."""
    if out.is_dir() or out.suffix.lower() != ".toml":
        raise ValueError(f"{out} must be a file that ends in .toml")
    with scratch_folder(out.resolve(), "partial") as folder:
        with scratch_database(folder, memory) as db, open_source(db, source) as opened:
            lines = _lines(opened)
        if is_url(source):
            place = without_password(source)[0]
            said = Choice("a password comes from PGPASSWORD or ~/.pgpass")
        else:
            place, said = os.path.relpath(Path(source).resolve(), out.resolve().parent), Choice("")
        text = _HEAD + "\n".join([_line(f"source = {_text(place)}", said), *lines, ""])
        (draft := folder / "schema").write_text(text, encoding="utf-8")
        sync(draft)
        draft.replace(out.resolve())
    return text


def _lines(source: Source) -> list[str]:
    found, lines = {}, []
    declared = {name: source.declared(name) for name in source.names}
    for name in source.names:
        load_tidily(table := source.table(name), table.columns)
        if not table.count():
            lines.append(f"# {_text(name)} is left out: it has no rows")
        elif any(_is_split(table, column) for column in table.columns):
            lines.append(f"# {UNSURE}: {_text(name)} is left out: it looks like examples")
        else:
            found[name] = _Findings(table, *keys.own_key(name, table, declared[name].key))
    every = keys.Tables(
        {n: own.table for n, own in found.items()}, {n: own.key for n, own in found.items()}
    )
    for name, own in found.items():
        own.links = every.foreign_keys(name, declared[name])
        taken = [own.table.find(column) for key, _ in own.links for column in key.columns]
        taken += own.key * (len(own.key) == 1)
        own.columns = {i: kinds.kind_of(own.table, i) for i in own.table.free(taken)}
    if not any(own.links for own in found.values()):
        raise ValueError(
            f"no key joins any of the tables {shown(source.names)}; declare one, or name its "
            "column after the other table, as in customer_id"
        )
    has_dates = any(kind.name == "date" for own in found.values() for kind in own.columns.values())
    for own in found.values():
        own.time, own.time_choice = kinds.time_column(own.table, own.columns, has_dates)
        if own.time is not None:
            own.time_of_day = kinds.time_of_day(own.table, own.time)
    _inherit_times(found)
    return lines + [line for name, own in found.items() for line in _table_lines(name, own)]


def _is_split(table: Table, column: int) -> bool:
    part = part_of(column)
    return bool(
        table.row(f"bool_and({part} >= 0) AND bool_or({part} = 0) AND bool_or({part} > 0)")[0]
    )


def _inherit_times(found: dict[str, _Findings]) -> None:
    """Through the keys to timed tables that every row has; failing those, through the fullest."""
    waiting = {name for name, own in found.items() if own.time is None}

    def timed_keys(name: str) -> list[ForeignKey]:
        return [k for k, _ in found[name].links if k.table != name and found[k.table].is_timed]

    def may_gain(name: str) -> bool:
        return any(
            k.table != name and k.table in waiting and timed_keys(k.table)
            for k, _ in found[name].links
        )

    while ready := sorted(filter(timed_keys, waiting)):
        name = min(ready, key=may_gain)
        table, candidates = found[name].table, timed_keys(name)
        gaps = [
            table.count(f"{key_text([*map(table.find, k.columns)])} IS NULL") for k in candidates
        ]
        for key, count in zip(candidates, gaps, strict=True):
            # A key that most rows lack is an option, and says nothing about the others.
            key.gives_time = (
                count <= max(min(gaps), table.count() // 10) and 2 * count <= table.count()
            )
        waiting.remove(name)


def _table_lines(name: str, own: _Findings) -> list[str]:
    table, names = own.table, own.table.names
    lines = ["", f"[tables.{_name(name)}]  # {table.count():,} rows"]
    lines.append(_line(f"key = {_text([names[i] for i in own.key])}", own.key_choice))
    if own.time is not None and own.time_choice:
        lines.append(_line(f"time = {_text(names[own.time])}", own.time_choice))
    if own.time_of_day is not None:
        lines.append(f"time_of_day = {_text(names[own.time_of_day])}")
    if own.time_format:
        lines.append(f"time_format = {_text(own.time_format)}")
    if own.time is None:
        lines.append(_about_no_time(own))
    if own.links:
        lines.append("foreign_keys = [")
        for key, choice in own.links:
            entries = [f"columns = {_text(key.columns)}", f"table = {_text(key.table)}"]
            entries += [f"references = {_text(key.references)}"] * bool(key.references)
            entries += ["gives_time = true"] * key.gives_time
            lines.append(_line(f"  {{ {', '.join(entries)} }},", choice))
        lines.append("]")
    columns = {i: kind for i, kind in own.columns.items() if i not in (own.time, own.time_of_day)}
    lines += [f"[tables.{_name(name)}.columns]"] * bool(columns)
    for i, kind in columns.items():
        if kind.name == "date" and kind.time_format != own.time_format:
            kind = kinds.Kind(None, Choice("dates in another format than the table's", False))
        if kind.name == "number" and own.time is not None and _is_later_time(own, i):
            kind = kinds.Kind(
                None, Choice("looks like a time after the row's own, which would leak", False)
            )
        entry = f'{"" if kind.name else "# "}{_name(names[i])} = "{kind.name or "text"}"'
        lines.append(_line(entry, kind.choice))
    return lines


def _is_later_time(own: _Findings, column: int) -> bool:
    """A model hides a date that is yet to come, but cannot know that a number is one."""
    return kinds.is_time_name(own.table.names[column]) and 2 * own.table.count(
        f"TRY_CAST(c{column} AS DOUBLE) > TRY_CAST(c{own.time} AS DOUBLE)"
    ) > own.table.count(f"c{column} IS NOT NULL")


def _about_no_time(own: _Findings) -> str:
    if givers := [key.table for key, _ in own.links if key.gives_time]:
        tables = " and ".join(map(_text, dict.fromkeys(givers)))
        return f"# {UNSURE}: no time, so it takes that of {tables}; later rows would leak"
    if own.links:
        return f"# {UNSURE}: no time, so every example sees all its rows, which may leak the future"
    return "# no time, so every example sees all its rows"


def _line(entry: str, choice: Choice) -> str:
    why = f"{UNSURE}: " * (not choice.is_sure) + choice.why
    return f"{entry}  # {why}" if why else entry


def _text(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _name(name: str) -> str:
    return name if re.fullmatch("[A-Za-z0-9_-]+", name) else _text(name)
