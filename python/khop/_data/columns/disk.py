"""A column that stays on disk, behind a cache in memory."""

import os
from dataclasses import dataclass, field

import torch

from khop._base.devices import moved
from khop._base.engine import CPU, C, empty
from khop._base.rows import from_engine_rows
from khop._data.columns.quantized import Quantized, Stored, widened
from khop._data.columns.table import Table
from khop._data.columns.tiered import Tiers


@dataclass(eq=False, repr=False)
class DiskTiers(Tiers):
    """`rows` is the file's mapping, which only whole-table uses read."""

    place: tuple[os.PathLike[str], int] = field(kw_only=True)  # the file, and where the rows start

    def __post_init__(self) -> None:
        super().__post_init__()
        size = self.rows[0].nbytes
        uses_ring = os.environ.get("KHOP_DISK_READS") != "threads"
        self.file = C.RowFile(os.fsencode(self.place[0]), self.place[1], size, uses_ring)
        self.native = C.DiskTable(self.file, len(self.rows), self.cache // size)

    def __getstate__(self) -> dict[str, object]:
        return {n: v for n, v in super().__getstate__().items() if n not in ("file", "native")}

    def hit_counts(self, reset: bool) -> dict[str, int]:
        cached, read, _ = self.native.counts(reset)
        return {"cache": cached, "host": read}


class DiskTable(Table):
    crosses_link = looks_ahead = True

    def __init__(self, given: object, tiers: DiskTiers) -> None:
        self.given, self.tiers, self.shape, self.dtype = given, tiers, tiers.rows.shape, tiers.dtype

    def gather(self, ids: torch.Tensor, foresight: C.Foresight | None = None) -> torch.Tensor:
        stored, scales = self.tiers.rows, self.tiers.scales
        out = empty(len(ids), stored[0].nbytes, torch.uint8, CPU)
        self.tiers.native.gather(moved(ids, CPU).contiguous(), out, foresight)
        rows = from_engine_rows(out, stored.dtype, self.shape[1:])
        rows = rows.to(self.dtype) if scales is None else Quantized(rows, scales).widened()
        return moved(rows, ids.device)

    def stored(self) -> Stored:
        return self.tiers.stored()

    def host_rows(self) -> torch.Tensor:
        return widened(self.stored())
