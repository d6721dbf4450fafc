"""Batches that are random subgraphs, as in GraphSAINT (Zeng et al., 2020)."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch

from khop._base.arguments import ArrayLike, as_choice, as_int
from khop._base.devices import Device
from khop._base.engine import C, context
from khop._data import Dataset, as_dataset, contents_of, dataset_of, table_of
from khop._graph import MAX_NODES, Graph, structure_of
from khop._loader.base import Loader
from khop._loader.batch import Batch
from khop._loader.plans import all_nodes, places_of
from khop._loader.recipe import Recipe, Schedule, Transform
from khop._sampling import node_ids, seeds_alone

_TRIAL_SEED = 0x5A1A7  # the weights are the same in every run, and so on every rank


class SaintLoader(Loader):
    """Yields random subgraphs of a plain graph, with weights that undo the sampler's bias.

    A model gives a row for each of a batch's nodes. `(losses * batch.node_norm).sum()` estimates
    the mean loss over all the seeds, since the weight of any other node is zero. A sum of messages
    times `batch.edge_norm` estimates each node's sum in the whole graph.

    Args:
        data: The dataset, or a graph without columns.
        seeds: The nodes to train on (default: all). `batch.seed_mask` marks their rows.
        batch_size: How many nodes, edges or walks a batch draws, with replacement.
        method: "node" draws nodes by out-degree, "edge" an edge into a uniformly drawn node, and
            "walk" a walk from one.
        walk_length: The steps of a walk (default: 2).
        steps: Batches per epoch. By default, as many as hold about as many nodes as the graph.
        coverage: The weights are counted on trial batches that hold this many times the graph's
            nodes. With 0, a batch has no weights.
        random_seed: Fixes every epoch. The rest is as in `NodeLoader`.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> loader = khop.SaintLoader(graph, batch_size=2, steps=3)
        >>> [len(batch.node_norm) == len(batch.n_id) for batch in loader]
        [True, True, True]
    """

    def __init__(
        self,
        data: Dataset | Graph,
        seeds: ArrayLike | None = None,
        *,
        batch_size: int,
        method: str = "walk",
        walk_length: int | None = None,
        steps: int | None = None,
        coverage: int = 50,
        random_seed: int | None = None,
        device: Device | None = None,
        fetch: Iterable[str] | None = None,
        distributed: bool = False,
        transform: Transform | None = None,
        num_workers: int = 0,
    ) -> None:
        data = as_dataset(data)
        graph = structure_of(data.graph, "a SaintLoader")
        ids = all_nodes(graph) if seeds is None else node_ids(graph, seeds, "seeds")
        plan = SaintPlan.checked(data.graph, ids, method, batch_size, walk_length)
        count = plan.steps_to_cover(1) if steps is None else as_int(steps, "steps", most=MAX_NODES)
        if as_int(coverage, "coverage", most=10**6):
            data = _with_weights(data, plan, coverage)
        making = batch_size, device, fetch, transform, num_workers
        recipe = Recipe.checked(data, plan.of_steps(count), seeds_alone(graph), *making)
        super().__init__(recipe, False, False, random_seed, distributed)


@dataclass
class SaintPlan:
    """Its items are the roots of an epoch's walks. A node is a walk of no step, an edge of one."""

    graph: Graph
    roots: torch.Tensor  # what they are drawn from
    walk_length: int
    batch_size: int
    places: list[torch.Tensor]
    size: int = 0
    keys: Sequence[object] = ("",)
    batch = Batch

    @staticmethod
    def checked(
        graph: Graph, seeds: list[torch.Tensor], method: str, batch_size: int, walk_length: object
    ) -> "SaintPlan":
        whole = structure_of(graph)
        if whole.schema.typed:
            raise ValueError("GraphSAINT takes a plain graph, but data is typed")
        arrays, roots = whole.edge_arrays[0], all_nodes(whole)[0]
        if as_choice(method, "method", ("node", "edge", "walk")) == "walk":
            length = as_int(2 if walk_length is None else walk_length, "walk_length", most=2**16)
        elif walk_length is not None:
            raise ValueError(f'walk_length needs method="walk", not {method!r}')
        elif method == "edge":
            length, roots = 1, roots[arrays["indptr"].diff() > 0]
        else:
            length, roots = 0, arrays["indices"]
        if not len(roots):
            raise ValueError(f"method={method!r} finds nothing to draw in {graph}")
        size = as_int(batch_size, "batch_size", 1, MAX_NODES)
        return SaintPlan(graph, roots, length, size, places_of(whole, seeds))

    def of_steps(self, steps: int) -> "SaintPlan":
        return replace(self, size=steps * self.batch_size)

    def epoch(self, schedule: C.Schedule, parts: C.PartitionedGraph | None = None) -> C.Epoch:
        whole, steps = structure_of(self.graph), self.size // self.batch_size
        options = C.SaintOptions(self.roots, self.walk_length, steps, self.places, whole.hidden)
        return C.saint_epoch(schedule, whole.native, options)

    def _trial(self, steps: int) -> C.Epoch:
        schedule = Schedule(self.batch_size, False, False, _TRIAL_SEED)
        return self.of_steps(steps).epoch(schedule.native())

    def steps_to_cover(self, times: int) -> int:
        typical = len(self._trial(1).plan(0).seeds.ids[0])
        return math.ceil(times * len(self.places[0]) / typical)

    def appearances(self, coverage: int) -> tuple[int, torch.Tensor, torch.Tensor]:
        """A number of trial batches, and how many of them hold each node and each edge."""
        steps, native = self.steps_to_cover(coverage), structure_of(self.graph).native
        return steps, *C.count_appearances(context(), native, self._trial(steps))

    def seed_nodes(self) -> list[torch.Tensor]:
        return all_nodes(structure_of(self.graph))

    def identity(self) -> list[object]:
        return [self.roots, self.walk_length, self.places]


def _with_weights(data: Dataset, plan: SaintPlan, coverage: int) -> Dataset:
    """What no trial batch holds counts as held by one."""
    contents, is_seed = contents_of(data).with_graph(data.graph), plan.places[0] >= 0
    for name in {"node_norm", "edge_norm"} & {place.name for place, _ in contents.tables()}:
        raise ValueError(f"data has a column {name!r} already; rename it, or pass coverage=0")
    steps, nodes, edges = plan.appearances(coverage)
    nodes, edges = nodes.clamp(min=1).float(), edges.clamp(min=1).float()
    contents.nodes[0]["node_norm"] = table_of(
        is_seed * steps / (nodes * is_seed.sum().clamp(min=1))
    )
    contents.edges[0]["edge_norm"] = table_of(nodes[contents.structure.edges(0).pairs[1]] / edges)
    return dataset_of(contents)
