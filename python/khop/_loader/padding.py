"""Batches of a few fixed shapes. The engine pads them; this chooses the shapes."""

import dataclasses

from khop._base.engine import C
from khop._data import contents_of, home_of
from khop._graph import structure_of
from khop._loader.recipe import Recipe, Schedule


def with_padding(recipe: Recipe) -> Recipe:
    """The shapes follow one trial batch, which does not depend on the loader's random seed."""
    graph, options = structure_of(recipe.data.graph), recipe.sampler.options
    if options is None:
        raise ValueError("pad=True does not reach a sampler of your own; give fanouts, or drop it")
    hops = len(options.fanouts[0])
    obstacles = {
        "a typed graph": graph.schema.typed,
        "partitions": home_of(contents_of(recipe.data)) is not None,
        "a graph without edges": not any(graph.edge_counts),
        "subgraph=True": "subgraph" in options.flags,
        "induced=True": "induced" in options.flags,
        "resample=True": "resample" in options.flags,
        f"more than {C.MAX_PADDED_HOPS} hops": hops > C.MAX_PADDED_HOPS,
    }
    for name in filter(obstacles.__getitem__, obstacles):
        raise ValueError(f"pad=True does not work with {name}")
    nodes = edges = [0] * hops
    if recipe.plan.size:
        trial = Schedule(recipe.batch_size, shuffle=True, drop_last=False, random_seed=0)
        typical = recipe.native(recipe.plan.epoch(trial.native()), {}).draw(0).sample
        nodes, edges = typical.nodes[0].per_hop[1:], typical.edges[0].per_hop
    seeds = min(recipe.batch_size, recipe.plan.size)
    return dataclasses.replace(recipe, padding=C.Padding(seeds, nodes, edges))
