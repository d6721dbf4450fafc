"""Which columns of a table are an edge's ends, and the signs that a guess at them is wrong."""

import re

from khop._base.arguments import shown
from khop._importer import values
from khop._importer.notes import warn
from khop._importer.table import Table, normalised, role_in

SOURCES = (
    "source", "src", "from", "head", "subject", "sourceid", "srcid", "fromid", "fromnodeid",
    "sourcenode", "fromnode", "startid", "node1", "id1", "u",
)  # fmt: skip
TARGETS = (
    "target", "dst", "dest", "destination", "to", "tail", "object", "targetid", "dstid", "toid",
    "tonodeid", "targetnode", "tonode", "endid", "node2", "id2", "v",
)  # fmt: skip
_FIRST_WORDS = ("source", "src", "from"), ("target", "dst", "dest", "destination", "to")
_NOT_ENDS = frozenset([
    "relation", "rel", "predicate", "type", "edgetype", "role", "label", "weight", "rating",
    "score", "sign", "time", "timestamp", "date", "datetime", "year", "edgeid", "port",
])  # fmt: skip
_COUNTERS = ("id", "index", "idx", "row", "rowid", "no", "key")
# Words for the same nodes in two roles, and words for nodes of different kinds.
_ROLES = frozenset([
    *SOURCES, *TARGETS, "", "a", "b", "x", "y", "node", "start", "end", "left", "right", "first",
    "second", "other", "friend", "neighbor", "neighbour", "parent", "child", "sender", "receiver",
    "recipient", "follower", "followee", "followed", "citing", "cited", "caller", "callee",
    "payer", "payee", "origin", "manager", "coauthor", "contact", "reference", "rater", "ratee",
    "following", "winner", "loser", "supervisor", "boss", "buyer", "seller", "partner", "spouse",
])  # fmt: skip
_KINDS = frozenset([
    "user", "customer", "listener", "author", "actor", "student", "patient", "drug", "item",
    "product", "movie", "film", "book", "song", "artist", "paper", "course", "disease", "tag",
    "gene", "business", "merchant", "video", "track", "u", "i",
])  # fmt: skip
_SAMPLE = "rowid < 100000"


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*", name)]


def _by_first_word(table: Table, free: list[int]) -> list[int]:
    """Ends such as from_address and to_address, but not from_date and to_date."""
    words = {i: _words(table.names[i]) for i in free}
    firsts = {i: own[0] for i, own in words.items() if own and _NOT_ENDS.isdisjoint(own)}
    found = [[i for i, word in firsts.items() if word in usual] for usual in _FIRST_WORDS]
    return found[0] + found[1] if all(len(one) == 1 for one in found) else []


def find_ends(table: Table, ends: list[int | None], others: list[int | None]) -> list[int]:
    """The source and the target, as given, by usual names or by order; then unused columns."""
    given, ends = ends, list(ends)
    if table.layout and table.layout.is_rdf:
        found = [usual if end is None else end for end, usual in zip(ends, (0, 2), strict=True)]
        return found + table.free([*found, *others, 3])
    for end, names in enumerate((SOURCES, TARGETS)):
        if ends[end] is None:
            ends[end] = table.conventional(names, ends + others)
    free = table.free(ends + others)
    if ends == [None, None] and (pair := _by_first_word(table, free)):
        if set(pair) != set(free[:2]):
            taken = shown(table.names[i] for i in pair)
            warn(f"{table.title}: {taken} are taken as the ends; choose with `source` and `target`")
        return pair + table.free([*pair, *others])
    if len(free) < ends.count(None):
        raise ValueError(
            f"{table.title} needs a source and a target column, but has {shown(table.names)}; "
            "columns are separated by commas, semicolons, tabs, bars or spaces"
        )
    likely = [i for i in free if role_in(table.names[i]) not in _NOT_ENDS]
    if len(likely) >= ends.count(None):
        free = likely + sorted(set(free).difference(likely))
    if given == [None, None] and ends.count(None) == 1 and len(likely) > 1:
        warn(f"{table.title}: only one end has a usual name; choose with `source` and `target`")
    return [free.pop(0) if end is None else end for end in ends] + free


def is_usual(table: Table, column: int) -> bool:
    return role_in(table.names[column]) in (*SOURCES, *TARGETS)


def doubt_ends(table: Table, source: int, target: int, spare: int) -> None:
    """For ends that were taken by their order, where the column `spare` was the next choice."""
    remedy = "choose the ends with `source` and `target`"
    for column in (source, target):
        cell = f"CAST(c{column} AS VARCHAR)"
        is_value = rf"regexp_matches({cell}, '^-?\d+\.\d{{0,3}}[1-9]\d*$|^\d{{4}}-\d\d-\d\d')"
        if 2 * table.count(f"{_SAMPLE} AND {is_value}") > table.count(_SAMPLE):
            name = shown([table.names[column]])
            return warn(f"{table.title}: column {name} holds fractions or dates; {remedy}")
    is_named, rows = normalised(table.names[source]) in _COUNTERS, table.count(_SAMPLE)
    steps = f"count(DISTINCT coalesce(TRY_CAST(c{source} AS HUGEINT) - rowid, -rowid - 1))"
    if rows >= (2 if is_named else 20) and table.row(steps, where=_SAMPLE) == (1,):
        name = shown([table.names[source]])
        return warn(f"{table.title}: column {name} only counts the rows; {remedy}")
    if _are_triples(table, source, target, spare):
        warn(f"if the rows of {table.title} are triples, pass `relation={target + 1}`")
    return None


def _are_triples(table: Table, source: int, middle: int, last: int) -> bool:
    def among_sources(column: int) -> int:
        sources = f"SELECT CAST(c{source} AS VARCHAR) FROM {table.sql} WHERE {_SAMPLE}"
        return table.count(f"{_SAMPLE} AND CAST(c{column} AS VARCHAR) IN ({sources})")

    is_bare = table.names[middle].isdecimal() and len(table.names) == 3
    if is_bare and not (among_sources(middle) or values.is_numeric(table, middle)):
        return True
    few, many = table.row(*(f"count(DISTINCT c{i})" for i in (middle, last)), where=_SAMPLE)
    return bool(5 * few <= many and 2 * among_sources(last) > table.count(_SAMPLE))


def doubt_one_kind(table: Table, source: int, target: int) -> None:
    """Users and items that are numbered apart would become the same nodes."""
    kinds, are_ids = [], True
    for name in (table.names[source], table.names[target]):
        words = _words(space[1] if (space := re.search(r"_ID\((.*)\)", name)) else name)
        are_ids &= bool(space or {"id", "idx"} & set(words[-1:]))
        kept = [word.removesuffix("id") if word[:-2] in _KINDS else word for word in words]
        nouns = [w for w in kept if w in _KINDS or w not in ("id", "idx", "name", *_ROLES)]
        kinds.append(nouns[-1] if nouns else "")
    if not all(kinds) or kinds[0] == kinds[1]:
        return
    one, other = (f"CAST(c{column} AS VARCHAR)" for column in (source, target))
    shared = f"{one} IN (SELECT {other} FROM {table.sql})"
    if (are_ids or set(kinds) <= _KINDS) and table.count(shared):
        warn(
            f"{table.title}: {shown([table.names[source]])} and {shown([table.names[target]])} "
            "look like two kinds of node, but equal ids become one node; to keep them apart, pass "
            f"a `schema` with [nodes.{kinds[0]:.30}], [nodes.{kinds[1]:.30}] and an [[edges]] with "
            f'source_type = "{kinds[0]:.30}" and target_type = "{kinds[1]:.30}"'
        )


def doubt_size(table: Table, source: int, target: int) -> None:
    """A first line of counts reads like an edge, and a file that is cut short like a whole one."""
    rows, layout = table.count(), table.layout
    if layout and layout.promised and rows < layout.promised:
        warn(f"{table.title} announces {layout.promised:,} edges, but has {rows:,}; is it whole?")
    if not layout or layout.header or layout.ids or rows < 3:
        return
    first = table.row("*", where="rowid = 0")
    if not all(str(cell).isdecimal() for cell in first) or str(rows - 1) not in first:
        return
    ids = f"SELECT unnest([c{source}, c{target}]) AS id FROM {table.sql} WHERE rowid > 0"
    [(distinct, most)] = table.db.run(
        f"SELECT count(DISTINCT id), coalesce(max(TRY_CAST(id AS BIGINT)), 0) FROM ({ids})"
    )
    counts = list(map(int, first))
    counts.remove(rows - 1)
    if all(count >= most or count == distinct for count in counts):
        warn(
            f"{table.title}: the first row is read as an edge, but looks like the numbers of nodes "
            "and edges; `header=True` skips it"
        )
