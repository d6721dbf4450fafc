"""DGL's loader of many small graphs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.utils.data import DataLoader, DistributedSampler, default_collate

from khop._base.arguments import as_flag, as_function, as_int
from khop.dgl._batch import batch
from khop.dgl._errors import DGLError
from khop.dgl._graph import DGLGraph


def _collate(items: Sequence[Any]) -> Any:
    first = items[0]
    if isinstance(first, DGLGraph):
        return batch(items)
    if isinstance(first, Mapping):
        return {key: _collate([item[key] for item in items]) for key in first}
    if not isinstance(first, list | tuple):
        return default_collate(list(items))
    fields = [_collate(values) for values in zip(*items, strict=True)]
    return type(first)(*fields) if hasattr(first, "_fields") else fields


class GraphDataLoader(DataLoader[Any]):
    """torch's `DataLoader`, which joins the graphs among a batch's items with `dgl.batch`.

    Args:
        dataset: Its items are graphs, or tuples or dicts that hold graphs.
        collate_fn: Joins the items in its place.
        use_ddp: Split the items among the ranks of torch.distributed.
        ddp_seed: Fixes the order that the ranks share.
        **kwargs: The other arguments of torch's loader.
    """

    def __init__(
        self,
        dataset: Any,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        use_ddp: bool = False,
        ddp_seed: int = 0,
        **kwargs: Any,
    ) -> None:
        seed, self.use_ddp = as_int(ddp_seed, "ddp_seed"), as_flag(use_ddp, "use_ddp")
        if self.use_ddp:
            if kwargs.get("sampler") is not None:
                raise DGLError("use_ddp decides the order of the items, so it takes no sampler")
            order = {"shuffle": kwargs.pop("shuffle", False), "drop_last": kwargs.get("drop_last")}
            kwargs["sampler"] = DistributedSampler(dataset, seed=seed, **order)
        collate = as_function(collate_fn, "collate_fn") or _collate
        super().__init__(dataset, collate_fn=collate, **kwargs)

    def set_epoch(self, epoch: int) -> None:
        """With `use_ddp`, gives the next pass that epoch's order."""
        number = as_int(epoch, "epoch")
        if not isinstance(self.sampler, DistributedSampler):
            raise DGLError("set_epoch needs use_ddp=True")
        self.sampler.set_epoch(number)
