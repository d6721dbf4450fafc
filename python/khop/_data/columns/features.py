"""A column whose rows are spread over tiers of memory."""

import warnings
from collections.abc import Callable, Sequence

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
from khop._data.columns.shards import as_cliques
from khop._data.columns.table import EngineTable
from khop._data.columns.tiered import Tiers


class Features:
    """A table whose hot rows are cached on `device`. `table[ids]` gives rows there, from any tier.

    It can be a dataset's column. The tiers are filled on first use, and `x` must not change after.

    Args:
        x: All rows, in host memory or a memory-mapped file. It is borrowed.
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
            of up to half of the machine's memory, divided among its ranks.
    """

    requires_grad = False

    def __init__(
        self,
        x: ArrayLike,
        device: Device = "cuda",
        cache: int | str = 0,
        *,
        scores: ArrayLike | None = None,
        dtype: torch.dtype | None = None,
        policy: str = "replicate",
        cliques: Sequence[Sequence[int]] | None = None,
        host: str = "auto",
    ) -> None:
        x = with_contiguous_rows(as_tensor(x, "x"), "x")
        if not x.is_cpu or x.requires_grad or has_tangent(x):
            raise ValueError("x must be in host memory and not require grad; use x.detach().cpu()")
        if not isinstance(dtype, torch.dtype | None):
            raise TypeError(f"dtype must be one of torch's, not {dtype!r:.60}")
        widens = dtype == torch.float32 and x.dtype in (torch.float16, torch.bfloat16)
        if dtype not in (None, x.dtype) and not widens:
            raise ValueError(
                f"x is {x.dtype} and dtype is {dtype}, but only 16-bit floats widen, to float32"
            )
        self._tiers = Tiers(
            x,
            dtype or x.dtype,
            devices.parse_device(device),
            as_bytes(cache, "cache"),
            None if scores is None else as_weights(scores, "scores", len(x), "rows"),
            as_choice(policy, "policy", ("replicate", "shard")) == "shard",
            as_cliques(cliques),
            as_choice(host, "host", ("auto", "pinned", "staged")),
        )
        if cliques is not None and not self._tiers.sharded:
            warnings.warn("cliques is not used without policy='shard'", stacklevel=2)

    @property
    def shape(self) -> torch.Size:
        return self._tiers.rows.shape

    @property
    def dtype(self) -> torch.dtype:
        return self._tiers.dtype

    @property
    def device(self) -> torch.device:
        return self._tiers.device

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, ids: ArrayLike) -> torch.Tensor:
        """The rows of a vector of ids or a boolean mask."""
        on_gpu = ids if isinstance(ids, torch.Tensor) and ids.is_cuda else None
        self._tiers.built(None if on_gpu is None or self.device == CPU else on_gpu.device)
        if on_gpu is not None and on_gpu.dtype == torch.int64 and on_gpu.dim() == 1 and len(ids):
            least, most = torch.stack(on_gpu.aminmax()).tolist()
            like_a_mask = most <= 1 and len(ids) == len(self)
            if least >= 0 and most < len(self) and on_gpu.device == self.device and not like_a_mask:
                return TieredTable(self).gather(on_gpu.contiguous())
        rows = as_selection(ids, "ids", len(self), "rows")
        C.check_row_ids(context(), "ids", rows, len(self))
        return TieredTable(self).gather(devices.moved(rows, self.device))

    def hit_rates(self, reset: bool = False) -> dict[str, float]:
        """The share of reads that each tier served: "cache", "peers" and "host"."""
        rates = {"cache": 0.0, "peers": 0.0, "host": 0.0}
        hits = self._tiers.hits.tolist()
        for name, count in zip(self._tiers.tier_names, hits, strict=True):
            rates[name] += count / max(sum(hits), 1)
        if as_flag(reset, "reset"):
            with torch.inference_mode():  # the counts may have been made in it
                self._tiers.hits.zero_()
        return rates

    def __repr__(self) -> str:
        cache = devices.size_text(self._tiers.cache)
        return f"Features({list(self.shape)}, {self.dtype}, {self.device}, cache={cache})"


class TieredTable(EngineTable):
    def __init__(self, features: Features) -> None:
        self.given, self.shape, self.dtype = features, features.shape, features.dtype
        self.tiers = features._tiers  # noqa: SLF001 (the one way into a Features)

    device = property(lambda self: self.tiers.device)
    crosses_link = property(lambda self: self.device != CPU and "host" in self.tiers.tier_names)

    def native(self) -> C.Column:
        column = C.Column(self.tiers.built())
        column.widen = self.dtype != self.tiers.rows.dtype
        return column

    def readable_on(self, device: torch.device) -> bool:
        return super().readable_on(device) and not self.tiers.built().staged

    def host_rows(self) -> torch.Tensor:
        return self.tiers.rows

    def movable_rows(self) -> torch.Tensor | None:
        return self.tiers.rows if self.device == CPU else None

    def prefer(self, scores: Callable[[], torch.Tensor]) -> None:
        self.tiers.prefer(scores)

    def settle(self, device: torch.device, name: str) -> str:
        way = "staged from" if self.tiers.built(device).staged else "pinned in"
        cached = devices.size_text(min(self.tiers.cache, self.tiers.rows.nbytes))
        return f"{way} host memory, with {cached} cached"
