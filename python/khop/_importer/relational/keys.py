"""Finds the keys that a database does not declare, from names and from contained values."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from khop._base.arguments import shown
from khop._data import ForeignKey
from khop._importer.relational.rows import is_unique, key_text
from khop._importer.relational.source import Declared
from khop._importer.table import Table, normalised

_KEY_WORDS = ("id", "key", "code", "no", "nr", "num", "number", "uuid", "pk", "sku", "line", "seq")
_OWN_TABLE = re.compile("parent|manager|boss|refer|reportsto|supervis|reply|mentor|previous|invit")
_AMOUNT_OR_DATE = r"^[-+]?\d*[-.:/]\d"
_SURE, _LEAST = 0.95, 0.5  # shares of a column's values that the other table has
_LEAST_VALUES = 10  # before values alone can speak for a key
_FILLED_RANGE = 0.8  # small whole numbers fit any table, unless they reach about as far as its keys


class Choice(NamedTuple):
    why: str
    is_sure: bool = True


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_key_name(name: str) -> bool:
    return (_words(name) or [""])[-1] in _KEY_WORDS


def is_id_name(name: str) -> bool:
    return (_words(name) or [""])[-1] in ("id", "key", "uuid")


def _stems(table: str) -> set[str]:
    """What a column may call the table: its name, and that in the singular."""
    name = normalised(re.sub(r"(?i)^(.*\.|(tbl|dim|fact)_)", "", table))
    endings = ("s$", ""), ("es$", ""), ("ies$", "y"), ("^people$", "person")
    return {name, *(re.sub(*ending, name) for ending in endings)} - {""}


def _is_named_after(column: str, table: str) -> bool:
    return any(
        normalised(column) == stem + word for stem in _stems(table) for word in ("", *_KEY_WORDS)
    )


def own_key(name: str, table: Table, declared: list[str]) -> tuple[list[int], Choice]:
    if declared:
        return [table.find(column) for column in declared], Choice("declared")
    columns, names = table.free([]), table.names
    named = [i for i in columns if normalised(names[i]) in ("id", "uuid", "pk")]
    named += [i for i in columns if _is_named_after(names[i], name) and is_key_name(names[i])]
    for i in named:
        if is_unique(table, [i]):
            return [i], Choice("named like the table's key, and no two rows share it")
    for width in range(1, min(len(columns), 3) + 1):
        first = columns[:width]
        is_likely = all(is_key_name(names[i]) or _is_named_after(names[i], name) for i in first)
        is_amount = f"regexp_matches(c{first[0]}, '{_AMOUNT_OR_DATE}')"
        if (is_likely or (width == 1 and not named and not table.count(is_amount))) and is_unique(
            table, first
        ):
            return first, Choice("comes first, and no two rows share it", is_likely)
    doubt = (
        f"{shown([names[named[0]]])} has gaps or repeats" if named else "no column looks like one"
    )
    return [], Choice(f"{doubt}, so rows go by number", not named)


class Tables:
    """All tables of a database, each with its own key."""

    def __init__(self, tables: dict[str, Table], keys: dict[str, list[int]]) -> None:
        self._tables, self.keys = tables, keys

    def foreign_keys(self, name: str, declared: Declared) -> list[tuple[ForeignKey, Choice]]:
        """In order of their columns."""
        table, found = self._tables[name], []
        for key in declared.foreign_keys:
            alike = [other for other in self._tables if other.casefold() == key.table.casefold()]
            if alike:
                key.table = key.table if key.table in alike else alike[0]
                found.append((self._spelled(table, key), Choice("declared")))
        taken = {table.find(column) for key, _ in found for column in key.columns}
        guesses = [*self._composite(name, taken)]
        taken |= {table.find(column) for key, _ in guesses for column in key.columns}
        for column in table.free([*taken]):
            guess = self._by_name(name, column)
            if not (guess or found or self.keys[name] == [column]):
                guess = self._by_values(name, column)
            guesses += [guess] if guess else []
        if found:
            guesses = [(key, Choice(f"not declared, but {c.why}", False)) for key, c in guesses]
        distinct = {(key.name, key.table): (key, choice) for key, choice in found + guesses}
        return sorted(distinct.values(), key=lambda own: [*map(table.find, own[0].columns)])

    def _spelled(self, table: Table, key: ForeignKey) -> ForeignKey:
        """In the tables' own spelling, and in the order of the other's key if it points there."""
        other, target = self._tables[key.table], self.keys[key.table]
        own = [table.names[table.find(column)] for column in key.columns]
        theirs = [other.find(column) for column in key.references] or target
        if sorted(theirs) == sorted(target):
            return ForeignKey([own[theirs.index(i)] for i in target] or own, key.table)
        return ForeignKey(own, key.table, [other.names[i] for i in theirs])

    def _share(self, name: str, columns: list[int], other: str) -> tuple[float, int]:
        """How many of the columns' different values are keys of `other`, and their number."""
        table, target = self._tables[name], self._tables[other]
        own = f"(SELECT DISTINCT {key_text(columns)} AS key FROM {table.sql})"
        keys = f"(SELECT {key_text(self.keys[other])} AS known FROM {target.sql})"
        [(count, found)] = table.db.run(
            f"SELECT count(key), count(known) FROM {own} LEFT JOIN {keys} ON key = known"
        )
        return found / max(count, 1), count

    def _guess(
        self, name: str, columns: list[int], others: list[str], why: str
    ) -> tuple[ForeignKey, Choice] | None:
        shares = {other: self._share(name, columns, other)[0] for other in others}
        best = max(shares, key=shares.__getitem__, default=None)
        if best is None or shares[best] < _LEAST:
            return None
        is_sure = shares[best] >= _SURE and sum(s >= _SURE for s in shares.values()) == 1
        key = ForeignKey([self._tables[name].names[i] for i in columns], best)
        return key, Choice(f"{why}; {int(100 * shares[best])}% match", is_sure)

    def _composite(self, name: str, taken: set[int]) -> Iterator[tuple[ForeignKey, Choice]]:
        table = self._tables[name]
        for other, key in self.keys.items():
            names = [self._tables[other].names[i] for i in key]
            if other == name or len(key) < 2 or not all(map(table.has, names)):
                continue
            columns = [*map(table.find, names)]
            # Of two tables with one key, the smaller hangs on the larger.
            is_larger = (table.count(), name) > (self._tables[other].count(), other)
            if taken.issuperset(columns) or (set(columns) == set(self.keys[name]) and is_larger):
                continue
            if guess := self._guess(name, columns, [other], "by their names"):
                yield guess

    def _single_keys(self) -> dict[str, str]:
        return {n: self._tables[n].names[key[0]] for n, key in self.keys.items() if len(key) == 1}

    def _by_name(self, name: str, column: int) -> tuple[ForeignKey, Choice] | None:
        title, is_own = self._tables[name].names[column], self.keys[name] == [column]
        keys, plain = self._single_keys(), normalised(title)
        if is_own and (plain in _KEY_WORDS or _is_named_after(title, name)):
            return None
        others = {other: key for other, key in keys.items() if not (is_own and other == name)}
        tails = ["".join(_words(title)[i:]) for i in range(len(_words(title)))]
        for tail in tails:  # "billing_customer_id", and then "customer_id"
            named = [other for other in others if _is_named_after(tail, other)]
            if tail != plain and not is_key_name(title):
                named = []
            if not (named or is_own or tail in _KEY_WORDS):
                named = [other for other, key in others.items() if normalised(key) == tail]
            if guess := self._guess(name, [column], named, "by its name"):
                return guess
        if name in others and _OWN_TABLE.search(plain) and not re.search("(count|[^s]s)$", plain):
            return self._guess(name, [column], [name], "named like a link within a table")
        return None

    def _by_values(self, name: str, column: int) -> tuple[ForeignKey, Choice] | None:
        table, fitting = self._tables[name], []
        number, title = f"TRY_CAST(c{column} AS DOUBLE)", table.names[column]
        filled, numbers, most = table.row(f"count(c{column})", f"count({number})", f"max({number})")
        is_text = 2 * numbers < filled
        if not (is_text or is_id_name(title) or _words(title)[-1:] == ["by"]):
            return None
        for other in self._single_keys():
            share, count = self._share(name, [column], other)
            if share >= _SURE and count >= (2 if is_text else _LEAST_VALUES):
                [last] = self._tables[other].row(f"max(TRY_CAST(c{self.keys[other][0]} AS DOUBLE))")
                fitting += [other] * (is_text or most >= _FILLED_RANGE * last)
        guess = self._guess(name, [column], fitting, "by its values alone")
        return guess and (guess[0], guess[1]._replace(is_sure=False))
