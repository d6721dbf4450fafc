"""Batches of seed nodes."""

from collections.abc import Iterable

from khop._base.arguments import ArrayLike, as_flag
from khop._base.devices import Device
from khop._data import Dataset, as_dataset
from khop._graph import ByType, Graph, structure_of
from khop._loader.base import Loader, sampler_of
from khop._loader.local import local_share
from khop._loader.padding import with_padding
from khop._loader.plans import NodePlan
from khop._loader.recipe import Recipe, Transform
from khop._sampling import Fanouts, Sampler, node_seeds


class NodeLoader(Loader):
    """Makes batches for training on nodes: seeds, their sampled neighbourhoods, and their rows.

    It yields a `Batch` for each `batch_size` seeds, made ahead on the engine's threads.

    Args:
        data: The dataset, or a graph without columns.
        seeds: Node ids or a boolean mask; for a typed graph, a dict of them by node type.
        fanouts: As in `khop.sample`.
        batch_size: Seeds per batch, over all node types.
        sampler: A `khop.Sampler` of your own, in place of `fanouts` and their options.
        shuffle: Put the seeds in a new order each epoch.
        drop_last: Leave out a last batch that is not full.
        random_seed: Fixes every epoch. None takes one from torch's generator.
        device: Where batches are made and delivered; by default, where the graph or a column was
            put. On a GPU, whatever is not placed yet is placed by free memory: see `placement`.
        fetch: The columns to gather ahead (default: all). Others are gathered on first use, and
            khop's models read an ungathered "x" straight from its table.
        distributed: Split each epoch's batches among the ranks of torch.distributed, which all pass
            the same seeds and take rank 0's random seed. See `Batch.seed_mask`.
        transform: A function of each batch, whose result is yielded in its place.
        num_workers: Processes that make the batches and run `transform`. Only a slow Python
            transform gains from them.
        mixed: On a GPU, let host threads sample as many batches as they can finish in time. The
            batches are the same.
        pad: Fill batches up to a few fixed shapes, for `khop.capture`. Each then has extra seeds,
            which a loss must leave out by `Batch.seed_mask`.
        local_seeds: On partitions, with `distributed`: each rank takes the seeds that it owns, so
            that far fewer rows cross the network. All ranks still take equally many steps.
        seed_time: A time for each seed.
        **sample_options: The other options of `khop.sample`.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> data = khop.Dataset(graph, {"x": torch.randn(4, 8)})
        >>> model = khop.nn.GraphSAGE(8, 16, 2, num_layers=2)
        >>> [model(batch).shape for batch in khop.NodeLoader(data, [0, 1, 3], [5, 5], batch_size=2)]
        [torch.Size([2, 2]), torch.Size([1, 2])]
    """

    def __init__(
        self,
        data: Dataset | Graph,
        seeds: ByType[ArrayLike],
        fanouts: Fanouts | None = None,
        *,
        batch_size: int,
        sampler: Sampler | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
        random_seed: int | None = None,
        device: Device | None = None,
        fetch: Iterable[str] | None = None,
        distributed: bool = False,
        transform: Transform | None = None,
        num_workers: int = 0,
        seed_time: ByType[ArrayLike] | None = None,
        mixed: bool = False,
        pad: bool = False,
        local_seeds: bool = False,
        **sample_options: object,
    ) -> None:
        data, timed = as_dataset(data), seed_time is not None
        graph = structure_of(data.graph)
        drawing, excluded = sampler_of(self, graph, fanouts, sampler, timed, sample_options)
        start = node_seeds(graph, seeds, seed_time)
        start.excluded = excluded
        making = drawing, batch_size, device, fetch, transform, num_workers, mixed
        recipe = Recipe.checked(data, NodePlan(graph, start), *making)
        if as_flag(pad, "pad"):
            recipe = with_padding(recipe)
        is_local = as_flag(local_seeds, "local_seeds")
        share = (
            local_share(data, start.ids, as_flag(distributed, "distributed")) if is_local else None
        )
        super().__init__(recipe, shuffle, drop_last, random_seed, distributed, share)
