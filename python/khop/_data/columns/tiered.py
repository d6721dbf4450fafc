"""The memory behind `khop.Features`: hot rows cached on a device, and the others on the host."""

import math
import threading
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import torch

from khop._base import devices
from khop._base.engine import CPU, POOLED_BYTES, C, context
from khop._base.rows import engine_rows
from khop._base.sharing import portable
from khop._data.columns.quantized import Quantized, Stored
from khop._data.columns.shards import Clique


@dataclass(eq=False, repr=False)
class Tiers:
    """`khop.Features` gives the meaning of each field."""

    rows: torch.Tensor
    dtype: torch.dtype
    device: torch.device
    cache: int = 0
    scores: torch.Tensor | None = None
    sharded: bool = False
    cliques: list[list[int]] | None = None
    host: str = "auto"
    scales: torch.Tensor | None = None  # if `rows` holds codes

    def __post_init__(self) -> None:
        self.hits = torch.zeros(0, dtype=torch.int64, device="cpu")
        self.tier_names: list[str] = []
        self._built: C.Table | None = None
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, object]:
        local = ("_built", "tier_names", "hits", "_lock")
        return portable({name: value for name, value in vars(self).items() if name not in local})

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def stored(self) -> Stored:
        return self.rows if self.scales is None else Quantized(self.rows, self.scales)

    def hit_counts(self, reset: bool) -> dict[str, int]:
        counts: dict[str, int] = Counter()
        for name, count in zip(self.tier_names, self.hits.tolist(), strict=True):
            counts[name] += count
        if reset:
            with torch.inference_mode():  # the counts may have been made in it
                self.hits.zero_()
        return counts

    def prefer(self, scores: Callable[[], torch.Tensor]) -> None:
        if 0 < self.cache < self.rows.nbytes and self.scores is None and self._built is None:
            self.scores = scores()

    def built(self, device: torch.device | None = None) -> C.Table:
        """The tiers, built on first use. `device` settles which GPU a plain "cuda" means."""
        with self._lock:
            if self._built is None:
                unsettled = self.device == torch.device("cuda")
                self.device = devices.usable_device((unsettled and device) or self.device)
                self._built = self._build()
        if device not in (None, self.device):
            raise ValueError(f"the table is on {self.device}, but is used on {device}")
        return self._built

    def _build(self) -> C.Table:
        rows = engine_rows(self.rows)
        row_bytes = math.prod(self.rows.shape[1:]) * self.rows.itemsize
        capacity = min(len(rows), self.cache // row_bytes) if row_bytes else len(rows)
        if capacity == len(rows):
            table, names = C.Table(rows.to(self.device, copy=True).contiguous()), ["cache"]
        else:
            table, names = self._host_tier(rows), ["host"]
        if 0 < capacity < len(rows):
            scores = torch.zeros(len(rows), device="cpu") if self.scores is None else self.scores
            clique = Clique.alone(self.device)
            if self.sharded and self.device != CPU:
                clique = Clique.around(self.device, self.cliques)
            names = [*clique.fill(table, rows, scores.double().contiguous(), capacity), "host"]
        if self.scales is not None:
            table.scales = self.scales.to(self.device).view(-1)
        self.tier_names = names
        table.hits = self.hits = torch.zeros(len(names), dtype=torch.int64, device=self.device)
        if self.device != CPU:  # other streams will read it
            torch.cuda.current_stream(self.device).synchronize()
        return table

    def _host_tier(self, rows: torch.Tensor) -> C.Table:
        table = C.Table(rows)
        if self.device == CPU:
            return table
        fits = rows.nbytes <= devices.lockable_bytes(rows.is_shared())
        if self.host == "pinned" or (self.host == "auto" and fits):
            try:
                if rows.nbytes < POOLED_BYTES:  # it may share its pages with other tensors
                    rows = rows.contiguous().pin_memory()
                return C.registered_table(context(self.device), rows)
            except C.CudaError as error:
                warnings.warn(
                    f"could not lock a table of {devices.size_text(rows.nbytes)} in memory, so its "
                    f"rows reach the GPU through staging buffers, which is slower ({error})",
                    stacklevel=2,
                )
        table.staged = True
        return table
