"""A column whose rows are spread over tiers of memory."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from khop._base import devices
from khop._base.arguments import (
    ArrayLike,
    as_bytes,
    as_choice,
    as_flag,
    as_selection,
    as_tensor,
    as_weights,
)
from khop._base.devices import Device
from khop._base.engine import CPU, C, context
from khop._base.rows import has_tangent, with_contiguous_rows
from khop._base.sharing import place_in_file
from khop._data.columns import quantized
from khop._data.columns.disk import DiskTable, DiskTiers
from khop._data.columns.quantized import Quantized, Stored, widened
from khop._data.columns.shards import as_cliques
from khop._data.columns.table import EngineTable, Table
from khop._data.columns.tensors import table_of
from khop._data.columns.tiered import Tiers


class Features:
    """A feature table that is too large for the fastest memory, with its hot rows cached there.

    `table[ids]` gives rows on `device`, from whichever tier holds them. It can be a dataset's
    column. The tiers are filled on first use, and `x` must not change after.

    Args:
        x: All rows, in host memory or a memory-mapped file. It is borrowed. Another `Features`,
            such as a quantised column of a dataset, stands for its rows.
        device: Where rows are delivered and cached. On the CPU the cache is RAM in front of `x`.
        cache: Bytes of rows to cache on each device: a number, or text such as "4GB" or "4GiB".
        scores: One number per row; the highest are cached. See `khop.access_probability`. As a
            node column the default is each node's out-degree, and otherwise the first rows.
        dtype: torch.float32 widens a 16-bit table as it is read.
        policy: "replicate" gives each GPU the same hot rows. "shard" spreads them over the GPUs of
            each NVLink clique, which then caches more; under torch.distributed, all ranks must
            make their first use of the table together.
        cliques: Lists of GPU numbers, in place of those found from the link topology.
        host: How a GPU reads uncached rows. "pinned" locks `x` in RAM and reads it in place;
            "staged" copies through buffers, and suits a file larger than RAM. "auto" pins a table
            of up to half of the machine's memory, divided among its ranks. On the CPU, "disk"
            reads a mapped file's rows in batches, and caches those that a loader needs soonest.
        quantize: "int8" keeps one byte for each value, with a scale and an offset for each
            column, and gives rows of float32.

    Examples:
        >>> table = khop.Features(torch.randn(1000, 64), "cpu", cache="64kB", quantize="int8")
        >>> table[[3, 7]].shape
        torch.Size([2, 64])
    """

    requires_grad = False
    _tiers: Tiers

    def __init__(
        self,
        x: "ArrayLike | Features",
        device: Device = "cuda",
        cache: int | str = 0,
        *,
        scores: ArrayLike | None = None,
        dtype: torch.dtype | None = None,
        policy: str = "replicate",
        cliques: Sequence[Sequence[int]] | None = None,
        host: str = "auto",
        quantize: str | None = None,
    ) -> None:
        stored = x._tiers.stored() if isinstance(x, Features) else x  # noqa: SLF001 (its own kind)
        given, scales = stored if isinstance(stored, Quantized) else (stored, None)
        rows = with_contiguous_rows(as_tensor(given, "x"), "x")
        if not rows.is_cpu or rows.requires_grad or has_tangent(rows):
            raise ValueError("x must be in host memory and not require grad; use x.detach().cpu()")
        if quantize is not None and as_choice(quantize, "quantize", ("int8",)) and scales is None:
            rows, scales = quantized.quantize(rows, "x")
        own = rows.dtype if scales is None else torch.float32
        if not isinstance(dtype, torch.dtype | None):
            raise TypeError(f"dtype must be one of torch's, not {dtype!r:.60}")
        widens = dtype == torch.float32 and own in (torch.float16, torch.bfloat16)
        if dtype not in (None, own) and not widens:
            raise ValueError(
                f"x is {own} and dtype is {dtype}, but only 16-bit floats widen, to float32"
            )
        self._tiers = Tiers(
            rows,
            dtype or own,
            devices.parse_device(device),
            as_bytes(cache, "cache"),
            None if scores is None else as_weights(scores, "scores", len(rows), "rows"),
            as_choice(policy, "policy", ("replicate", "shard")) == "shard",
            as_cliques(cliques),
            as_choice(host, "host", ("auto", "pinned", "staged", "disk")),
            scales,
        )
        if host == "disk":
            self._tiers = _on_disk(
                self._tiers,
                place_in_file(given if isinstance(given, np.memmap) and scales is None else rows),
            )
        if cliques is not None and not self._tiers.sharded:
            warnings.warn("cliques is not used without policy='shard'", stacklevel=2)

    @property
    def shape(self) -> torch.Size:
        """That of the whole table: [rows, ...]."""
        return self._tiers.rows.shape

    @property
    def dtype(self) -> torch.dtype:
        """That of the rows as they are delivered."""
        return self._tiers.dtype

    @property
    def device(self) -> torch.device:
        """Where rows are delivered and cached."""
        return self._tiers.device

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, ids: ArrayLike) -> torch.Tensor:
        """The rows of a vector of ids or a boolean mask."""
        if isinstance(table := table_for(self), DiskTable):
            return table.gather(as_selection(ids, "ids", len(self), "rows"))
        on_gpu = ids if isinstance(ids, torch.Tensor) and ids.is_cuda else None
        self._tiers.built(None if on_gpu is None or self.device == CPU else on_gpu.device)
        if on_gpu is not None and on_gpu.dtype == torch.int64 and on_gpu.dim() == 1 and len(ids):
            least, most = torch.stack(on_gpu.aminmax()).tolist()
            like_a_mask = most <= 1 and len(ids) == len(self)
            if least >= 0 and most < len(self) and on_gpu.device == self.device and not like_a_mask:
                return table.gather(on_gpu.contiguous())
        rows = as_selection(ids, "ids", len(self), "rows")
        C.check_row_ids(context(), "ids", rows, len(self))
        return table.gather(devices.moved(rows, self.device))

    def hit_rates(self, reset: bool = False) -> dict[str, float]:
        """The share of reads that each tier served: "cache", "peers" and "host"."""
        counts = self._tiers.hit_counts(as_flag(reset, "reset"))
        return {
            n: counts.get(n, 0) / max(sum(counts.values()), 1) for n in ("cache", "peers", "host")
        }

    def __repr__(self) -> str:
        cache = devices.size_text(self._tiers.cache)
        return f"Features({list(self.shape)}, {self.dtype}, {self.device}, cache={cache})"


def _on_disk(tiers: Tiers, place: tuple[Path, int] | None) -> DiskTiers:
    if place is None or not tiers.rows.numel():
        raise ValueError(
            'host="disk" needs x to be the rows of a mapped file, such as a column of khop.open '
            "or numpy.load(path, mmap_mode='r'); to quantise them, do so before saving"
        )
    if tiers.device != CPU or tiers.scores is not None or tiers.sharded:
        raise ValueError('host="disk" needs device="cpu", and takes no scores or policy')
    return DiskTiers(
        **{f.name: getattr(tiers, f.name) for f in dataclasses.fields(tiers)}, place=place
    )


def table_for(features: Features) -> "TieredTable | DiskTable":
    tiers = features._tiers  # noqa: SLF001 (the one way into a Features)
    return (
        DiskTable(features, tiers) if isinstance(tiers, DiskTiers) else TieredTable(features, tiers)
    )


def tiered(table: Table, device: torch.device, cache: int, **options: Any) -> Table:
    """A table's `movable_rows`, as that device reads them."""
    rows: Any = table.stored()
    return table_for(Features(rows, device, cache, dtype=table.dtype, **options))


def stored_table(rows: Stored) -> Table:
    """For rows of khop's own, which need no check."""
    return (
        table_for(Features(cast(Any, rows), CPU)) if isinstance(rows, Quantized) else table_of(rows)
    )


class TieredTable(EngineTable):
    def __init__(self, features: Features, tiers: Tiers) -> None:
        self.given, self.shape, self.dtype = features, features.shape, features.dtype
        self.tiers = tiers

    device = property(lambda self: self.tiers.device)
    crosses_link = property(lambda self: self.device != CPU and "host" in self.tiers.tier_names)

    def native(self) -> C.Column:
        column = C.Column(self.tiers.built())
        column.widen = self.dtype != self.tiers.rows.dtype
        return column

    def readable_on(self, device: torch.device) -> bool:
        return self.summable_on(device) and self.tiers.scales is None

    def summable_on(self, device: torch.device) -> bool:
        return super().readable_on(device) and not self.tiers.built().staged

    def stored(self) -> Stored:
        return self.tiers.stored()

    def host_rows(self) -> torch.Tensor:
        return widened(self.stored())

    def movable_rows(self) -> torch.Tensor | None:
        return self.tiers.rows if self.device == CPU else None

    def prefer(self, scores: Callable[[], torch.Tensor]) -> None:
        self.tiers.prefer(scores)

    def settle(self, device: torch.device, name: str) -> str:
        way = "staged from" if self.tiers.built(device).staged else "pinned in"
        cached = devices.size_text(min(self.tiers.cache, self.tiers.rows.nbytes))
        return f"{way} host memory, with {cached} cached"
