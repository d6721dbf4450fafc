"""The interface of a column: ids go in, and rows come out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

import torch

from khop._base.devices import moved
from khop._base.engine import CPU, C, context
from khop._base.rows import FLOATS, from_engine_rows
from khop._base.sharing import TensorMap
from khop._data.columns.quantized import Stored


class Table(ABC):
    """A column as khop holds it. A kind needs `shape`, `dtype` and `gather`; the rest is speed."""

    shape: torch.Size
    dtype: torch.dtype
    device = CPU
    given: object  # what `dataset.nodes` shows for it
    is_local = True  # false if only a loader's `fetch` can reach its rows
    looks_ahead = False  # whether `gather` also takes a foresight of the next batches
    crosses_link = (
        False  # whether its rows are slow enough to reach that they are best fetched ahead
    )

    @abstractmethod
    def gather(self, ids: torch.Tensor) -> torch.Tensor:
        """The rows of int64 ids that are known to be in range, on the device of `ids`."""

    def gathers_on(self, device: torch.device) -> bool:
        """Whether a loader that works on that device may gather rows ahead of their use."""
        return self.device == device

    def readable_on(self, device: torch.device) -> bool:
        """Whether the operators' kernels can read the rows where they lie."""
        return False

    def summable_on(self, device: torch.device) -> bool:
        """Whether a plain sum or mean can, at least."""
        return self.readable_on(device)

    def stored(self) -> Stored:
        """All rows, as a file would hold them."""
        return self.host_rows()

    def host_rows(self) -> torch.Tensor:
        """All rows as one tensor. On partitions, all ranks must ask together."""
        return self.gather(torch.arange(self.shape[0], device="cpu"))

    def row_bytes(self) -> int:
        """About how much memory a row takes once it is gathered for arithmetic."""
        return self.shape[1:].numel() * max(self.dtype.itemsize, 4)

    def movable_rows(self) -> torch.Tensor | None:
        """The dense rows in host memory, if a GPU may keep copies of them."""
        return None

    def prefer(self, scores: Callable[[], torch.Tensor]) -> None:  # noqa: B027 (optional)
        """Offers a score for each row, to a table that must choose which to cache."""

    def settle(self, device: torch.device, name: str) -> str:
        """Gets ready for a loader on that GPU, off the path of any batch, and says where it is."""
        if self.device.type == "cuda" and self.device != device:
            raise ValueError(f"the column {name!r} is on {self.device}, but the loader on {device}")
        return "in GPU memory" if self.device.type == "cuda" else "gathered on the host"

    def to_keep(self, ids: torch.Tensor) -> "torch.Tensor | Rows":
        """What stands for these rows in a batch that leaves its dataset."""
        return self.gather(ids)


class EngineTable(Table):
    """A table that the engine gathers from, so that a batch needs no Python."""

    @abstractmethod
    def native(self) -> C.Column: ...

    def from_native(self, gathered: C.Column) -> torch.Tensor:
        """Rows that the engine gathered from `native()`, as a tensor."""
        return from_engine_rows(gathered.values.rows, self.dtype, self.shape[1:])

    def gather(self, ids: torch.Tensor) -> torch.Tensor:
        column = self.native()  # first, since it may settle which GPU the table is on
        gathered = C.gather(context(self.device), column, moved(ids, self.device))
        return moved(self.from_native(gathered), ids.device)

    def readable_on(self, device: torch.device) -> bool:
        return self.gathers_on(device) and self.dtype in FLOATS


@dataclass(eq=False)
class MissingTable(Table):
    """Stands for a column whose rows a batch cannot have, and says why when they are read."""

    shape: torch.Size
    dtype: torch.dtype
    reason: str

    def gather(self, ids: torch.Tensor) -> torch.Tensor:
        raise ValueError(self.reason)

    def gathers_on(self, device: torch.device) -> bool:
        return False

    def to_keep(self, ids: torch.Tensor) -> "Rows":
        return Rows(MissingTable(self.shape, self.dtype, self.reason), ids)


class Rows(NamedTuple):
    """table[ids], not yet gathered. The ids are known to be in range."""

    table: Table
    ids: torch.Tensor

    @property
    def shape(self) -> torch.Size:
        return torch.Size([len(self.ids), *self.table.shape[1:]])

    @property
    def dtype(self) -> torch.dtype:
        return self.table.dtype

    @property
    def device(self) -> torch.device:
        return self.ids.device

    def native_table(self) -> C.Table:
        """For rows that `readable` has let through."""
        return cast(EngineTable, self.table).native().values

    def map_tensors(self, function: TensorMap) -> "Rows":
        return Rows(self.table, function(self.ids))


def gathered(x: torch.Tensor | Rows) -> torch.Tensor:
    return x.table.gather(x.ids) if isinstance(x, Rows) else x


def readable(x: torch.Tensor | Rows, sums: bool = False) -> torch.Tensor | Rows:
    """Gathers `x`, unless the kernels can read it where it is, or with `sums` add it up there."""
    if not isinstance(x, Rows) or torch.compiler.is_compiling():
        return gathered(x)
    return x if (x.table.summable_on if sums else x.table.readable_on)(x.device) else gathered(x)
