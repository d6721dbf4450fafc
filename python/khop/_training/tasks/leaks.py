"""Warns where examples may see their own future."""

from collections.abc import Iterable, Iterator

import torch
from msgspec import UNSET

from khop._base.arguments import shown
from khop._data import Contents, gathered, import_record
from khop._loader import Batch
from khop._sampling import hops_of
from khop._training.models.inputs import Parts, Preparation
from khop._training.notes import note, warn
from khop._training.tasks.trees import prepared_rows

_TELLING = 0.9  # the share of the labels' variance that one column explains
_MOST_BINS, _EXAMPLES_A_BIN = 64, 10
_MOST_COLUMNS = 256  # of a vector


def doubt_tables(data: Contents, node_type: str) -> None:
    """A table without times of its own may hold rows that were written after an example's time."""
    record, graph = import_record(data.metadata), data.structure
    timed = {
        n for n, a in zip(data.schema.types.keys, graph.node_arrays, strict=True) if "times" in a
    }
    borrowing = []
    for name, own in record.nodes.items():
        if own.table is None or own.table.time is not None:
            continue
        givers = {key.table for key in own.table.foreign_keys if key.gives_time}
        hangs_on = {key.table for key in own.table.foreign_keys} & {*timed, node_type} - {name}
        if name != node_type and hangs_on and givers <= {node_type}:
            warn(
                f"possible leak: table {name!r:.60} has no time, but hangs on "
                f"{shown(sorted(hangs_on))}, so an example sees even its later rows; give it a "
                "time, or leave it out"
            )
        elif givers:
            borrowing.append(name)
    if borrowing:
        note(f"{shown(borrowing)}: these take their times through keys, so later rows would leak")
    untimed = [
        key
        for key, arrays in zip(data.schema.relations.keys, graph.edge_arrays, strict=True)
        if "times" not in arrays and key[0] not in timed and key[2] not in timed
    ]
    if untimed and not any(own.table for own in record.nodes.values()):
        warn(f"possible leak: every example sees all edges of {shown(key[1] for key in untimed)}")


def doubt_columns(
    batches: Iterable[Batch],
    node_type: int,
    y: torch.Tensor,
    parts: dict[str, Parts],
    prepare: dict[str, Preparation],
) -> None:
    """Of the examples' own rows and latest neighbours. `y` has their labels as rows of numbers."""
    found: dict[tuple[int, str], list[torch.Tensor]] = {}
    for batch in batches:
        hops, x = hops_of(batch), prepared_rows(batch, prepare)
        count, keys = hops.nodes_per_hop[node_type][0], hops.schema.types.keys
        ways = [(node_type, torch.arange(count).expand(2, -1))]
        ways += [
            (s, hops.pairs[r]) for r, (s, t) in enumerate(hops.schema.endpoints) if t == node_type
        ]
        for way, (t, (sources, seeds)) in enumerate(ways):
            own = torch.zeros(len(hops.node_ids[t]), 0) if x[t] is None else gathered(x[t])
            columns = [*_columns(own, parts[keys[t]], keys[t] or "nodes")]
            columns += [(f"having rows of {keys[t]!r:.60}", torch.ones(len(own)))] * bool(way)
            for name, values in columns:
                spread = torch.full([count], torch.inf).index_copy_(0, seeds, values[sources])
                found.setdefault((way, name), []).append(spread)
    telling = [name for (_, name), own in found.items() if _explained(torch.cat(own), y) > _TELLING]
    for name in dict.fromkeys(telling):
        warn(
            f"possible leak: {name} predicts the label almost perfectly; leave it out unless it "
            "was known at the examples' times"
        )


def _columns(x: torch.Tensor, parts: Parts, table: str) -> Iterator[tuple[str, torch.Tensor]]:
    """One number for each row and column: its value, its category, or -inf for a gap."""
    start, mark = 0, sum(part.width for part in parts)
    for part in parts if x.layout == torch.strided else ():
        own, start = x[:, start : start + part.width].float(), start + part.width
        name = f"the column {part.column or 'x'!r:.60} of {table!r:.60}"
        if part.categories is not UNSET:
            yield name, own @ torch.arange(1.0, part.width + 1)
        elif part.bounds is not UNSET:
            yield name, own[:, 0].masked_fill(x[:, mark] > 0, -torch.inf)
            mark += 1
        elif part.encoding in ("array", "vector"):
            yield from ((f"entry {i} of {name}", v) for i, v in enumerate(own.t()[:_MOST_COLUMNS]))


def _explained(values: torch.Tensor, y: torch.Tensor) -> float:
    """The adjusted share of the labels' variance that the means of bins of `values` explain."""
    distinct, bins = values.unique(return_inverse=True)
    most = min(len(y) // _EXAMPLES_A_BIN, _MOST_BINS)
    if len(distinct) > max(most, 2):
        bins = torch.searchsorted(values.sort().values, values) * most // len(y)
    sizes = bins.bincount().double()
    means = y.new_zeros(len(sizes), y.shape[1]).index_add_(0, bins, y) / sizes[:, None]
    left = (y - means[bins]).square().sum() / (len(y) - sizes.count_nonzero())
    return float(1 - left / y.var(dim=0).sum()) if most > 1 else 0.0
