"""What moved a node's score, by integrated gradients (Sundararajan, Taly and Yan, 2017).

Every input of the node's neighbourhood is turned up from nothing to its value, and is credited with
the change of the score that it causes on the way. Nothing is a number's mean in training, no
category, and zeros for an array or a learned vector.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from msgspec import UNSET

from khop._data import IdArray, gathered
from khop._loader import Batch, NodeLoader
from khop._sampling import hops_of
from khop._training.goals import LabelGoal
from khop._training.models import Model
from khop._training.models.inputs import Parts, width_of
from khop._training.objectives import Classes, Predictions, Tags
from khop._training.predicting.nodes import Seeds, summaries
from khop._training.predicting.opened import Opened
from khop._training.times import exist_by

_STEPS = 8
_LISTED = 5  # features, and neighbours
_MOST_REACHED = 4096  # nodes in a neighbourhood, by one relation
_NUMBERS_A_BATCH = 2**24


def explanations(opened: Opened, goal: LabelGoal, seeds: Seeds) -> Predictions:
    """A row for each of a node's most telling features, and then neighbours."""
    model, t = opened.model, seeds.type
    if seeds.times is not None and not exist_by(opened.given, t, seeds.nodes, seeds.times).all():
        raise ValueError("`explain` has nothing to say about an example before its node's own time")
    with torch.no_grad():
        summary = summaries(opened, goal, seeds)
    is_class = isinstance(goal.objective, Classes) and not isinstance(goal.objective, Tags)
    outputs = summary[:, 0].long() if is_class else summary.argmax(dim=1)
    features, neighbours, start = [], [], 0
    for batch in _loader(opened, seeds):
        count = hops_of(batch).nodes_per_hop[t][0]
        effects = _effects(model, goal, batch, t, outputs[start : start + count])
        features.append(_by_feature(batch, effects, t, start))
        neighbours.append(_by_neighbour(opened, batch, effects, t, start))
        start += count
    found = [
        [torch.cat(own) for own in zip(*parts, strict=True)] for parts in (features, neighbours)
    ]
    described = [_feature_names(model)[:, found[0][1].numpy()], _node_names(opened, found[1][1])]
    places, _, sizes = (torch.cat(pair) for pair in zip(*found, strict=True))
    places, order = places.sort(stable=True)
    kinds, types, names = np.concatenate(described, axis=1)[:, order.numpy()]
    said = goal.objective.predictions(summary).get("prediction")
    said = np.array(model.classes, dtype=object)[outputs.numpy()] if said is None else said
    columns = {"prediction": said[places.numpy()], "kind": kinds}
    columns |= {"type": types} if opened.types.typed else {}
    columns |= {"name": names, "effect": sizes[order].numpy()}
    return seeds.named(opened, columns, places.numpy())


def _loader(opened: Opened, seeds: Seeds) -> NodeLoader:
    """Each node has a neighbourhood of its own: the one that was scored, unless that is vast."""
    model, settings, only = opened.model, opened.setup.settings, opened.types.only
    (t, nodes, times, *_), fanouts, depth = seeds, settings.fanouts, len(settings.fanouts)
    if not model.goal.timed:
        fanouts = (round(_MOST_REACHED ** (1 / depth)),) * depth
    degree = sum(opened.graph.edge_counts) / max(sum(opened.graph.node_counts), 1)
    reached = min((1 + 4 * degree) ** depth, math.prod(abs(f) + 1 for f in fanouts) * 4)
    width = settings.hidden + max(map(width_of, model.trained.nodes.values()))
    size = max(int(_NUMBERS_A_BATCH / (reached * width)), 1)
    if model.goal.timed:
        setup = opened.setup._replace(settings=replace(settings, batch_size=size))
        return setup.node_loader(model.data, only(t, nodes), only(t, times))
    options = {"disjoint": True, "random_seed": settings.seed, "device": opened.setup.device}
    return NodeLoader(model.data, only(t, nodes), fanouts, batch_size=size, **options)  # type: ignore[arg-type]


def _effects(
    model: Model, goal: LabelGoal, batch: Batch, t: int, outputs: torch.Tensor
) -> list[torch.Tensor]:
    """By node type, for each sampled node: each feature's effect, or its learned vector's."""
    types, device = hops_of(batch).schema.types, next(model.parameters()).device
    blocks, x, n_id = model.unpack(batch, None)
    whole = [
        torch.ones(len(ids), 1, device=device)
        if rows is None
        else gathered(rows).to_dense().float()
        for rows, ids in zip(
            types.unpack(model.prepare(x, batch), "x"), types.unpack(n_id, "n_id"), strict=True
        )
    ]
    is_learned = [not model.trained.nodes[name] for name in types.keys]
    effects = [torch.zeros_like(rows) for rows in whole]
    for step in range(_STEPS):
        turned = [(rows * ((step + 0.5) / _STEPS)).requires_grad_() for rows in whole]
        given = {
            n: rows for n, rows, own in zip(types.keys, turned, is_learned, strict=True) if not own
        }
        with torch.enable_grad():
            rows = types.unpack(model.embed(given if types.typed else given.get(""), n_id), "x")
            rows = [r * g if own else r for r, g, own in zip(rows, turned, is_learned, strict=True)]
            out = types.unpack(model.pass_messages(batch, blocks, types.pack(rows)), "out")[t]
            score = goal.objective.evidence(out[: len(outputs)], outputs.to(device)).sum()
        slopes = torch.autograd.grad(score, turned, allow_unused=True, materialize_grads=True)
        for total, slope, value in zip(effects, slopes, whole, strict=True):
            total.addcmul_(slope, value, value=1 / _STEPS)
    return [own.cpu() for own in effects]


def _largest(seeds: torch.Tensor, causes: torch.Tensor, sizes: torch.Tensor) -> list[torch.Tensor]:
    """Each seed's `_LISTED` greatest effects either way, as the same three columns."""
    order = sizes.abs().argsort(descending=True, stable=True)
    order = order[sizes[order] != 0]
    ordered, again = seeds[order].sort(stable=True)
    order = order[again][torch.arange(len(order)) - torch.searchsorted(ordered, ordered) < _LISTED]
    return [seeds[order], causes[order], sizes[order]]


def _by_feature(
    batch: Batch, effects: list[torch.Tensor], t: int, start: int
) -> list[torch.Tensor]:
    """Causes are numbered as in `_feature_names`."""
    hops = hops_of(batch)
    assert hops.roots is not None
    count, sums = hops.nodes_per_hop[t][0], []
    for u, own in enumerate(effects):
        roots, ids = hops.roots[u].cpu(), hops.node_ids[u].cpu()
        is_seed = (ids == hops.node_ids[t].cpu()[roots]) & (
            u == t
        )  # or a copy that a hop led back to
        both = own.new_zeros(2 * count, own.shape[1]).index_add_(0, 2 * roots + ~is_seed, own)
        sums.append(both.view(count, -1))
    sizes = torch.cat(sums, dim=1)
    causes = sizes.abs().topk(min(_LISTED, sizes.shape[1])).indices
    seeds = torch.arange(start, start + count)[:, None].expand_as(causes)
    return _largest(seeds.flatten(), causes.flatten(), sizes.gather(1, causes).flatten())


def _feature_names(model: Model) -> IdArray:
    """The kind, node type and name of each column: by type, the node's own and its neighbours'."""
    rows = [
        (kind, node_type, name)
        for node_type, parts in model.trained.nodes.items()
        for kind in ("own feature", "neighbours' feature")
        for name in _column_names(parts) or ["(learned vector)"]
    ]
    return np.array(rows, dtype=object).T


def _column_names(parts: Parts) -> list[str]:
    names = []
    for part in parts:
        column = "x" if part.column is UNSET else part.column
        if part.categories is not UNSET:
            names += [f"{column}={category}" for category in part.categories]
        else:
            names += [column] if part.width == 1 else [f"{column}[{i}]" for i in range(part.width)]
    return names + [f"{part.column} is missing" for part in parts if part.bounds is not UNSET]


def _by_neighbour(
    opened: Opened, batch: Batch, effects: list[torch.Tensor], t: int, start: int
) -> list[torch.Tensor]:
    """Causes are nodes, numbered through all types."""
    hops, counts, found = hops_of(batch), opened.graph.node_counts, []
    assert hops.roots is not None
    for u, own in enumerate(effects):
        roots, ids = hops.roots[u].cpu(), hops.node_ids[u].cpu()
        others = (ids != hops.node_ids[t].cpu()[roots]) | (u != t)
        found.append([v[others] for v in (roots + start, ids + sum(counts[:u]), own.sum(1))])
    return _largest(*(torch.cat(column) for column in zip(*found, strict=True)))


def _node_names(opened: Opened, nodes: torch.Tensor) -> IdArray:
    rows, first = np.full((3, len(nodes)), "neighbour", dtype=object), 0
    for t, count in enumerate(opened.graph.node_counts):
        own = ((nodes >= first) & (nodes < first + count)).numpy()
        rows[1, own] = opened.types.keys[t]
        rows[2, own] = opened.ids(t)[nodes.numpy()[own] - first].astype(str)
        first += count
    return rows
