"""What a run tells its user about the choices that it makes, and the inputs that it leaves out."""

import logging

from khop._base.arguments import shown
from khop._base.group import rank
from khop._data import Contents, import_record
from khop._training.settings import Settings

_log = logging.getLogger("khop.train")


def note(text: str) -> None:
    if rank() == 0:
        _log.info(text)


def warn(text: str) -> None:
    if rank() == 0:
        _log.warning(f"warning: {text}")


def name_what_is_unused(data: Contents, settings: Settings, timed: bool) -> None:
    """`settings.task` is settled, and `timed` says whether that task's examples have times."""
    graph, record, on_nodes = data.structure, import_record(data.metadata), settings.task == "nodes"
    splits = [name for own in record.nodes.values() for name in own.splits]
    if splits and on_nodes and settings.split is None:
        warn(
            f"the dataset has the split {shown(splits)}, but this run makes its own; "
            f'pass `split="{splits[0]:.60}"` to use that one'
        )
    if graph.has("times") and not timed and settings.split_by is None:
        timeless = on_nodes and not any("times" in arrays for arrays in graph.node_arrays)
        warn(
            "the dataset has times, but this run ignores them, so an example sees what came after "
            f'it; {"import with `node_time` and " * timeless}pass `split_by="time"` to hide that'
        )
    if on_nodes and settings.relation is not None:
        warn("`relation` is not used, since the run learns node labels")
    for own in record.nodes.values():
        if own.id_like:
            warn(
                f"the features include {shown(own.id_like)}, which looks like an id; import "
                'again with `feature_columns=""`, or name the real features there'
            )
    used = {"x", *["y", *splits, settings.split] * on_nodes}
    unused = [place.name for place, _ in data.tables() if place.of_edges or place.name not in used]
    if unused:
        note(f"columns that are not used: {shown(dict.fromkeys(unused))}; features go in 'x'")
    if graph.has("weights"):
        note("the edges' weights are not used")
