"""Chooses what the user has left open, by what the data is."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from khop._base.arguments import shown
from khop._data import EDGE_X, EDGE_Y, Contents
from khop._graph import REVERSE_PREFIX, Schema
from khop._training.settings import CLASSIC, PRODUCTS, VECTORS, Settings

Given = Mapping[str, Any]  # the settings that the user named
SHAPING = ("task", "relation", "model", "decoder", "hidden")  # a run's weights depend on these

_MOST_WHOLE_EDGES = 2_000_000  # LightGCN passes over every edge in every step
_MOST_STEPS, _LEAST_EPOCHS = 10_000, 10
_PATIENT_STEPS, _LEAST_PATIENCE = 200, 3
_UNVALIDATED_STEPS = 1000
_HURRIED_RATE = 0.01  # for a run that is given too few steps to converge at the usual one
_WHOLE_STEPS_AN_EPOCH = 64

_SAMPLED = {"hidden": 128, "fanouts": (15, 10), "batch_size": 512, "lr": 0.003, "dropout": 0.3}
_DISJOINT = {"hidden": 64, "fanouts": (10, 5), "batch_size": 256, "lr": 0.003, "dropout": 0.1}
_EXAMPLES = {"hidden": 64, "batch_size": 256, "lr": 0.003, "dropout": 0.1}
_EXAMPLE_FANOUTS = (16, 4, 1)
_MOST_EXAMPLE_NODES = 500  # in a neighbourhood of three hops
_LIGHTGCN = {"hidden": 128, "fanouts": (-1,) * 3, "batch_size": 2048, "lr": 0.01, "dropout": 0.0}
_EMBEDDING = {"hidden": 128, "fanouts": (), "batch_size": 1024, "lr": 0.01, "dropout": 0.0}


def target_relations(schema: Schema, name: str | None) -> list[int]:
    """`name` is a relation's own, or "source,name,destination". None means all but reverses."""
    keys = schema.relations.keys
    if name is None:
        found = [r for r, key in enumerate(keys) if not key[1].startswith(REVERSE_PREFIX)]
    else:
        found = [r for r, key in enumerate(keys) if name in (key[1], ",".join(key))]
    if not found or (name is not None and len(found) > 1):
        raise _needs_one(schema)
    return found


def _needs_one(schema: Schema) -> ValueError:
    known = shown(map(",".join, schema.relations.keys)) if schema.typed else "none, as it is plain"
    return ValueError(f"`relation` must name one relation to predict; the graph has {known}")


def labelled_relation(data: Contents, name: str | None) -> int:
    found = [r for r in target_relations(data.schema, name) if EDGE_Y in data.edges[r]]
    if not found:
        raise ValueError("those edges have no labels; import the dataset with `edge_label`")
    if len(found) > 1:
        raise _needs_one(data.schema)
    return found[0]


def splits_by_time(settings: Settings, data: Contents, relations: list[int]) -> bool:
    has_times = all("times" in data.structure.edge_arrays[r] for r in relations)
    if settings.split_by == "time" and not has_times:
        raise ValueError("""`split_by="time"` needs the edges' times; import with `time`""")
    if settings.split is not None:
        raise ValueError("edges have no split column; use `split_by`, random or time")
    return has_times and settings.split_by != "random"


def choose(given: Given, data: Contents, asked_type: int | None = None) -> Settings:
    """Everything but the length of the run, which `with_length` settles.

    `asked_type` is the node type of a table of examples, if there is one.
    """
    asked = Settings(**given)
    task = task_of(asked, data, asked_type is not None)
    if task == "links":
        model, decoder, is_disjoint = _for_links(asked, given, data)
    else:
        if asked.model in VECTORS:
            raise ValueError(f'`model="{asked.model}"` learns links, not labels')
        if asked.decoder is not None:
            raise ValueError("`decoder` is for links, but the run learns labels")
        is_disjoint = task != "nodes" or asked.split_by == "time"
        model, decoder = asked.model or _sampling_model(asked, is_disjoint), None
    own: Given = _DISJOINT if is_disjoint else _SAMPLED
    if decoder in PRODUCTS:  # the surest way to still dropout's noise in a cosine is equal rows
        own = {**own, "dropout": 0.0}
    if model in VECTORS:
        own = _LIGHTGCN if model == "lightgcn" else _EMBEDDING
    if model == "lightgcn":
        batch = sum(data.structure.edge_counts) // _WHOLE_STEPS_AN_EPOCH
        own = {**own, "batch_size": max(own["batch_size"], min(batch, 2**15))}
    if asked_type is not None:
        own = {**_EXAMPLES, "fanouts": _example_fanouts(data, asked_type)}
    own = {} if model in CLASSIC else own
    settings = Settings(**{**own, **given, "task": task, "model": model, "decoder": decoder})
    _check_fanouts(settings)
    return settings


def _example_fanouts(data: Contents, node_type: int) -> tuple[int, ...]:
    """Two hops, or three if the third reaches another node type and stays small."""
    graph, last, total = data.structure, {node_type: 1.0}, 1.0
    reached = [{node_type}]
    for fanout in _EXAMPLE_FANOUTS:
        found: dict[int, float] = defaultdict(float)
        for (source, t), edges in zip(data.schema.endpoints, graph.edge_counts, strict=True):
            if t in last and edges:
                found[source] += last[t] * min(edges / graph.node_counts[t], fanout)
        last, total = found, total + sum(found.values())
        reached.append(reached[-1] | found.keys())
    return _EXAMPLE_FANOUTS[: 2 + (reached[3] != reached[2] and total <= _MOST_EXAMPLE_NODES)]


def task_of(asked: Settings, data: Contents, has_examples: bool) -> str:
    if has_examples and asked.task not in (None, "examples"):
        raise ValueError(f"a table of `examples` goes with the task 'examples', not {asked.task!r}")
    if asked.task == "examples" and not has_examples:
        raise ValueError("the task 'examples' needs a table of `examples`")
    if asked.task or has_examples:
        return asked.task or "examples"
    if any("y" in columns for columns in data.nodes) and not asked.relation:
        return "nodes"
    labelled = any(EDGE_Y in data.edges[r] for r in target_relations(data.schema, asked.relation))
    return "edges" if labelled and asked.model not in VECTORS and not asked.decoder else "links"


def _sampling_model(asked: Settings, is_disjoint: bool) -> str:
    return "attention" if is_disjoint and asked.hidden % 4 == 0 else "residual"


def _for_links(asked: Settings, given: Given, data: Contents) -> tuple[str, str, bool]:
    """The model, the decoder, and whether each pair has a neighbourhood of its own."""
    schema, graph = data.schema, data.structure
    graph.require_whole("learning links")
    relations = target_relations(schema, asked.relation)
    timed, model = splits_by_time(asked, data, relations), asked.model
    if len(relations) > 1:
        if model not in (None, *VECTORS):
            raise _needs_one(schema)
        if asked.decoder == "dot":
            raise ValueError('`decoder="dot"` cannot tell relations apart; use complex or distmult')
        model = model or "embedding"
    elif model is None:
        tables = {(place.of_edges, place.name) for place, _ in data.tables()}
        is_bare = len(target_relations(schema, None)) == 1
        is_bare &= not (timed or tables & {(False, "x"), (True, EDGE_X)})
        is_open = "fanouts" not in given and asked.decoder in (None, *PRODUCTS)
        is_small = graph.edge_counts[relations[0]] <= _MOST_WHOLE_EDGES
        model = "lightgcn" if is_bare and is_open and is_small else _sampling_model(asked, timed)
    if model in VECTORS and asked.decoder not in (None, *PRODUCTS):
        raise ValueError(f'`model="{model}"` needs a `decoder` among {", ".join(PRODUCTS)}')
    if asked.decoder or model in CLASSIC or (timed and model not in VECTORS):
        return model, asked.decoder or ("mlp" if model in CLASSIC else "pair"), timed
    r, (source, destination) = relations[0], schema.endpoints[relations[0]]
    has_direction = source == destination and graph.fingerprint(r, False) != graph.fingerprint(
        r, True
    )
    if len(relations) == 1 and not has_direction:
        return model, "dot", False
    return model, "distmult" if asked.hidden % 2 else "complex", False


def _check_fanouts(settings: Settings) -> None:
    if settings.model == "embedding" and settings.fanouts:
        raise ValueError("the model 'embedding' passes no messages, so it takes no `fanouts`")
    if settings.model == "lightgcn" and set(settings.fanouts) != {-1}:
        raise ValueError("LightGCN takes all neighbours, so `fanouts` needs a -1 for each layer")
    if settings.model not in VECTORS and not settings.fanouts:
        raise ValueError("`fanouts` needs an entry for each layer")


def with_length(settings: Settings, given: Given, steps: int, is_validated: bool) -> Settings:
    """Counts in steps, of which an epoch has `steps`, so that a small graph is not cut short."""
    if settings.model in CLASSIC:
        return settings
    epochs = max(math.ceil(_MOST_STEPS / steps), _LEAST_EPOCHS)
    own: dict[str, Any] = {
        "epochs": epochs if is_validated else math.ceil(_UNVALIDATED_STEPS / steps),
        "patience": max(math.ceil(_PATIENT_STEPS / steps), _LEAST_PATIENCE),
    }
    if "epochs" in given and settings.epochs * steps < _PATIENT_STEPS:
        own["lr"] = max(settings.lr, _HURRIED_RATE)
    return replace(settings, **{name: v for name, v in own.items() if name not in given})
