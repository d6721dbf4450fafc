"""`khop info`."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from rich.filesize import decimal

import khop
from khop._base.records import naming
from khop._base.rows import is_sparse
from khop._data import DATASET, Contents, Quantized, contents_of, verify_stored
from khop._graph import Structure
from khop._training import step_bytes
from khop.cli._summary import contents, describe_contents, relation_name

_QUANTILES = {"min": 0, "median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1}
_MOST_PLOTTED = 10


def info(
    dataset: Annotated[Path, typer.Argument(help="A dataset's folder.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the degrees, as .png, .svg or .pdf.")
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check every file against its checksum.")
    ] = False,
) -> None:
    """Describe a dataset: its sizes, its degrees and the memory to train on it."""
    checked = {"verified_files": verify_stored(dataset)} if verify else {}
    if verify and plot is None and not DATASET.describes(dataset):  # partitions have no more to say
        print(json.dumps(checked) if as_json else f"{dataset}: {_verdict(*checked.values())}")
        return
    data = khop.open(dataset)
    held, facts = contents_of(data), contents(data) | checked
    held.structure.require_whole("khop info without --verify")
    _add_structure(held.structure, facts)
    facts["memory"] = _memory(held)
    if plot is not None:
        _draw(plot, held.structure)
    print(json.dumps(facts, indent=1) if as_json else f"{dataset}: " + "\n".join(_describe(facts)))


def _verdict(files: int) -> str:
    if not files:
        return "Not verified: format 1 has no checksums; save, import or partition it again"
    return f"Verified: all {files:,} files match their checksums"


def _add_structure(graph: Structure, facts: dict[str, Any]) -> None:
    counts, endpoints = graph.node_counts, graph.schema.endpoints
    touched = [torch.zeros(count, dtype=torch.bool) for count in counts]
    reversed_keys = {tuple(entry["reverse_of"] or ()) for entry in facts["relations"]}
    relations = zip(facts["relations"], graph.edge_arrays, endpoints, strict=True)
    for entry, arrays, (source, target) in relations:
        incoming = arrays["indptr"].diff()
        outgoing = torch.bincount(arrays["indices"], minlength=counts[source])
        touched[source] |= outgoing > 0
        touched[target] |= incoming > 0
        entry["in_degree"], entry["out_degree"] = _quantiles(incoming), _quantiles(outgoing)
        if entry["reverse_of"] or entry["key"] in reversed_keys:
            entry["missing_reverse"] = False
        elif source == target:  # equal degrees do not prove symmetry, but unequal ones refute it
            entry["missing_reverse"] = not torch.equal(incoming, outgoing)
        else:
            entry["missing_reverse"] = (target, source) not in endpoints
    for entry, mask in zip(facts["node_types"], touched, strict=True):
        entry["isolated"] = len(mask) - int(mask.sum())


def _quantiles(degrees: torch.Tensor) -> dict[str, int]:
    values = degrees.numpy() if len(degrees) else np.zeros(1)
    found = np.quantile(values, list(_QUANTILES.values()), method="inverted_cdf")
    return dict(zip(_QUANTILES, map(int, found), strict=True))


def _memory(data: Contents) -> dict[str, int]:
    """Bytes that are mapped, and an estimate of a default training step."""
    mapped = 0
    for _, table in data.tables():
        column = table.stored()
        column = column.codes if isinstance(column, Quantized) else column
        stored = column.values() if is_sparse(column) else column
        mapped += stored.nbytes + (8 * (len(stored) + len(column)) if is_sparse(column) else 0)
    return {
        "graph_bytes": data.graph.nbytes,
        "column_bytes": mapped,
        "training_bytes": step_bytes(data),
    }


def _describe(facts: dict[str, Any]) -> list[str]:
    lines = [*describe_contents(facts), "", f"Degrees ({', '.join(_QUANTILES)})"]
    for entry in facts["relations"]:
        ins, outs = (", ".join(map(str, entry[k].values())) for k in ("in_degree", "out_degree"))
        lines.append(f"  {relation_name(entry['key'])}: in {ins}; out {outs}")
    isolated = (
        f"{entry['isolated']:,} {entry['name'] or ''}".strip() for entry in facts["node_types"]
    )
    lines.append(f"Isolated nodes: {', '.join(isolated)}")
    if one_way := [relation_name(e["key"]) for e in facts["relations"] if e["missing_reverse"]]:
        more = f" and {len(one_way) - 10:,} more" * (len(one_way) > 10)
        lines.append(
            f"No reverse for {', '.join(one_way[:10])}{more}: messages pass from source to target "
            "only; import with --undirected, or reverse = true in a schema, for both ways"
        )
    if facts["time_unit"]:
        lines.append(f"Times: {facts['time_unit']}")
    graph, columns, training = map(decimal, facts["memory"].values())
    lines.append(f"Memory: {graph} of graph and {columns} of columns, mapped from disk")
    lines.append(f"  and about {training} for a default training step, beside PyTorch itself")
    if "verified_files" in facts:
        lines.append(_verdict(facts["verified_files"]))
    return lines


def _draw(path: Path, graph: Structure) -> None:
    from matplotlib.figure import Figure  # slow to load

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    keys, counts = graph.schema.relations.keys, graph.edge_counts
    largest = sorted(range(len(counts)), key=lambda r: -counts[r])[:_MOST_PLOTTED]
    for r in largest:
        degrees, nodes = np.unique(graph.edge_arrays[r]["indptr"].diff(), return_counts=True)
        at_least = nodes[::-1].cumsum()[::-1]
        name = relation_name(keys[r] if graph.schema.typed else None)
        name = name.replace("$", r"\$")  # or it would be set as a formula
        axes.plot(degrees[degrees > 0], at_least[degrees > 0], marker=".", label=name)
    if any(counts):
        axes.set(xscale="log", yscale="log")
    which = f" of the {len(largest)} largest relations" * (len(largest) < len(counts))
    axes.set(title=f"In-degrees{which}", xlabel="degree", ylabel="nodes with at least this degree")
    axes.grid(alpha=0.3)
    if graph.schema.typed:
        axes.legend(fontsize="small")
    with naming(path):
        figure.savefig(path, dpi=110, format=path.suffix[1:] or "png")
