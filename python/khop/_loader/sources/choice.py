"""Which source runs a recipe."""

from khop._base.engine import CPU
from khop._data import PartitionedDataset
from khop._loader.recipe import Recipe
from khop._loader.sources.gpu import GpuStream
from khop._loader.sources.host import HostThreads
from khop._loader.sources.partitions import Partitions
from khop._loader.sources.source import BatchSource
from khop._loader.sources.workers import Workers


def source_for(recipe: Recipe) -> BatchSource:
    kind = _kind_for(recipe)
    if recipe.mixed and (kind is not GpuStream or recipe.sampler.options is None):
        raise ValueError(
            "mixed=True shares the sampling between a GPU and host threads, so it needs a GPU as "
            "the device, fanouts, a whole dataset and no num_workers"
        )
    return kind(recipe)


def _kind_for(recipe: Recipe) -> type[BatchSource]:
    if isinstance(recipe.data, PartitionedDataset):
        return Partitions
    if recipe.num_workers:
        return Workers
    return HostThreads if recipe.device == CPU else GpuStream
