"""Rows of one byte a value, with a scale and an offset for each column."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from khop._base.engine import C, context
from khop._base.rows import engine_rows
from khop._base.sharing import TensorMap

_VALUES_AT_ONCE = 1 << 22
_STEPS = 255


class Quantized(NamedTuple):
    """A value is codes[i, c] * scales[0, c] + scales[1, c]."""

    codes: torch.Tensor
    scales: torch.Tensor

    def widened(self) -> torch.Tensor:
        column = C.Column(C.Table(engine_rows(self.codes)))
        column.values.scales, column.widen = self.scales.view(-1), True
        ids = torch.arange(len(self.codes), device="cpu")
        return C.gather(context(), column, ids).values.rows.view(self.codes.shape)

    def encoded(self, rows: torch.Tensor) -> torch.Tensor:
        """Codes, as floats, which lie outside int8 for values beyond the columns' ranges."""
        return ((rows.double() - self.scales[1]) / self.scales[0]).round_()

    def map_tensors(self, function: TensorMap) -> "Quantized":
        return Quantized(*map(function, self))


Stored = torch.Tensor | Quantized  # a column as files and messages hold it


def widened(rows: Stored) -> torch.Tensor:
    return rows.widened() if isinstance(rows, Quantized) else rows


def quantize(
    x: torch.Tensor,
    name: str,
    columns: Sequence[str] = (),
    empty: Callable[[torch.Size], torch.Tensor] = lambda shape: torch.empty(
        shape, dtype=torch.int8, device="cpu"
    ),
) -> Quantized:
    """`columns` has the columns' names, if known. `x` is read a piece at a time."""
    if x.dim() != 2 or not x.is_floating_point() or x.layout != torch.strided or not x.shape[1]:
        raise ValueError(f"{name} must be a dense matrix of floats to be quantised")
    step = _VALUES_AT_ONCE // x.shape[1] + 1
    least = most = x[:1].sum(0).float()
    are_whole = torch.ones_like(least, dtype=torch.bool)
    for piece in (piece.float() for piece in x.split(step) if len(piece)):
        least, most = least.minimum(piece.amin(0)), most.maximum(piece.amax(0))
        are_whole &= (piece == piece.round()).all(0)
    if len(faulty := (~(most - least).isfinite()).nonzero()):
        column = f"{columns[int(faulty[0])]!r:.60}" if columns else int(faulty[0])
        raise ValueError(
            f"column {column} of {name} holds NaN or infinity, so it cannot be quantised"
        )
    # With 16 bits, a scale times a code is exact, so every device gets the same sum from it.
    fraction, power = ((most.double() - least) / _STEPS).clamp(min=2.0**-100).frexp()
    scale = torch.ldexp((fraction * 2**16).ceil(), power - 16)
    scale = scale.masked_fill((are_whole & (most - least <= _STEPS)) | (most == least), 1)
    found = Quantized(empty(x.shape), torch.stack([scale, least + 128 * scale]).float())
    # A constant is its offset, which adding 128 would have rounded.
    found.scales[1] = found.scales[1].where(most != least, least)
    for codes, piece in zip(found.codes.split(step), x.split(step), strict=True):
        codes.copy_(found.encoded(piece).clamp_(-128, 127))
    return found
