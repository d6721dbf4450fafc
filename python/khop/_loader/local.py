"""`local_seeds=True`: each rank trains on the seeds that it owns."""

import torch

from khop._base import checksums
from khop._base.group import Channel
from khop._data import Dataset, PartitionedDataset, contents_of, home_of
from khop._loader.recipe import Share


def local_share(data: Dataset, seeds: list[torch.Tensor], distributed: bool) -> Share:
    """A collective. The ranks pass the same seeds, or each only its own."""
    if not (isinstance(home := home_of(contents_of(data)), PartitionedDataset) and distributed):
        raise ValueError(
            "`local_seeds=True` needs partitions on the ranks that train, and distributed=True"
        )
    channel = Channel()
    is_own = torch.cat([home.keepers(t, ids) for t, ids in enumerate(seeds)]) == channel.rank
    facts = checksums.of_values(seeds), int(is_own.sum()), len(is_own)
    sums, counts, sizes = (channel.each(fact, "the other ranks' seeds") for fact in facts)
    if len(set(sums)) > 1 and (counts != sizes or 0 < counts.count(0) < len(counts)):
        raise ValueError(
            "with `local_seeds=True` all ranks pass the same seeds, or each some of its own"
        )
    return Share(is_own.nonzero()[:, 0], max(counts))
