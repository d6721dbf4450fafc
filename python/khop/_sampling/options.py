"""Checks what `sample` and the loaders are asked for, and puts it in the engine's terms."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch

from khop._base.arguments import (
    ArrayLike,
    as_choice,
    as_flag,
    as_int,
    as_int64,
    as_list,
    as_node_ids,
    as_selection,
)
from khop._base.engine import C
from khop._graph import MAX_NODES, ByRelation, Structure

NO_IDS = torch.empty(0, dtype=torch.int64, device="cpu")
Fanouts: TypeAlias = ByRelation[Sequence[int]]


@dataclass(frozen=True)
class Options:
    """The keyword arguments that `sample` and the loaders share. A flag has the engine's name."""

    replace: bool = False
    weighted: bool = False
    disjoint: bool = False
    induced: bool = False
    resample: bool = False
    exclude: ByRelation[ArrayLike] | None = None
    window: int | None = None
    inclusive: bool = False
    temporal: str = "uniform"
    labor: bool = False
    subgraph: bool = False

    def native(self, graph: Structure, fanouts: object, timed: bool) -> C.SampleOptions:
        names = [field.name for field in dataclasses.fields(self) if field.type is bool]
        flags = [name for name in names if as_flag(getattr(self, name), name)] + ["timed"] * timed
        flags += ["latest"] * (as_choice(self.temporal, "temporal", ("uniform", "last")) == "last")
        flags += ["induced"] * ("subgraph" in flags)
        window = None if self.window is None else as_int(self.window, "window")
        options = C.SampleOptions(_fanouts_by_relation(graph, fanouts), flags, window)
        C.check_options(graph.native, options)
        if self.weighted and not graph.has("weights"):
            raise ValueError("weighted=True needs a graph that was built with weight=")
        if timed and not graph.has("times"):
            raise ValueError("seed_time needs a graph that was built with time= or node_time=")
        return options

    def excluded(self, graph: Structure) -> list[torch.Tensor]:
        """The positions of the excluded edges, by relation, with those that the graph hides."""
        if self.exclude is None:
            return graph.hidden
        relations, counts, positions = graph.schema.relations, graph.edge_counts, []
        for r, value in enumerate(relations.unpack(self.exclude, "exclude")):
            name, count = relations.label("exclude", r), counts[r]
            ids = NO_IDS if value is None else as_selection(value, name, count, "edges")
            positions.append(graph.positions_of(r, ids))
        both = zip(positions, graph.hidden, strict=False)
        return [torch.cat(pair).unique() for pair in both] or positions


def _fanouts_by_relation(graph: Structure, fanouts: object) -> list[list[int]]:
    relations = graph.schema.relations
    if not isinstance(fanouts, Mapping) or not relations.typed:
        return [as_hops(fanouts, "fanouts")] * len(relations)
    given = relations.unpack(fanouts, "fanouts")
    for key, value in zip(relations.keys, given, strict=True):
        if value is None:
            raise ValueError(f"fanouts has no entry for {key}; give zeros to skip a relation")
    return [as_hops(value, relations.label("fanouts", r)) for r, value in enumerate(given)]


def as_hops(fanouts: object, name: str) -> list[int]:
    given = as_list(fanouts, name, "one fan-out per hop, such as [15, 10]")
    return [as_int(value, f"{name}[{hop}]", -1, MAX_NODES) for hop, value in enumerate(given)]


def node_ids(graph: Structure, given: object, argument: str) -> list[torch.Tensor]:
    """Checked copies of some nodes' ids, by type."""
    types = graph.schema.types
    return [
        NO_IDS if value is None else as_node_ids(value, types.label(argument, t), graph.types[t])
        for t, value in enumerate(types.unpack(given, argument))
    ]


def node_seeds(
    graph: Structure, seeds: object, seed_time: object, argument: str = "seeds", draws: bool = True
) -> C.Seeds:
    """Checked copies of the seeds and their times. `draws` says whether neighbours are expected."""
    types = graph.schema.types
    if seeds is None:
        raise TypeError("seeds must be node ids or a mask, not None")
    ids, times = node_ids(graph, seeds, argument), []
    given_times = types.unpack(seed_time, "seed_time")
    reached = {destination for _, destination in graph.schema.endpoints}
    for t in range(len(types)):
        if draws and len(ids[t]) and t not in reached:
            warnings.warn(
                f"no relation points at node type {types.keys[t]!r}, so its seeds get no "
                "neighbours; add reverse relations with khop.add_reverse_relations",
                stacklevel=3,
            )
        if seed_time is not None:
            time = NO_IDS if given_times[t] is None else given_times[t]
            times.append(as_int64(time, types.label("seed_time", t), len(ids[t]), "seeds"))
    native = C.Seeds(ids)
    if times:
        native.times = torch.cat(times)
    return native
