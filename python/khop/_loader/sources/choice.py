"""Which source runs a recipe."""

from khop._base.engine import CPU
from khop._data import ServedDataset, contents_of, home_of
from khop._loader.recipe import Recipe
from khop._loader.sources.foreseeing import Foreseeing
from khop._loader.sources.gpu import GpuStream
from khop._loader.sources.host import HostThreads
from khop._loader.sources.partitions import Partitions
from khop._loader.sources.served import Served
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
    if (home := home_of(contents_of(recipe.data))) is not None:
        return Served if isinstance(home, ServedDataset) else Partitions
    if recipe.num_workers:
        return Workers
    if recipe.device != CPU:
        return GpuStream
    return Foreseeing if Foreseeing.suits(recipe) else HostThreads
