"""The schema of a database: what `khop schema` writes, and `khop import` follows."""

import graphlib
from pathlib import Path

from msgspec import Struct

from khop._base.arguments import as_choice, shown
from khop._base.records import Named, convert
from khop._data import ImportedTable
from khop._graph import REVERSE_PREFIX
from khop._importer.relational.postgres import is_url
from khop._importer.spec import FEATURE_KINDS


class Plan(Struct, forbid_unknown_fields=True):
    source: str
    tables: Named[ImportedTable]


def read_plan(document: dict[str, object], folder: Path) -> Plan:
    plan = convert(document, Plan, "a database's schema has a source and [tables.NAME]")
    plan.source = plan.source if is_url(plan.source) else str(folder / plan.source)
    if not any(table.foreign_keys for table in plan.tables.values()):
        raise ValueError("no table has foreign_keys, so there would be no edges")
    for name, table in plan.tables.items():
        try:
            _check(table, plan)
        except ValueError as error:
            raise ValueError(f"table {name!r:.60}: {error}") from None
    timed: set[str] = set()
    for name in in_order_of_times(plan.tables):
        givers = {key.table for key in plan.tables[name].foreign_keys if key.gives_time}
        for other in sorted(givers - timed):
            raise ValueError(
                f"table {name!r:.60} takes its time from {other!r:.60}, which has none"
            )
        timed |= {name} if givers or plan.tables[name].time else set()
    return plan


def _check(table: ImportedTable, plan: Plan) -> None:
    for column, kind in table.columns.items():
        as_choice(kind, f"the kind of {column!r:.60}", FEATURE_KINDS)
    if table.time is None and table.time_of_day is not None:
        raise ValueError("time_of_day needs a time")
    if table.time_format is not None and not (table.time or "date" in table.columns.values()):
        raise ValueError("time_format needs a time, or a column of dates")
    for key in table.foreign_keys:
        if key.table not in plan.tables:
            raise ValueError(
                f"a foreign key points at {key.table!r:.60}, which is not in the schema"
            )
        if len(key.columns) != len(other := key.references or plan.tables[key.table].key):
            raise ValueError(
                f"the foreign key {shown(key.columns)} does not fit the key of {key.table!r:.60}, "
                f"which is {shown(other) or 'not given'}"
            )
    relations = [(key.name, key.table) for key in table.foreign_keys]
    reverses = [(REVERSE_PREFIX + name, other) for name, other in relations]
    if len({*relations, *reverses}) < 2 * len(relations):
        raise ValueError("two foreign keys would make the same relation")


def in_order_of_times(tables: dict[str, ImportedTable]) -> list[str]:
    """Each table after those from which it takes its time."""
    needs = {
        n: [k.table for k in t.foreign_keys if k.gives_time] for n, t in sorted(tables.items())
    }
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise ValueError(
            f"the tables {shown(error.args[1])} take their times in a circle"
        ) from None
