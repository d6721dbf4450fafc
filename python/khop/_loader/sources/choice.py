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
    if isinstance(recipe.data, PartitionedDataset):
        return Partitions(recipe)
    if recipe.num_workers:
        return Workers(recipe)
    return HostThreads(recipe) if recipe.device == CPU else GpuStream(recipe)
