"""What a run tells its user about the choices that it makes, and the inputs that it leaves out."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

from khop._base.arguments import shown
from khop._base.group import Channel, rank
from khop._data import EDGE_X, EDGE_Y, Contents, Dataset, PartitionedDataset, import_record
from khop._graph import REVERSE_PREFIX
from khop._training.goals import Goal, RankingGoal
from khop._training.scores import spelled
from khop._training.settings import VECTORS, Settings

_log = logging.getLogger("khop.train")
_is_quiet = ContextVar("is_quiet", default=False)
_TRIVIAL_RULES = ("majority", "mean", "popularity")


def note(text: str) -> None:
    if rank() == 0 and not _is_quiet.get():
        _log.info(text)


def warn(text: str) -> None:
    if rank() == 0 and not _is_quiet.get():
        _log.warning(f"warning: {text}")


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """For work that is done again, and would say the same again."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def doubt_local_seeds(data: Dataset, task: str, is_asked: bool, channel: Channel) -> None:
    suits = isinstance(data, PartitionedDataset) and task in ("nodes", "examples")
    if is_asked and not suits:
        raise ValueError(
            "`local_seeds=True` is for node labels or examples, on the trainers' own partitions"
        )
    if suits and channel.ranks > 1 and not is_asked:
        note("with `local_seeds=True` each rank would train on its own nodes, and fetch fewer rows")


def name_the_settings(settings: Settings, guide: str) -> None:
    decoder = f" with the {settings.decoder} decoder" * (settings.decoder is not None)
    fanouts = f", fan-outs {','.join(map(str, settings.fanouts))}" * bool(settings.fanouts)
    note(
        f"Learning {settings.task}: the {settings.model} model{decoder}, {settings.hidden} wide"
        f"{fanouts}; validation {spelled(guide)} chooses the epoch"
    )


def name_what_is_no_worse(guide: str, baselines: Iterable[str]) -> None:
    if not (names := list(baselines)):
        return
    listed = ", ".join(map(spelled, names))
    if set(names).isdisjoint(_TRIVIAL_RULES):
        warn(f"by {spelled(guide)}, the model does no better than: {listed}")
    else:
        warn(f"by {spelled(guide)}, the model does no better than a trivial rule ({listed})")


def name_what_is_unused(data: Contents, settings: Settings, goal: Goal, reads_edges: bool) -> None:
    """`reads_edges` says whether the model takes edge features."""
    graph, record, on_nodes = data.structure, import_record(data.metadata), settings.task == "nodes"
    on_vectors = settings.model in VECTORS
    splits = [name for own in record.nodes.values() for name in own.splits]
    if splits and on_nodes and settings.split is None:
        warn(
            f"the dataset has the split {shown(splits)}, but this run makes its own; "
            f'pass `split="{splits[0]:.60}"` to use that one'
        )
    if graph.has("times") and not goal.timed and settings.split_by is None and not on_vectors:
        timeless = on_nodes and not any("times" in arrays for arrays in graph.node_arrays)
        warn(
            "the dataset has times, but this run ignores them, so an example sees what came after "
            f'it; {"import with `node_time` and " * timeless}pass `split_by="time"` to hide that'
        )
    if settings.task in ("nodes", "examples") and settings.relation is not None:
        warn("`relation` is not used, since the run learns node labels")
    for own in record.nodes.values():
        if own.id_like:
            warn(
                f"the features include {shown(own.id_like)}, which looks like an id; import "
                'again with `feature_columns=""`, or name the real features there'
            )
    of_nodes = {*["x"] * (not on_vectors), *["y", *splits, settings.split] * on_nodes}
    used = of_nodes, {*[EDGE_X] * reads_edges, *[EDGE_Y] * (settings.task == "edges")}
    if unused := [p.name for p, _ in data.tables() if p.name not in used[p.of_edges]]:
        note(
            f"columns that are not used: {shown(dict.fromkeys(unused))}; features go in 'x', and "
            f"for the models residual and attention in {EDGE_X!r}"
        )
    if on_vectors and isinstance(goal, RankingGoal):
        keys = [key for key in data.schema.relations.keys if not key[1].startswith(REVERSE_PREFIX)]
        if others := [key[1] for key in keys if key not in goal.relations]:
            note(f"relations that the model {settings.model} does not use: {shown(others)}")
    if graph.has("weights"):
        note("the edges' weights are not used")
