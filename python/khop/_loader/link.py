"""Batches of target links with negatives."""

import warnings
from collections.abc import Iterable

from khop._base.arguments import ArrayLike, as_flag, as_int, as_int64, as_weights, shown
from khop._base.devices import Device
from khop._base.engine import C
from khop._data import Dataset, as_dataset
from khop._graph import ByRelation, ByType, Graph, Reverses, as_pairs, structure_of
from khop._loader.base import Loader, sampler_of
from khop._loader.plans import LinkPlan
from khop._loader.recipe import Recipe, Transform
from khop._sampling import Fanouts, Sampler


class LinkLoader(Loader):
    """Makes batches for link prediction: target pairs, negatives, and their neighbourhoods.

    It yields a `LinkBatch` for each `batch_size` targets. By default nothing leaks.

    Args:
        data: The dataset, or a graph without columns.
        pairs: Sources and destinations, of shape [2, n]; for a typed graph, a dict by relation.
        fanouts: As in `khop.sample`.
        batch_size: Targets per batch, over all relations.
        sampler: A `khop.Sampler` of your own, in place of `fanouts`. The graph that it is given
            keeps hidden targets out of `khop.sample` and `Sample.from_hops`.
        negatives: How many to draw for each target. A negative keeps its target's source and time.
            One for which no destination is left is dropped.
        negative_weight: How likely each node is to be drawn; by node type if typed.
        fixed_negatives: Give each target the same negatives in every epoch, for evaluation.
        filter_negatives: Never draw an edge, a target or the source itself; with `seed_time`, only
            what happened by then counts.
        hide_targets: Hide a batch's targets and their reverses from its neighbourhoods. With
            `seed_time` the strict bound does that instead, and earlier events stay visible.
        seed_time: A time for each target.
        **options: The other arguments of `NodeLoader`, but for `pad`.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> batch = next(iter(khop.LinkLoader(graph, [[1], [0]], [5], batch_size=1)))
        >>> batch.n_id[batch.pairs[:, 0]], batch.labels
        (tensor([1, 0]), tensor([1., 0.]))
    """

    def __init__(
        self,
        data: Dataset | Graph,
        pairs: ByRelation[ArrayLike],
        fanouts: Fanouts | None = None,
        *,
        batch_size: int,
        sampler: Sampler | None = None,
        negatives: int = 1,
        negative_weight: ByType[ArrayLike] | None = None,
        fixed_negatives: bool = False,
        filter_negatives: bool = True,
        hide_targets: bool = True,
        seed_time: ByRelation[ArrayLike] | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
        random_seed: int | None = None,
        device: Device | None = None,
        fetch: Iterable[str] | None = None,
        distributed: bool = False,
        transform: Transform | None = None,
        num_workers: int = 0,
        mixed: bool = False,
        **options: object,
    ) -> None:
        data, timed = as_dataset(data), seed_time is not None
        graph = structure_of(data.graph)
        drawing, excluded = sampler_of(self, graph, fanouts, sampler, timed, options)
        if as_flag(hide_targets, "hide_targets") and options.get("inclusive"):
            raise ValueError(
                "inclusive=True shows each target its own edge; add hide_targets=False"
            )
        types, relations = graph.schema.types, graph.schema.relations
        times = relations.unpack(seed_time, "seed_time")
        weights = types.unpack(negative_weight, "negative_weight")
        # Time cannot hide an edge that has no time of its own.
        exposed = {r for r, own in enumerate(graph.edge_arrays) if not timed or "times" not in own}
        targets, reverses, unused = {}, Reverses(data.graph), []
        for r, value in enumerate(relations.unpack(pairs, "pairs")):
            if value is None:
                if timed and times[r] is not None:
                    unused.append(relations.label("seed_time", r))
                continue
            ends = as_pairs(value, relations.label("pairs", r)).long().contiguous().clone()
            source, t = graph.schema.endpoints[r]
            targets[relations.keys[r]] = given = C.LinkTargets(source, t, ends[0], ends[1])
            if timed:
                label = relations.label("seed_time", r)
                given.times = as_int64(times[r], label, ends.shape[1], "pairs").clone()
            if weights[t] is not None:
                label, count = types.label("negative_weight", t), graph.types[t].count
                given.destination_weights = (
                    as_weights(weights[t], label, count, "nodes").double().contiguous()
                )
            if as_flag(filter_negatives, "filter_negatives"):
                given.avoided_relation = r
            if hide_targets:
                mirrors = reverses.mirrors(r)
                given.hidden_in, given.reverses_anywhere = [r] * (r in exposed), not mirrors
                given.hidden_reversed_in = [other for other in mirrors if other in exposed]
        if not targets:
            raise ValueError("pairs must hold the links to predict")
        negatives = as_int(negatives, "negatives")
        wanted = {given.destination_type for given in targets.values()}
        for t, given_weights in enumerate(weights):
            if given_weights is not None and (t not in wanted or not negatives):
                unused.append(types.label("negative_weight", t))
        if unused:
            warnings.warn(f"no pair or negative uses {shown(unused)}", stacklevel=2)
        fixed = as_flag(fixed_negatives, "fixed_negatives")
        disjoint = drawing.options is not None and drawing.options.has_roots
        links = C.LinkOptions(negatives, fixed=fixed, disjoint=disjoint)
        links.exposed = sorted(exposed)
        making = drawing, batch_size, device, fetch, transform, num_workers, mixed
        recipe = Recipe.checked(data, LinkPlan(data, targets, links, excluded), *making)
        super().__init__(recipe, shuffle, drop_last, random_seed, distributed)
