"""Requests for samples, and samples, as messages between a trainer and a sampling server."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, cast

import torch

from khop._base.engine import C, context
from khop._base.links import Message
from khop._graph import Structure
from khop._sampling.degrees import KnownDegrees
from khop._sampling.hops import Hops


def request_message(options: C.SampleOptions, seeds: C.Seeds, places: list[Any]) -> Message:
    about = {
        "ask": "batch",
        "options": [options.fanouts, options.flags, options.window],
        "places": places,
    }
    return Message(about | {"seed": seeds.random_seed}, [*seeds.ids, seeds.times, *seeds.excluded])


def read_seeds(message: Message, types: int) -> C.Seeds:
    seeds = C.Seeds(message.tensors[:types])
    seeds.random_seed, seeds.times = message.about["seed"], message.tensors[types]
    seeds.excluded = message.tensors[types + 1 :]
    return seeds


def hops_message(hops: Hops) -> Message:
    roots = hops.roots or [ids[:0] for ids in hops.node_ids]
    counts = [own.counts(loopless) for own in hops.degrees for loopless in (False, True)]
    tensors = [*hops.node_ids, *roots, *hops.pairs, *hops.edge_ids, *hops.offsets, *counts]
    return Message([hops.nodes_per_hop, hops.edges_per_hop], tensors)


def read_hops(
    about: Any,
    tensors: Iterator[torch.Tensor],
    graph: Structure,
    options: C.SampleOptions,
    seeds: C.Seeds,
) -> Hops:
    """Kernels trust a sample's rows, so those are checked."""
    ids, roots, pairs, edge_ids, offsets = ([next(tensors) for _ in about[i > 1]] for i in range(5))
    nodes = [
        SimpleNamespace(ids=i, roots=r, per_hop=n)
        for i, r, n in zip(ids, roots, about[0], strict=True)
    ]
    edges = [
        SimpleNamespace(index=p, ids=i, offsets=o, per_hop=n)
        for p, i, o, n in zip(pairs, edge_ids, offsets, about[1], strict=True)
    ]
    for own, ends in zip(edges, graph.schema.endpoints, strict=True):
        for rows, t in zip(own.index, ends, strict=True):
            C.check_row_ids(context(), "a server's edges", rows, len(ids[t]))
        C.check_row_ids(context(), "a server's offsets", own.offsets, own.index.shape[1] + 1)
    hops = Hops.of(graph, options, seeds, cast(C.Sample, SimpleNamespace(nodes=nodes, edges=edges)))
    hops.degrees = [
        KnownDegrees(next(tensors), next(tensors), ids[t]) for _, t in graph.schema.endpoints
    ]
    return hops
